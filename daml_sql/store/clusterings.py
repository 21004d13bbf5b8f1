"""Clusterings, and the cluster of every pool row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from daml_sql.rows import Array
from daml_sql.session import Session
from daml_sql.store.append import append, append_one


def find_clusterings(session: Session, recipe: str) -> dict[str, int]:
    """The clusterings made in this way, by the fingerprint of their pool."""
    query = f"SELECT pool_fingerprint, clustering_id FROM {session.state.readable('clusterings')} WHERE recipe = ?"
    return dict(session.con.execute(query, [recipe]).fetchall())


def cluster_sizes(session: Session, clustering_id: int) -> Array:
    query = f"SELECT rows FROM {session.state.readable('clusters')} WHERE clustering_id = {clustering_id:d}"
    return session.con.sql(f"{query} ORDER BY cluster").to_arrow_table()["rows"].to_numpy()


def stored_clusters(session: Session, clustering_id: int, keys: Array) -> Array:
    """The cluster of each key, or -1 where the clustering has no such row."""
    wanted = session.temp_view(pa.table({"position": np.arange(len(keys)), "row_key": keys}))
    found = session.con.sql(
        f"SELECT position, min(cluster) AS cluster FROM {session.state.readable('assignments')}"
        f" JOIN {wanted} USING (row_key) WHERE clustering_id = {clustering_id:d} GROUP BY position"
    ).to_arrow_table()
    clusters = np.full(len(keys), -1)
    clusters[found["position"].to_numpy()] = found["cluster"].to_numpy()
    return clusters


def save_clustering(
    session: Session, about: dict[str, str], sizes: Array, sources: Sequence[str | None] | None, assignments: str
) -> int:
    """`assignments` is a relation of `row_key` and `cluster`."""
    clustering_id = session.state.next_id("clustering")
    append_one(session, "clusterings", {"clustering_id": clustering_id, **about})
    names = pa.array(sources or [None] * len(sizes), pa.string())
    clusters = pa.table({"cluster": np.arange(len(sizes)), "rows": sizes, "source": names})
    append(session, "clusters", clusters, clustering_id=clustering_id)
    target = session.state.writable("assignments")
    session.con.execute(f"INSERT INTO {target} SELECT {clustering_id:d}, row_key, cluster FROM {assignments}")
    return clustering_id
