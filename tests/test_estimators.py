"""The checks that every estimator passes."""

import io
from dataclasses import dataclass, replace

import numpy as np
import pytest
from estimator_cases import CASES, make_tables, options
from planted import column, one

import daml_sql
from daml_sql.acquisition.policies.base import METHODS
from daml_sql.models.base import Estimator, HeadedModel, Model
from daml_sql.models.ftrl import Ftrl
from daml_sql.models.metrics import METRICS
from daml_sql.rows import Rows
from daml_sql.training import Training
from daml_sql.workers import Workers, open_workers

pytestmark = pytest.mark.filterwarnings("ignore::daml_sql.errors.DamlWarning")


@dataclass
class Fitted:
    estimator: Estimator
    model: Model
    train: Rows
    validation: Rows


@pytest.fixture(scope="module", params=[(case, classes) for case in CASES for classes in (0, 2, 3)], ids=str)
def fitted(request, tmp_path_factory):
    """The estimator and rows that `daml_create_model` works with."""
    case, classes = request.param
    found = []

    def save(training, name, save=Training.save):
        found.append(Fitted(training.estimator, training.model, *training.split))
        return save(training, name)

    with daml_sql.connect() as con, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Training, "save", save)
        make_tables(con, classes)
        chosen = options(con, case, classes, tmp_path_factory.getbasetemp())
        con.create_model("m", train="train", validation="val", label="y", **chosen)
    return found[0]


def test_learns_the_planted_signal(fitted):
    rows, predicted = fitted.validation, fitted.model.predict(fitted.validation)
    assert METRICS["accuracy" if rows.classes else "r2"].score(predicted, rows) > 0.65
    assert predicted.shape == ((len(rows), rows.classes) if rows.classes else (len(rows),))
    assert not rows.classes or np.allclose(predicted.sum(axis=1), 1)
    assert fitted.model.predict(rows.take(np.arange(0))).shape == (0, *predicted.shape[1:])
    assert fitted.model.predict(rows.take(np.arange(1))) == pytest.approx(predicted[:1], rel=1e-4, abs=1e-6)


def test_a_class_missing_from_training_is_unlikely(fitted):
    if classes := fitted.train.classes:
        predicted = fitted.estimator.fit(fitted.train.take(fitted.train.y != 1)).predict(fitted.validation)
        assert predicted.shape[1] == classes
        assert predicted[:, 1].mean() < 0.2
    else:
        constant = replace(fitted.train, y=np.full(len(fitted.train), 7.0))
        assert fitted.estimator.fit(constant).predict(fitted.validation) == pytest.approx(7, abs=0.5)


def test_weights_decide_between_rows_that_disagree(fitted):
    train, rows = fitted.train, fitted.validation
    both = train + replace(train, y=train.classes - 1 - train.y if train.classes else 2000 - train.y)
    metric = METRICS["accuracy" if rows.classes else "r2"]
    weights = np.repeat([1.99, 0.01], len(train))
    models = [fitted.estimator.fit(replace(both, weight=weight)) for weight in (weights, weights[::-1].copy())]
    right, wrong = (metric.score(model.predict(rows), rows) for model in models)
    assert right > 0.6 > 0.5 > wrong


def test_loads_from_plain_arrays(fitted):
    np.savez(stored := io.BytesIO(), allow_pickle=False, **fitted.model.dump())
    loaded = replace(fitted.estimator, seed=5).load(dict(np.load(io.BytesIO(stored.getvalue()), allow_pickle=False)))
    assert np.array_equal(loaded.predict(fitted.validation), fitted.model.predict(fitted.validation))


def test_fits_on_several_threads_at_once_give_the_same_model(fitted):
    def predict(_):
        return fitted.estimator.fit(fitted.train).predict(fitted.validation)

    with open_workers(None):
        alone, together = predict(0), Workers(2).map(predict, range(2))
    assert all(np.array_equal(alone, other) for other in together)


def test_an_empty_online_update_changes_nothing_and_a_real_one_learns(fitted):
    model, train, rows = fitted.model, fitted.train, fitted.validation
    if not isinstance(model, HeadedModel):
        assert fitted.estimator.name in ("bare", "pipeline")
        return
    head, embedded = Ftrl.start(model.link, model.embed(train), train.y, 0.1, 1, 0.1), model.embed(rows)
    unchanged = head.updated(embedded.take(np.arange(0)), rows.y[:0]).predict(embedded)[0]
    assert unchanged == pytest.approx(model.predict(rows), rel=1e-5, abs=1e-6)
    shifted = replace(rows, y=np.zeros_like(rows.y) if rows.classes else rows.y + 50)
    metric = METRICS["log_loss" if rows.classes else "rmse"]
    updated = head.updated(embedded, shifted.y).predict(embedded)[0]
    assert metric.score(updated, shifted) < 0.9 * metric.score(unchanged, shifted)


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("case", CASES)
def test_every_method_runs_through_sql(con, case, classes, tmp_path_factory):
    make_tables(con, classes)
    chosen = options(con, case, classes, tmp_path_factory.getbasetemp(), quick=True)
    con.create_model("m", train="train", validation="val", label="y", **chosen)
    for method in [*METHODS, "all"]:
        call = f"acquire(pool, 'm', 10, method := '{method}', clusters := 2, rounds := 2)"
        rows = column(con, f"SELECT x FROM {call}")
        acquired, before, after = one(
            con, "SELECT acquired, score_before, score_after FROM daml.runs ORDER BY run_id DESC LIMIT 1"
        )
        assert len(set(rows)) == len(rows) == acquired <= (120 if method == "all" else 10)
        assert acquired >= 10 or method not in ("random", "nn", "all")
        assert np.isfinite([before, after]).all()
    assert one(con, "SELECT sum(daml_rows) FROM coreset(pool, 'm', 30)") == pytest.approx(120)
    assert one(con, "SELECT count(daml_score('m', val)) FROM val") == 60
