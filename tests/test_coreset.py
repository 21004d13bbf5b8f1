"""`coreset(...)` through SQL."""

import numpy as np
import pytest
import xgboost
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

import daml_sql
from daml_sql import DamlError, DamlWarning
from daml_sql.coresets.base import METHODS

TABLES = """
CREATE MACRO uniform(i, salt) AS hash(i * 101 + salt) % 100000 / 50000 - 1;
CREATE TABLE shops AS
    SELECT i AS shop, uniform(i, 1) AS size, ['north', 'south', 'east'][i % 3 + 1] AS region FROM range(40) t(i);
CREATE TABLE items AS SELECT i % 1400 AS "order", uniform(i, 2) AS price FROM range(3500) t(i);
CREATE TABLE orders AS
    SELECT "order", shop, distance, 2 * distance + size + uniform(i, 4) + uniform(i, 5) AS delay, delay > 0.5 AS late,
        CASE WHEN i = 7 THEN 'lost' WHEN delay > 1 THEN 'slow' WHEN delay > -1 THEN 'fair' ELSE 'fast' END AS speed
    FROM (SELECT i, i AS "order", i % 40 AS shop, uniform(i, 3) AS distance FROM range(1500) t(i))
    JOIN shops USING (shop);
CREATE VIEW joined AS FROM orders JOIN shops USING (shop) LEFT JOIN items USING ("order");
"""
ROWS = 3600
FEATURES = "features := ['distance', 'size', 'region', 'price']"
BILLION = """(SELECT a.x, b.x AS z, c.x AS w, a.y FROM wide a JOIN wide b USING (k) JOIN wide c USING (k))"""
WIDE = """CREATE TABLE wide AS
    SELECT i % 10 AS k, uniform(i, 1) AS x, x + uniform(i, 2) > 0 AS y FROM range(5000) t(i)"""


@pytest.fixture
def con():
    with daml_sql.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute(TABLES)
        yield connection


def one(con, query):
    return con.execute(query).fetchall()[0]


CASES = [("linear", method) for method in METHODS] + [("xgboost", "auto"), ("svm", "auto")]


@pytest.mark.parametrize("label", ["late", "speed", "delay"])
@pytest.mark.parametrize(("model", "method"), CASES)
def test_rows_are_real_and_stand_for_each_class(con, model, method, label):
    call = f"coreset(joined, '{model}', 60, label := '{label}', method := '{method}', {FEATURES})"
    con.execute(f"CREATE TABLE picked AS FROM {call}")
    rows, mean, lightest, total = one(
        con, "SELECT count(*), avg(daml_weight), min(daml_weight), sum(daml_rows) FROM picked"
    )
    assert 40 <= rows <= 60
    assert lightest > 0
    assert (mean, total) == pytest.approx((1, ROWS))
    assert not con.execute("SELECT * EXCLUDE (daml_weight, daml_rows) FROM picked EXCEPT ALL FROM joined").fetchall()
    if label != "delay":
        stands_for = dict(con.execute(f"SELECT {label}, sum(daml_rows) FROM picked GROUP BY 1").fetchall())
        assert stands_for == pytest.approx(
            dict(con.execute(f"SELECT {label}, count(*) FROM joined GROUP BY 1").fetchall())
        )


