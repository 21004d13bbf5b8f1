"""The real functions through the SQL layer: `daml_score`, other databases, and a failure at each write."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from planted import make_tables

import daml_sql
from daml_sql import DamlError
from daml_sql.prediction import Predictor
from daml_sql.store.state import State, state_tables

CREATE = "CALL daml_create_model('m', train := train, label := 'y', estimator := 'linear')"
SCORE = "SELECT sum(daml_score(?, t)) FROM test t"


def probabilities(con):
    return pytest.approx(con.sql("SELECT sum(daml_probability) FROM daml_predict('m', test)").fetchall()[0][0])


def test_scores_can_be_read_later_and_leave_no_function_behind(shop):
    expected = probabilities(shop)
    shop.begin()
    scored = shop.sql("SELECT daml_score('m', t) FROM test t WHERE daml_score('m', t) >= ?", params=[0])
    shop.rollback()
    shop.drop_model("m")
    assert scored.columns == ["daml_score('m', t)"]
    assert scored.sum("#1").fetchall() == [(expected,)]
    assert shop.sql("FROM duckdb_functions() WHERE function_name LIKE 'daml_scratch%'").fetchall() == []


def test_cursors_score_at_once_and_may_be_dropped(shop):
    def score(cursor):
        with cursor:
            return cursor.execute(SCORE, ["m"]).fetchall()[0][0]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(score, [shop.cursor() for _ in range(8)])) == [probabilities(shop)] * 8


def test_threads_may_make_the_first_calls_of_a_process():
    program = """
from concurrent.futures import ThreadPoolExecutor
import daml_sql

con = daml_sql.connect().execute("CREATE TABLE t AS SELECT sin(range) AS x, x > 0 AS y FROM range(100)")
evaluate = lambda model: len(con.cursor().evaluate(model, "t", train="t", label="y"))
print(all(ThreadPoolExecutor(3).map(evaluate, ["xgboost", "linear", "svm"])))
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert finished.stdout == "True\n", finished.stderr


def test_a_row_may_be_packed_from_columns_or_be_null(shop):
    packed = "SELECT sum(daml_score('m', struct_pack(*COLUMNS(*)))) FROM test"
    assert shop.sql(packed).fetchall() == [(probabilities(shop),)]
    assert shop.sql("SELECT daml_score('m', if(false, t, NULL)) FROM test t LIMIT 1").fetchall() == [(None,)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(daml_score('m', (SELECT u FROM numbered u WHERE u.n = t.n))) FROM numbered t",
        "SELECT sum(s) FROM (SELECT daml_score('m', any_value(t)) AS s FROM numbered t GROUP BY n)",
        "SELECT sum(s) FROM (SELECT daml_score('m', first(t) OVER (PARTITION BY n)) AS s FROM numbered t)",
        "SELECT list_sum([daml_score('m', r) FOR r IN list(t)]) FROM test t",
        "SELECT sum(s) FROM (SELECT daml_score('m', t) AS s FROM numbered t GROUP BY n, daml_score('m', t))",
        "SELECT max(s) FROM (SELECT sum(daml_score('m', t)) OVER (ORDER BY daml_score('m', t)) AS s FROM test t)",
        "SELECT sum((SELECT daml_score('m', t))) FROM test t",
        "SELECT sum(daml_score('m', t)) FROM test t JOIN (SELECT -1 AS least) ON daml_score('m', t) > least",
        "SELECT sum(daml_score('m', t)) FROM (SELECT *, 1 AS daml_row FROM test) t",
    ],
)
def test_a_score_can_stand_wherever_a_scalar_can(shop, query):
    shop.execute("CREATE TABLE numbered AS SELECT *, row_number() OVER () AS n FROM test")
    assert shop.sql(query).fetchall() == [(probabilities(shop),)]


def test_a_row_is_computed_once_for_its_score(shop):
    shop.execute("CREATE SEQUENCE calls")
    shop.execute("SELECT daml_score('m', struct_insert(t, call := nextval('calls'))) FROM (FROM test LIMIT 7) t")
    assert shop.sql("SELECT nextval('calls')").fetchall() == [(8,)]


def test_a_score_can_filter_a_pool(shop):
    rows = shop.sql("FROM acquire((FROM pool p WHERE daml_score('m', p) > 0.5), 'm', 5, method := 'random')")
    assert shop.predict("m", rows).filter("daml_probability > 0.5").shape[0] == 5


@pytest.fixture
def predicted_rows(monkeypatch):
    sizes, predict = [], Predictor.predict
    monkeypatch.setattr(Predictor, "predict", lambda self, rows: (sizes.append(len(rows)), predict(self, rows))[1])
    return sizes


@pytest.mark.parametrize(
    "query",
    [
        "FROM daml_predict('m', pool) WHERE daml_probability > 0.2 AND daml_probability < 0.9 ORDER BY daml_prediction",
        "WITH p AS (FROM daml_predict('m', pool)) FROM p, p AS q WHERE p.id = q.id + 1",
        "WITH p AS (FROM daml_predict('m', pool)) FROM acquire(p, 'm', 5, method := 'random')",
    ],
)
def test_each_row_is_predicted_once(shop, predicted_rows, query):
    assert shop.sql(query).fetchall()
    assert sum(predicted_rows) == len(shop.table("pool"))


@pytest.mark.parametrize("option", ["OVERWRITE", "OVERWRITE_OR_IGNORE"])
def test_predictions_can_replace_the_lake_they_came_from(shop, tmp_path, option):
    lake, how = tmp_path / "lake", f"(FORMAT parquet, PARTITION_BY y, {option})"
    shop.execute(f"COPY test TO '{lake}' {how}")
    shop.execute(f"COPY (FROM daml_predict('m', '{lake}')) TO '{lake}' {how}")
    assert shop.sql(f"SELECT sum(daml_probability) FROM '{lake}/*/*.parquet'").fetchall() == [(probabilities(shop),)]


