"""Creating, using and dropping stored models."""

import numpy as np
import pytest
from planted import column, create, frame, make_tables, one
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from daml_sql import DamlError, DamlWarning


@pytest.mark.parametrize("estimator", ["linear", "xgboost"])
@pytest.mark.parametrize(("classes", "metric"), [(0, "rmse"), (2, "auc"), (3, "log_loss")])
def test_a_stored_model_gives_its_score_again(con, estimator, classes, metric):
    make_tables(con, classes)
    [created] = con.create_model("m", train="train", validation="val", label="Y", estimator=estimator).fetchall()
    assert created[:4] == ("m", 1, "classification" if classes else "regression", metric)
    con.execute("DROP TABLE train")
    assert dict(con.evaluate("m", "val").fetchall())[metric] == pytest.approx(created[4])
    predicted = con.predict("m", "test").df()
    assert np.corrcoef(predicted.daml_prediction, predicted.y)[0, 1] > 0.55
    scored = column(con, "SELECT daml_score('m', test) FROM test")
    np.testing.assert_allclose(scored, predicted.daml_probability if classes == 2 else predicted.daml_prediction)


def test_evaluate_agrees_with_scikit_learn_on_the_predictions(shop):
    predicted = shop.predict("m", "test").df()
    expected = roc_auc_score(predicted.y, predicted.daml_probability)
    assert dict(shop.evaluate("m", "test").fetchall())["auc"] == pytest.approx(expected)


@pytest.mark.parametrize("keeps_order", [True, False])
def test_predictions_stay_with_their_rows(shop, keeps_order):
    shop.execute(f"SET preserve_insertion_order = {keeps_order}")
    rows = "(SELECT * REPLACE (a + random() AS a) FROM pool, range(300))"
    shop.execute(f"CREATE TABLE predicted AS FROM daml_predict('m', {rows})")
    gaps = "SELECT count(*), max(abs(daml_probability - daml_score('m', predicted))) FROM predicted"
    assert one(shop, gaps) == pytest.approx((300_000, 0), abs=1e-6)
    assert one(shop, "SELECT current_setting('preserve_insertion_order')") == keeps_order


def test_versions_count_up_and_a_drop_deletes_them_all(shop):
    assert shop.create_model("M", train="pool", label="y", exclude=["id"]).fetchall()[0][1] == 2
    assert shop.drop_model("m").fetchall() == [("m", 2)]
    assert one(shop, "SELECT (SELECT count(*) FROM daml.models) + (SELECT count(*) FROM daml.model_data)") == 0
    with pytest.raises(DamlError, match="no model 'm' is stored"):
        shop.drop_model("m")


def test_a_stored_exclusion_may_outlive_its_column(shop):
    shop.create_model("n", train="pool", validation="val", label="y", exclude=["id"], estimator="linear")
    assert shop.evaluate("n", "test", train="train").fetchall() == shop.evaluate("m", "test").fetchall()


def test_weights_are_scaled_to_mean_one_and_daml_columns_are_not_features(con):
    rows = frame(80, 0, classes=0).drop(columns="colour")
    weight = np.random.default_rng(0).exponential(1000, 80)
    create(con, train=rows.assign(daml_weight=weight, daml_rows=rows.y))
    con.create_model("m", train="train", label="y", estimator="linear", params={"alpha": 30})
    x = rows[["a", "b", "c"]] / rows[["a", "b", "c"]].std(ddof=0)
    expected = Ridge(alpha=30).fit(x, rows.y, sample_weight=weight / weight.mean()).predict(x)
    np.testing.assert_allclose(con.predict("m", rows).df().daml_prediction, expected, atol=1e-4)