@pytest.mark.parametrize("method", ["auto", "recon"])
@pytest.mark.parametrize(
    ("query", "scan"),
    [
        ("SELECT distance * size AS spans, price, late FROM joined", "factorised"),
        (
            "SELECT distance, if(price > 0, late, NULL) AS late FROM joined",
            "streamed: a label computed from several tables",
        ),
        ("SELECT distance, price, if(distance > 0, late, NULL) AS late FROM joined", "factorised"),
        ("SELECT distance, sum(price) AS price, late FROM joined GROUP BY ALL", "streamed: a GROUP clause"),
        ("SELECT distance, late FROM orders", "streamed: a single table"),
    ],
)
def test_the_run_and_its_weights_are_recorded(con, query, scan, method):
    picked = con.coreset(query, "linear", 50, label="late", method=method).df()
    rows, labelled = one(con, f"SELECT count(*), count(late) FROM ({query})")
    assert picked.daml_rows.sum() == pytest.approx(labelled)
    assert picked.late.notna().all()
    run = one(con, "SELECT function, method, acquired, pool_rows, unlabelled_rows, scan FROM daml.runs")
    assert run == ("coreset", method, len(picked), rows, rows - labelled, scan)
    stored = con.execute("SELECT weight FROM daml.weights JOIN daml.runs USING (run_id) ORDER BY 1").fetchall()
    assert [weight for (weight,) in stored] == sorted(picked.daml_weight)


@pytest.mark.parametrize(("model", "method"), [("xgboost", "auto"), ("linear", "auto"), ("linear", "recon")])
def test_results_depend_on_the_seed_alone(con, model, method):
    def call(seed, workers):
        options = f"label := 'late', method := '{method}', seed := {seed}, workers := {workers}, {FEATURES}"
        return con.execute(f"FROM coreset(joined, '{model}', 40, {options})").fetchall()

    first = call(1, 1)
    for table in ("orders", "items", "shops"):
        con.execute(f"CREATE OR REPLACE TABLE {table} AS FROM {table} ORDER BY hash({table}, 1)")
    con.execute("SET threads = 3")
    assert call(1, 2) == first
    assert call(2, 1) != first


def columns(frame):
    return frame[["distance", "size"]].to_numpy()


@pytest.mark.parametrize(("label", "estimator"), [("late", LogisticRegression), ("delay", Ridge)])
def test_a_linear_model_of_the_coreset_is_that_of_the_join(con, label, estimator):
    whole = con.sql("FROM joined").df()
    x = columns(whole)

    def coefficients(frame):
        standardised = (columns(frame) - x.mean(axis=0)) / x.std(axis=0)
        return estimator().fit(standardised, frame[label], frame.get("daml_weight")).coef_

    picked = con.coreset("joined", "linear", 100, label=label, features=["distance", "size"]).df()
    assert coefficients(picked) == pytest.approx(coefficients(whole), rel=0.02)


def test_trees_learn_more_from_the_coreset_than_from_twice_as_many_uniform_rows(con):
    con.execute(
        """CREATE TABLE noisy AS SELECT i, uniform(i, 1) AS distance, uniform(i, 2) AS size,
           distance * size + uniform(i, 3) > 0 AS late FROM range(12000) t(i)"""
    )
    test = con.sql("FROM noisy WHERE i >= 8000").df()

    def loss(k, method):
        picked = con.coreset("FROM noisy WHERE i < 8000", "xgboost", k, label="late", exclude=["i"], method=method).df()
        model = xgboost.XGBClassifier(learning_rate=0.1, n_jobs=1)
        model.fit(columns(picked), picked.late, sample_weight=picked.daml_weight)
        return log_loss(test.late, model.predict_proba(columns(test)))

    assert loss(300, "auto") < loss(600, "sample_join")


def test_k_auto_stops_once_the_score_levels_off(con):
    con.execute(WIDE)
    picked = con.sql(f"FROM coreset({BILLION}, 'linear', 'auto', label := 'y', method := 'sample_join')").df()
    rounds = con.sql("FROM daml.rounds ORDER BY round").df()
    assert rounds.rows.tolist() == [250 * 2**step for step in range(len(rounds))]
    assert rounds.rows[rounds.accepted].tolist() == [len(picked)] == [rounds.rows.iloc[-3]]
    assert one(con, "SELECT metric, stop_reason FROM daml.runs") == ("auc", "the score levelled off")
    assert picked.daml_rows.sum() == pytest.approx(10 * 500**3)


