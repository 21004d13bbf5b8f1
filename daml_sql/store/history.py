"""Reads back what is stored about one run."""

import json
from dataclasses import dataclass
from typing import Any

from daml_sql.errors import DamlError
from daml_sql.store.state import State

Record = dict[str, Any]


@dataclass(frozen=True)
class History:
    """`clusters` comes most acquired first, and `standings` holds each cluster's score and factor in each round."""

    run: Record
    rounds: list[Record]
    clusters: list[Record]
    standings: list[Record]
    profiles: list[Record]
    weights: list[Record]

    @classmethod
    def load(cls, state: State, run_id: int | None) -> "History":
        run = find_run(state, run_id)

        def read(source: str, order: str) -> list[Record]:
            return _records(state, f"FROM {source} WHERE run_id = {run['run_id']:d} ORDER BY {order}")

        standings = f"{state.readable('scores')} LEFT JOIN {state.readable('lambdas')} USING (run_id, round, cluster)"
        return cls(
            run,
            read(state.readable("rounds"), "round"),
            read(state.readable("cluster_yield"), "acquired DESC, pool_rows DESC, cluster"),
            read(standings, "round, cluster"),
            read(state.readable("profiles"), "column_name, position"),
            read(state.readable("weights"), "rows"),
        )


def find_run(state: State, run_id: int | None) -> Record:
    """A row of `daml.runs` with its gains, by default the latest. `started_at` is in seconds since 1970."""
    gains = f"(SELECT run_id, gain, gain_over_random FROM {state.readable('run_gains')})"
    found = _records(
        state,
        f"SELECT * REPLACE (epoch(started_at) AS started_at) FROM {state.readable('runs')} JOIN {gains} USING (run_id)"
        f" WHERE {'true' if run_id is None else f'run_id = {run_id:d}'} ORDER BY run_id DESC LIMIT 1",
    )
    if not found:
        raise DamlError(f"daml.runs has no run {'yet' if run_id is None else run_id}")
    return found[0] | {"options": json.loads(found[0]["options"])}


def _records(state: State, query: str) -> list[Record]:
    rows = state.con.sql(query)
    names = rows.columns
    return [dict(zip(names, row, strict=True)) for row in rows.fetchall()]