@pytest.mark.parametrize(
    "label",
    [
        "y = 1",
        "2 * y - 1",
        "(y + 0.5)::DECIMAL(4, 1)",
        "(y + 0.1)::FLOAT",
        "['no', 'yes'][y + 1]",
        "['no', 'yes'][y + 1]::ENUM('yes', 'no')",
        "DATE '2020-01-01' + y::INTEGER",
        "TIMESTAMPTZ '2020-01-01 12:00:00+02' + to_hours(y)",
        "TIME '10:00' + to_hours(y)",
        "to_days(y::INTEGER)",
        "md5(y::VARCHAR)::UUID",
        "unhex(md5(y::VARCHAR))",
        "(9007199254740992 + y)::HUGEINT",
    ],
)
def test_classes_of_any_scalar_type_come_back_in_that_type(con, label):
    make_tables(con)
    con.execute(f"SET TimeZone = 'Asia/Tokyo'; CREATE TABLE typed AS SELECT * REPLACE ({label} AS y) FROM test")
    con.create_model("m", train="typed", label="y", estimator="linear")
    for options in ("", ", params := {'C': 2}"):
        checks = "avg((daml_prediction = y)::INTEGER) > 0.8, bool_and(typeof(daml_prediction) = typeof(y))"
        assert one(con, f"SELECT {checks} FROM daml_predict('m', typed{options})") == (True, True)
    assert one(con, "SELECT count(*) FROM acquire(typed, 'm', 5, method := 'all')") == 0


@pytest.mark.parametrize(
    ("label", "number"),
    [
        ("greatest(y * 20, 0)::UTINYINT", "{}"),
        ("least(y * 100, 99.99)::DECIMAL(6, 2)", "{}"),
        ("TIMESTAMP '2020-01-01' + to_hours((y * 100)::INTEGER)", "epoch({})"),
        ("to_seconds(y * 100)", "epoch({})"),
    ],
)
def test_regression_labels_come_back_in_their_type(con, label, number):
    create(con, plain=frame(300, 0, classes=0))
    con.execute(f"CREATE TABLE typed AS SELECT * REPLACE ({label} AS y) FROM plain")
    assert con.create_model("m", train="typed", label="y", estimator="linear").fetchall()[0][2] == "regression"
    agreement = f"corr({number.format('y')}, {number.format('daml_prediction')}) > 0.7"
    checks = f"{agreement}, bool_and(typeof(daml_prediction) = typeof(y))"
    assert one(con, f"SELECT {checks} FROM daml_predict('m', typed)") == (True, True)


@pytest.mark.parametrize(
    ("label", "task"),
    [
        ("1 + id % 6", "classification"),
        ("(id % 20)::DOUBLE", "classification"),
        ("id % 21", "regression"),
        ("id % 3 / 2", "regression"),
    ],
)
def test_whole_numbers_with_few_values_are_classes(shop, label, task):
    rows = f"SELECT a, {label} AS y FROM pool"
    assert shop.create_model("n", train=rows, label="y", estimator="linear").fetchall()[0][2] == task


@pytest.mark.parametrize("estimator", ["linear", "xgboost"])
@pytest.mark.parametrize("table", ["train", "val", "pool"])
def test_a_class_may_be_missing_from_any_table(con, estimator, table):
    make_tables(con, classes=3)
    con.execute(f"DELETE FROM {table} WHERE y = 0")
    con.create_model("m", train="train", validation="val", label="y", estimator=estimator, params={})
    assert dict(con.evaluate("m", "FROM test WHERE y > 0").fetchall())["accuracy"] > 0.5
    assert len(con.acquire("pool", "m", 20, method="random").fetchall()) == 20


def test_one_class_in_validation_changes_the_default_metric(shop):
    with pytest.warns(DamlWarning, match="metric is log_loss"):
        created = shop.create_model("n", train="train", validation="FROM val WHERE y = 1", label="y").fetchall()
    assert created[0][3] == "log_loss"


def test_null_and_nan_labels_are_left_out_and_counted(shop):
    rows = "SELECT a, CASE id % 10 WHEN 0 THEN NULL WHEN 1 THEN 'nan'::DOUBLE ELSE y END AS y FROM pool"
    with pytest.warns(DamlWarning, match="train: left out 200 rows"):
        shop.create_model("n", train=rows, label="y", estimator="linear")
    assert one(shop, "SELECT task, train_rows FROM daml.models WHERE name = 'n'") == ("classification", 800)


