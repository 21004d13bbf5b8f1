"""For linear models: choose rows whose gradients cancel at the weights that the whole pool would give.

A convex model is fitted where its gradient is zero, so the chosen rows then lead it to those very weights.
"""

import numpy as np
from scipy.optimize import minimize

from daml_sql.acquisition.auto.calibration import losses
from daml_sql.acquisition.auto.selector import Picks, Selector
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.problem import Problem
from daml_sql.models.base import Estimator, Model, bounded
from daml_sql.models.linear import Linear
from daml_sql.rows import Array

# Settings that leave the loss a plain one with an L2 penalty.
PLAIN_SETTINGS = {"C", "alpha", "max_iter", "tol", "solver", "random_state"}
WIDEST = 2000
SOLVER_STEPS = 60
CURVATURE_ROWS = 8000
LEAST_WEIGHT = 0.01


def can_match(estimator: Estimator, width: int) -> bool:
    return isinstance(estimator, Linear) and set(estimator.params) <= PLAIN_SETTINGS and width <= WIDEST


class Matching(Selector):
    rounds = 8
    choice = 48

    def __init__(self, problem: Problem, study: Study, labels: Array, weights: Array) -> None:
        """The best weights are fitted to the user's rows and to the candidates' `labels`, each with its weight."""
        self.student, own, params = problem.estimator, study.own, problem.estimator.params
        x = np.column_stack([bounded(study.rows.x), np.ones(len(study.rows), np.float32)])
        strength = 1 / params.get("C", 1) if study.link.classes else params.get("alpha", 1)
        penalty = np.append(np.full(x.shape[1] - 1, float(strength)), 0) + 1e-6
        weights = np.append(study.counts[:own], weights)
        used = weights > LEAST_WEIGHT
        best = _optimum(study, x[used], np.vstack([study.targets[:own], labels])[used], weights[used], penalty)

        means = study.means(x @ best).astype(np.float32)
        typical = problem.rng.choice(len(x), CURVATURE_ROWS, p=weights / weights.sum())
        trained = len(problem.train)
        across, among = _whiteners(study, x[typical], means[typical], trained + problem.k, float(strength))
        features, slopes = x @ across, (means - study.targets) @ among
        self._features, self._slopes = features[own:], slopes[own:]
        self._norms = np.square(self._features).sum(axis=1) * np.square(self._slopes).sum(axis=1)
        self._start = (features[:trained].T * problem.train.weights) @ slopes[:trained]
        self._start += across.T @ (penalty[:, None] * best) @ among

    def pick(self, shortlist: Array, size: int, model: Model, kept: Array) -> Picks:
        before = (self._start + self._features[kept].T @ self._slopes[kept]).astype(np.float32)
        total, rows = before.copy(), np.empty(size, int)
        for place, group in enumerate(np.array_split(shortlist, size)):
            growth = 2 * (self._features[group] @ total * self._slopes[group]).sum(axis=1) + self._norms[group]
            rows[place] = row = group[growth.argmin()]
            total += np.outer(self._features[row], self._slopes[row])
        return Picks(rows, -(self._features[rows] @ (before + total) * self._slopes[rows]).sum(axis=1))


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


def _whiteners(study: Study, x: Array, means: Array, rows: int, penalty: float) -> tuple[Array, Array]:
    """Maps for features and for outputs, after which a gradient's squared length is the loss that it costs.

    The Hessian of a fit to `rows` rows is taken as the Kronecker product of one factor for each.
    """
    curvature, among = np.ones(len(x)), np.ones((1, 1))
    if study.link.classes:
        curvature = (means * (1 - means)).sum(axis=1) + 1e-6
    if study.link.outputs > 1:
        spread, axes = np.linalg.eigh((np.diag(means.sum(axis=0)) - means.T @ means) / curvature.sum() * len(means.T))
        among, curvature = axes / np.sqrt(spread + 0.1), curvature / len(means.T)
    spread, axes = np.linalg.eigh((x.T * curvature) @ x * (rows / len(x)))
    spread = np.maximum(spread, 0) + 0.01
    return (axes * np.sqrt(spread) / (spread + penalty)).astype(np.float32), among.astype(np.float32)
