"""`acquire(pool, model, k, ...)`: the k pool rows that help a model most, in the order acquired."""

import time

from daml_sql.acquisition.loop import REACHED_K
from daml_sql.acquisition.policies.base import NO_ROWS, find_policy
from daml_sql.data.columns import Columns, is_empty
from daml_sql.errors import warn
from daml_sql.jobs.choosing import Choice, describe_run
from daml_sql.jobs.enriching import save_enriched
from daml_sql.jobs.everything import take_everything
from daml_sql.jobs.resuming import inherit, resumed_clustering
from daml_sql.jobs.setup import Setup
from daml_sql.session import Arguments, Session
from daml_sql.store.runs import EarlierRun, save_run
from daml_sql.training import check_model_name
from daml_sql.workers import open_workers

DETAILS = {"rank": "BIGINT", "round": "INTEGER", "cluster": "INTEGER"}


def describe(session: Session, arguments: Arguments) -> str:
    nothing = ", ".join(f"NULL AS daml__{name}" for name in DETAILS)
    return f"SELECT {_select(session, arguments)} FROM {arguments['pool']}, (SELECT {nothing}) LIMIT 0"


def run(session: Session, arguments: Arguments) -> str:
    if is_empty(session, arguments["pool"]):
        return describe(session, arguments)
    began = time.perf_counter()
    earlier = EarlierRun.load(session, arguments["resume"]) if arguments["resume"] else None
    arguments = inherit(session, arguments, earlier)
    method, k, save_as = arguments["method"], arguments["k"], arguments["save_as"]
    policy = find_policy(method)
    if save_as is not None:
        check_model_name(session, "save_as", save_as)
    with open_workers(arguments["workers"], arguments["device"], session.progress) as workers:
        setup = Setup(session, arguments, workers, 0 if method == "all" else k, earlier.keys if earlier else NO_ROWS)
        if method == "all":
            rows, summary = take_everything(setup)
            save_run(session, describe_run(setup, "acquire", arguments, began) | summary)
        else:
            setup = setup.focused() if policy.focuses else setup
            clustering = resumed_clustering(setup, earlier) if earlier else setup.cluster(policy.uses_clusters)
            choice = Choice.make(setup, method, clustering, earlier)
            choice.save(describe_run(setup, "acquire", arguments, began))
            rows, outcome = choice.rows(), choice.outcome
            if outcome.stop_reason != REACHED_K:
                warn(f"acquire returned {len(outcome.verdict.rows):,} of {k:,} rows: {outcome.stop_reason}")
        if save_as is not None:
            save_enriched(setup, rows, save_as)
    return f"SELECT {_select(session, arguments)} FROM {rows} ORDER BY daml__rank"


def _select(session: Session, arguments: Arguments) -> str:
    details = DETAILS if arguments["details"] else {}
    added = "".join(f", daml__{name}::{type} AS daml_{name}" for name, type in details.items())
    return Columns(session, arguments["pool"]).without(*(f"daml_{name}" for name in details)) + added