def test_a_stored_model_gives_the_label_and_features_and_trains_on_the_result(con):
    con.execute(f"CALL daml_create_model('m', train := joined, label := 'late', estimator := 'linear', {FEATURES})")
    con.execute("CREATE TABLE picked AS FROM coreset((SELECT *, {a: 1} AS other FROM joined), 'm', 'auto')")
    con.execute(f"CALL daml_create_model('small', train := picked, label := 'late', estimator := 'linear', {FEATURES})")
    losses = [
        one(con, f"SELECT value FROM daml_evaluate('{name}', joined) WHERE metric = 'log_loss'")[0]
        for name in ("m", "small")
    ]
    assert losses[1] == pytest.approx(losses[0], rel=0.01)


def test_a_join_that_fits_in_k_comes_back_whole(con):
    picked = con.sql("FROM coreset(joined, 'xgboost', 10000, label := 'late')").df()
    assert len(picked) == ROWS
    assert np.all(picked[["daml_weight", "daml_rows"]] == 1)


@pytest.mark.parametrize(
    "call",
    [
        "coreset((FROM joined WHERE price > 5), 'xgboost', 10, label := 'late')",
        "coreset((FROM joined WHERE price > 5), 'nothing', 10, label := 'absent')",
        "coreset((FROM joined LIMIT 0), 'linear', 'auto', label := 'late')",
        "coreset(joined, 'linear', 0, label := 'late')",
    ],
)
def test_no_rows_in_gives_no_rows_out(con, call):
    picked = con.sql(f"FROM {call}").df()
    assert picked.empty
    assert list(picked) == [*con.sql("FROM joined").columns, "daml_weight", "daml_rows"]
    assert one(con, "SELECT count(*) FROM daml.runs") == (0,)


def test_a_label_that_is_always_null_is_reported(con):
    with pytest.warns(DamlWarning, match="NULL or NaN in every row"):
        assert con.sql("FROM coreset((SELECT *, NULL::INT AS y FROM joined), 'linear', 9, label := 'y')").df().empty


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("joined, 'linear', 10", "label is missing"),
        ("joined, 'linear', 10, label := 'absent'", "no column 'absent'"),
        ("(SELECT *, {a: 1} AS s FROM joined), 'linear', 10, label := 'late'", "'s' is STRUCT"),
        ("(SELECT *, 1 AS daml_weight FROM joined), 'linear', 10, label := 'late'", "already has daml_weight"),
        ("joined, 'linear', 10, label := 'late', method := 'best'", "method must be one of"),
        ("joined, 'linear', 'many', label := 'late'", "'auto'"),
        (f"joined, 'linear', 3, label := 'speed', {FEATURES}", "at least 4"),
    ],
)
def test_bad_arguments_store_nothing(con, arguments, message):
    with pytest.raises(DamlError, match=message):
        con.execute(f"FROM coreset({arguments})")
    assert one(con, "SELECT count(*) FROM daml.runs") == (0,)


def test_acquire_samples_a_join_too_large_to_build(con):
    con.execute(f"{WIDE}; CREATE TABLE train AS SELECT x, -x AS z, x * x AS w, y FROM wide LIMIT 200")
    call = f"FROM acquire({BILLION}, 'linear', 50, train := train, label := 'y', method := 'ias', clusters := 3"
    con.execute(f"CREATE TABLE first AS {call}); CREATE TABLE second AS {call}, resume := 1)")
    assert one(con, "SELECT DISTINCT pool_rows, scan FROM daml.runs") == (10 * 500**3, "factorised")
    assert one(con, "SELECT count(*) FROM daml.assignments")[0] == pytest.approx(60_000, abs=20)
    real = "EXISTS (FROM wide a, wide b WHERE (a.x, a.y, a.k, b.x) = (t.x, t.y, b.k, t.z))"
    both = f"SELECT count(*), count(DISTINCT t), bool_and({real}) FROM (FROM first UNION ALL FROM second) t"
    rows, distinct, all_real = one(con, both)
    assert rows == distinct > 50
    assert all_real
