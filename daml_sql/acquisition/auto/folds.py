"""Cross-fitting: every row is predicted by a model that did not learn from it."""

import numpy as np

from daml_sql.rows import Array


def split_folds(weights: Array, folds: int) -> list[tuple[Array, Array]]:
    """For each fold, masks of the rows to learn from and to predict. Rows of weight zero are only predicted."""
    fold, counted = np.arange(len(weights)) % folds, weights > 0
    unseen = [fold == number for number in range(min(folds, len(weights)))]
    return [(counted & ~mask if counted[~mask].any() else counted, mask) for mask in unseen]


def join_folds(parts: list[Array]) -> Array:
    """The folds' predictions, in the order of the rows."""
    joined = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    for number, part in enumerate(parts):
        joined[number :: len(parts)] = part
    return joined
