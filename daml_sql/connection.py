"""DuckDB's connection, with the SQL functions of this package."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, Self

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation, Statement

from daml_sql.calls.caller import run_as
from daml_sql.errors import DamlError
from daml_sql.functions import FUNCTIONS
from daml_sql.methods import Methods

if TYPE_CHECKING:
    from daml_sql.calls.dry_run import DryRun
    from daml_sql.calls.script import Script

_BEGIN = re.compile(r"\s*(begin|start)\b(?![^;]*read\s+only)")
_NAMES = (*FUNCTIONS, "daml_score", "daml")
_STEMS = [name for name in _NAMES if not name.startswith("daml_")]
# A pattern for each stem, as one that starts with fixed text is many times faster to search for.
_OUR_NAMES = {stem: re.compile(rf"(?:{'|'.join(n for n in _NAMES if n.startswith(stem))})\b") for stem in _STEMS}
# Methods that only read a result need none of the caller's variables.
_FETCHES = ("fetch", "df", "to_arrow")


def connect(
    database: str | os.PathLike[str] = ":memory:", read_only: bool = False, config: dict[str, Any] | None = None
) -> Connection:
    """Open a database, as `duckdb.connect` does."""
    return Connection(duckdb.connect(os.fspath(database), read_only, config or {}))


def wrap(con: DuckDBPyConnection | Connection) -> Connection:
    """Add the functions to an open connection. Both share one transaction and one set of temp tables."""
    if isinstance(con, Connection):
        return con
    if not isinstance(con, DuckDBPyConnection):
        raise DamlError(f"wrap takes a DuckDB connection, not {type(con).__name__}")
    return Connection(con)


class Connection(Methods):
    """Whatever is not defined here is DuckDB's own. `duckdb` is the connection underneath."""

    def __init__(self, con: DuckDBPyConnection, dry_run: DryRun | None = None) -> None:
        self.duckdb = con
        self._dry_run = dry_run
        self._estimators: dict[str, object] = {}
        self._interrupted = threading.Event()
        self._has_begun = False
        # A statement from another thread must not land inside the transaction of a running call.
        self._turn = threading.RLock()

    def execute(self, query: str | Statement, parameters: object = None) -> Self:
        caller = sys._getframe(1)
        with self._turn:
            if _needs_a_look(query) and (script := self._script(caller, query)):
                script.execute(parameters)
            else:
                run_as(caller, partial(self.duckdb.execute, query, parameters))
        return self

    def executemany(self, query: str | Statement, parameters: Iterable[object] | None = None) -> Self:
        caller = sys._getframe(1)
        with self._turn:
            if _needs_a_look(query) and (script := self._script(caller, query)):
                script.execute_many(parameters)
            else:
                run_as(caller, partial(self.duckdb.executemany, query, parameters))
        return self

    def sql(self, query: str | Statement, *, alias: str = "", params: object = None) -> DuckDBPyRelation:
        """As DuckDB's, except that a statement with a call runs now, once, and the relation holds its rows."""
        return self._sql(sys._getframe(1), query, alias, params)

    query = from_query = sql

    def table(self, table_name: str) -> DuckDBPyRelation:
        caller = sys._getframe(1)
        if "daml." in table_name.lower() and (script := self._script(caller, f"FROM {table_name}")):
            return script.relation("", None)
        return run_as(caller, partial(self.duckdb.table, table_name))

    def cursor(self) -> Connection:
        """Another connection to the same database, for another thread. It shares the registered estimators."""
        cursor = Connection(self.duckdb.cursor(), self._dry_run)
        cursor._estimators = self._estimators
        return cursor

    duplicate = cursor

    def begin(self) -> Self:
        return self.execute("BEGIN TRANSACTION")

    def interrupt(self) -> None:
        """Stop the running statement. DuckDB's own interrupt is lost while a call is in Python code."""
        self._interrupted.set()
        self.duckdb.interrupt()

    def register_estimator(self, name: str, estimator: object) -> None:
        """Let calls on this connection and its cursors use a scikit-learn, XGBoost or torch model by name."""
        from daml_sql.models.estimators import BUILT_IN

        if not isinstance(name, str) or not name:
            raise DamlError(f"an estimator's name must be a string that is not empty, not {name!r}")
        if name.lower() in BUILT_IN:
            raise DamlError(f"{name} is a built-in estimator. Choose a name other than {', '.join(BUILT_IN)}")
        self._estimators[name.lower()] = estimator

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.duckdb.close()

    def __getattr__(self, name: str) -> Any:
        if name == "duckdb":  # not set yet, as in a copy under way
            raise AttributeError(name)
        value = getattr(self.duckdb, name)
        if name.startswith(_FETCHES):
            setattr(self, name, value)  # so that the next look-up does not come here
            return value
        return self._forwarded(value) if callable(value) else value

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.duckdb)})

    def _forwarded(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def forward(*arguments: Any, **options: Any) -> Any:
            result = run_as(sys._getframe(1), partial(method, *arguments, **options))
            return self if result is self.duckdb else result

        return forward

    def _sql(self, caller: FrameType, query: str | Statement, alias: str, params: object) -> DuckDBPyRelation:
        with self._turn:
            if _needs_a_look(query) and (script := self._script(caller, query)):
                return script.relation(alias, params)
            return run_as(caller, partial(self.duckdb.sql, query, alias=alias, params=params))

    def _script(self, caller: FrameType, query: str | Statement) -> Script | None:
        """None for SQL that goes to DuckDB as it is."""
        text = query.query if isinstance(query, Statement) else query
        if not isinstance(text, str):
            return None
        lowered = text.lower()
        if not self._has_begun and _BEGIN.match(lowered):
            from daml_sql.store.state import create_ahead

            create_ahead(self.duckdb)
            self._has_begun = True
        if not any(names.search(lowered) for names in _OUR_NAMES.values()):
            return None
        from daml_sql.calls.script import read_script
        from daml_sql.calls.statement import Runner

        return read_script(Runner(self.duckdb, self._estimators, self._interrupted, self._dry_run), caller, text)


def _needs_a_look(query: object) -> bool:
    """False for most SQL, at the least cost: this is all that a plain statement pays for the search for calls."""
    if not isinstance(query, str):
        return True
    lowered = query.lower()
    for stem in _STEMS:
        if stem in lowered and _OUR_NAMES[stem].search(lowered):
            return True
    return lowered.lstrip().startswith(("begin", "start"))
