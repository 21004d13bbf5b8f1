"""`daml_compare(pool, model, k, methods := [...])`: methods side by side, each scored by a retrained model."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

from daml_sql.acquisition.loop import POOL_RAN_OUT
from daml_sql.acquisition.policies.base import METHODS, find_policy
from daml_sql.data.columns import Columns, is_empty
from daml_sql.errors import DamlError
from daml_sql.jobs.choosing import Choice, describe_run
from daml_sql.jobs.setup import Setup
from daml_sql.options import MAX_SEED
from daml_sql.results import no_rows, result
from daml_sql.rows import Rows
from daml_sql.session import Arguments, Session
from daml_sql.store.runs import save_run
from daml_sql.training import resolve_recipe, snapshot
from daml_sql.workers import open_workers

COLUMNS = {"method": "VARCHAR", "rows": "BIGINT", "score": "DOUBLE", "score_sd": "DOUBLE", "seconds": "DOUBLE"}
COLUMNS |= {"metric": "VARCHAR", "score_before": "DOUBLE"}

# The paper's ablations: I is online learning, and A the adaptive score.
ABLATIONS = {
    "is": ("ias", {"online": True, "adaptive": False}),
    "as": ("ias", {"online": False, "adaptive": True}),
    "is_ams": ("ias_ams", {"online": True, "adaptive": False}),
    "as_ams": ("ias_ams", {"online": False, "adaptive": True}),
    "s_ams": ("ias_ams", {"online": False, "adaptive": False}),
}


def describe(session: Session, arguments: Arguments) -> str:
    return no_rows(COLUMNS)


def run(session: Session, arguments: Arguments) -> str:
    if is_empty(session, arguments["pool"]):
        return describe(session, arguments)
    names, valid = list(dict.fromkeys(name.lower() for name in arguments["methods"])), [*METHODS, "all", *ABLATIONS]
    if not names or set(names) - set(valid):
        raise DamlError(f"methods must be some of {', '.join(valid)}, not {arguments['methods']}")
    first = resolve_recipe(session, arguments)[0].seed
    test = snapshot(session, arguments["test"]) if arguments["test"] else None
    seeds = [(first + step) % (MAX_SEED + 1) for step in range(arguments["seeds"])]
    runs = [run for seed in seeds for run in _trial(session, {**arguments, "seed": seed}, names, test)]
    return result(session, COLUMNS, [_summary([run for run in runs if run["method"] == name]) for name in names])


def _trial(session: Session, arguments: Arguments, names: list[str], test: Columns | None) -> Iterator[dict[str, Any]]:
    """Each method's stored run for one seed. A method's time includes the preparation that the methods share."""
    with open_workers(arguments["workers"], arguments["device"], session.progress) as workers:
        began = time.perf_counter()
        setup = Setup(session, arguments, workers, arguments["k"], test=test or True)
        prepared, before = time.perf_counter() - began, _retrained_score(setup, setup.split[0])
        if not setup.candidates.available.any():
            raise DamlError("pool has no labelled row that is not in train, validation, owned or test")
        clusterings = {}
        for name in names:
            method, switches = ABLATIONS.get(name, (name, {}))
            policy = find_policy(method)
            if (needs := (policy.focuses, policy.uses_clusters)) not in clusterings:
                began = time.perf_counter()
                offer = setup.focused() if policy.focuses else setup
                clustering = offer.cluster(policy.uses_clusters)
                if clustering.pending:  # or only the first method would pay for it
                    clustering.pending()
                clusterings[needs] = (offer, clustering, time.perf_counter() - began)
            offer, clustering, clustering_seconds = clusterings[needs]
            began = time.perf_counter() - prepared - clustering_seconds
            if method == "all":
                whole = Setup(session, arguments, workers, setup.pool.labelled_rows, test=test or True)
                problem, _ = whole.problem(whole.cluster(False))
                choice, chosen, scored = None, problem.candidates, whole
            else:
                choice = Choice.make(offer, method, clustering, None, **switches)
                chosen, scored = choice.problem.candidates.take(choice.outcome.verdict.rows), setup
            run = describe_run(setup, "daml_compare", {**arguments, **switches, "method": name}, began)
            run |= {"acquired": len(chosen), "score_before": before, "score_random": None}
            run["score_after"] = _retrained_score(scored, scored.split[0] + chosen)
            if choice:
                choice.save(run)
            else:
                save_run(session, run | {"stop_reason": POOL_RAN_OUT})
            yield run


def _retrained_score(setup: Setup, rows: Rows) -> float:
    return setup.metric.score(setup.training.estimator.fit(rows).predict(setup.test), setup.test)


def _summary(runs: list[dict[str, Any]]) -> dict[str, Any]:
    def mean(name: str) -> float:
        return statistics.fmean(run[name] for run in runs)

    return {
        "method": runs[0]["method"],
        "rows": round(mean("acquired")),
        "score": mean("score_after"),
        "score_sd": statistics.stdev(run["score_after"] for run in runs) if len(runs) > 1 else None,
        "seconds": mean("seconds"),
        "metric": runs[0]["metric"],
        "score_before": mean("score_before"),
    }
