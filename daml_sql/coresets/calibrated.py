"""For linear models: weight the rows so that the join's optimum is the coreset's optimum too.

Rows are drawn by their influence on a pilot fit. Their weights are then tilted, as in survey calibration, until the
coreset's gradient at the pilot equals the join's.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.optimize import Bounds, minimize
from sklearn.utils.extmath import randomized_svd

from daml_sql.coresets.base import Method, Selection, class_of, share_out
from daml_sql.models.base import Estimator, bounded
from daml_sql.models.linear import Linear, LinearModel
from daml_sql.rows import Array

PILOT_ROWS = 30_000
MAX_DIRECTIONS = 400
# How far a gradient may stay from its target rather than push the weights apart.
SLACK = 0.003
# The most that one direction may tilt the weights, in standard errors. Rare classes set targets that none can reach.
MAX_TILT = 40


class Calibrated(Method):
    sample_rows = 200_000
    sample_rows_per_row = 30
    # The part of a row's chance that follows its influence.
    emphasis: ClassVar[float] = 0.9

    def select(self, k: int) -> Selection:
        self.problem.progress("Choosing rows", 0, k)
        classes, share = class_of(self.rows), self.rows.weights / self.rows.weights.sum()
        spread = np.sqrt(share @ self._residual**2 + 1 / k)
        influence = np.linalg.norm(self._residual / spread, axis=1) * np.linalg.norm(
            self._features @ self._whitener, axis=1
        )
        size = share * (1 - self.emphasis + self.emphasis * influence / ((share @ influence) or 1))
        chosen, chance = _draw(size, classes, self._residual[:, -1], k, self.rng)
        gradient = self._features.T @ (share[:, None] * self._residual).astype(np.float32)
        # With weights of mean 1, the penalty is as strong for the coreset's few rows as for all of the join's.
        excess = 1 - len(chosen) / self.rows.weights.sum()
        target = len(chosen) * gradient - excess * self._penalty()[:, None] * self._pilot.weights
        weight = _tilt(
            len(chosen) * share[chosen] / chance,
            self._features[chosen] @ self._whitener,
            self._residual[chosen] / spread,
            self._whitener.T @ target / spread,
            classes[chosen],
            len(chosen) * np.bincount(classes, share),
        )
        return self.sampled(chosen, weight)

    def _linear(self) -> Estimator:
        return self.problem.estimator

    def _penalty(self) -> Array:
        """The L2 penalty on each coefficient. The intercept has none."""
        params = self._linear().params
        strength = 1 / params.get("C", 1.0) if self.rows.classes else params.get("alpha", 1.0)
        return np.append(np.full(self.rows.x.shape[1], strength), 0)

    @cached_property
    def _pilot(self) -> LinearModel:
        """It need not be exact: the gradients are matched where it is, which corrects its error to first order."""
        rows = self.rows.take(np.arange(min(len(self.rows), PILOT_ROWS)))
        pilot = self._linear().fit(replace(rows, weight=rows.weights / rows.weights.mean()))
        assert isinstance(pilot, LinearModel)
        return pilot

    @cached_property
    def _features(self) -> Array:
        return np.column_stack([bounded(self.rows.x), np.ones(len(self.rows), np.float32)])

    @cached_property
    def _residual(self) -> Array:
        """(rows, outputs): the loss's gradient with respect to each margin."""
        link, margins = self._pilot.link, self._features @ self._pilot.weights.astype(np.float32)
        if not link.classes:
            return margins - link.targets(self.rows.y)[:, None]
        return (link.predictions(margins) - (self.rows.y[:, None] == np.arange(link.classes)))[:, -link.outputs :]

    @cached_property
    def _whitener(self) -> Array:
        """Makes the features' main directions count alike."""
        x = self._features[:PILOT_ROWS].astype(float)
        _, sizes, directions = randomized_svd(x, min(*x.shape, MAX_DIRECTIONS), n_iter=1, random_state=0)
        return (directions.T / np.sqrt(sizes**2 / len(x) + 1e-3)).astype(np.float32)


class Balanced(Calibrated):
    """For any other model: nearly equal weights, and the linear part of the join's pattern without sampling error."""

    sample_rows = 60_000
    sample_rows_per_row = 10
    emphasis = 0.0

    def _linear(self) -> Estimator:
        return Linear()

    def _penalty(self) -> Array:
        return np.zeros(self.rows.x.shape[1] + 1)


def _draw(size: Array, classes: Array, key: Array, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """k rows with chances in proportion to size, spread evenly over the classes and the key, and those chances."""
    chosen, chances = [], []
    for number, count in enumerate(share_out(k, np.bincount(classes, size), np.bincount(classes))):
        members = np.flatnonzero(classes == number)
        members = members[np.argsort(key[members], kind="stable")]
        chance = _chances(size[members], count)
        found = np.unique(np.searchsorted(np.cumsum(chance)[:-1], rng.random() + np.arange(count), side="right"))
        chosen.append(members[found])
        chances.append(chance[found])
    return np.concatenate(chosen), np.concatenate(chances)


def _chances(size: Array, count: int) -> Array:
    """In proportion to size and adding up to `count`, but at most 1."""
    descending = np.sort(size)[::-1]
    rest = np.cumsum(descending[::-1])[::-1]
    scales = (count - np.arange(count)) / rest[:count]
    return np.minimum(1, size * scales.max(initial=0))


def _tilt(weight: Array, features: Array, residual: Array, target: Array, classes: Array, totals: Array) -> Array:
    """The weights nearest to `weight`, in relative entropy, that give the target gradient and the class totals."""
    features, scale = features.astype(float), np.sqrt(np.maximum(totals, 1) / totals.sum())
    wanted = np.append(target, totals / scale)

    def tilted(multipliers: Array) -> Array:
        slopes, shifts = multipliers[: target.size].reshape(target.shape), multipliers[target.size :] / scale
        return weight * np.exp(np.clip(((features @ slopes) * residual).sum(axis=1) + shifts[classes], -30, 30))

    def dual(multipliers: Array) -> tuple[float, Array]:
        current = tilted(multipliers)
        reached = np.append(features.T @ (current[:, None] * residual), np.bincount(classes, current) / scale)
        slack = SLACK * len(weight) * multipliers
        return current.sum() + multipliers @ (slack / 2 - wanted), reached - wanted + slack

    limit = MAX_TILT / len(weight) ** 0.5
    best = minimize(
        dual, np.zeros(len(wanted)), jac=True, method="L-BFGS-B", bounds=Bounds(-limit, limit), options={"maxiter": 200}
    ).x
    return np.clip(tilted(best), weight / 30, weight * 30)
