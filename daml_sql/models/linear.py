"""Ridge regression and L2-regularised logistic regression, from scikit-learn."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daml_sql.models.base import Embedding, Estimator, HeadedModel, Link, bounded
from daml_sql.rows import Array, Rows

# The margin of a class that training never saw: unlikely, yet within reach of online updates.
UNSEEN_MARGIN = -9.0


@dataclass(frozen=True)
class LinearModel(HeadedModel):
    link: Link
    weights: Array  # (features + 1, outputs); the last row is the intercept

    def margins(self, rows: Rows) -> Array:
        return bounded(rows.x) @ self.weights[:-1] + self.weights[-1]

    def embed(self, rows: Rows) -> Embedding:
        return Embedding(self.margins(rows), np.column_stack([bounded(rows.x), np.ones(len(rows), np.float32)]))

    def dump(self) -> dict[str, Array]:
        return {"link": self.link.dump(), "weights": self.weights}


class Linear(Estimator):
    name = "linear"

    def _fit(self, rows: Rows) -> LinearModel:
        from sklearn.linear_model import LogisticRegression, Ridge

        link, x = Link.fit(rows), bounded(rows.x).astype(float)
        solver = LogisticRegression(max_iter=500) if rows.classes else Ridge()
        self.check_params(solver.get_params())
        solver.set_params(**{"random_state": self.seed, **self.params})
        if not rows.classes:
            solver.fit(x, link.targets(rows.y), sample_weight=rows.weight)
            return LinearModel(link, np.append(solver.coef_, solver.intercept_)[:, None])
        weights = np.zeros((x.shape[1] + 1, rows.classes))
        seen = np.unique(rows.y)
        weights[-1] = np.where(np.isin(np.arange(rows.classes), seen), 0, UNSEEN_MARGIN)
        if len(seen) > 1:
            solver.fit(x, rows.y, sample_weight=rows.weight)
            fitted = np.vstack([solver.coef_.T, np.broadcast_to(solver.intercept_, len(solver.coef_))])
            weights[:, seen] = fitted if len(seen) > 2 else fitted * [-0.5, 0.5]
        return LinearModel(link, weights if rows.classes > 2 else weights[:, 1:] - weights[:, :1])

    def load(self, arrays: Mapping[str, Array]) -> LinearModel:
        return LinearModel(Link.load(arrays["link"]), arrays["weights"])
