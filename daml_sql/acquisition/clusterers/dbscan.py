"""DBSCAN, with its radius at the knee of the k-distance curve. Noise joins the cluster of the nearest core row."""

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.neighbors import NearestNeighbors

from daml_sql.acquisition.clusterers.nearest import Nearest
from daml_sql.rows import Array

ANCHORS = 500


def fit(points: Array, counts: list[int], seed: int) -> Nearest:
    """The density decides the number of clusters."""
    neighbours = min(max(2 * points.shape[1], 10), len(points))
    reach = np.sort(NearestNeighbors(n_neighbors=neighbours).fit(points).kneighbors(points)[0][:, -1])
    knee = np.argmax(np.linspace(reach[0], reach[-1], len(reach)) - reach)
    found = DBSCAN(eps=reach[knee] + 1e-6, min_samples=neighbours).fit(points)
    core = found.core_sample_indices_
    first_of_each = core[np.unique(found.labels_[core], return_index=True)[1]]
    anchors = np.union1d(core[:ANCHORS], first_of_each)
    return Nearest(points[anchors], found.labels_[anchors])
