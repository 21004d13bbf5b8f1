"""Mean shift, with its bandwidth estimated from the sample."""

from sklearn.cluster import MeanShift, estimate_bandwidth

from daml_sql.acquisition.clusterers.nearest import Nearest, around
from daml_sql.rows import Array

ROWS = 2000
STARTS = 100


def fit(points: Array, counts: list[int], seed: int) -> Nearest:
    """The modes decide the number of clusters."""
    points = points[:ROWS]
    bandwidth = estimate_bandwidth(points, quantile=0.1, n_samples=min(len(points), 1000), random_state=seed)
    return around(MeanShift(bandwidth=bandwidth + 1e-6, seeds=points[:STARTS]).fit(points).cluster_centers_)
