"""Continues an earlier run with its options and its clusters."""

from typing import get_type_hints

import numpy as np

from daml_sql.data.files import named_by_file
from daml_sql.errors import DamlError, warn
from daml_sql.jobs.clustering import Clustering
from daml_sql.jobs.setup import Setup
from daml_sql.options import AcquireOptions
from daml_sql.session import Arguments, Session
from daml_sql.store.clusterings import cluster_sizes, stored_clusters
from daml_sql.store.runs import EarlierRun

# The bandit's state and the stored row keys mean something only under these.
FIXED = ("method", "seed", "key", "source", "clusterer", "clusters")
INHERITED = ("online", "adaptive", "alpha", "beta", "l1", "eta", "gamma")


def inherit(session: Session, arguments: Arguments, earlier: EarlierRun | None) -> Arguments:
    """The arguments, with the earlier run's value for each that is at its default."""
    merged = {**arguments, "method": arguments["method"] and arguments["method"].lower()}
    declared = get_type_hints(AcquireOptions, include_extras=True)
    for name in (*FIXED, *INHERITED) if earlier else ():
        assert earlier is not None
        before = earlier.options.get(name)
        if merged[name] == declared[name].__metadata__[0].default:
            merged[name] = before
        elif name in FIXED and str(merged[name]).lower() != str(before).lower():
            raise DamlError(
                f"resume: run {earlier.run_id} has {name} {before!r}, which cannot change to {merged[name]!r}"
            )
    pool = named_by_file(session.con, merged["pool"], merged["source"])
    return merged | {"pool": pool, "method": merged["method"] or "auto"}


def resumed_clustering(setup: Setup, earlier: EarlierRun) -> Clustering:
    """The stored clusters. Rows that joined the pool since have none, and are left out."""
    advice = "Start a new run, and pass the rows acquired so far as owned"
    if changed := set(setup.pool.key_recipe) ^ set(earlier.checkpoint["keys"]):
        raise DamlError(
            f"resume: the pool's columns differ from those of run {earlier.run_id} in {min(changed)}. {advice}"
        )
    gone = len(earlier.keys) - len(setup.candidates.positions(earlier.keys))
    if gone and setup.arguments["owned"] is None:
        warn(
            f"resume: {gone:,} rows acquired earlier have left the pool, so they count only if train or owned has them"
        )
    if earlier.clustering_id is None:
        return setup.cluster(False)
    clusters = stored_clusters(setup.session, earlier.clustering_id, setup.candidates.keys)
    if (new := np.mean(clusters < 0)) == 1:
        raise DamlError(f"resume: the pool shares no row with that of run {earlier.run_id}. {advice}")
    if new:
        warn(f"resume: {new:.1%} of the pool is new or changed since run {earlier.run_id}, and is left out")
    return Clustering(earlier.clustering_id, clusters, cluster_sizes(setup.session, earlier.clustering_id))
