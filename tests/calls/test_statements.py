import duckdb
import pytest

from daml_sql import DamlError

CALL = "acquire(pool, 'm', 2)"


def runs(con):
    return con.sql("SELECT count(*) FROM daml.runs").fetchall()[0][0]


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT id FROM {CALL}",
        "select id from ACQUIRE /* é */ (pool, -- ü\n 'm', k => 1 + 1 -- )\n) -- end",
        f"FROM {CALL} SELECT id;",
        f"SELECT acquire.id FROM {CALL}",
        f"SELECT a.n FROM {CALL} a(n)",
        f"SELECT a.id FROM a: {CALL}",
        f"SELECT ordinality - 1 FROM {CALL} WITH ORDINALITY",
        f"SELECT id FROM pool JOIN {CALL} USING (id) ORDER BY 1",
        f"SELECT id FROM ({CALL} a JOIN pool USING (id)) ORDER BY 1",
        f"SELECT a.id FROM pool p JOIN range(1) ON CASE WHEN true THEN true END, {CALL} a WHERE a.id = p.id ORDER BY 1",
        f"SELECT id FROM pool WHERE id IN (SELECT id FROM {CALL}) ORDER BY 1",
        f"WITH chosen AS (FROM {CALL}) SELECT id FROM chosen INTERSECT SELECT id FROM chosen ORDER BY 1",
        f"CREATE TABLE t AS FROM {CALL}; SELECT id FROM t",
        f"CREATE TABLE t (id INT, y INT); INSERT INTO t BY NAME FROM {CALL} RETURNING id",
        f"DELETE FROM pool USING {CALL} a WHERE pool.id = a.id RETURNING id",
        f"UPDATE pool SET y = 7 FROM {CALL} a WHERE pool.id = a.id; SELECT id FROM pool WHERE y = 7",
        f"MERGE INTO pool USING {CALL} a ON a.id = pool.id WHEN MATCHED THEN DELETE RETURNING id",
        f"SET VARIABLE ids = (SELECT list(id) FROM {CALL}); SELECT unnest(getvariable('ids'))",
        f"SELECT id FROM (PIVOT {CALL} ON y USING count(*) GROUP BY id) ORDER BY 1",
        f"BEGIN; CREATE TABLE t AS FROM {CALL}; COMMIT; SELECT id FROM t",
    ],
)
@pytest.mark.parametrize("method", ["execute", "sql"])
def test_a_call_runs_once_wherever_a_table_may_stand(con, stub, query, method):
    assert getattr(con, method)(query).fetchall() == [(0,), (1,)]
    assert len(stub.calls) == runs(con) == 1
    assert con.sql("FROM (SHOW ALL TABLES) WHERE temporary").fetchall() == []


def test_call_leaves_the_connection_free_and_its_rows_fetchable(con):
    con.execute(f"CALL {CALL}")
    assert con.sql("SELECT 1").fetchall() == [(1,)]
    assert con.fetchall() == [(0, 0), (1, 1)]


def test_copy_writes_partitions(con, tmp_path):
    con.execute(f"COPY (FROM {CALL}) TO '{tmp_path}/out' (FORMAT parquet, PARTITION_BY y)")
    assert con.rowcount == 2
    assert con.sql(f"SELECT id, y FROM '{tmp_path}/out/*/*.parquet' ORDER BY 1").fetchall() == [(0, 0), (1, 1)]


def test_results_keep_their_names_types_and_order(con):
    con.execute("""
        CREATE TABLE wide AS SELECT range AS id, 'a'::ENUM('a', 'b') AS e, uuid() AS u, '{}'::JSON AS j, 1::HUGEINT AS h
        FROM range(130_000) ORDER BY id DESC
    """)
    con.execute("SELECT *, id FROM acquire(wide, 'm', 125_000)")
    assert [column[0] for column in con.description] == ["id", "e", "u", "j", "h", "id"]
    types = [column[1] for column in con.description]
    assert con.fetchnumpy()["id"].tolist() == list(range(129_999, 4_999, -1))
    assert types[:5] == con.table("wide").types


def test_reading_twice_runs_once_and_outlasts_a_rollback(con, stub):
    con.begin()
    chosen = con.sql(f"FROM {CALL}")
    con.rollback()
    assert chosen.fetchall() == chosen.filter("id < 5").fetchall() == [(0, 0), (1, 1)]
    assert (len(stub.calls), runs(con)) == (1, 0)


