"""k-means, with the number of clusters chosen by silhouette."""

from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from daml_sql.acquisition.clusterers.nearest import Nearest, around
from daml_sql.rows import Array

SILHOUETTE_ROWS = 1500


def fit(points: Array, counts: list[int], seed: int) -> Nearest:
    def silhouette(model: KMeans) -> float:
        sample, labels = points[:SILHOUETTE_ROWS], model.labels_[:SILHOUETTE_ROWS]
        return silhouette_score(sample, labels) if 1 < len(set(labels)) < len(sample) else -1

    fits = [KMeans(count, random_state=seed).fit(points) for count in counts]
    return around((max(fits, key=silhouette) if len(fits) > 1 else fits[0]).cluster_centers_)
