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


class Distances:
    """2-Wasserstein distances between Gaussians fitted to the clusters and to the training rows.

    A cluster with no rows is at distance zero from everything.
    """

    def __init__(self, candidates: Array, clusters: Array, count: int, train: Array) -> None:
        project = Projection.fit(candidates)
        points, clusters = project(candidates[:SUMMARY_ROWS]).astype(float), clusters[:SUMMARY_ROWS]
        self._count, self._present = count, np.unique(clusters)
        self._gaussians = {cluster: _gaussian(points[clusters == cluster]) for cluster in self._present}
        self.from_train = self._from(*_gaussian(project(train).astype(float)))
        self._known: dict[int, Array] = {}

    def from_cluster(self, cluster: int) -> Array:
        if cluster not in self._known:
            distances = self._from(*self._gaussians[cluster]) if cluster in self._gaussians else np.zeros(self._count)
            self._known[cluster] = np.where(np.arange(self._count) == cluster, 0, distances)
        return self._known[cluster]

    def _from(self, mean: Array, covariance: Array) -> Array:
        means, covariances = (np.array(part) for part in zip(*self._gaussians.values(), strict=True))
        distances = np.zeros(self._count)
        distances[self._present] = np.ravel(
            _pot().bures_wasserstein_distance(mean[None], means, covariance[None], covariances)
        )
        return distances


def _gaussian(points: Array) -> tuple[Array, Array]:
    return points.mean(axis=0), np.cov(points, rowvar=False, bias=True) + 1e-6 * np.eye(points.shape[1])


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