def test_training_rows_in_validation_do_not_inflate_the_score(shop):
    [clean] = shop.create_model("n", train="train", validation="val", label="y").fetchall()
    with pytest.warns(DamlWarning, match="left out 60 of 260 rows"):
        [mixed] = shop.create_model(
            "n", train="train", validation="FROM val UNION ALL FROM train", label="y"
        ).fetchall()
    assert mixed[4] == pytest.approx(clean[4], abs=0.005)


def test_copies_of_a_row_are_held_out_together(con):
    noise = frame(300, 0).assign(y=np.random.default_rng(1).integers(2, size=300))
    create(con, noise=noise)
    assert con.create_model("m", train="SELECT noise.* FROM noise, range(3)", label="y").fetchall()[0][4] < 0.65


@pytest.mark.parametrize("part", ["settings = '{}'", "encoding = NULL", "weights = 'junk'::BLOB", "checksum = ''"])
def test_a_corrupt_model_gives_a_clear_error(shop, part):
    shop.execute(f"UPDATE daml.model_data SET {part}")
    with pytest.raises(DamlError, match="model 'm' version 1 is corrupt"):
        shop.predict("m", "test")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("daml_create_model('xgboost', train := train, label := 'y')", "cannot be named 'xgboost'"),
        ("daml_create_model('n', train := train, label := 'z')", "label: train has no column 'z'"),
        ("daml_create_model('n', train := (FROM train LIMIT 3), label := 'y')", "3 labelled rows; at least 4"),
        ("daml_create_model('n', train := train, label := 'colour', task := 'regression')", "needs a numeric label"),
        ("daml_create_model('n', train := train, label := 'y', features := ['a', 'y'])", "'y' is the label"),
        ("daml_create_model('n', train := train, label := 'y', exclude := ['d'])", "exclude: train has no column 'd'"),
        ("daml_create_model('n', train := (SELECT 1 AS a, y FROM train), label := 'y')", "no usable feature"),
        ("daml_create_model('n', train := (SELECT *, {'x': a} AS s FROM train), label := 'y')", "'s' is STRUCT"),
        ("daml_create_model('n', train := (SELECT a, 'x' AS y FROM train), label := 'y')", "fewer than two classes"),
        ("daml_create_model('n', train := (SELECT a, 'x' || b AS y FROM train), label := 'y')", "differs in most rows"),
        (
            "daml_create_model('n', train := (FROM range(2000) t(y), train), label := 'y', task := 'classification')",
            "1,000 classes",
        ),
        (
            "daml_create_model('n', train := (SELECT *, a AS daml_weight FROM train), label := 'y')",
            "daml_weight is negative",
        ),
        ("daml_create_model('n', train := train, label := 'y', params := {'objective': 'rank:map'})", "objective must"),
        ("daml_predict('m', (SELECT * EXCLUDE b FROM test))", "rows has no column 'b'"),
        (
            "daml_evaluate('m', (SELECT * REPLACE (y + 1 AS y) FROM test))",
            "classes in rows that the model does not know",
        ),
    ],
)
def test_a_mistake_is_named_and_stores_nothing(shop, call, message):
    with pytest.raises(DamlError, match=message):
        shop.execute(f"FROM {call}")
    assert column(shop, "SELECT name FROM daml.models") == ["m"]


def test_predictions_can_be_read_twice_in_a_statement_and_fetched_after_it(shop):
    twice = "WITH p AS NOT MATERIALIZED (FROM daml_predict('m', pool)) SELECT count(*) FROM p JOIN p q USING (id)"
    assert shop.execute(twice).fetchall() == [(1000,)]
    assert shop.execute("CREATE TABLE p AS FROM daml_predict('m', pool)").fetchall() == [(1000,)]
    shop.execute("SET preserve_insertion_order = false")
    assert len(shop.execute("SELECT daml_prediction FROM daml_predict('m', pool)").fetchall()) == 1000
    assert one(shop, "SELECT count(*) FROM duckdb_views() WHERE temporary AND NOT internal") == 0
