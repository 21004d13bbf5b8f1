"""Drawing candidates from clusters."""

import numpy as np

from daml_sql.rows import Array


class Queues:
    """Each cluster's candidates in their random order. Rejected rows rejoin at the back."""

    def __init__(self, clusters: Array, count: int) -> None:
        self._clusters, self.sizes = clusters, np.bincount(clusters, minlength=count)
        self._queues = np.split(np.argsort(clusters, kind="stable"), np.cumsum(self.sizes)[:-1])

    @property
    def left(self) -> Array:
        return np.array([len(queue) for queue in self._queues])

    def draw(self, counts: Array) -> Array:
        """Up to `counts[c]` rows of each cluster c, mixed."""
        drawn = [queue[:count] for queue, count in zip(self._queues, counts, strict=True)]
        self._queues = [queue[count:] for queue, count in zip(self._queues, counts, strict=True)]
        # Spread each cluster evenly over the batch, since an online update leans towards the rows it sees last.
        places = np.concatenate([(np.arange(len(rows)) + 0.5) / max(len(rows), 1) for rows in drawn])
        return np.concatenate(drawn)[np.argsort(places, kind="stable")]

    def put_back(self, batch: Array) -> None:
        for cluster in np.unique(self._clusters[batch]):
            self._queues[cluster] = np.append(self._queues[cluster], batch[self._clusters[batch] == cluster])


def apportion(weights: Array, total: int, supply: Array) -> Array:
    """Split `total` in proportion to positive weights by largest remainder, passing on what a supply cannot meet."""
    counts = np.zeros(len(weights), int)
    while (wanted := min(total, supply.sum()) - counts.sum()) > 0:
        open_weights = np.where(counts < supply, weights, 0)
        exact = wanted * open_weights / open_weights.sum()
        extra = exact.astype(int)
        extra[np.argsort(extra - exact, kind="stable")[: wanted - extra.sum()]] += 1
        counts = np.minimum(counts + extra, supply)
    return counts
