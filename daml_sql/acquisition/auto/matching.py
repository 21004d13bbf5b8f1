"""For linear models: choose rows whose gradients cancel at the weights that the whole pool would give.

A convex model is fitted where its gradient is zero, so the chosen rows then lead it to those very weights.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize

from daml_sql.acquisition.auto.calibration import losses
from daml_sql.acquisition.auto.resemblance import MOSTLY_ALIKE
from daml_sql.acquisition.auto.selector import Picks, Predictor, Selector
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.auto.teacher import Teacher
from daml_sql.acquisition.problem import Problem
from daml_sql.models.base import bounded
from daml_sql.models.linear import Linear
from daml_sql.models.trees import Trees
from daml_sql.rows import Array

# Metrics that the model's own loss does not serve.
OTHER_OPTIMUM = ("accuracy", "f1", "mae")
# With many classes and more weights than this, distilling does as well for less.
MOST_WEIGHTS, MOST_CLASS_WEIGHTS = 2500, 1000
# Bounds the multiplications spent on a run's shortlists, each row of which costs the square of the weights' number.
SHORTLIST_WORK = 2e10
CHOICE = (12, 48)
# The penalty holds a small fit back, so the weights aimed at are those of at most this many times its rows.
AMBITION = 8
SOLVER_STEPS = 80
CURVATURE_ROWS = 8000
LEAST_WEIGHT = 0.01
PROBE_ROWS = 4000
LINEAR_R2 = 0.995
SIGNIFICANT = 2


def can_match(problem: Problem, study: Study) -> bool:
    """Whether the model is linear, by name or by how it predicts, and has few enough weights for their Hessian."""
    width, outputs = problem.train.x.shape[1] + 1, study.link.outputs
    if width * outputs > (MOST_CLASS_WEIGHTS if outputs > 1 else MOST_WEIGHTS) or isinstance(problem.estimator, Trees):
        return False
    if isinstance(problem.estimator, Linear):
        return True
    probe = problem.candidates.take(np.arange(min(len(problem.candidates), PROBE_ROWS)))
    predicted = problem.model.predict(probe)
    margins = np.log(predicted[:, -1] + 1e-30) - np.log(predicted[:, 0] + 1e-30) if probe.classes else predicted
    unclipped = (bounded(probe.x) == probe.x).all(axis=1)
    x, margins = _features(probe.x[unclipped]).astype(float), margins[unclipped]
    if len(x) < 2 * width:
        return False
    return bool(np.var(margins - x @ np.linalg.lstsq(x, margins)[0]) < (1 - LINEAR_R2) * np.var(margins))


class Matching(Selector):
    rounds = 8

    def __init__(self, problem: Problem, study: Study, teacher: Teacher, aims: Array) -> None:
        self.student, self._study, self._trained = problem.estimator, study, len(problem.train)
        self._x, self._final_rows = _features(study.rows.x), self._trained + min(problem.k, len(aims))
        params = problem.estimator.params if isinstance(problem.estimator, Linear) else {}
        strength = 1 / float(params.get("C", 1)) if study.link.classes else float(params.get("alpha", 1))
        penalty = np.append(np.full(self._x.shape[1] - 1, strength), 0) + 1e-6

        # Where most of the pool is another population, a row in doubt is likely one of them, and bends the whole fit.
        self.welcome = teacher.resemblance ** (3 if teacher.resemblance.mean() < MOSTLY_ALIKE else 1)
        weights = study.counts * np.append(np.ones(study.own), self.welcome)
        used, surplus = weights > LEAST_WEIGHT, max(weights.sum() / (AMBITION * self._final_rows), 1)

        def fit(labels: Array) -> Array:
            labels = np.vstack([study.targets[: study.own], labels])
            return _optimum(study, self._x[used], labels[used], weights[used], surplus * penalty)

        best = fit(aims) if problem.metric.name in OTHER_OPTIMUM else _best_fit(study, teacher, self._x, fit)
        self._means = study.means(self._x @ best).astype(np.float32)
        self._penalty, self._shrinkage = np.tile(penalty + 0.01, best.shape[1]), (penalty * best.T).ravel()

        typical = problem.rng.choice(len(weights), CURVATURE_ROWS, p=weights / weights.sum())
        self._typical = self._hessian(typical) / CURVATURE_ROWS
        spread, axes = np.linalg.eigh(self._typical * self._final_rows)
        self._root = axes * np.sqrt(np.maximum(spread, 0) + 0.01)
        self.choice = int(np.clip(SHORTLIST_WORK / (problem.k * best.size**2), *CHOICE))

    def pick(self, shortlist: Array, size: int, model: Predictor, kept: Array) -> Picks:
        """Each pick is the row of a small group that brings the summed gradient nearest to zero."""
        own, counts = self._study.own, self._study.counts
        held, weights = (
            np.append(np.arange(self._trained), own + kept),
            np.append(counts[: self._trained], np.ones(len(kept))),
        )
        hessian = self._hessian(held) + (self._final_rows - len(held)) * self._typical + np.diag(self._penalty)
        # After this map, a gradient's squared length is the loss that it would cost on the user's population.
        whiten = np.linalg.solve(hessian, self._root).astype(np.float32)
        before = (((self._slopes(held).T * weights) @ self._x[held]).ravel() + self._shrinkage) @ whiten
        total, rows, steps = before.astype(np.float32), [], []
        for group in np.array_split(shortlist, size):
            gradients = _outer(self._slopes(own + group), self._x[own + group]) @ whiten
            best = (gradients * (gradients + 2 * total)).sum(axis=1).argmin()
            total += gradients[best]
            rows.append(group[best])
            steps.append(gradients[best].copy())
        return Picks(np.array(rows), -np.array(steps) @ (before + total))

    def _slopes(self, rows: Array) -> Array:
        return self._means[rows] - self._study.targets[rows]

    def _hessian(self, rows: Array) -> Array:
        """Of the rows' loss at the best weights, which are ordered by output and then by feature."""
        x, means = self._x[rows], self._means[rows]
        if not self._study.link.classes:
            return x.T.astype(float) @ x
        scaled = _outer(means, x).astype(float)
        return block_diag(*np.split(x.T @ scaled, means.shape[1], axis=1)) - scaled.T @ scaled


