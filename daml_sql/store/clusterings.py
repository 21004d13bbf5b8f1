"""Clusterings and their clusters."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from daml_sql.rows import Array
from daml_sql.session import Session
from daml_sql.store.append import append, append_one
from daml_sql.store.assignments import Assignments, delete_assignments, files_of, read_assignments, save_assignments


def find_clusterings(session: Session, recipe: str) -> dict[str, int]:
    """The clusterings made in this way, by the fingerprint of their pool. Of two for one pool, the later."""
    query = f"SELECT pool_fingerprint, clustering_id FROM {session.state.readable('clusterings')} WHERE recipe = ?"
    return dict(session.con.execute(f"{query} ORDER BY clustering_id", [recipe]).fetchall())


def cluster_sizes(session: Session, clustering_id: int) -> Array:
    query = f"SELECT rows FROM {session.state.readable('clusters')} WHERE clustering_id = {clustering_id:d}"
    return session.con.sql(f"{query} ORDER BY cluster").to_arrow_table()["rows"].to_numpy()


def stored_clusters(session: Session, clustering_id: int, keys: Array) -> Array:
    """The cluster of each key, or -1 where the clustering has no such row."""
    wanted = session.temp_view(pa.table({"position": np.arange(len(keys)), "row_key": keys}))
    found = session.con.sql(
        f"SELECT position, min(cluster) AS cluster FROM {read_assignments(session.state, clustering_id)}"
        f" JOIN {wanted} USING (row_key) GROUP BY position"
    ).to_arrow_table()
    clusters = np.full(len(keys), -1)
    clusters[found["position"].to_numpy()] = found["cluster"].to_numpy()
    return clusters


def save_clustering(
    session: Session,
    about: dict[str, str],
    sizes: Array,
    sources: Sequence[str | None] | None,
    assignments: Assignments,
) -> int:
    clustering_id = session.state.next_id("clustering")
    append_one(session, "clusterings", {"clustering_id": clustering_id, **about})
    names = pa.array(sources or [None] * len(sizes), pa.string())
    clusters = pa.table({"cluster": np.arange(len(sizes)), "rows": sizes, "source": names})
    append(session, "clusters", clusters, clustering_id=clustering_id)
    save_assignments(session, clustering_id, assignments)
    return clustering_id


def mend_clustering(session: Session, clustering_id: int, assignments: Assignments) -> bool:
    """Put these in place of its lost files, so that its runs are whole again. A read-only one cannot be mended."""
    if not files_of(session.state, clustering_id):
        return False
    delete_assignments(session, f"{clustering_id:d}")
    if files_of(session.state, clustering_id):
        return False
    save_assignments(session, clustering_id, assignments)
    return True
