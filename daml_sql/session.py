"""What a SQL function is given to work with."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from daml_sql.errors import DamlError

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

    from daml_sql.store.state import State

Arguments = Mapping[str, Any]


@dataclass(frozen=True)
class Relation:
    """A relation argument, as a complete query with no parameters that the session's connection can run."""

    sql: str
    argument: str

    def __str__(self) -> str:
        return f"({self.sql}\n)"  # the line break ends any trailing comment


@dataclass
class Session:
    """One call, on the caller's own connection and inside the caller's transaction."""

    con: duckdb.DuckDBPyConnection
    state: State
    estimators: Mapping[str, object]
    interrupted: threading.Event = field(default_factory=threading.Event)
    cleanup: ExitStack = field(default_factory=ExitStack)

    def progress(self, step: str, done: float = 0, total: float | None = None) -> None:
        """Report where the call is. This is also where an interrupt takes effect, so long work calls it often."""
        if self.interrupted.is_set():
            raise DamlError("interrupted")

    def temp_table(self, query: str) -> str:
        """Store a query's rows until the call ends, and return the table's name."""
        name = f"temp.main.daml_scratch_{uuid.uuid4().hex}"
        self.con.execute(f"CREATE TEMP TABLE {name} AS {query}")
        self.cleanup.callback(self.con.execute, f"DROP TABLE IF EXISTS {name}")
        return name

    def temp_view(self, rows: pa.Table) -> str:
        """Make Arrow data readable from SQL until the call ends, and return its name."""
        name = f"daml_scratch_{uuid.uuid4().hex}"
        self.con.register(name, rows)
        self.cleanup.callback(self.con.unregister, name)
        return name
