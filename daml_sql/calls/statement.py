"""Runs the calls in one statement, and then the statement over their results."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from threading import Event
from types import FrameType
from typing import TYPE_CHECKING, Any

import duckdb

from daml_sql.calls.arguments import Binder
from daml_sql.calls.destination import keeps_existing_table, refuse_stored_calls, written_table
from daml_sql.calls.find import SCORE, Call
from daml_sql.calls.imports import import_ahead_of_threads
from daml_sql.calls.parameters import Parameters
from daml_sql.calls.score import Scores
from daml_sql.calls.state_names import locate_state_tables
from daml_sql.calls.tokens import Tokens
from daml_sql.calls.udf_errors import cause_of
from daml_sql.errors import DamlError, DamlWarning
from daml_sql.functions import FUNCTIONS
from daml_sql.interrupts import on_ctrl_c
from daml_sql.progress import Progress
from daml_sql.session import Session, closing
from daml_sql.store.state import open_state
from daml_sql.store.transaction import atomic

if TYPE_CHECKING:
    from daml_sql.calls.dry_run import DryRun

MAX_NESTING = 16
# These can read a subquery twice, or change the files under it.
_NEEDS_A_COPY = re.compile(r"\b(pivot|not\s+materialized|recursive|overwrite|append|use_tmp_file)", re.IGNORECASE)

# Takes the edited statement and its parameters, and runs it to the end.
Finish = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Runner:
    """What the calls on one connection share."""

    con: duckdb.DuckDBPyConnection
    estimators: Mapping[str, object]
    interrupted: Event
    dry_run: DryRun | None

    def run(self, tokens: Tokens, calls: list[Call], given: Any, caller: FrameType, finish: Finish) -> Any:
        refuse_stored_calls(tokens, calls[0].name)
        if max(call.depth for call in calls) >= MAX_NESTING:
            raise DamlError(f"calls nest at most {MAX_NESTING} deep. Store the inner results in tables")
        parameters = Parameters(tokens, given)
        self.interrupted.clear()
        with self._failing_as(calls[0].name):
            import_ahead_of_threads()
            if self.dry_run or keeps_existing_table(self.con, tokens):
                calls = [replace(call, described=True) for call in calls]
            stores = any(call.name != SCORE and not call.described for call in calls)
            state = open_state(self.con, written_table(tokens), stores)
        locate_state_tables(self.con, tokens)
        with atomic(self.con, lambda: state.written), closing(ExitStack()) as cleanup, on_ctrl_c(self.con.interrupt):
            session = Session(self.con, state, self.estimators, self.interrupted, cleanup)
            return self._splice_and_finish(Binder(session, tokens, parameters, caller), calls, finish)

    def _splice_and_finish(self, binder: Binder, calls: list[Call], finish: Finish) -> Any:
        scores, session = Scores(binder, self.dry_run), binder.session
        for call in calls:
            with self._failing_as(call.name):
                if call.name == SCORE:
                    scores.splice(call)
                    continue
                is_lazy = FUNCTIONS[call.name].is_lazy and not call.described
                explaining = self._explaining_udfs(session) if is_lazy else nullcontext()
                with self._result(binder, call) as (query, scratch), explaining:
                    if _is_whole_statement(binder.tokens, call):  # which saves a copy of the rows
                        return finish(query, None)
                    streams = is_lazy and _reads_once(binder.tokens, query, calls[calls.index(call) + 1 :])
                    if streams:
                        session.cleanup.enter_context(closing(scratch.pop_all()))
                    table = session.temp_table(query, kind="VIEW" if streams else "TABLE")
                _splice(binder.tokens, call, table)
        values = binder.parameters.remaining()
        with self._explaining_udfs(session):
            return finish(str(binder.tokens), values)

    @contextmanager
    def _explaining_udfs(self, session: Session) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            if (found := cause_of(error, session.udf_failures, self.interrupted.is_set())) is None:
                raise
            function, cause = found
            with self._failing_as(function):
                raise cause from None

    @contextmanager
    def _result(self, binder: Binder, call: Call) -> Iterator[tuple[str, ExitStack]]:
        """Run a call. The query of its result can be read until the stack closes, at the end of the block."""
        function = FUNCTIONS[call.name]
        with Progress(call.name) as display, closing(ExitStack()) as cleanup:
            session = replace(binder.session, cleanup=cleanup, display=display)
            arguments = replace(binder, session=session).bind(call, function)
            if self.dry_run:
                arguments = self.dry_run.complete(session, call.name, arguments)
            module = function.load()
            query = module.describe(session, arguments) if call.described else module.run(session, arguments)
            session.progress("Storing the result")
            yield query, cleanup

    @contextmanager
    def _failing_as(self, function: str) -> Iterator[None]:
        try:
            yield
        except DamlWarning:  # the caller made warnings into errors
            raise
        except Exception as error:
            if self.interrupted.is_set():
                raise DamlError(f"{function}: interrupted") from error
            is_explained = isinstance(error, DamlError | duckdb.Error)
            message = str(error) if is_explained else f"{type(error).__name__}: {error}"
            raise DamlError(message if message.startswith(function) else f"{function}: {message}") from error


def _reads_once(tokens: Tokens, query: str, later: list[Call]) -> bool:
    """Whether the statement surely treats the query as it would a table of its rows. A later call might read them."""
    return all(call.name == SCORE for call in later) and not _NEEDS_A_COPY.search(f"{tokens} {query}")


def _is_whole_statement(tokens: Tokens, call: Call) -> bool:
    before = [token.word for token in tokens[: call.start]]
    return before in (["call"], ["from"], ["select", "*", "from"]) and all(t.word == ";" for t in tokens[call.stop :])


def _splice(tokens: Tokens, call: Call, table: str) -> None:
    start, stop = call.start, call.stop
    if tokens.word(start - 1) == "call":  # under EXPLAIN
        tokens.replace(start - 1, stop, f"SELECT * FROM {table}")
        return
    if tokens.reads(stop, "with", "ordinality"):
        table, stop = f"(SELECT *, row_number() OVER () AS ordinality FROM {table})", stop + 2
    # A table function without an alias goes by its own name.
    is_referred_to = any(tokens.reads(position, call.name, ".") for position in range(len(tokens)))
    has_alias = tokens.word(start - 1) == ":" or any(
        t.word == "as" or t.kind == "name" for t in tokens[stop : stop + 1]
    )
    is_argument = call.depth > 0 and tokens.word(start - 1) not in ("from", "join")
    alias = f" AS {call.name}" if is_referred_to and not has_alias and not is_argument else ""
    tokens.replace(start, stop, table + alias, "name")