def _best_fit(study: Study, teacher: Teacher, x: Array, fit: Callable[[Array], Array]) -> Array:
    """A linear model averages noise away, so sound labels serve it better than the teacher's slightly biased ones.

    Not so where the pool's labels follow another rule, which only the teacher has been corrected for.
    """
    own, classes = study.own, study.link.classes
    trust = teacher.trust[:, None]
    mended = teacher.expected + trust * (study.targets[own:] - teacher.expected)
    labelled = fit(mended)
    if not teacher.correction.any():
        return labelled
    # Values keep their residuals, and so their tails. Probabilities cannot, as they would leave their range.
    taught = fit(teacher.expected if classes else mended + trust * teacher.correction)
    before, after = (losses(classes, x[:own] @ head, study.targets[:own]) for head in (labelled, taught))
    gains = study.counts[:own] * (before - after)
    return taught if gains.mean() > SIGNIFICANT * gains.std() / np.sqrt(own) else labelled


def _features(x: Array) -> Array:
    return np.column_stack([bounded(x), np.ones(len(x), np.float32)])


def _outer(per_output: Array, x: Array) -> Array:
    return (per_output[:, :, None] * x[:, None, :]).reshape(len(x), -1)


def _optimum(study: Study, x: Array, targets: Array, weights: Array, penalty: Array) -> Array:
    """(columns, outputs). scikit-learn's logistic regression takes no probabilities for labels."""
    classes, weights = study.link.classes, weights.astype(np.float32)
    weighted = x * np.sqrt(weights)[:, None]
    spread, axes = np.linalg.eigh((weighted.T @ weighted).astype(float) * (0.1 if classes else 1) + np.diag(penalty))
    # In these coordinates the problem is nearly round, and the solver needs few steps.
    basis = axes / np.sqrt(np.maximum(spread, 1e-3))

    def objective(flat: Array) -> tuple[float, Array]:
        head = basis @ flat.reshape(len(basis), -1)
        margins = x @ head.astype(np.float32)
        slopes = (weights[:, None] * (study.means(margins) - targets)).astype(np.float32)
        loss = (weights * losses(classes, margins, targets)).sum(dtype=float) + (penalty @ head**2).sum() / 2
        return loss, (basis.T @ (x.T @ slopes + penalty[:, None] * head)).ravel()

    start = np.zeros(len(basis) * targets.shape[1])
    flat = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxfun": SOLVER_STEPS}).x
    return (basis @ flat.reshape(len(basis), -1)).astype(np.float32)
