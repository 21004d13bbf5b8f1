"""The default method's own learners, against XGBoost and against refitting."""

from dataclasses import replace

import numpy as np
import pytest
import xgboost

from daml_sql.acquisition.auto.boosting import Bins, Boosting
from daml_sql.acquisition.auto.ensemble import Effort, Ensemble
from daml_sql.acquisition.auto.kernel import kernel_margins
from daml_sql.acquisition.auto.stand_in import StandIn
from daml_sql.acquisition.auto.study import Study, targets_of
from daml_sql.acquisition.problem import Problem
from daml_sql.models.base import Link
from daml_sql.models.trees import Trees
from daml_sql.rows import Rows


def sample(count, classes=0, noise=0.3):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 5)).astype(np.float32)
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + noise * rng.normal(size=count)
    return Rows(x, np.digitize(y, np.linspace(-1.5, 1.5, classes + 1)[1:-1]) if classes else y, classes)


def study_of(rows):
    return Study.make(rows.take(np.arange(100)), rows.take(np.arange(100, len(rows))))


def test_bins_keep_the_order_and_put_missing_values_below_it():
    x = np.array([[np.nan, 7], [-1e30, 7], [0, 7], [1, 7], [1, 7], [1e30, 7]], np.float32)
    codes = Bins.fit(x, 32)(x).astype(int)
    assert np.sign(np.diff(codes[:, 0])).tolist() == [1, 1, 1, 0, 1]
    assert len(set(codes[:, 1])) == 1


def test_bins_are_finer_in_the_tails():
    x = np.arange(4000, dtype=np.float32)[:, None]
    codes = Bins.fit(x, 64)(x)[:, 0]
    assert len(set(codes[-200:])) > 2 * len(set(codes[1900:2100]))


@pytest.mark.parametrize(
    ("classes", "objective"), [(0, "reg:squarederror"), (2, "binary:logistic"), (3, "multi:softprob")]
)
def test_trees_equal_xgboosts_on_the_same_bins(classes, objective):
    rows = sample(2000, classes)
    codes, weights = Bins.fit(rows.x, 16)(rows.x), np.random.default_rng(1).uniform(0.5, 2, len(rows))
    link = Link(classes)
    grove = Boosting(5, 0.3, depth=3, penalty=2, least_curvature=4).fit(
        codes, targets_of(link, rows.y), weights, classes
    )
    start = np.tile(grove.base, (len(rows), 1))
    data = xgboost.DMatrix(codes, rows.y, weight=weights, base_margin=start)
    settings = {"objective": objective, "eta": 0.3, "max_depth": 3, "lambda": 2, "min_child_weight": 4}
    theirs = xgboost.train(settings | ({"num_class": classes} if classes > 2 else {}), data, 5)
    expected = theirs.predict(data, output_margin=True).reshape(start.shape)
    np.testing.assert_allclose(grove.margins(codes), expected, atol=1e-3)


@pytest.mark.parametrize("params", [{}, {"max_depth": 1}, {"scale_pos_weight": 9}, {"max_depth": 0, "max_leaves": 2}])
def test_the_stand_in_follows_the_users_settings(params):
    rows, estimator = sample(1500, 2), Trees(params)
    likeness = StandIn.like(estimator, 2, trees=40, bins=128).fit(rows)
    assert np.abs(likeness.predict(rows) - estimator.fit(rows).predict(rows)).mean() < 0.04


def test_another_objective_has_no_stand_in():
    assert StandIn.like(Trees({"objective": "reg:absoluteerror"}), 0, trees=40, bins=128) is None


def test_the_kernel_fit_predicts_a_row_without_its_label():
    study = study_of(sample(600))
    moved = replace(study, targets=study.targets + 5 * (np.arange(600) == 7)[:, None].astype(np.float32))
    before, after = (kernel_margins(each, study.counts, np.ones(5)) for each in (study, moved))
    assert abs(after[7, 0] - before[7, 0]) < 0.01 < np.abs(after - before).max()
    assert np.mean((before - study.targets) ** 2) < 0.6 * study.targets.var()


@pytest.mark.parametrize(("noise", "most"), [(0.3, 0.2), (100, 1.005)])
def test_stacking_fits_a_signal_and_takes_back_what_was_learnt_of_noise(noise, most):
    study = study_of(sample(3000, noise=noise))
    problem = Problem(*[None] * 6, Trees(), None, None, None)
    ensemble = Ensemble.fit(problem, study, study.counts, Effort(3, 60), np.ones(5))
    assert np.mean((ensemble.margins(study.counts) - study.targets) ** 2) < most * study.targets.var()
