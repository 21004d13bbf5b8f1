"""Adds rows to a state table."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from daml_sql.session import Session


def append(session: Session, table: str, rows: pa.Table, **shared: int) -> None:
    """Columns match by name. `shared` gives ids that every row takes."""
    if len(rows):
        ids = "".join(f", {value:d} AS {name}" for name, value in shared.items())
        target = session.state.writable(table)
        session.con.execute(f"INSERT INTO {target} BY NAME SELECT *{ids} FROM {session.temp_view(rows)}")


def append_one(session: Session, table: str, row: Mapping[str, Any]) -> None:
    columns, slots = ", ".join(row), ", ".join("?" * len(row))
    session.con.execute(f"INSERT INTO {session.state.writable(table)} ({columns}) VALUES ({slots})", list(row.values()))
