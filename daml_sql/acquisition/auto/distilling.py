"""For any model: choose the rows whose labels pull it towards the teacher where the two disagree."""

from dataclasses import replace

import numpy as np

from daml_sql.acquisition.auto.selector import Picks, Selector
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.problem import Problem
from daml_sql.models.base import Estimator, Model
from daml_sql.models.trees import TreeModel, Trees
from daml_sql.rows import Array, Rows

# The cost of a label's pull, against its gain. The best label lies 1 / CAUTION times as far off as the teacher.
CAUTION, MULTICLASS_CAUTION = 0.55, 0.2
# How much of a picked row's pull reaches a row that shares all its leaves.
REACH = 0.5
FINALISTS = 4
STEPS = 16
LONGEST_STEP = 64
COMPARED_TREES = 24
ROUNDS, MULTICLASS_ROUNDS, SLOW_ROUNDS = 24, 12, 8
STAND_IN_TREES, STAND_IN_BINS = 40, 64


class Distilling(Selector):
    choice = 80

    def __init__(self, problem: Problem, study: Study, aims: Array) -> None:
        self._candidates, self._study, self._aims = problem.candidates, study, aims
        self._targets = study.targets[study.own :]
        self._caution = MULTICLASS_CAUTION if study.link.outputs > 1 else CAUTION
        self.student, self.rounds = problem.estimator, SLOW_ROUNDS
        if isinstance(problem.estimator, Trees):
            self.student = _stand_in(problem.estimator, problem.train.classes)
            self.rounds = MULTICLASS_ROUNDS if study.link.outputs > 1 else ROUNDS

    def pick(self, shortlist: Array, size: int, model: Model, kept: Array) -> Picks:
        predicted = self._study.expectations(model.predict(self._candidates.take(shortlist)))
        pulls, gaps = self._targets[shortlist] - predicted, self._aims[shortlist] - predicted
        gains = (pulls * (2 * gaps - self._caution * pulls)).sum(axis=1)
        best = np.argsort(-gains, kind="stable")[: FINALISTS * size]
        if not isinstance(model, TreeModel):
            return Picks(shortlist[best[:size]], gains[best[:size]])
        picks = _spread(_leaves(model, self._candidates.take(shortlist[best])), gains[best], pulls[best], size)
        return replace(picks, rows=shortlist[best[picks.rows]])


def _stand_in(estimator: Trees, classes: int) -> Estimator:
    """The same trees, but fewer, with longer steps and coarser splits. It errs in nearly the same places."""
    settings = estimator.settings(classes)
    trees = min(settings["n_estimators"], STAND_IN_TREES // 2 if classes > 2 else STAND_IN_TREES)
    rate = 1 - (1 - min(settings["learning_rate"], 1)) ** (settings["n_estimators"] / max(trees, 1))
    bins = min(settings.get("max_bin") or STAND_IN_BINS, STAND_IN_BINS // 2 if classes > 2 else STAND_IN_BINS)
    quicker = {"n_estimators": trees, "learning_rate": min(rate, 0.5), "max_bin": bins}
    return replace(estimator, params={**estimator.params, **quicker})


def _leaves(model: TreeModel, rows: Rows) -> Array:
    """(trees, rows)"""
    leaves = model.embed(rows).leaves
    assert leaves is not None
    return np.ascontiguousarray(leaves[:, :COMPARED_TREES].T)


def _spread(leaves: Array, gains: Array, pulls: Array, size: int) -> Picks:
    """Pick a few rows at a time and discount their neighbours, or the whole batch would mend the same fault."""
    overlaps, picked = np.zeros(len(gains)), np.zeros(0, int)
    step = min(-(-size // STEPS), LONGEST_STEP)
    while len(picked) < size:
        left = gains - 2 * overlaps
        left[picked] = -np.inf
        new = np.argsort(-left, kind="stable")[: min(step, size - len(picked))]
        shared = np.zeros((len(new), len(gains)), np.uint8)
        for tree in leaves:
            shared += tree[new, None] == tree
        shared[np.arange(len(new)), new] = 0
        nearness = np.square(shared, dtype=np.float32) * (REACH / max(len(leaves), 1) ** 2)
        overlaps += (nearness.T @ pulls[new].astype(np.float32) * pulls).sum(axis=1)
        picked = np.append(picked, new)
    return Picks(picked, (gains - overlaps)[picked])
