"""Runs, and what happened in each round."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daml_sql.acquisition.loop import Outcome
from daml_sql.errors import DamlError
from daml_sql.rows import Array
from daml_sql.session import Session
from daml_sql.store.append import append, append_one


def save_run(session: Session, run: Mapping[str, Any]) -> int:
    """Add a row to `daml.runs`, and return its id."""
    run_id = session.state.next_id("run")
    append_one(session, "runs", {**run, "run_id": run_id, "options": json.dumps(run["options"])})
    return run_id


def save_checkpoint(session: Session, run_id: int, checkpoint: Mapping[str, Any]) -> None:
    append_one(session, "checkpoints", {"run_id": run_id, "checkpoint": json.dumps(checkpoint)})


def save_rounds(
    session: Session, run_id: int, outcome: Outcome, first: int, keys: Array, clusters: Array | None
) -> None:
    """Rounds are numbered from `first`. `keys` and `clusters` describe the candidates."""
    if not outcome.rounds:
        return
    numbers = first + np.arange(len(outcome.rounds))
    sizes, feedback = [len(each.batch) for each in outcome.rounds], [each.feedback for each in outcome.rounds]
    drawn = np.concatenate([each.batch for each in outcome.rounds])
    kept = np.repeat([each.accepted for each in feedback], sizes) & np.isin(drawn, outcome.verdict.rows)
    accepted = np.logical_or.reduceat(kept, np.cumsum(sizes) - sizes)
    rounds = {"round": numbers, "score": [each.score for each in feedback], "accepted": accepted, "rows": sizes}
    append(session, "rounds", pa.table(rounds), run_id=run_id)
    samples = {"round": np.repeat(numbers, sizes), "row_key": keys[drawn], "accepted": kept}
    append(
        session,
        "samples",
        pa.table(samples | ({} if clusters is None else {"cluster": clusters[drawn]})),
        run_id=run_id,
    )
    standings = {number: each.standings for number, each in zip(numbers, feedback, strict=True) if each.standings}
    if not standings:
        return

    def column(name: str) -> pa.Array:
        return pa.array(np.concatenate([getattr(each, name) for each in standings.values()]), from_pandas=True)

    count = len(column("score")) // len(standings)
    where = {"round": np.repeat(list(standings), count), "cluster": np.tile(np.arange(count), len(standings))}
    scores = {name: column(name) for name in ("reward", "exploitation", "exploration", "score")}
    append(session, "scores", pa.table(where | scores), run_id=run_id)
    append(session, "lambdas", pa.table(where | {"forgetting_factor": column("forgetting")}), run_id=run_id)


@dataclass(frozen=True)
class EarlierRun:
    """A run to continue. `keys` are the rows that it, and the runs it continued, acquired."""

    run_id: int
    method: str
    clustering_id: int | None
    options: dict[str, Any]
    checkpoint: dict[str, Any]
    keys: Array

    @classmethod
    def load(cls, session: Session, run_id: int) -> EarlierRun:
        runs, checkpoints, samples = map(session.state.readable, ("runs", "checkpoints", "samples"))
        found = session.con.sql(
            f"SELECT method, clustering_id, options, checkpoint FROM {runs} JOIN {checkpoints} USING (run_id)"
            f" WHERE run_id = {run_id:d}"
        ).fetchall()
        if not found:
            raise DamlError(f"resume: daml.runs has no run {run_id} of acquire that can be continued")
        method, clustering_id, options, checkpoint = found[0]
        keys = session.con.sql(f"""
            WITH RECURSIVE chain(run_id) AS (
                SELECT {run_id:d}::BIGINT UNION SELECT resumed_from FROM {runs} SEMI JOIN chain USING (run_id)
            )
            SELECT row_key FROM {samples} SEMI JOIN chain USING (run_id) WHERE accepted ORDER BY row_key
        """).to_arrow_table()["row_key"]
        return cls(run_id, method, clustering_id, json.loads(options), json.loads(checkpoint), keys.to_numpy())
