"""The scalar function `daml_score`, as a vectorised UDF that exists for the length of one statement."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import duckdb
from duckdb.func import FunctionNullHandling, PythonUDFType

from daml_sql.calls.arguments import Binder, blamed_on
from daml_sql.calls.declarations import Declaration, name_arguments
from daml_sql.calls.find import SCORE, Call
from daml_sql.calls.tokens import join
from daml_sql.errors import DamlError
from daml_sql.options import Option
from daml_sql.quoting import identifier
from daml_sql.session import scratch_name

if TYPE_CHECKING:
    from daml_sql.calls.dry_run import DryRun
    from daml_sql.udfs.score import Scorer

_ARGUMENTS = ("model", "row")
_BAD_ROW = re.compile("Could not find key|struct_extract")
_BAD_VALUE = re.compile(r"^Invalid Input Error: (column .*(in train|another spelling: .*))")
_AFTER_A_COLUMN = (",", ")", ";", "from", "where", "union", "order", "group", "limit")


class Scores:
    """A UDF belongs to the whole database and must outlive its readers, so each has a name that is used once."""

    def __init__(self, binder: Binder, dry_run: DryRun | None) -> None:
        self._dry_run = dry_run
        self._binder = binder
        self._registered: dict[str, tuple[str, Scorer]] = {}
        self._failure: BaseException | None = None  # DuckDB keeps only the text of a UDF's exception

    def splice(self, call: Call) -> None:
        binder, tokens = self._binder, self._binder.tokens
        given = name_arguments(call.arguments, _ARGUMENTS, _ARGUMENTS)
        with blamed_on("model"):
            model = Declaration(str, Option("")).check(binder.scalar(given["model"]))
        row = binder.parameters.written_in(tokens.between(given["row"].start, given["row"].stop))
        text = f"({self._expression(model, row)})"
        ends_column = call.stop == len(tokens) or tokens.word(call.stop) in _AFTER_A_COLUMN
        if call.in_select_list and tokens.word(call.start - 1) in ("select", "distinct", ",") and ends_column:
            text += f" AS {identifier(SCORE + join(tokens.between(call.start + 1, call.stop)))}"
        tokens.replace(call.start, call.stop, text)

    def _expression(self, model: str, row: str) -> str:
        if self._dry_run and self._dry_run.stands_in_for(self._binder.session, model):
            return "NULL::DOUBLE"
        if model not in self._registered:
            self._registered[model] = self._register(model)
        name, scorer = self._registered[model]
        return scorer.expression(name, row)

    def cause_of(self, error: duckdb.Error) -> BaseException | None:
        """What went wrong in a `daml_score`, if that is why the statement failed."""
        if self._registered and _BAD_ROW.search(str(error).partition("\n")[0]):
            detail = str(error).partition("\n\nLINE ")[0]
            return DamlError(f"row must be a struct, or a table's alias, with every feature of the model: {detail}")
        if self._registered and (refusal := _BAD_VALUE.search(str(error))):
            return DamlError(refusal[1])
        return self._failure

    def _register(self, model: str) -> tuple[str, Scorer]:
        from daml_sql.udfs.score import scorer

        session = self._binder.session
        name, score = scratch_name(), scorer(session, model)

        def score_rows(rows: Any) -> Any:
            try:
                return score(rows)
            except BaseException as error:
                self._failure = error
                raise

        session.con.create_function(
            name,
            score_rows,
            None,
            duckdb.sqltypes.DOUBLE,
            type=PythonUDFType.ARROW,
            null_handling=FunctionNullHandling.SPECIAL,
        )
        session.cleanup.callback(session.con.remove_function, name)
        return name, score
