"""The default method, through SQL, on pools with planted faults."""

import warnings

import numpy as np
import pandas as pd
import pytest
from planted import create, one
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from daml_sql import DamlError

SMALL_TREES = {"n_estimators": 30, "learning_rate": 0.25, "max_depth": 4}


def world(rows, seed, classes=0, centre=0.0, bias=0.0):
    """Six numbers and a label that is mostly linear in them. No classes means regression."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6))
    x[:, 0] += centre
    y = x @ [1, -1, 0.7, 0.5, 0, 0] + np.abs(x[:, 1]) + 0.7 * rng.normal(size=rows) + bias
    y = np.digitize(y, np.linspace(-2, 3.6, classes + 1)[1:-1]) if classes else y
    return pd.DataFrame(x, columns=list("abcdef")).assign(y=y)


def shuffled(rows):
    return rows.assign(y=np.random.default_rng(0).permutation(rows.y))


def plant(con, good, bad=None, make=world, train=100, val=300):
    pool = pd.concat([good.assign(good=True), *([] if bad is None else [bad.assign(good=False)])], ignore_index=True)
    create(con, train=make(train, 1), val=make(val, 2), test=make(4000, 3), pool=pool.assign(id=pool.index))


def acquire(con, estimator, k, **options):
    params = {"params": SMALL_TREES} if estimator == "xgboost" else {}
    options = {"train": "train", "validation": "val", "label": "y", "save_as": "enriched"} | params | options
    return con.acquire("pool", estimator, k, **{name: value for name, value in options.items() if value}).df()


def score(con, metric):
    return one(con, f"SELECT value FROM daml_evaluate('enriched', test) WHERE metric = '{metric}'")


def last_run(con, columns):
    return one(con, f"SELECT {columns} FROM daml.runs ORDER BY run_id DESC LIMIT 1")


@pytest.mark.parametrize(
    ("estimator", "classes", "metric"),
    [("xgboost", 0, "rmse"), ("xgboost", 2, "log_loss"), ("linear", 0, "rmse"), ("linear", 4, "log_loss")],
)
def test_its_rows_beat_twice_as_many_random_rows(con, estimator, classes, metric):
    plant(con, world(4000, 4, classes), make=lambda rows, seed: world(rows, seed, classes))
    assert len(acquire(con, estimator, 200, metric=metric)) == 200
    chosen = score(con, metric)
    acquire(con, estimator, 400, method="random")
    assert chosen < score(con, metric)


@pytest.mark.parametrize("estimator", ["xgboost", "linear"])
def test_it_passes_over_another_population(con, estimator):
    plant(con, world(1000, 4), bad=world(3000, 5, centre=6, bias=-12))
    assert acquire(con, estimator, 150).good.mean() > 0.95


def test_it_passes_over_wrong_units(con):
    bad = world(600, 5)
    plant(con, world(2400, 4), bad=bad.assign(a=bad.a * 10, c=bad.c * 10, e=bad.e * 10))
    assert acquire(con, "xgboost", 200).good.mean() > 0.97


def test_it_passes_over_labels_in_wrong_units(con):
    bad = world(600, 5)
    plant(con, world(2400, 4), bad=bad.assign(y=bad.y * 1e6))
    assert acquire(con, "linear", 200).good.all()


@pytest.mark.parametrize(("estimator", "classes", "metric"), [("xgboost", 0, "rmse"), ("linear", 3, "log_loss")])
def test_scattered_bad_labels_cost_less_than_choosing_gains(con, estimator, classes, metric):
    def make(rows, seed):
        return world(rows, seed, classes)

    plant(con, make(2400, 4), bad=shuffled(make(1600, 5)), make=make)
    assert len(acquire(con, estimator, 200)) == 200
    chosen = score(con, metric)
    con.execute("DELETE FROM pool WHERE NOT good")
    acquire(con, estimator, 200, method="random")
    assert chosen < score(con, metric)


@pytest.mark.parametrize("estimator", ["xgboost", "linear"])
def test_labels_that_are_all_too_high_still_teach(con, estimator):
    plant(con, world(4000, 4, bias=0.7))
    acquire(con, estimator, 200)
    chosen = score(con, "rmse")
    acquire(con, estimator, 1, method="random")
    assert chosen < score(con, "rmse")


@pytest.mark.parametrize("marker", [-999, 1e30])
def test_a_few_markers_among_the_labels_change_little(con, marker):
    plant(con, world(3000, 4))
    acquire(con, "xgboost", 100)
    clean = score(con, "rmse")
    con.execute(f"UPDATE pool SET y = {marker} WHERE id < 5")
    assert len(acquire(con, "xgboost", 100)) == 100
    assert score(con, "rmse") < 1.1 * clean


def test_a_bad_setting_is_named(con):
    plant(con, world(200, 4))
    with pytest.raises(DamlError, match="max_leaves"):
        acquire(con, "xgboost", 10, params={"max_leaves": -1})


def test_a_source_of_bad_labels_gets_no_share(con):
    plant(con, world(1500, 4), bad=shuffled(world(1500, 5)))
    assert acquire(con, "linear", 200, source="good").good.all()


def test_copies_come_last(con):
    distinct = world(1000, 4)
    plant(con, pd.concat([distinct, *[distinct[:30]] * 100]))
    rows = acquire(con, "xgboost", 200)
    assert len(rows) == 200
    assert not rows.duplicated(["a", "y"]).any()


def test_it_finds_a_rare_class(con):
    def make(rows, seed):
        rows = world(rows, seed, 2)
        return rows.assign(y=np.where(rows.f > 2.3, 2, rows.y))

    plant(con, make(4000, 4), make=make)
    assert (acquire(con, "xgboost", 150).y == 2).sum() >= 6  # random rows would hold under two


def test_it_aims_at_the_metric_when_classes_are_imbalanced(con):
    def make(rows, seed):
        rows = world(rows, seed)
        return rows.assign(y=rows.y + 2 * np.random.default_rng(seed + 50).normal(size=len(rows)) > 4.8)

    plant(con, make(4000, 4), make=make)
    scores = {}
    for metric in ("f1", "log_loss"):
        acquire(con, "linear", 300, metric=metric)
        scores[metric] = (score(con, "f1"), score(con, "log_loss"))
    assert scores["f1"][0] > scores["log_loss"][0] + 0.05
    assert scores["f1"][1] > scores["log_loss"][1]


def test_it_aims_at_the_metric_when_labels_have_a_heavy_tail(con):
    def make(rows, seed):
        rows = world(rows, seed)
        return rows.assign(y=rows.y + np.random.default_rng(seed + 50).lognormal(0, 1.5, len(rows)))

    plant(con, make(4000, 4), make=make)
    scores = {}
    for metric in ("mae", "rmse"):
        assert len(acquire(con, "linear", 300, metric=metric)) == 300
        scores[metric] = (score(con, "mae"), score(con, "rmse"))
    assert scores["mae"][0] < 0.95 * scores["rmse"][0]
    assert scores["mae"][1] > scores["rmse"][1]


@pytest.mark.parametrize(("estimator", "classes"), [("xgboost", 2), ("linear", 0), ("linear", 3)])
def test_a_pool_of_noise_gives_next_to_nothing(con, estimator, classes):
    plant(con, shuffled(world(3000, 4, classes)), make=lambda rows, seed: world(rows, seed, classes))
    with pytest.warns(UserWarning, match="more rows would hurt"):
        assert len(acquire(con, estimator, 300)) <= 30


def test_it_stops_when_only_harmful_rows_are_left(con):
    plant(con, world(200, 4), bad=world(2000, 5, centre=6, bias=-12))
    with pytest.warns(UserWarning, match="more rows would hurt"):
        rows = acquire(con, "linear", 800)
    assert len(rows) >= 100
    assert rows.good.mean() > 0.9


@pytest.mark.parametrize(
    ("k", "validation", "rows"), [(10, "val", 100), (1000, "val", 100), (2000, "val", 8), (1000, None, 8)]
)
def test_a_clean_pool_gives_all_k(con, k, validation, rows):
    plant(con, world(2000, 4, 2), make=lambda rows, seed: world(rows, seed, 2), val=rows)
    assert acquire(con, "linear", k, validation=validation).id.nunique() == k


@pytest.mark.parametrize("estimator", [KNeighborsRegressor(), Ridge()], ids=["neighbours", "ridge"])
def test_it_helps_an_estimator_that_can_only_be_refitted(con, estimator):
    plant(con, world(3000, 4))
    con.register_estimator("mine", estimator)
    assert len(acquire(con, "mine", 200)) == 200
    chosen = score(con, "rmse")
    acquire(con, "mine", 300, method="random")
    assert chosen < score(con, "rmse")


def test_the_scores_are_those_of_rows_that_did_not_steer(con, monkeypatch):
    from daml_sql.acquisition.auto import policy

    plant(con, world(2000, 4))
    honest, before = acquire(con, "linear", 100), last_run(con, "score_after")
    split = policy._split

    def spoil_the_audit(validation):
        steering, audit = split(validation)
        return steering, type(audit)(audit.x, audit.y + 100, audit.classes, audit.layout)

    monkeypatch.setattr(policy, "_split", spoil_the_audit)
    assert acquire(con, "linear", 100).id.tolist() == honest.id.tolist()
    assert before == pytest.approx(score(con, "rmse"), rel=0.2)
    assert last_run(con, "score_after") == pytest.approx(100, rel=0.02)


def test_the_worker_count_changes_nothing(con):
    plant(con, world(1500, 4), bad=shuffled(world(500, 5)))
    assert acquire(con, "xgboost", 60, workers=1).id.tolist() == acquire(con, "xgboost", 60, workers=2).id.tolist()


@pytest.mark.parametrize("estimator", ["xgboost", "linear"])
@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM pool WHERE id > 0",
        "UPDATE pool SET y = 1",
        "UPDATE train SET y = 1; UPDATE val SET y = 1",
        "UPDATE pool SET a = NULL, b = 1e30; UPDATE train SET c = NULL, d = 0; UPDATE val SET c = NULL, d = 0",
        "UPDATE pool SET y = 1e30",
        "DELETE FROM train WHERE rowid > 3; DELETE FROM val WHERE rowid > 0",
    ],
)
def test_degenerate_tables_give_finite_scores(con, estimator, change):
    plant(con, world(200, 4), val=60)
    con.execute(change)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        assert acquire(con, estimator, 3, task="regression", save_as=None).id.is_unique
    assert np.isfinite(last_run(con, "score_before, score_after")).all()
