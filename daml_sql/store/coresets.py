"""Coreset runs, their weights, and the sizes that `k := 'auto'` tried."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from daml_sql.coresets.growth import Growth
from daml_sql.session import Session
from daml_sql.store.append import append
from daml_sql.store.runs import save_run


def save_coreset(session: Session, run: Mapping[str, Any], table: str, row_key: str, growth: Growth | None) -> None:
    """`table` holds the coreset, and `row_key` is SQL for the key of each of its rows."""
    run_id = save_run(session, run)
    weights = session.state.writable("weights")
    session.con.execute(f"INSERT INTO {weights} SELECT {run_id:d}, {row_key}, daml_weight, daml_rows FROM {table}")
    if growth:
        rounds = [
            {"round": number + 1, "score": trial.score, "accepted": number == growth.kept, "rows": trial.size}
            for number, trial in enumerate(growth.trials)
        ]
        append(session, "rounds", pa.Table.from_pylist(rounds), run_id=run_id)
