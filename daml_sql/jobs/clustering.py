"""Clusters a pool: fit on a sample, then assign every row in one streamed pass, unless that was done before."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import duckdb
import numpy as np

from daml_sql.acquisition.clusterers.base import Count, fit_clusterer
from daml_sql.acquisition.geometry import FIT_ROWS
from daml_sql.data.candidates import Candidates
from daml_sql.data.encoder import Encoder, select_list
from daml_sql.data.pool import KEY, Pool, Sample
from daml_sql.data.strata import Strata
from daml_sql.errors import warn
from daml_sql.jobs.assigning import Assigner, ByFeatures, BySource, Pass, assign_pool
from daml_sql.rows import Array
from daml_sql.store.assignments import lost_files
from daml_sql.store.clusterings import cluster_sizes, find_clusterings, mend_clustering, save_clustering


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
    pool: Pool,
    candidates: Candidates,
    encoder: Encoder,
    source: str | None,
    name: str,
    count: Count,
    folder: str | None,
) -> Clustering:
    session, sample = pool.session, candidates.sample
    session.progress("Clustering")
    if folder is not None and not pool.shards:
        warn("assignments_folder is not used, as it applies only to a Parquet pool that Ray splits")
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
    work = Pass(assign, total, encoder.batch_rows())
    store = cache(partial(_find_or_store, pool, sample, select, work, name, recipe, folder))
    if sample.is_whole_pool:
        return Clustering(store(), clusters, cluster_sizes(session, store()))
    shares = np.bincount(clusters[candidates.is_base], minlength=total) / candidates.is_base.sum()
    return Clustering(None, clusters, shares * float(pool.rows), store)


def _find_or_store(
    pool: Pool, sample: Sample, select: dict[str, str], work: Pass, name: str, recipe: str, folder: str | None
) -> int:
    session = pool.session
    # Without a key, the row key is a hash of the whole row already.
    content = f"hash({KEY}, {', '.join(select.values())})" if pool.key else KEY
    if known := find_clusterings(session, recipe):
        session.progress("Checking that the pool is unchanged")
        sums = pool.gather(lambda rows: f"SELECT sum({content}) AS total FROM {rows}", sample)
        [(fingerprint,)] = session.con.sql(f"SELECT sum(total) FROM {sums}").fetchall()
        clustering_id = known.get(_fingerprint(fingerprint))
        if clustering_id and not lost_files(session.state, clustering_id):
            return clustering_id
    columns = select_list(select | {"row_key": KEY, "content": content})
    assignments, tally = assign_pool(pool, sample, lambda rows: f"SELECT {columns} FROM {rows}", work, folder)
    about = {"clusterer": name, "recipe": recipe, "pool_fingerprint": _fingerprint(tally.checksum)}
    if (lost := known.get(about["pool_fingerprint"])) and mend_clustering(session, lost, assignments):
        return lost
    sources = work.assign.sources if isinstance(work.assign, BySource) else None
    return save_clustering(session, about, tally.sizes, sources, assignments)


def _digest(recipe: object) -> str:
    return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:32]


def _fingerprint(total: int | None) -> str:
    """DuckDB does not promise the same hashes across versions, so the version is part of it."""
    return f"{duckdb.__version__}:{(total or 0) % 2**64:016x}"
