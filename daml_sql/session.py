"""What a SQL function is given to work with."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import duckdb
from duckdb.func import FunctionNullHandling, PythonUDFType

from daml_sql.errors import DamlError
from daml_sql.quoting import identifier

if TYPE_CHECKING:
    from daml_sql.progress import Progress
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
    display: Progress | None = None
    # The SQL functions that have made a UDF in this statement, and what it raised. DuckDB keeps only the text.
    udf_failures: dict[str, BaseException | None] = field(default_factory=dict)

    def progress(self, step: str, done: float = 0, total: float | None = None) -> None:
        """Report where the call is. This is also where an interrupt takes effect, so long work calls it often."""
        if self.interrupted.is_set():
            raise DamlError("interrupted")
        if self.display is not None:
            self.display.show(step, done, total)

    def temp_table(self, query: str, name: str | None = None, kind: Literal["TABLE", "VIEW"] = "TABLE") -> str:
        """Store a query's rows, or as a view only the query, until the call ends, and return the name."""
        name = f"temp.main.{self.borrow_name() if name is None else identifier(name)}"
        self.con.execute(f"CREATE TEMP {kind} {name} AS {query}")
        # With `execute`, the drop would replace the result that the caller is about to fetch.
        self.cleanup.callback(self.con.sql, f"DROP {kind} IF EXISTS {name}")
        return name

    def temp_view(self, rows: object, name: str | None = None) -> str:
        """Make Arrow data readable from SQL until the call ends, and return its name."""
        name = name or self.borrow_name()
        self.con.register(name, rows)
        self.cleanup.callback(self.con.unregister, name)
        return name

    def temp_function(self, owner: str, body: Callable[[Any], Any], returns: str, volatile: bool = False) -> str:
        """Make a vectorised UDF until the call ends. It belongs to the whole database, so its name is used once."""

        def call(rows: Any) -> Any:
            try:
                return body(rows)
            except BaseException as error:
                self.udf_failures[owner] = error
                raise

        name, result = scratch_name(), self.con.sqltype(returns)
        self.con.create_function(
            name,
            call,
            None,
            result,
            type=PythonUDFType.ARROW,
            null_handling=FunctionNullHandling.SPECIAL,
            side_effects=volatile,
        )
        self.cleanup.callback(self.con.remove_function, name)
        self.udf_failures.setdefault(owner)
        return name

    def borrow_name(self) -> str:
        """A name for an object that is dropped when the call ends.

        DuckDB keeps a little memory for each name that it has ever dropped, so names are used again.
        """
        try:
            name = _spare_names.pop()
        except IndexError:
            name = scratch_name()
        self.cleanup.push(lambda failure, *_: None if failure else _spare_names.append(name))
        return name


_spare_names: list[str] = []


def scratch_name() -> str:
    return f"daml_scratch_{uuid.uuid4().hex}"


@contextmanager
def closing(cleanup: ExitStack) -> Iterator[ExitStack]:
    """After a failure the transaction may be aborted. Its rollback then cleans up, and the first error must show."""
    try:
        yield cleanup
    except BaseException:
        with suppress(duckdb.Error):
            cleanup.close()
        raise
    cleanup.close()
