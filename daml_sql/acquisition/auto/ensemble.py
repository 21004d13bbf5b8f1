"""Out-of-fold margins for every row of a study, from boosted trees and a kernel fit, stacked."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import minimize

from daml_sql.acquisition.auto.boosting import Boosting
from daml_sql.acquisition.auto.calibration import losses
from daml_sql.acquisition.auto.folds import join_folds, split_folds
from daml_sql.acquisition.auto.kernel import kernel_margins
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.problem import Problem
from daml_sql.rows import Array

# Cells times trees times the folds that learn from each row.
WORK = 4e8
FEWEST_TREES = 80
ONE_OUTPUT = Boosting(rounds=0, rate=0, depth=7, penalty=20, column_share=0.5)
MANY_OUTPUTS = replace(ONE_OUTPUT, depth=6, penalty=5)
# The sum of the rounds' rates. It overshoots on noisy labels, and stacking then takes the later stages back.
PATH = 22
STAGES = (0, 0.06, 0.25, 0.55, 1)
STACKED_CELLS = 30_000
STACKING_PENALTY = 4


@dataclass(frozen=True)
class Effort:
    """`trees` is shared out among the classes, so that many classes cost little more than two."""

    folds: int
    trees: int

    def within(self, cells: float) -> Effort:
        """Fewer folds, and then fewer trees, until a table of this many cells takes no more than `WORK`."""
        folds = int(np.clip(1 + WORK / (cells * self.trees), 2, self.folds))
        return Effort(folds, int(np.clip(WORK / (cells * (folds - 1)), min(FEWEST_TREES, self.trees), self.trees)))


@dataclass(frozen=True)
class Ensemble:
    """`terms` is (rows, outputs, terms), and `prior` their weights before stacking.

    `importance` is how much the trees made of each of the study's columns.
    """

    study: Study
    terms: Array
    prior: Array
    importance: Array

    @classmethod
    def fit(
        cls, problem: Problem, study: Study, weights: Array, effort: Effort, importance: Array | None = None
    ) -> Ensemble:
        """The kernel fit needs the `importance` of an earlier ensemble, and is left out without it."""
        outputs = study.link.outputs
        effort = effort.within(np.count_nonzero(weights) * study.columns.shape[1] * outputs**0.2)
        rounds = max(round(effort.trees / outputs**0.8), 4)
        boosting = MANY_OUTPUTS if outputs > 1 else ONE_OUTPUT
        boosting = replace(boosting, rounds=rounds, rate=min(PATH / rounds, 0.5), seed=problem.estimator.seed)
        folds = split_folds(weights, effort.folds)
        tasks: list[Callable[[], Any]] = [partial(_fit_fold, study, weights, boosting, *fold) for fold in folds]
        if importance is not None:
            tasks.append(partial(kernel_margins, study, weights, importance))

        def run(task: Callable[[], Any]) -> Any:
            problem.progress("Studying the pool")
            return task()

        results = problem.workers.map(run, tasks)
        stages, usage = zip(*results[: len(folds)], strict=True)
        terms = np.dstack([join_folds(list(stages)), *results[len(folds) :]])
        return cls(study, terms, (np.arange(terms.shape[2]) < len(STAGES)) * 1.0, np.sum(usage, axis=0))

    def margins(self, weights: Array) -> Array:
        """The weighted sum of the terms that best predicts the rows that have weight."""
        study, classes = self.study, self.study.link.classes
        rows = np.flatnonzero(weights > 0.05 * weights.max())[: max(STACKED_CELLS // study.link.outputs, 2000)]
        terms, targets, weights = self.terms[rows].astype(float), study.targets[rows], weights[rows]
        if not classes:
            weights = weights / (np.average(2 * losses(0, terms @ self.prior, targets), weights=weights) + 1e-9)
        flat = terms.reshape(-1, len(self.prior))

        def objective(step: Array) -> tuple[float, Array]:
            margins = (flat @ (self.prior + step)).reshape(targets.shape)
            slopes = weights[:, None] * (study.means(margins) - targets)
            loss = weights @ losses(classes, margins, targets) + STACKING_PENALTY * step @ step / 2
            return loss, slopes.ravel() @ flat + STACKING_PENALTY * step

        step = minimize(objective, 0 * self.prior, jac=True, method="L-BFGS-B", options={"ftol": 1e-5}).x
        return (self.terms @ (self.prior + step).astype(np.float32)).astype(float)


def _fit_fold(study: Study, weights: Array, boosting: Boosting, learnt: Array, unseen: Array) -> tuple[Array, Array]:
    """The unseen rows' terms, and each column's use."""
    grove = boosting.fit(study.codes[learnt], study.targets[learnt], weights[learnt], study.link.classes)
    codes, stops = study.codes[unseen], np.ceil(np.multiply(STAGES, boosting.rounds)).astype(int)
    stages = [grove.rounds(first, stop).margins(codes) for first, stop in pairwise(stops)]
    return np.dstack([np.broadcast_to(grove.base, stages[0].shape), *stages]), grove.usage(codes.shape[1])
