from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from daml_sql import DamlError

FEATURES = list("abcde")


def rows(rng, count, task, shift=0.0):
    x = rng.normal(size=(count, len(FEATURES)))
    signal = x @ [1.5, -1, 0.8, 0.5, 0] + 0.5 * x[:, 0] * x[:, 1] + rng.normal(0, 0.5, count)
    y = {"regression": 50 + 10 * signal, "binary": signal > 0, "classes": np.digitize(signal, [-1, 1])}[task]
    return pd.DataFrame(x + shift, columns=FEATURES).assign(y=y)


def market(task, fault=None, vendors=10, each=200, seed=0):
    """Vendor v3 has the fault."""
    rng = np.random.default_rng(seed)
    parts = {f"v{i}": rows(rng, each, task) for i in range(vendors)}
    if fault == "shuffled":
        parts["v3"]["y"] = rng.permutation(parts["v3"].y)
    elif fault == "units":
        parts["v3"][["a", "b"]] = parts["v3"][["a", "b"]] * 1.8 + 32
    elif fault == "population":
        parts["v3"] = rows(rng, each, task, shift=1.5)
    pool = pd.concat([part.assign(vendor=name) for name, part in parts.items()], ignore_index=True)
    return pool, {"train": rows(rng, 150, task), "validation": rows(rng, 600, task), "label": "y", "source": "vendor"}


@pytest.mark.parametrize("fault", ["shuffled", "units", "population"])
@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("model", ["xgboost", "linear"])
def test_the_bad_vendor_comes_last(con, model, task, fault):
    pool, options = market(task, fault)
    found = con.daml_value(pool, model, **options).df()
    assert list(found.columns) == ["source", "rows", "value", "value_se"]
    assert found.source.iloc[-1] == "v3"
    assert found.value.is_monotonic_decreasing and (found.rows == 200).all()
    assert found.value.iloc[:-1].mean() > 0


@pytest.mark.parametrize("model", ["xgboost", "linear"])
def test_many_classes_and_held_out_validation(con, model):
    pool, options = market("classes", "shuffled", vendors=5)
    options |= {"train": options.pop("validation"), "params": {"n_estimators": 20} if model == "xgboost" else None}
    assert con.daml_value(pool, model, **options).fetchall()[-1][0] == "v3"


def test_ridge_values_are_those_of_retraining_on_every_coalition(con):
    from sklearn.linear_model import Ridge

    pool, options = market("regression", "shuffled", vendors=4, each=60)
    train, validation = options["train"], options["validation"]

    def rmse(vendors):
        fitted = pd.concat([train, pool[pool.vendor.isin(vendors)]])
        predicted = Ridge().fit(fitted[FEATURES], fitted.y).predict(validation[FEATURES])
        return np.sqrt(np.mean((predicted - validation.y) ** 2))

    expected = dict.fromkeys(pool.vendor, 0.0)
    for order in permutations(expected):
        for i, vendor in enumerate(order):
            expected[vendor] += (rmse(order[:i]) - rmse(order[: i + 1])) / 24
    found = con.daml_value(pool, "linear", **options).fetchall()
    assert {source: value for source, _, value, _ in found} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("held_out", [False, True])
def test_the_standard_error_is_the_spread_over_seeds(con, held_out):
    pool, options = market("regression", "shuffled")
    if held_out:
        options["train"] = options.pop("validation")
    runs = pd.concat([con.daml_value(pool, "linear", seed=seed, **options).df() for seed in range(10)])
    spread, claimed = runs.groupby("source").value.var().mean() ** 0.5, (runs.value_se**2).mean() ** 0.5
    assert 0.6 < claimed / spread < 1.6


def test_row_order_and_workers_change_nothing(con):
    pool, options = market("binary", "shuffled", vendors=4)
    first = con.daml_value(pool, "xgboost", workers=1, **options).fetchall()
    assert con.daml_value(pool.sample(frac=1, random_state=1), "xgboost", workers=2, **options).fetchall() == first
    assert con.daml_value(pool, "xgboost", seed=1, **options).fetchall() != first


def test_hundreds_of_sources(con):
    pool, options = market("regression", "shuffled", vendors=200, each=40)
    found = con.daml_value(pool, "linear", **options).df()
    assert len(found) == 200 and found.source.iloc[-1] == "v3"


def test_small_sources_count_in_a_huge_pool(con):
    con.execute("""
        CREATE MACRO noise(i, salt) AS hash(i, salt) % 10000 / 5000 - 1;
        CREATE VIEW everything AS SELECT i, noise(i, 1) AS a, noise(i, 2) AS b, a - b + noise(i, 3) AS y
            FROM range(600000) t(i);
        CREATE TABLE train AS SELECT a, b, y FROM everything WHERE i < 40;
        CREATE TABLE val AS SELECT a, b, y FROM everything WHERE i BETWEEN 40 AND 999;
        CREATE VIEW pool AS
            SELECT a, b, if(i < 1030, -y, y) AS y, if(i < 1030, 'tiny and bad', if(i < 1100, NULL, 'huge')) AS vendor
            FROM everything WHERE i >= 1000
            UNION ALL SELECT i % 2, 0, 3 * (i % 2), 'two rows, repeated' FROM range(200000) t(i)
            UNION ALL SELECT 0, 0, NULL, 'unlabelled'
            UNION ALL SELECT *, 'the validation rows' FROM val
    """)
    query = "FROM daml_value(pool, 'linear', train := train, validation := val, label := 'y', source := 'VENDOR')"
    found = {source: (count, value) for source, count, value, _ in con.sql(query).fetchall()}
    assert found["huge"][0] == 598_900 and found["huge"][1] > 0
    assert found["tiny and bad"][0] == 30 and found["tiny and bad"][1] < 0
    assert found[None][0] == 70 and found[None][1] > found["tiny and bad"][1]
    assert found["two rows, repeated"][1] < 0
    assert found["unlabelled"] == (1, 0)
    assert abs(found["the validation rows"][1]) < 1e-9


def test_a_stored_model_one_source_and_bad_input(con):
    pool, options = market("binary", vendors=1)
    con.create_model("m", train=options["train"], validation=options["validation"], label="y", estimator="linear")
    [(source, count, value, error)] = con.daml_value(pool, "m", source="vendor").fetchall()
    assert (source, count) == ("v0", 200) and value != 0 and error < 1e-12
    assert con.sql("FROM daml_value((FROM pool LIMIT 0), 'm', source := 'vendor')").fetchall() == []
    assert con.daml_value(pool.assign(y=None), "m", source="vendor").fetchall() == [("v0", 200, 0, 0)]
    with pytest.raises(DamlError, match="source is missing"):
        con.daml_value(pool, "m")
    with pytest.raises(DamlError, match="no column 'seller'"):
        con.daml_value(pool, "m", source="seller")
    with pytest.raises(DamlError, match="more than 1,000 values"):
        con.daml_value(market("binary", vendors=1, each=1001)[0], "m", source="a")
    assert con.sql("FROM daml.runs").fetchall() == []
