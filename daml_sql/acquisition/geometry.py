"""The small space in which rows are clustered and clusters compared."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from unittest.mock import patch

import numpy as np

from daml_sql.models.base import bounded
from daml_sql.rows import Array

DIMENSIONS = 16
FIT_ROWS = 4000
SUMMARY_ROWS = 20_000


@dataclass(frozen=True)
class Projection:
    """Onto the leading principal components."""

    axes: Array
    shift: Array

    @classmethod
    def fit(cls, x: Array) -> Projection:
        x = bounded(x[:FIT_ROWS]).astype(float)
        centre = x.mean(axis=0)
        x -= centre
        if x.shape[1] <= 256:
            axes = np.linalg.eigh(x.T @ x)[1][:, ::-1][:, :DIMENSIONS]
        else:
            from sklearn.utils.extmath import randomized_svd

            axes = randomized_svd(x, DIMENSIONS, n_iter=2, random_state=0)[2].T
        return cls(np.ascontiguousarray(axes, np.float32), (centre @ axes).astype(np.float32))

    def __call__(self, x: Array) -> Array:
        # In column-major order, so that the loops over the result run along its long side.
        points = self.axes.T @ bounded(x).T
        points -= self.shift[:, None]
        return points.T


def cluster_distances(candidates: Array, clusters: Array, count: int, train: Array) -> tuple[Array, Array]:
    """2-Wasserstein distances between Gaussians fitted to the clusters: to each other, and to the training rows.

    A cluster with no rows is at distance zero from everything.
    """
    project = Projection.fit(candidates)
    points, clusters = project(candidates[:SUMMARY_ROWS]).astype(float), clusters[:SUMMARY_ROWS]
    present = np.unique(clusters)
    groups = [*(points[clusters == cluster] for cluster in present), project(train).astype(float)]
    means = np.array([group.mean(axis=0) for group in groups])
    ridge = 1e-6 * np.eye(points.shape[1])
    covariances = np.array([np.cov(group, rowvar=False, bias=True) + ridge for group in groups])
    distances, rows = np.zeros((count + 1, count + 1)), np.append(present, count)
    for i, row in enumerate(rows[:-1]):
        later = slice(i + 1, None)
        between = _pot().bures_wasserstein_distance(
            means[i : i + 1], means[later], covariances[i : i + 1], covariances[later]
        )
        distances[row, rows[later]] = distances[rows[later], row] = np.ravel(between)
    return distances[:-1, :-1], distances[-1, :-1]


@cache
def _pot() -> ModuleType:
    """POT imports every array library it finds, which costs seconds, so this is a private copy that knows NumPy."""
    if "ot" in sys.modules:
        return sys.modules["ot"].gaussian
    switches = {f"POT_BACKEND_DISABLE_{name}": "1" for name in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW")}
    with patch.dict(os.environ, switches):
        import ot
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == "ot"]:
        del sys.modules[name]
    return ot.gaussian
