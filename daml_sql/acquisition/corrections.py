"""What a fitted model would predict had it also seen a coalition of sources, without fitting it again.

The model's margins move by one Newton step on the coalition's rows. That step needs only sums over rows, so each
source is summed once, and a coalition costs an addition of its members' sums.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils.extmath import randomized_svd

from daml_sql.acquisition.problem import Problem
from daml_sql.models.base import HeadedModel, Link, Model
from daml_sql.rows import Array, Rows

TREES = 20
ROWS_PER_TREE = 2500
ROWS_PER_LEAF = 4
HEAD_PENALTY = 1.0
LEAF_PENALTY = 0.3
# A confident mistake has next to no curvature, and would call for an endless step.
LONGEST_STEP = 4.0


@dataclass(frozen=True)
class Slopes:
    """Each row's residual and curvature at the model's margins, as (rows, outputs)."""

    residuals: Array
    curvatures: Array

    @classmethod
    def at(cls, link: Link, model: Model, rows: Rows) -> "Slopes":
        predicted = model.predict(rows)
        if not link.classes:
            residuals = (rows.y - predicted)[:, None] / link.scale
            return cls(residuals, np.ones_like(residuals))
        residuals = ((rows.y[:, None] == np.arange(link.classes)) - predicted)[:, -link.outputs :]
        spread = (predicted * (1 - predicted))[:, -link.outputs :]
        return cls(residuals, np.maximum(spread, np.abs(residuals) / LONGEST_STEP))


class Correction(ABC):
    def __init__(self, problem: Problem, players: Array, validation: Rows) -> None:
        """The training rows are one more player, in every coalition. The model has fitted them, so they only resist."""
        self.link = link = Link.fit(problem.train)
        self.margins = _margins(link, problem.model.predict(validation))
        own, offered = (Slopes.at(link, problem.model, rows) for rows in (problem.train, problem.candidates))
        self.residuals = np.vstack([np.zeros_like(own.residuals), offered.residuals])
        self.curvatures = np.vstack([own.curvatures * problem.train.weights[:, None], offered.curvatures])
        players = np.append(np.zeros(len(problem.train), int), players + 1)
        self.groups = np.split(np.argsort(players, kind="stable"), np.cumsum(np.bincount(players))[:-1])

    def predict(self, coalitions: Array) -> Array:
        """Predictions for the validation rows, with a leading axis over the coalitions."""
        members = np.column_stack([np.ones(len(coalitions)), coalitions])
        return self.link.predictions(self.margins + self.step(members))

    @abstractmethod
    def step(self, members: Array) -> Array:
        """How far each row of the (coalitions, players) mask moves the validation rows' margins."""


class HeadCorrection(Correction):
    """Moves the weights of a linear head. For ridge regression that is the same as fitting again."""

    def __init__(self, problem: Problem, players: Array, validation: Rows, model: HeadedModel, dimensions: int) -> None:
        super().__init__(problem, players, validation)
        x, self._validation = (_features(model, rows) for rows in (problem.train + problem.candidates, validation))
        if x.shape[1] > dimensions:
            axes = randomized_svd(self._validation, dimensions, random_state=0)[2].T
            x, self._validation = x @ axes, self._validation @ axes
        # One curvature for all classes, so that one solve serves them all.
        weighted = x * self.curvatures.max(axis=1, keepdims=True)
        self._hessians = np.array([weighted[rows].T @ x[rows] for rows in self.groups])
        self._hessians[0] += HEAD_PENALTY * np.eye(x.shape[1])
        self._gradients = np.array([x[rows].T @ self.residuals[rows] for rows in self.groups])

    def step(self, members: Array) -> Array:
        hessians, gradients = (np.tensordot(members, sums, 1) for sums in (self._hessians, self._gradients))
        return self._validation @ np.linalg.solve(hessians, gradients)


class ForestCorrection(Correction):
    """Moves each prediction by the residuals of the rows that share its leaves in a forest grown on those residuals."""

    def __init__(self, problem: Problem, players: Array, validation: Rows) -> None:
        super().__init__(problem, players, validation)
        x, residuals = problem.candidates.x, self.residuals[len(problem.train) :]
        forest = ExtraTreesRegressor(
            TREES,
            min_samples_leaf=ROWS_PER_LEAF,
            max_features=min(x.shape[1], 30),
            bootstrap=True,
            max_samples=min(len(x), ROWS_PER_TREE),
            random_state=int(problem.rng.integers(2**31)),
        )
        # Clipped, or one source with wild labels would claim every split.
        forest.fit(_finite(x), np.clip(residuals, -2, 2).squeeze(axis=1 if residuals.shape[1] == 1 else ()))
        leaves, near = (_leaves(forest, part) for part in (np.vstack([problem.train.x, x]), validation.x))
        # Every tree has the same say, however many rows its leaf holds.
        near = near.multiply(1 / np.maximum(leaves.sum(axis=0), 1)).tocsr()
        near /= near.sum() / len(validation)
        slopes = np.hstack([self.residuals, self.curvatures])
        sums = np.array([near @ (leaves[rows].T @ slopes[rows]) for rows in self.groups], np.float32)
        self._gradients, self._hessians = (np.ascontiguousarray(part) for part in np.split(sums, 2, axis=2))
        self._hessians[0] += LEAF_PENALTY

    def step(self, members: Array) -> Array:
        members = members.astype(np.float32)
        return np.tensordot(members, self._gradients, 1) / np.tensordot(members, self._hessians, 1)


def make_correction(problem: Problem, players: Array, validation: Rows, dimensions: int) -> Correction:
    """`players` numbers each candidate's source from 0. A head wider than `dimensions` keeps its main axes."""
    model = problem.model
    if isinstance(model, HeadedModel) and model.embed(validation.take(np.arange(1))).features is not None:
        return HeadCorrection(problem, players, validation, model, dimensions)
    return ForestCorrection(problem, players, validation)


def _margins(link: Link, predicted: Array) -> Array:
    if not link.classes:
        return link.targets(predicted)[:, None]
    logs = np.log(np.maximum(predicted, 1e-12))
    return logs if link.classes > 2 else logs[:, 1:] - logs[:, :1]


def _features(model: HeadedModel, rows: Rows) -> Array:
    return np.asarray(model.embed(rows).features, float)


def _finite(x: Array) -> Array:
    """Splits are drawn between a node's extremes, so outliers are pulled in. A missing value sorts below all others."""
    return np.nan_to_num(np.arcsinh(np.clip(x, -100, 100)), nan=-6)


def _leaves(forest: ExtraTreesRegressor, x: Array) -> sparse.csr_array:
    """(rows, nodes of all trees), with a 1 for each leaf that a row falls in."""
    starts = np.cumsum([0, *(tree.tree_.node_count for tree in forest.estimators_)])
    nodes = (forest.apply(_finite(x)) + starts[:-1]).ravel()
    return sparse.csr_array((np.ones(len(nodes)), nodes, np.arange(len(x) + 1) * TREES), (len(x), starts[-1]))
