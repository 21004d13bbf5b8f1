"""Runs SQL text that holds calls, one statement after another, the way each of DuckDB's methods would."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import duckdb

from daml_sql.calls.caller import run_as
from daml_sql.calls.find import find_calls
from daml_sql.calls.state_names import locate_state_tables, state_names
from daml_sql.calls.statement import Finish, Runner
from daml_sql.calls.tokens import Tokens
from daml_sql.errors import DamlError
from daml_sql.quoting import identifier, literal

# execute() runs these to their end, and reports the rows they changed.
_WRITING = ("INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "COPY")


def read_script(runner: Runner, caller: FrameType, text: str) -> Script | None:
    """None if the names in the text turn out not to be calls or state tables."""
    try:
        tokens = Tokens(text)
    except UnicodeError:  # DuckDB has its own message for that
        return None
    if not (state_names(tokens) or any(find_calls(statement) for statement in tokens.statements())):
        return None
    return Script(runner, caller, runner.con.extract_statements(text))


@dataclass(frozen=True)
class Script:
    runner: Runner
    caller: FrameType
    statements: list[duckdb.Statement]

    def execute(self, parameters: object) -> None:
        self._run_all_but_last()
        self._execute(self.statements[-1], parameters)

    def execute_many(self, parameter_sets: Iterable[object] | None) -> None:
        parameter_sets = list(() if parameter_sets is None else parameter_sets)
        if not parameter_sets:
            raise DamlError("executemany needs at least one set of parameters")
        self._run_all_but_last()
        for parameters in parameter_sets:
            self._execute(self.statements[-1], parameters)

    def relation(self, alias: str, parameters: object) -> duckdb.DuckDBPyRelation:
        self._run_all_but_last()
        con = self.runner.con

        def lazily(text: str, values: Any) -> duckdb.DuckDBPyRelation:
            return run_as(self.caller, partial(con.sql, text, alias=alias, params=values))

        return self._run(self.statements[-1], parameters, lazily, lambda *query: lazily(*query).materialize())

    def _run_all_but_last(self) -> None:
        for statement in self.statements[:-1]:
            self._execute(statement, None)
            self.runner.con.complete()

    def _execute(self, statement: duckdb.Statement, parameters: object) -> None:
        con = self.runner.con
        con.abort()  # execute() discards the unread rest of an earlier result

        def execute(text: str, values: Any) -> None:
            run_as(self.caller, partial(con.execute, text, values))

        def hold(text: str, values: Any) -> tuple[duckdb.DuckDBPyRelation, list[str]]:
            relation = run_as(self.caller, partial(con.sql, text, params=values))
            return relation.materialize(), relation.columns

        # A result that is still being read would keep the transaction from ending, so its rows are held instead.
        if held := self._run(statement, parameters, execute, execute if statement.type.name in _WRITING else hold):
            rows, names = held
            columns = ", ".join(f"#{number} AS {identifier(name)}" for number, name in enumerate(names, 1))
            query = f"SELECT {columns} FROM ({rows.sql_query()})"
            # CALL leaves the connection free even if the rows are never fetched, but renames repeated columns.
            con.execute(f"CALL query({literal(query)})" if names == rows.columns else query)

    def _run(self, statement: duckdb.Statement, parameters: object, without_calls: Finish, with_calls: Finish) -> Any:
        tokens = Tokens(statement.query)
        if calls := find_calls(tokens):
            return self.runner.run(tokens, calls, parameters, self.caller, with_calls)
        locate_state_tables(self.runner.con, tokens)
        return without_calls(str(tokens), parameters)
