"""Clusters a pool: fit on a sample, then assign every row in one streamed pass, unless that was done before."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import duckdb
import numpy as np
import pyarrow as pa

from daml_sql.acquisition.clusterers.base import Count, fit_clusterer
from daml_sql.acquisition.geometry import FIT_ROWS
from daml_sql.data.candidates import Candidates
from daml_sql.data.encoder import Encoder, select_list
from daml_sql.data.pool import KEY, Pool, Sample
from daml_sql.data.spool import spool
from daml_sql.data.strata import Strata
from daml_sql.jobs.assigning import ASSIGNMENTS, Assigner, ByFeatures, BySource, assign_pool
from daml_sql.prediction import batch_rows
from daml_sql.rows import Array
from daml_sql.store.clusterings import cluster_sizes, find_clusterings, save_clustering


@dataclass(frozen=True)
class Clustering:
    """`clusters` holds each candidate's cluster, and `sizes` each cluster's rows in the whole pool.

    For a large pool the sizes are estimates, and `pending` is the pass that stores the clustering and gives its id.
    """

    clustering_id: int | None
    clusters: Array
    sizes: Array
    pending: Callable[[], int] | None = None


def cluster_pool(
    pool: Pool, candidates: Candidates, encoder: Encoder, source: str | None, name: str, count: Count
) -> Clustering:
    session, sample = pool.session, candidates.sample
    session.progress("Clustering")
    assign: Assigner
    if source:
        assign = BySource(Strata.count(pool, source, sample).names)
        select = {"source": f"{pool.columns[source].sql}::VARCHAR"}
        name, clusters, total = "source", assign.assign(candidates.sources), len(assign.sources)
        made_by: object = assign.sources
    else:
        base = np.flatnonzero(candidates.is_base)[:FIT_ROWS]
        assign = ByFeatures(encoder, fit_clusterer(name, candidates.rows.x[base], count, pool.seed))
        select = encoder.select(pool.columns)
        clusters, total = assign.assign(candidates.rows.x), assign.clusterer.partition.count
        # What the clusterer did is part of the recipe, so that no library upgrade can make a stored one stale.
        made_by = [[vars(feature) for feature in encoder.features], count, pool.seed, clusters[base].tolist()]
    recipe = _digest([name, made_by, total, pool.rows, pool.key and pool.key.name.lower(), source and source.lower()])
    store = cache(partial(_find_or_store, pool, sample, select, assign, batch_rows(encoder), total, name, recipe))
    if sample.is_whole_pool:
        return Clustering(store(), clusters, cluster_sizes(session, store()))
    shares = np.bincount(clusters[candidates.is_base], minlength=total) / candidates.is_base.sum()
    return Clustering(None, clusters, shares * float(pool.rows), store)


def _find_or_store(
    pool: Pool, sample: Sample, select: dict[str, str], assign: Assigner, batch: int, total: int, name: str, recipe: str
) -> int:
    session = pool.session
    # Without a key, the row key is a hash of the whole row already.
    content = f"hash({KEY}, {', '.join(select.values())})" if pool.key else KEY
    if known := find_clusterings(session, recipe):
        session.progress("Checking that the pool is unchanged")
        sums = pool.gather(lambda rows: f"SELECT sum({content}) AS total FROM {rows}", sample)
        [(fingerprint,)] = session.con.sql(f"SELECT sum(total) FROM {sums}").fetchall()
        if clustering_id := known.get(_fingerprint(fingerprint)):
            return clustering_id
    columns = select_list(select | {"row_key": KEY, "content": content})
    batches = assign_pool(pool, sample, lambda rows: f"SELECT {columns} FROM {rows}", assign, batch)
    sizes, fingerprint = np.zeros(total, np.int64), 0

    def assignments() -> Iterator[pa.RecordBatch]:
        nonlocal sizes, fingerprint
        for assigned, checksum in batches:
            sizes, fingerprint = sizes + np.bincount(assigned["cluster"], minlength=total), fingerprint + checksum
            session.progress("Assigning rows to clusters", sizes.sum(), pool.rows)
            yield assigned

    spooled = spool(session, ASSIGNMENTS, assignments())
    about = {"clusterer": name, "recipe": recipe, "pool_fingerprint": _fingerprint(fingerprint)}
    sources = assign.sources if isinstance(assign, BySource) else None
    return save_clustering(session, about, sizes, sources, spooled)


def _digest(recipe: object) -> str:
    return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:32]


def _fingerprint(total: int | None) -> str:
    """DuckDB does not promise the same hashes across versions, so the version is part of it."""
    return f"{duckdb.__version__}:{(total or 0) % 2**64:016x}"
