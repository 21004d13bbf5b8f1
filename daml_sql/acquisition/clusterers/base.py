"""A clusterer is fitted on a sample and then assigns any number of rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from daml_sql.acquisition.geometry import FIT_ROWS, Projection
from daml_sql.lookup import look_up
from daml_sql.rows import Array

CLUSTERERS = {
    "gmm": "acquisition.clusterers.gmm:fit",
    "kmeans": "acquisition.clusterers.kmeans:fit",
    "dbscan": "acquisition.clusterers.dbscan:fit",
    "meanshift": "acquisition.clusterers.meanshift:fit",
    "none": "acquisition.clusterers.nearest:fit_one",
}

Count = int | Literal["auto"]
AUTO_COUNTS = (2, 3, 4, 6, 8, 10, 13, 16, 20)


class Partition(Protocol):
    """Splits the projected space into `count` clusters."""

    @property
    def count(self) -> int: ...

    def assign(self, points: Array) -> Array: ...


@dataclass(frozen=True)
class Clusterer:
    project: Projection
    partition: Partition

    def assign(self, x: Array) -> Array:
        return self.partition.assign(self.project(x))


def find_clusterer(name: str) -> Callable[[Array, list[int], int], Partition]:
    """A function of the sample's points, the cluster counts to choose between, and a seed."""
    return look_up("clusterer", name, CLUSTERERS)


def fit_clusterer(name: str, x: Array, count: Count, seed: int) -> Clusterer:
    """`x` is in random order, so its first rows are a sample."""
    project = Projection.fit(x)
    points = project(x[:FIT_ROWS]).astype(float)
    distinct = len(np.unique(points.round(4), axis=0))
    counts = sorted({min(each, distinct) for each in (AUTO_COUNTS if count == "auto" else [count])})
    fit = find_clusterer(name if distinct > 1 else "none")
    # scikit-learn's threads add up in whatever order they finish.
    with threadpool_limits(1, "openmp"):
        return Clusterer(project, fit(points, counts, seed))
