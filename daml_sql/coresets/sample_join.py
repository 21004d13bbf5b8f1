"""The paper's Sample-Join: uniform rows of the join, drawn class by class so that none is lost."""

import numpy as np

from daml_sql.coresets.base import Method, Selection, class_of, share_out
from daml_sql.rows import Array, Rows


class SampleJoin(Method):
    def select(self, k: int) -> Selection:
        chosen = first_of_each_class(self.rows, k)
        return self.sampled(chosen, self.rows.weights[chosen])


def first_of_each_class(rows: Rows, k: int) -> Array:
    """k rows, with each class in proportion to its weight. They are uniform, since `rows` is in random order."""
    classes = class_of(rows)
    shares = share_out(k, np.bincount(classes, rows.weights), np.bincount(classes))
    return np.concatenate([np.flatnonzero(classes == number)[:share] for number, share in enumerate(shares)])
