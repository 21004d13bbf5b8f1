"""`register_estimator`, checked against the user's own use of the same object."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from estimator_cases import OWN, frame, make_tables
from planted import column, create, one
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import daml_sql
from daml_sql import DamlError
from daml_sql.models.estimators import make_estimator
from daml_sql.rows import Rows

pytestmark = pytest.mark.filterwarnings("ignore:acquire returned")


def store(con, estimator, **options):
    con.register_estimator("Mine", estimator)
    con.create_model("m", estimator="mine", train="train", validation="val", label="y", **options)


def scores(con, model="m"):
    return np.array(column(con, f"SELECT daml_score('{model}', val) FROM val"))


def reviews(rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, rows)
    return pd.DataFrame({"review": [f"order {rng.integers(1e6)} was {['bad', 'good'][each]}" for each in y], "y": y})


@pytest.mark.filterwarnings("error")
def test_a_pipeline_reads_free_text_and_any_other_column(con):
    train, val = reviews(40, 1), reviews(30, 2)
    create(con, train=train, val=val, pool=reviews(100, 3))
    for table in ("train", "val", "pool"):
        con.execute(f"CREATE OR REPLACE TABLE {table} AS SELECT *, {{'stars': 3}} AS about FROM {table}")
    pipeline = make_pipeline(make_column_transformer((TfidfVectorizer(), "review")), LogisticRegression())
    store(con, pipeline)
    assert not hasattr(pipeline[-1], "coef_")
    assert scores(con) == pytest.approx(pipeline.fit(train, train["y"]).predict_proba(val)[:, 1], abs=1e-4)
    assert one(con, "SELECT count(*) FROM acquire(pool, 'm', 10, method := 'nn')") == 10


def test_scikit_learns_configuration_holds_on_every_thread(con):
    make_tables(con, 2)
    by_name = [make_column_transformer((StandardScaler(), [name])) for name in ("x", "standardscaler__x")]
    with config_context(transform_output="pandas"):
        store(con, make_pipeline(*by_name, SimpleImputer(), LogisticRegression()))
        assert dict(con.evaluate("m", "val").fetchall())["auc"] == pytest.approx(
            one(con, "SELECT score FROM daml.models")
        )
        assert con.predict("m", "val").df()["daml_probability"].to_numpy() == pytest.approx(scores(con))


def test_a_pipeline_takes_tables_whose_types_differ(con):
    make_tables(con, 2)
    con.execute("ALTER TABLE train ALTER colour TYPE ENUM('red', 'green'); ALTER TABLE pool ALTER x TYPE DECIMAL(9, 4)")
    store(con, OWN["pipeline"](2))
    assert one(con, "SELECT count(*) FROM acquire(pool, 'm', 10, method := 'random', rounds := 2)") == 10
    assert one(
        con,
        "SELECT daml_prediction FROM daml_predict('m', (SELECT * REPLACE (NULL AS colour, 1 AS x) FROM val LIMIT 1))",
    )


@pytest.mark.parametrize("estimator", [LinearSVC(), make_pipeline(StandardScaler(), LogisticRegression())])
def test_an_estimator_of_numbers_copes_with_text_and_nulls(con, estimator):
    make_tables(con, 3)
    store(con, estimator, metric="accuracy")
    assert one(con, "SELECT score FROM daml.models") > 0.7


def test_the_estimator_sets_the_task(con):
    make_tables(con, 3)
    store(con, LinearRegression())
    assert one(con, "SELECT task FROM daml.models") == "regression"
    with pytest.raises(DamlError, match="is for regression"):
        store(con, LinearRegression(), task="classification")


@pytest.mark.parametrize("classes", [0, 2])
def test_a_trained_xgboost_model_is_the_starting_model(con, classes):
    make_tables(con, classes)
    model, val = OWN["booster"](classes), frame(60, 1, classes).astype({"colour": "category"})[["colour", "x", "noise"]]
    model.fit(val[:40], frame(60, 1, classes)["y"][:40])
    con.execute("ALTER TABLE val RENAME x TO X")
    expected = model.predict_proba(val)[:, 1] if classes else model.predict(val)
    for own in (model, xgboost.Booster(model_file=model.get_booster().save_raw())):
        store(con, own)
        assert scores(con) == pytest.approx(expected, rel=1e-5)
    con.execute("FROM acquire(pool, 'm', 50, method := 'random', save_as := 'more')")
    before, stored = one(con, "SELECT score_before, score FROM daml.runs, daml.models WHERE name = 'm' AND version = 2")
    assert before == pytest.approx(stored, rel=1e-5)
    assert scores(con, "more") != pytest.approx(expected, rel=1e-3)


def test_a_trained_model_is_refitted_with_its_own_settings(con):
    rows = frame(90, 0, 0)
    create(con, train=rows[["x", "noise", "y"]], val=frame(60, 1, 0))
    model = xgboost.XGBRegressor(n_estimators=7, max_depth=2, learning_rate=0.5, objective="count:poisson", n_jobs=1)
    model.fit(rows[["x", "noise"]].to_numpy(), rows["y"])
    store(con, model)
    con.execute("FROM acquire(val, 'm', 0, method := 'random', save_as := 'again')")
    assert scores(con, "again") == pytest.approx(scores(con), rel=1e-4)
    with pytest.raises(DamlError, match="reads 2 unnamed columns, but the features are x"):
        store(con, model, features=["x"])


def test_leaves_of_pruned_trees_stay_apart():
    table = frame(300, 0, 0)
    x, y = table[["x", "noise"]], table["y"].to_numpy()
    model = xgboost.XGBRegressor(tree_method="exact", gamma=400, n_estimators=5, n_jobs=1).fit(x, y)
    rows = Rows(x.to_numpy(), y, 0, raw=pa.table(x))
    embedded = make_estimator("mine", {}, 0, "cpu", {"mine": model}).start(rows).embed(rows)
    assert (embedded.leaves.max(axis=0) < [*embedded.leaves.min(axis=0)[1:], embedded.leaf_count]).all()


def test_a_stored_model_says_what_to_register(tmp_path):
    with daml_sql.connect(tmp_path / "db") as con:
        make_tables(con, 2)
        store(con, OWN["bare"](2))
        expected = scores(con)
    with daml_sql.connect(tmp_path / "db") as con:
        with pytest.raises(DamlError, match=r"con\.register_estimator\('mine', \.\.\.\)"):
            scores(con)
        con.register_estimator("mine", OWN["booster"](2))
        with pytest.raises(DamlError, match="another XGBoost model"):
            scores(con)
        con.register_estimator("mine", OWN["bare"](2))
        assert np.array_equal(scores(con), expected)


@pytest.mark.parametrize("wrong", [LinearRegression, StandardScaler(), "xgboost"])
def test_what_is_no_estimator_is_refused(con, wrong):
    make_tables(con, 2)
    with pytest.raises(DamlError, match="must be an instance of a scikit-learn estimator"):
        store(con, wrong)


def test_a_module_is_copied_and_may_end_in_a_sigmoid(con):
    torch = pytest.importorskip("torch")
    make_tables(con, 2)
    layer, predictions = torch.nn.Linear(1, 1), []
    weight = layer.weight.item()
    for module in (layer, torch.nn.Sequential(layer, torch.nn.Sigmoid())):
        store(con, module, features=["x"], params={"epochs": 2})
        predictions.append(scores(con))
    assert np.array_equal(*predictions)
    assert layer.weight.item() == weight
    with pytest.raises(DamlError, match=r"must take a tensor of shape \(rows, 2\), made of noise, x"):
        store(con, layer, features=["x", "noise"])
    with pytest.raises(DamlError, match="gives 3 outputs a row; the label needs 1 or 2"):
        store(con, torch.nn.Linear(1, 3), features=["x"])


def test_the_custom_network_example_gains_from_its_rows(capsys):
    pytest.importorskip("torch")
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "custom_network.py"), run_name="__main__")
    before, after = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert after > before > 0.5
