"""A strong model of the user's task, learnt from the whole pool, and what it makes of each candidate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from daml_sql.acquisition.auto.boosting import boost, cross_fit
from daml_sql.acquisition.auto.calibration import calibrate, losses
from daml_sql.acquisition.auto.resemblance import MOSTLY_ALIKE, resemblance
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.auto.trust import trust
from daml_sql.acquisition.problem import Problem
from daml_sql.models.base import bounded
from daml_sql.rows import Array

OWN_WEIGHT = 2
# Rows unlike the user's still show how features bear on the label. They count for more the fewer others there are.
STRANGER_WEIGHT = 0.6
STRANGER_ROWS = 20_000
PILOTS, PILOT_ROWS = 2, 20_000
# Cells times trees times the folds that learn from each row.
WORK = 2.7e8
FEWEST_TREES = 80
SETTINGS: dict[str, Any] = {"max_depth": 6, "max_bin": 128, "lambda": 10}
RIDGE_PENALTY = 10
RIDGE_COLUMNS = 300


@dataclass(frozen=True)
class Effort:
    """`trees` is shared out among the classes, so that many classes cost little more than two."""

    folds: int
    trees: int

    def within(self, cells: float) -> Effort:
        """Fewer folds, and then fewer trees, until a table of this many cells takes no more than `WORK`."""
        folds = int(np.clip(1 + WORK / (cells * self.trees), 2, self.folds))
        return Effort(folds, int(np.clip(WORK / (cells * (folds - 1)), min(FEWEST_TREES, self.trees), self.trees)))


PILOT, FINAL = Effort(2, 40), Effort(3, 150)
# Where few rows are like the user's, no fold can spare a third of them.
THOROUGH = Effort(6, 200)


@dataclass(frozen=True)
class Teacher:
    """`on_own` and `expected` are its answers for the user's rows and the candidates, in the form of `Study.targets`.

    Each comes from trees that did not see the row. `resemblance` and `trust` are per candidate, from 0 to 1.
    """

    on_own: Array
    expected: Array
    resemblance: Array
    trust: Array
    strangers_help: bool
    # How far the user's rows moved `expected`.
    correction: Array

    @classmethod
    def fit(cls, problem: Problem, study: Study) -> Teacher:
        """Quick pilots find the bad labels, so that the last fit can do without them."""
        alike, own = resemblance(problem, study), study.own
        own_weights, counts = OWN_WEIGHT * study.counts[:own], study.counts[own:]
        # From the user's rows alone, so it stands even if the whole pool is wrong.
        second_opinion = _margins(problem, study, np.append(own_weights, np.zeros(len(counts))), PILOT)
        strangers_help = _strangers_help(problem, study, alike, second_opinion)
        floor = STRANGER_WEIGHT * (1 - alike.mean()) * (np.arange(len(alike)) < STRANGER_ROWS)

        def learn(trusted: Array, effort: Effort) -> Teacher:
            weights = np.append(own_weights, counts * trusted * (alike + floor * (1 - alike)))
            margins = _margins(problem, study, weights, effort)
            expected = study.means(calibrate(study, margins, second_opinion))
            moved = (expected - study.means(margins))[own:]
            trusted = trust(study, expected, counts * alike, problem.clusters) * ~study.is_wild[own:]
            return cls(expected[:own], expected[own:].astype(np.float32), alike, trusted, strangers_help, moved)

        trusted = np.ones(len(counts))
        for _ in range(PILOTS):
            trusted = learn(trusted, PILOT).trust
            if trusted.min() == 1:
                break
        return learn(trusted, THOROUGH if alike.mean() < MOSTLY_ALIKE and study.link.outputs == 1 else FINAL)


def _strangers_help(problem: Problem, study: Study, alike: Array, second_opinion: Array) -> bool:
    """Whether the pool is largely another population, which predicts the user's rows as well as they do themselves."""
    own = study.own
    weights = np.append(np.zeros(own), study.counts[own:] * (alike < 0.1))
    if alike.mean() > MOSTLY_ALIKE or not weights.any():
        return False
    theirs, ours = (
        study.counts[:own] @ losses(study.link.classes, margins[:own], study.targets[:own])
        for margins in (_margins(problem, study, weights, PILOT), second_opinion)
    )
    return bool(theirs < ours)


def _margins(problem: Problem, study: Study, weights: Array, effort: Effort) -> Array:
    """Boosted trees that also see a ridge fit, since trees are slow to learn a slope across many features."""
    classes, outputs = study.link.classes, study.link.outputs
    if effort == PILOT:
        weights = weights * (np.cumsum(weights > 0) <= PILOT_ROWS)
    effort = effort.within(np.count_nonzero(weights) * study.columns.shape[1] * outputs**0.2)
    trees = max(round(effort.trees / outputs**0.8), 4)
    settings = SETTINGS | {"eta": min(14 / trees, 0.5), "seed": problem.estimator.seed % 2**31}
    if classes > 2:
        settings |= {"objective": "multi:softprob", "num_class": classes}
    elif classes:
        settings |= {"objective": "binary:logistic"}
    labels = study.rows.y if classes else study.targets[:, 0]
    features = bounded(study.rows.x if study.rows.x.shape[1] <= RIDGE_COLUMNS else study.columns)

    def fit(learnt: Array, unseen: Array) -> Array:
        linear = _ridge(features, study.targets, weights * learnt)
        x = np.column_stack([study.columns, linear])
        start = None if classes else np.append(linear[learnt], linear[unseen])
        return boost(x[learnt], labels[learnt], weights[learnt], x[unseen], trees, start, **settings)

    return cross_fit(problem, fit, weights, effort.folds)


def _ridge(features: Array, targets: Array, weights: Array) -> Array:
    """Predictions for all rows."""
    used = weights > 0
    share = (weights[used] / weights.sum()).astype(np.float32)
    centre, mean, root = share @ features[used], share @ targets[used], np.sqrt(weights[used, None], dtype=np.float32)
    x = (features[used] - centre) * root
    gram = (x.T @ x).astype(float) + RIDGE_PENALTY * np.eye(x.shape[1])
    slopes = np.linalg.solve(gram, x.T @ (targets[used] * root)).astype(np.float32)
    return features @ slopes + (mean - centre @ slopes)
