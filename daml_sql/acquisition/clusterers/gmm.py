"""A mixture of axis-aligned Gaussians, with the number of clusters chosen by AIC."""

from dataclasses import dataclass

import numpy as np
from sklearn.mixture import GaussianMixture

from daml_sql.rows import Array


@dataclass(frozen=True)
class Mixture:
    """Each cluster's log density, as weights on the squares, weights on the coordinates and a constant."""

    squares: Array
    linear: Array
    constant: Array

    @property
    def count(self) -> int:
        return len(self.constant)

    def assign(self, points: Array) -> Array:
        density = self.squares.T @ np.square(points.T)
        density += self.linear.T @ points.T
        density += self.constant[:, None]
        # Several times faster than argmax down the columns.
        countdown = np.arange(self.count, 0, -1, dtype=np.int16)[:, None]
        return self.count - ((density == density.max(axis=0)) * countdown).max(axis=0).astype(np.int64)


def fit(points: Array, counts: list[int], seed: int) -> Mixture:
    # One-hot columns would otherwise give clusters of no width.
    floor = 1e-2 * points.var(axis=0).mean()
    # A rough fit clusters as well as a converged one.
    settings = {"covariance_type": "diag", "reg_covar": floor, "tol": 0.01, "random_state": seed}
    fits = [GaussianMixture(count, **settings).fit(points) for count in counts]
    best = min(fits, key=lambda mixture: mixture.aic(points)) if len(fits) > 1 else fits[0]
    precision, means = best.precisions_, best.means_
    constant = np.log(best.weights_) + (np.log(precision) - precision * means**2).sum(axis=1) / 2
    return Mixture(*(part.astype(np.float32) for part in (-precision.T / 2, (precision * means).T, constant)))
