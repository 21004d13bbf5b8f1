"""`acquire(pool, model, k, ...)`: the k pool rows that help a model most, in the order acquired."""

import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from daml_sql.acquisition.loop import REACHED_K, Outcome, run_loop
from daml_sql.acquisition.policies.base import NO_ROWS, find_policy
from daml_sql.data.columns import Columns, is_empty
from daml_sql.data.pool import KEY
from daml_sql.data.profile import profile
from daml_sql.errors import warn
from daml_sql.jobs.clustering import Clustering
from daml_sql.jobs.everything import take_everything
from daml_sql.jobs.resuming import inherit, resumed_clustering
from daml_sql.jobs.setup import Setup
from daml_sql.rows import Array
from daml_sql.session import Arguments, Relation, Session
from daml_sql.store.append import append
from daml_sql.store.runs import EarlierRun, save_checkpoint, save_rounds, save_run
from daml_sql.training import Training, check_model_name
from daml_sql.workers import open_workers

DETAILS = {"rank": "BIGINT", "round": "INTEGER", "cluster": "INTEGER"}


def describe(session: Session, arguments: Arguments) -> str:
    nothing = ", ".join(f"NULL AS daml__{name}" for name in DETAILS)
    return f"SELECT {_select(session, arguments)} FROM {arguments['pool']}, (SELECT {nothing}) LIMIT 0"


def run(session: Session, arguments: Arguments) -> str:
    if is_empty(session, arguments["pool"]):
        return describe(session, arguments)
    started_at, began = datetime.now(UTC), time.perf_counter()
    earlier = EarlierRun.load(session, arguments["resume"]) if arguments["resume"] else None
    arguments = inherit(arguments, earlier)
    method = arguments["method"]
    policy_class = find_policy(method)
    if arguments["save_as"] is not None:
        check_model_name(session, "save_as", arguments["save_as"])
    with open_workers(arguments["workers"]) as workers:
        k = 0 if method == "all" else arguments["k"]
        setup = Setup(session, arguments, workers, k, earlier.keys if earlier else NO_ROWS)
        if method == "all":
            rows, summary = take_everything(setup)
            save_run(session, _about(setup, started_at, began) | summary)
        else:
            clustering = resumed_clustering(setup, earlier) if earlier else setup.cluster(policy_class.uses_clusters)
            rows = _choose(setup, clustering, earlier, started_at, began)
        if arguments["save_as"] is not None:
            _save_enriched(setup, rows)
    return f"SELECT {_select(session, arguments)} FROM {rows} ORDER BY daml__rank"


def _choose(
    setup: Setup, clustering: Clustering, earlier: EarlierRun | None, started_at: datetime, began: float
) -> str:
    """Run the loop and store the run. Returns a relation of the chosen rows with their details."""
    session, first_round = setup.session, earlier.checkpoint["next_round"] if earlier else 1
    problem, offered = setup.problem(clustering, setup.training.recipe.seed)
    keys, clusters = setup.candidates.keys[offered], problem.clusters if clustering.clustering_id else None
    # With nothing to choose, any policy would do, and this one scores the model as it is.
    policy = find_policy(setup.arguments["method"] if min(problem.k, len(offered)) else "random")(problem)
    if earlier and earlier.checkpoint["policy"]:
        policy.restore(earlier.checkpoint["policy"])
    outcome = run_loop(policy)
    verdict = outcome.verdict
    summary = {
        "acquired": len(verdict.rows),
        "clustering_id": clustering.clustering_id,
        "score_before": verdict.score_before,
        "score_after": verdict.score_after,
        "score_random": verdict.score_random,
        "stop_reason": outcome.stop_reason,
    }
    run_id = save_run(session, _about(setup, started_at, began) | summary)
    save_rounds(session, run_id, outcome, first_round, keys, clusters)
    state = policy.checkpoint() if outcome.rounds else earlier.checkpoint["policy"] if earlier else None
    save_checkpoint(session, run_id, {"next_round": first_round + len(outcome.rounds), "policy": state})
    append(
        session,
        "profiles",
        profile(setup.encoder, setup.candidates.rows, problem.candidates.take(verdict.rows)),
        run_id=run_id,
    )
    if outcome.stop_reason != REACHED_K:
        warn(f"acquire returned {len(verdict.rows):,} of {problem.k:,} rows: {outcome.stop_reason}")
    details = session.temp_view(_details(outcome, first_round, keys, clusters))
    return f"(SELECT * FROM {setup.candidates.sample.table} JOIN {details} USING ({KEY}))"


def _details(outcome: Outcome, first_round: int, keys: Array, clusters: Array | None) -> pa.Table:
    rows, round_of = outcome.verdict.rows, np.zeros(len(keys), np.int32)
    for number, each in enumerate(outcome.rounds, first_round):
        round_of[each.batch] = number
    values = (
        np.arange(1, len(rows) + 1),
        round_of[rows],
        pa.nulls(len(rows), pa.int32()) if clusters is None else clusters[rows],
    )
    return pa.table({KEY: keys[rows]} | {f"daml__{name}": value for name, value in zip(DETAILS, values, strict=True)})


def _about(setup: Setup, started_at: datetime, began: float) -> dict[str, Any]:
    arguments, training, pool = setup.arguments, setup.training, setup.pool
    options = {name: value for name, value in arguments.items() if not isinstance(value, Relation | None)}
    return {
        "started_at": started_at,
        "seconds": time.perf_counter() - began,
        "function": "acquire",
        "method": arguments["method"],
        "k": arguments["k"],
        "metric": setup.metric.name,
        "model": training.stored and training.stored.name,
        "model_version": training.stored and training.stored.version,
        "estimator": training.recipe.estimator,
        "task": setup.encoder.label.task,
        "label": setup.encoder.label.column,
        "pool_rows": pool.rows,
        "unlabelled_rows": pool.rows - pool.labelled_rows,
        "scan": pool.scan,
        "resumed_from": arguments["resume"],
        "options": options | {"seed": training.recipe.seed},
    }


def _select(session: Session, arguments: Arguments) -> str:
    details = DETAILS if arguments["details"] else {}
    added = "".join(f", daml__{name}::{type} AS daml_{name}" for name, type in details.items())
    return Columns(session, arguments["pool"]).without(*(f"daml_{name}" for name in details)) + added


def _save_enriched(setup: Setup, rows: str) -> None:
    """Retrain on the training rows, those owned, those acquired earlier and the new ones."""
    training, encoder = setup.training, setup.encoder
    earlier = setup.session.temp_view(pa.table({KEY: setup.candidates.keys[setup.earlier]}))
    added = [f"(SELECT * FROM {setup.candidates.sample.table} JOIN {earlier} USING ({KEY}))", rows]
    sources = [(setup.pool.columns, relation) for relation in added]
    sources += [(setup.owned, str(setup.owned.relation))] if setup.owned else []
    parts = [f"SELECT * FROM {training.train_table.relation}"]
    for columns, relation in sources:
        shared = [column for column in training.train_table if column.name in columns]
        casts = (f"TRY_CAST({column.sql} AS {column.type}) AS {column.sql}" for column in shared)
        parts.append(f"SELECT {', '.join(casts)} FROM {relation}")
    enriched = {"train": Relation(" UNION ALL BY NAME ".join(parts), "train"), "task": encoder.label.task}
    arguments = defaultdict(lambda: None, {**setup.arguments, **enriched})
    Training(setup.session, arguments, training.ignore).save(setup.arguments["save_as"])