def test_random_rows_to_predict_are_drawn_once(shop):
    drawn = "daml_predict('m', (FROM pool USING SAMPLE 20))"
    assert len(shop.sql(f"WITH p AS NOT MATERIALIZED (FROM {drawn}) FROM p JOIN p AS q USING (id)")) == 20
    assert shop.sql(f"PIVOT (SELECT id FROM {drawn}) ON id USING count(*)").fetchall() == [(1,) * 20]


def test_rows_to_predict_may_be_a_pivot(shop):
    shop.execute("CREATE TABLE long AS UNPIVOT (SELECT id, colour, a, b, c FROM pool) ON a, b, c")
    wide = "PIVOT long ON name USING first(value)"
    shop.execute("CREATE TABLE predicted AS FROM daml_predict('m', ?)", [wide])
    assert len(shop.table("predicted")) == len(shop.table("pool"))


def test_a_limit_stops_the_predicting(shop, predicted_rows):
    shop.execute("CREATE TABLE large AS SELECT pool.* FROM pool, range(2000)")
    assert len(shop.sql("FROM daml_predict('m', large) LIMIT 5")) == 5
    assert sum(predicted_rows) < len(shop.table("large")) / 2


def test_predictions_read_the_table_that_the_name_means(shop):
    expected = probabilities(shop)
    shop.execute("CREATE SCHEMA other; CREATE TABLE other.test AS FROM test; DELETE FROM test; USE other")
    assert probabilities(shop) == expected
    shop.execute("INSERT INTO test SELECT * EXCLUDE (daml_prediction, daml_probability) FROM daml_predict('m', test)")
    assert probabilities(shop) == pytest.approx(2 * expected.expected)


@pytest.mark.parametrize("query", ["FROM {}", "SELECT max(daml_probability) FROM {}", "FROM daml_evaluate('m', {})"])
def test_a_failure_while_predicting_is_named(shop, monkeypatch, query):
    monkeypatch.setattr(Predictor, "predict", lambda predictor, rows: 1 / 0)
    with pytest.raises(DamlError, match=r"^daml_predict: ZeroDivisionError"):
        shop.execute(query.format("daml_predict('m', test)"))


def test_a_failure_while_scoring_is_named(shop, monkeypatch):
    monkeypatch.setattr("daml_sql.udfs.score.Scorer.__call__", lambda scorer, rows: 1 / 0)
    with pytest.raises(DamlError, match="daml_score: ZeroDivisionError"):
        shop.execute(SCORE, ["m"])
    for row in ("{'a': 1}", "1"):
        with pytest.raises(DamlError, match="daml_score: row must be a struct"):
            shop.execute(f"SELECT daml_score('m', {row})")
    with pytest.raises(DamlError, match="cannot use the columns"):
        shop.execute("SELECT daml_score(t.y, t) FROM test t")


def test_a_statement_that_writes_elsewhere_finds_the_current_models(shop):
    shop.execute("ATTACH ':memory:' AS other")
    shop.execute("CREATE TABLE other.t AS FROM acquire(pool, 'm', 5, method := 'random', save_as := 'm')")
    shop.execute("INSERT INTO other.t FROM acquire(pool, 'm', 5, method := 'random')")
    assert shop.sql("SELECT model_version FROM other.daml.runs ORDER BY run_id").fetchall() == [(1,), (2,)]
    assert shop.sql("SELECT version FROM daml.models").fetchall() == [(1,)]


def test_a_read_only_database_serves_its_models(tmp_path):
    with daml_sql.connect(tmp_path / "shop.duckdb") as con:
        make_tables(con)
        expected = probabilities(con.execute(CREATE))
    with daml_sql.connect(tmp_path / "shop.duckdb", read_only=True) as con:
        assert con.execute(SCORE, ["m"]).fetchall() == [(expected,)]
        con.acquire("pool", "m", 5, method="random", save_as="m")
        assert con.sql("SELECT version FROM daml.models ORDER BY 1").fetchall() == [(1,), (2,)]
        with pytest.raises(DamlError, match="read-only"):
            con.drop_model("m")


def test_a_failure_at_any_write_stores_nothing(shop, monkeypatch):
    def rows_everywhere():
        stored = "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'daml'"
        tables = ["bought", *(f"daml.{name}" for (name,) in shop.sql(stored).fetchall())]
        return shop.duckdb.sql("SELECT " + ", ".join(f"(SELECT count(*) FROM {t})" for t in tables)).fetchall()

    def failing(state, table):
        written.append(table)
        if len(written) == fatal:
            raise duckdb.IOException("No space left on device")
        return writable(state, table)

    shop.execute("CREATE TABLE bought AS FROM pool LIMIT 0")
    writable, before = State.writable, rows_everywhere()
    monkeypatch.setattr(State, "writable", failing)
    for fatal in itertools.count(1):
        written = []
        shop.execute("BEGIN" if fatal % 2 else "SELECT 1")
        try:
            shop.execute("""
                INSERT INTO bought
                FROM acquire((FROM pool LIMIT 300), 'm', 10, method := 'ias', clusters := 2, save_as := 'better')
            """)
            break
        except DamlError as error:
            assert "No space left" in str(error)
        shop.commit()
        assert rows_everywhere() == before
    assert {"runs", "samples", "assignments", "models", "model_data"} <= set(written) <= state_tables()
