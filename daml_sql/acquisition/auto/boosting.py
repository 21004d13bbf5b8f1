"""Cross-fitting: every row is predicted by a model that did not learn from it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

from daml_sql.acquisition.problem import Problem
from daml_sql.rows import Array

# From a mask of the rows to learn from and a mask of the rows to predict, to (predicted rows, outputs).
Fold = Callable[[Array, Array], Array]


def cross_fit(problem: Problem, fit: Fold, weights: Array, folds: int) -> Array:
    """Rows of weight zero are predicted but not learnt from."""
    fold = np.arange(len(weights)) % folds

    def predict(number: int) -> Array:
        problem.progress("Studying the pool")
        learnt = (fold != number) & (weights > 0)
        return fit(learnt if learnt.any() else weights > 0, fold == number)

    parts = problem.workers.map(predict, range(min(folds, len(weights))))
    margins = np.empty((len(weights), parts[0].shape[1]))
    for number, part in enumerate(parts):
        margins[number::folds] = part
    return margins


def boost(
    x: Array, y: Array, weights: Array, unseen: Array, trees: int, start: Array | None = None, **settings: Any
) -> Array:
    """Margins for the `unseen` rows. `start` holds margins to boost from, for the rows of `x` and then of `unseen`."""
    before, after = (None, None) if start is None else (start[: len(x)], start[len(x) :])
    data = xgboost.QuantileDMatrix(x, y, weight=weights, base_margin=before, max_bin=settings["max_bin"], nthread=1)
    booster = xgboost.train({"nthread": 1, "colsample_bynode": 0.5, **settings}, data, trees)
    return booster.inplace_predict(unseen, predict_type="margin", base_margin=after).reshape(len(unseen), -1)
