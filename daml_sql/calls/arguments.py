"""Evaluates the arguments of a call."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import duckdb

from daml_sql.calls.caller import find_variable, run_as
from daml_sql.calls.declarations import declarations, name_arguments
from daml_sql.calls.find import Argument, Call, find_calls
from daml_sql.calls.parameters import Parameters
from daml_sql.calls.relations import expose, holds_rows, naming_unread_columns, query_for
from daml_sql.calls.scope import with_ctes
from daml_sql.calls.tokens import QUERY_STARTS, Token, Tokens, dotted_name, names_in
from daml_sql.errors import DamlError
from daml_sql.functions import Function
from daml_sql.session import Arguments, Relation, Session

_OUTER_COLUMN = re.compile(r"Referenced (column|table) .* not found", re.IGNORECASE)


@dataclass(frozen=True)
class Binder:
    session: Session
    tokens: Tokens
    parameters: Parameters
    caller: FrameType

    def bind(self, call: Call, function: Function) -> Arguments:
        declared = declarations(function)
        given = name_arguments(call.arguments, function.positional, declared)
        values = {name: declaration.option.default for name, declaration in declared.items()}
        # Scalars go first: their mistakes are quick to find, and `source` decides how files are read.
        for name in sorted(given, key=lambda name: declared[name].is_relation):
            with blamed_on(name):
                if declared[name].is_relation:
                    by_file = name == "pool" and str(values.get("source")).lower() == "filename"
                    value: Any = self._relation(name, given[name], by_file)
                elif (value := self.scalar(given[name])) is not None:
                    value = declared[name].check(value)
                if value is not None:
                    values[name] = value
                elif name in function.positional:
                    raise DamlError("it must not be NULL")
        return values

    def scalar(self, argument: Argument) -> Any:
        written = self._written(argument)
        if len(written) == 1 and written[0].kind == "parameter":
            return self.parameters.value(written[0])
        if len(written) == 1 and written[0].text.startswith("'"):
            return written[0].name
        query = self._self_contained(argument, [*Tokens("SELECT ("), *written, *Tokens(")")])
        return self.session.con.sql(query).fetchall()[0][0]

    def _relation(self, name: str, argument: Argument, with_filename: bool) -> Relation | None:
        while self.tokens.word(argument.start) == "(" and self.tokens[argument.start].partner == argument.stop - 1:
            argument = Argument(name, argument.start + 1, argument.stop - 1)
        written = self._written(argument)
        first = next(token for token in written if token.word != "(")
        after_name = written[2 * len(dotted_name(written)) - 1 :]
        if first.word in QUERY_STARTS and len(written) > 1 and written[1].word != ".":
            return Relation(self._self_contained(argument, written), name)
        if written[0].is_name and written[0].word != "null" and (not after_name or after_name[0].word == "("):
            try:
                return Relation(self._self_contained(argument, [*Tokens("SELECT * FROM "), *written]), name)
            except (duckdb.CatalogException, duckdb.BinderException, duckdb.ParserException):
                if not (after_name and self._is_scalar_function(written[0].name)):
                    raise
        value = self.scalar(argument)
        if value is None:
            return None
        try:
            return Relation(self._query_for(argument, value, with_filename), name)
        except (duckdb.CatalogException, duckdb.InvalidInputException):  # no table or DataFrame has that name
            if not (isinstance(value, str) and value.isidentifier() and os.path.isdir(value)):
                raise
        return Relation(self._query_for(argument, f"{value}/", with_filename), name)

    def _query_for(self, argument: Argument, value: object, with_filename: bool) -> str:
        query = Tokens(query_for(self.session, value, with_filename))
        if find_calls(query):
            raise DamlError("a query given as text cannot hold a call. Pass that call's result instead")
        while query[-1].word == ";":
            query.pop()
        return self._self_contained(argument, query)

    def _written(self, argument: Argument) -> list[Token]:
        written = self.tokens.between(argument.start, argument.stop)
        if not written:
            raise DamlError("it is empty")
        return written

    def _is_scalar_function(self, name: str) -> bool:
        query = "FROM duckdb_functions() WHERE function_name = lower(?) AND function_type IN ('scalar', 'macro')"
        return bool(self.session.con.sql(query, params=[name]).fetchall())

    def _self_contained(self, argument: Argument, query: list[Token]) -> str:
        """The query with its CTEs and parameter values, bound, and with the caller's DataFrames made readable."""
        query = with_ctes(self.tokens, argument.start, query)
        text = self.parameters.written_in(query)
        probe = f"SELECT * FROM ({text})"
        # A syntax error in sql() would abort the caller's transaction. Here, or when binding, it does not.
        self.session.con.extract_statements(probe)
        variables = {name: find_variable(self.caller, name) for name in sorted(names_in(query))}
        with naming_unread_columns(variables.values()):
            run_as(self.caller, partial(self.session.con.sql, probe))
        for name, variable in variables.items():
            if holds_rows(variable) and self._reads_variable(probe, name):
                expose(self.session, name, variable)
        return text

    def _reads_variable(self, query: str, name: str) -> bool:
        """It does not if the name is a column, a CTE or a table in the database."""
        try:
            run_as(self.caller, partial(self.session.con.sql, query), hidden=name)
        except duckdb.Error:
            return True
        return False


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise
    except (DamlError, duckdb.Error) as error:
        # The position that DuckDB shows is in our query, not in the user's.
        message = str(error).partition("\n\nLINE ")[0]
        if _OUTER_COLUMN.search(message):
            message += (
                "\nText needs single quotes. An argument cannot use the columns of the query around the call:"
                " make one call for each value, or move the join inside the argument."
            )
        raise DamlError(f"argument {name}: {message}") from error
