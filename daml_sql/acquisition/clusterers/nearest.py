"""Extends a sample's clusters to every row, by the nearest of a few anchor points."""

from dataclasses import dataclass

import numpy as np

from daml_sql.rows import Array

CHUNK_CELLS = 1_000_000


@dataclass(frozen=True)
class Nearest:
    anchors: Array
    clusters: Array

    @property
    def count(self) -> int:
        return int(self.clusters.max()) + 1

    def assign(self, points: Array) -> Array:
        anchors = self.anchors.astype(np.float32)
        half_norms = np.square(anchors).sum(axis=1) / 2
        chunks = np.array_split(points, 1 + len(points) * len(anchors) // CHUNK_CELLS)
        return self.clusters[np.concatenate([(chunk @ anchors.T - half_norms).argmax(axis=1) for chunk in chunks])]


def around(centres: Array) -> Nearest:
    return Nearest(centres, np.arange(len(centres)))


def fit_one(points: Array, counts: list[int], seed: int) -> Nearest:
    """No clustering: every row is in cluster 0."""
    return around(points[:1])