@pytest.mark.parametrize(
    "query",
    [
        f"EXPLAIN FROM {CALL}",
        f"EXPLAIN (FORMAT json) CREATE TABLE t AS FROM {CALL}",
        f"EXPLAIN CALL {CALL}",
        f"DESCRIBE SELECT * FROM {CALL}",
        f"SELECT column_name FROM (DESCRIBE FROM {CALL})",
        f"SELECT * FROM (FROM {CALL}) AS probe WHERE false LIMIT 0;",
        f"CREATE TABLE t AS FROM {CALL} WITH NO DATA",
        f"CREATE TABLE IF NOT EXISTS pool AS FROM {CALL}",
    ],
)
def test_probes_run_nothing(con, stub, query):
    con.execute(query).fetchall()
    assert (stub.calls, runs(con)) == ([], 0)


@pytest.mark.parametrize(
    "query",
    [
        f"EXPLAIN ANALYZE CREATE TABLE t AS FROM {CALL}",
        f"CREATE TABLE IF NOT EXISTS t AS FROM {CALL}",
        f"CREATE TABLE t AS FROM {CALL} UNION ALL (FROM pool LIMIT 0)",
        "CREATE TABLE t AS FROM acquire(pool, 'm', 2, owned := (select * from pool where false limit 0))",
    ],
)
def test_statements_that_only_resemble_probes_get_their_rows(con, query):
    con.execute(query).fetchall()
    assert len(con.table("t")) == 2


def test_calls_nest_up_to_a_limit(con, stub):
    def nested(depth):
        return "acquire(" * depth + "pool" + ", 'm', 3)" * depth

    assert len(con.sql(f"FROM {nested(16)}")) == 3
    assert runs(con) == 16
    with pytest.raises(DamlError, match="at most 16 deep"):
        con.sql(f"FROM {nested(17)}")


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        (f"CREATE OR REPLACE TEMP VIEW v AS FROM {CALL}", "CREATE TABLE ... AS"),
        (f"CREATE MACRO m() AS TABLE FROM {CALL}", "stored in a macro"),
        ("CREATE MACRO m(x) AS daml_score('m', x)", "stored in a macro"),
        ("CREATE TABLE t (x INT, s DOUBLE AS (daml_score('m', {'x': x})))", "table's definition"),
        (f"PREPARE p AS FROM {CALL}", "execute"),
        ("FROM range(2) r(g), acquire((FROM pool WHERE y = r.g), 'm', 2)", "one call for each value"),
        ("FROM range(2) r(g), acquire(pool, 'm', g)", "one call for each value"),
        ("WITH RECURSIVE pool AS (SELECT 1 UNION FROM acquire(pool, 'm', 1)) FROM pool", "recursive"),
        ("WITH gone AS (DELETE FROM pool RETURNING *) FROM acquire(gone, 'm', 1)", "statement of its own"),
    ],
)
def test_refusals_give_the_way_round(con, stub, query, advice):
    with pytest.raises(DamlError, match=advice):
        con.execute(query)
    assert (stub.calls, len(con.table("pool"))) == ([], 10)


def test_the_rest_of_a_statement_fails_as_in_duckdb(con):
    with pytest.raises(duckdb.BinderException, match="missing"):
        con.sql(f"SELECT missing FROM {CALL}")
    assert runs(con) == 0


@pytest.mark.parametrize(
    ("query", "values"),
    [
        ("SELECT ?, id FROM acquire((FROM pool WHERE id > ?), ?, ? - 1) WHERE id <> ?", ["it's", 3, "m", 4, 5]),
        ("SELECT ?, id FROM acquire((FROM pool WHERE id IN ? LIMIT?), 'm', 2)", ["it's", [4, 6], 9]),
        ("SELECT $3, id FROM acquire((FROM pool WHERE id > $1), 'm', $1) WHERE id <> $2", (3, 5, "it's")),
        (
            "WITH p AS (FROM pool WHERE id>-$Low) SELECT $text, id FROM acquire($p, 'm', 3) WHERE id <> $skip",
            {"low": -3, "text": "it's", "p": "p", "skip": 5},
        ),
    ],
)
def test_parameters_reach_the_call_and_the_statement(con, query, values):
    assert (
        con.execute(query, values).fetchall() == con.sql(query, params=values).fetchall() == [("it's", 4), ("it's", 6)]
    )


def test_parameter_values_stay_values(con, stub):
    text = "'); DROP TABLE pool; --\0?"
    assert con.execute("FROM acquire((SELECT ? AS t), ?, 1)", [text, text]).fetchall() == [(text,)]
    assert stub.calls[0].model == text


@pytest.mark.parametrize("values", [None, [1, 2], {"k": 1}, "1"])
def test_parameters_must_match_their_markers(con, values):
    with pytest.raises(DamlError, match="prepared parameters"):
        con.execute("FROM acquire(pool, 'm', ?)", values)


def test_executemany_runs_the_call_for_each_set(con):
    con.execute("CREATE TABLE t AS FROM pool LIMIT 0")
    con.executemany("INSERT INTO t FROM acquire(pool, 'm', ?)", iter([[1], [2], [3]]))
    assert (len(con.table("t")), runs(con)) == (6, 3)
