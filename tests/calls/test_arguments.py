from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest

from daml_sql import DamlError
from daml_sql.calls.declarations import declarations
from daml_sql.functions import FUNCTIONS

FIRST_TWO = [(0, 0), (1, 1)]


@pytest.fixture
def sources(con, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    con.execute("""
        CREATE VIEW a_view AS FROM pool; CREATE TEMP TABLE a_temp AS FROM pool;
        CREATE SCHEMA s; CREATE TABLE s."it's, ""odd""\" AS FROM pool; CREATE TABLE "from here" AS FROM pool;
        CREATE MACRO first_rows(n) AS TABLE FROM pool LIMIT n; SET VARIABLE path = 'p.csv';
        COPY pool TO 'p.csv'; COPY pool TO 'select a.parquet'
    """)
    con.register("registered", con.table("pool").df())


@pytest.mark.parametrize(
    "pool",
    [
        "POOL",
        "'pool'",
        "(pool)",
        "memory.main.pool",
        "'main.pool'",
        "a_view",
        "a_temp",
        "registered",
        "'registered'",
        's."it\'s, ""odd"""',
        "'from here'",
        "(SELECT * FROM pool -- all\n)",
        "((FROM pool LIMIT 1) UNION ALL (FROM pool OFFSET 1))",
        "(VALUES (0, 0), (1, 1))",
        "'SELECT * FROM pool; -- all'",
        "read_csv('p.csv', header := true)",
        "first_rows(5)",
        "'p.csv'",
        "'*.parquet'",
        "'./select a.parquet'",
        "['p.csv', 'p.csv']",
        "'p' || '.csv'",
        "getvariable('path')",
    ],
)
def test_every_kind_of_relation(con, sources, pool):
    assert con.sql(f"FROM acquire({pool}, 'm', 2)").fetchall() == FIRST_TWO


@pytest.mark.parametrize(
    "query",
    [
        "WITH a AS (FROM pool WHERE id > 4), b(id) AS MATERIALIZED (FROM a) FROM acquire(b, 'm', 1)",
        "WITH a AS (FROM pool WHERE id > 4) FROM acquire('a', 'm', (SELECT min(id) - 4 FROM a))",
        "WITH pool AS (FROM pool WHERE id > 4) FROM acquire(pool, 'm', 1)",
        "WITH pool AS (FROM acquire(pool, 'm', 6)) FROM acquire((FROM pool ORDER BY id DESC), 'm', 1)",
        "WITH a AS (FROM pool WHERE id > 1) FROM (WITH a AS (FROM a OFFSET 3) FROM acquire(a, 'm', 1))",
        "WITH a AS (FROM pool WHERE id > 1) FROM acquire((WITH b AS (FROM a OFFSET 3) FROM b), 'm', 1)",
        "WITH RECURSIVE r(id) AS (SELECT 5 UNION SELECT id + 1 FROM r WHERE id < 9) FROM acquire(r, 'm', 1)",
        "FROM (WITH pool AS (SELECT 1) FROM pool) t(n), acquire((FROM pool OFFSET 5), 'm', 1) a SELECT a.id",
    ],
)
def test_arguments_see_the_ctes_in_scope(con, query):
    assert [row[0] for row in con.sql(query).fetchall()] == [5]


def test_a_query_keeps_its_own_text(con, stub):
    join = "SELECT a.id /* kept */ FROM a JOIN pool USING (id)"
    con.sql(f"WITH unused AS (SELECT 1), a AS (FROM pool) FROM acquire(({join}), 'm', 1)")
    assert stub.calls[0].pool.sql == f"WITH a AS (FROM pool) {join}"


def test_files_of_a_lake_may_differ_in_their_columns(con, tmp_path):
    for vendor, columns in (("a", "1 AS x, 2 AS y"), ("b", "4 AS y, 3 AS x, 5 AS z")):
        (tmp_path / f"vendor={vendor}").mkdir()
        con.execute(f"COPY (SELECT {columns}) TO '{tmp_path}/vendor={vendor}/rows.parquet'")
    lake = f"{tmp_path}/**/*.parquet"
    assert con.acquire(lake, "m", 2).fetchall() == [(1, 2, None, "a"), (3, 4, 5, "b")]
    assert "filename" in con.acquire(lake, "m", 2, source="filename").columns


def test_python_objects_by_value_and_by_name(con, sources):
    con.begin()
    table = pa.table({"id": [0, 1, 2], "y": [0, 1, 0]})
    for make in (
        lambda: table,
        table.to_pandas,
        table.to_reader,
        lambda: table.to_batches()[0],
        lambda: pyarrow.dataset.dataset(table).scanner(),
        lambda: con.sql("FROM pool WHERE id < ?", params=[3]),
    ):
        assert con.acquire(make(), "m", 2).fetchall() == FIRST_TWO
        rows = make()  # noqa: F841
        assert con.sql("FROM acquire(rows, 'm', 2)").fetchall() == FIRST_TWO
    elsewhere = duckdb.connect().execute("CREATE TABLE pool AS SELECT 7 AS id").table("pool")
    assert con.acquire(elsewhere, "m", 2).fetchall() == [(7,)]
    assert con.acquire(Path("p.csv"), "m", 2).fetchall() == con.acquire("FROM pool", "m", 2).fetchall() == FIRST_TWO
    assert con.sql("SELECT name FROM (SHOW ALL TABLES) WHERE temporary").fetchall() == [("a_temp",), ("registered",)]


def test_tables_come_before_variables_and_a_column_name_consumes_no_reader(con):
    pool = pd.DataFrame({"other": [1]})  # noqa: F841
    y = pa.table({"a": [1]}).to_reader()
    assert con.sql("FROM acquire((SELECT id, y FROM pool), 'm', 2)").fetchall() == FIRST_TWO
    assert len(y.read_all()) == 1


@pytest.mark.parametrize("name", ["query", "self", "parameters", "caller", "arguments", "session", "text", "tokens"])
def test_our_own_variables_neither_shadow_nor_stand_in(con, name):
    for statement in (f"FROM {name}", f"FROM acquire({name}, 'm', 2)"):
        with pytest.raises(Exception, match=f"Table with name {name} does not exist"):
            eval("con.execute(s)", {"con": con, "s": statement})
        variables = {"con": con, "s": statement, name: pd.DataFrame({"a": [7]})}
        assert eval("con.execute(s).fetchall() + con.sql(s).fetchall()", variables) == [(7,), (7,)]


def test_values_arrive_in_their_declared_types(con, stub):
    con.sql("""
        FROM acquire(pool, 'm', 2.0, Features := 'id', exclude => ['a', 'b'], params := {'eta': 0.1, 'n': [1]},
            task := 'Regression', alpha = 1, clusters := 'auto', details := 1 < 2, gamma := NULL, train := NULL)
    """)
    con.acquire("pool", "m", np.int64(2), features=("id",), params='{"eta": 0.1, "n": [1]}')
    first, second = stub.calls
    assert set(vars(first)) == set(declarations(FUNCTIONS["acquire"]))
    for call in stub.calls:
        assert (repr(call.k), call.features, call.params) == ("2", ["id"], {"eta": 0.1, "n": [1]})
    assert (first.exclude, first.task, repr(first.alpha), first.clusters) == (["a", "b"], "regression", "1.0", "auto")
    assert (first.details, first.gamma, first.train) == (True, second.gamma, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("pool, 'm'", "k is missing"),
        ("pool, 'm', 1, 2", "name := value"),
        ("pool, 'm', 1, k := 2", "k is given twice"),
        ("pool, 'm', 1, lable := 'y'", r"no argument lable. Did you mean label\?"),
        ("pool, 'm', 1, zzz := 1", "The arguments are pool, model, k, "),
        ("pool, 'm', -1", "k: it must be at least 0, not -1"),
        ("pool, 'm', 1.5", "k: it must be a whole number, not 1.5"),
        ("pool, 'm', true", "k: it must be a whole number"),
        ("pool, 'm', 'nan'::DOUBLE", "k: it must be a whole number"),
        ("pool, 'm', 1e30", "k: it must be at most"),
        ("pool, NULL, 1", "model: it must not be NULL"),
        ("pool, churn, 1", "single quotes"),
        ("pool, 'm', 1, task := 'ranking'", "'classification' or 'regression', not 'ranking'"),
        ("pool, 'm', 1, clusters := 'many'", "a whole number or 'auto'"),
        ("pool, 'm', 1, features := [1]", "a list of strings"),
        ("pool, 'm', 1, params := '[1]'", "a struct or a JSON object"),
        ("42, 'm', 1", "pool: it must be a table"),
        ("pol, 'm', 1", "pool: .*pol does not exist"),
        ("pool, 'm', 1, train := 'none.parquet'", "train: .*none.parquet"),
        ("'FROM pool; DROP TABLE pool', 'm', 1", "one query"),
        ("'WITH a AS (SELECT 1) DELETE FROM pool', 'm', 1", "argument pool"),
        ("'FROM acquire(pool, ''m'', 1)', 'm', 1", "cannot hold a call"),
    ],
)
def test_a_wrong_argument_is_named_and_leaves_the_transaction_usable(con, stub, arguments, message):
    con.execute("BEGIN; INSERT INTO pool VALUES (10, 0)")
    with pytest.raises(DamlError, match=f"(?s)^acquire: .*{message}"):
        con.execute(f"FROM acquire({arguments})")
    con.commit()
    assert (stub.calls, len(con.table("pool"))) == ([], 11)
