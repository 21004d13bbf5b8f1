"""Runs one method on a prepared problem, and stores the run."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from daml_sql.acquisition.loop import Outcome, run_loop
from daml_sql.acquisition.policies.base import find_policy
from daml_sql.acquisition.problem import Problem
from daml_sql.data.pool import KEY
from daml_sql.data.profile import profile
from daml_sql.jobs.clustering import Clustering
from daml_sql.jobs.setup import Setup
from daml_sql.rows import Array
from daml_sql.session import Arguments, Relation
from daml_sql.store.append import append
from daml_sql.store.runs import EarlierRun, save_checkpoint, save_rounds, save_run
from daml_sql.training import Training
from daml_sql.workers import side_by_side


@dataclass(frozen=True)
class Choice:
    """A finished loop. `keys` names the problem's candidates."""

    setup: Setup
    problem: Problem
    keys: Array
    clustering_id: int | None
    outcome: Outcome
    first_round: int
    checkpoint: dict[str, Any] | None

    @classmethod
    def make(
        cls, setup: Setup, method: str, clustering: Clustering, earlier: EarlierRun | None = None, **switches: bool
    ) -> Choice:
        problem, offered = setup.problem(clustering, **switches)
        first_round, saved = (earlier.checkpoint["next_round"], earlier.checkpoint["policy"]) if earlier else (1, None)
        # With nothing to choose, any policy would do, and this one only scores the model as it is.
        policy_class = find_policy(method if min(problem.k, len(offered)) else "random")

        def choose(progress: Callable[..., None]) -> tuple[Outcome, dict[str, Any] | None]:
            policy = policy_class(replace(problem, progress=progress))
            if saved:
                policy.restore(saved)
            outcome = run_loop(policy)
            return outcome, policy.checkpoint() if outcome.rounds else saved

        clustering_id = clustering.clustering_id
        if clustering.pending:
            if problem.fit_start:
                problem.fit_start()  # it may read the connection, which the pass is about to occupy
            clustering_id, chosen = side_by_side(clustering.pending, choose, problem.progress)
        else:
            chosen = choose(problem.progress)
        outcome, checkpoint = chosen
        keys = setup.candidates.keys[offered]
        return cls(setup, problem, keys, clustering_id, outcome, first_round, checkpoint)

    @property
    def clusters(self) -> Array | None:
        return self.problem.clusters if self.clustering_id else None

    def save(self, run: dict[str, Any]) -> int:
        """Store the run. `run` holds what `describe_run` gives, and may replace the loop's own scores."""
        session, outcome, verdict = self.setup.session, self.outcome, self.outcome.verdict
        summary = {name: getattr(verdict, name) for name in ("score_before", "score_after", "score_random")}
        summary |= {"acquired": len(verdict.rows), "stop_reason": outcome.stop_reason}
        run_id = save_run(session, summary | {"clustering_id": self.clustering_id} | run)
        save_rounds(session, run_id, outcome, self.first_round, self.keys, self.clusters)
        if run["function"] == "acquire":
            next_round = self.first_round + len(outcome.rounds)
            save_checkpoint(
                session,
                run_id,
                {"next_round": next_round, "policy": self.checkpoint, "keys": self.setup.pool.key_recipe},
            )
        acquired = self.problem.candidates.take(verdict.rows)
        append(session, "profiles", profile(self.setup.encoder, self.setup.candidates, acquired), run_id=run_id)
        return run_id

    def rows(self) -> str:
        """A relation of the chosen pool rows, with `daml__rank`, `daml__round` and `daml__cluster`."""
        rows, round_of = self.outcome.verdict.rows, np.zeros(len(self.keys), np.int32)
        for number, each in enumerate(self.outcome.rounds, self.first_round):
            round_of[each.batch] = number
        details = {
            KEY: self.keys[rows],
            "daml__rank": np.arange(1, len(rows) + 1),
            "daml__round": round_of[rows],
            "daml__cluster": pa.nulls(len(rows), pa.int32()) if self.clusters is None else self.clusters[rows],
        }
        view = self.setup.session.temp_view(pa.table(details))
        return f"(SELECT * FROM {self.setup.candidates.sample.table} JOIN {view} USING ({KEY}))"


def describe_run(setup: Setup, function: str, arguments: Arguments, began: float) -> dict[str, Any]:
    """The columns of `daml.runs` that tell what was asked. `began` is a reading of `time.perf_counter`."""
    label = setup.encoder.label
    about = {"metric": setup.metric.name, "task": label.task, "label": label.column}
    return describe_call(setup.training, function, arguments, began) | about | setup.pool.description()


def describe_call(training: Training, function: str, arguments: Arguments, began: float) -> dict[str, Any]:
    """Those of them that need no row to be read."""
    seconds = time.perf_counter() - began
    options = {name: value for name, value in arguments.items() if not isinstance(value, Relation | None)}
    return {
        "started_at": datetime.now(UTC) - timedelta(seconds=seconds),
        "seconds": seconds,
        "function": function,
        "method": arguments["method"],
        "k": arguments["k"],
        "model": training.stored and training.stored.name,
        "model_version": training.stored and training.stored.version,
        "estimator": training.recipe.estimator,
        "resumed_from": arguments.get("resume"),
        "options": options | {"seed": training.recipe.seed},
    }
