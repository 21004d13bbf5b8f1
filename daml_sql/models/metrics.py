"""Scores of predictions, in each metric's own units. All honour the rows' weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daml_sql.rows import Array, Rows


@dataclass(frozen=True)
class Metric:
    name: str
    task: str
    higher_is_better: bool
    formula: Callable[[Array, Array, Array], float]

    def score(self, predicted: Array, rows: Rows) -> float:
        weights = rows.weights
        # Rounded, so that equal predictions tie and a perfect score is exactly that.
        return float(f"{self.formula(predicted, rows.y, weights / weights.sum()):.12g}")

    def is_defined(self, y: Array) -> bool:
        return self.name not in ("auc", "r2") or y.min() < y.max()

    def error(self, score: float) -> float:
        """The distance from a perfect score: never negative, and lower is better."""
        return 1 - score if self.higher_is_better else score


def _auc(predicted: Array, y: Array, share: Array) -> float:
    """For more than two classes, the mean of one against the rest. With one class present, chance."""
    present = np.flatnonzero(np.bincount(y))
    if len(present) < 2:
        return 0.5
    classes = [1] if predicted.shape[1] == 2 else present
    return float(np.mean([_area(predicted[:, c], y == c, share) for c in classes]))


def _area(score: Array, positive: Array, share: Array) -> float:
    _, level = np.unique(score, return_inverse=True)
    hits, misses = np.bincount(level, share * positive), np.bincount(level, share * ~positive)
    return float(hits @ (np.cumsum(misses) - misses / 2) / (hits.sum() * misses.sum()))


def _log_loss(predicted: Array, y: Array, share: Array) -> float:
    return float(-share @ np.log(np.maximum(predicted[np.arange(len(y)), y], 1e-15)))


def _accuracy(predicted: Array, y: Array, share: Array) -> float:
    return share @ (predicted.argmax(axis=1) == y)


def _f1(predicted: Array, y: Array, share: Array) -> float:
    """Of the positive class, or for more than two classes the mean over those that occur."""
    classes, guess = predicted.shape[1], predicted.argmax(axis=1)
    hits = np.bincount(y, share * (guess == y), classes)
    total = np.bincount(y, share, classes) + np.bincount(guess, share, classes)
    each = 2 * hits / np.where(total > 0, total, 1)
    return each[1] if classes == 2 else each[total > 0].mean()


def _rmse(predicted: Array, y: Array, share: Array) -> float:
    return np.sqrt(share @ (predicted - y) ** 2)


def _mae(predicted: Array, y: Array, share: Array) -> float:
    return share @ np.abs(predicted - y)


def _r2(predicted: Array, y: Array, share: Array) -> float:
    variance = share @ (y - share @ y) ** 2
    return 1 - share @ (predicted - y) ** 2 / variance if variance > 0 else 0.0


METRICS = {
    metric.name: metric
    for metric in (
        Metric("auc", "classification", True, _auc),
        Metric("log_loss", "classification", False, _log_loss),
        Metric("accuracy", "classification", True, _accuracy),
        Metric("f1", "classification", True, _f1),
        Metric("rmse", "regression", False, _rmse),
        Metric("mae", "regression", False, _mae),
        Metric("r2", "regression", True, _r2),
    )
}
