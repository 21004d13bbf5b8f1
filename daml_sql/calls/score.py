"""The scalar function `daml_score`, as a vectorised UDF that exists for the length of one statement."""

from __future__ import annotations

from typing import TYPE_CHECKING

from daml_sql.calls.arguments import Binder, blamed_on
from daml_sql.calls.declarations import Declaration, name_arguments
from daml_sql.calls.find import SCORE, Call
from daml_sql.calls.tokens import join
from daml_sql.options import Option
from daml_sql.quoting import identifier

if TYPE_CHECKING:
    from daml_sql.calls.dry_run import DryRun
    from daml_sql.udfs.score import Scorer

_ARGUMENTS = ("model", "row")
_AFTER_A_COLUMN = (",", ")", ";", "from", "where", "union", "order", "group", "limit")


class Scores:
    """The `daml_score` calls of one statement, with one UDF for each model."""

    def __init__(self, binder: Binder, dry_run: DryRun | None) -> None:
        self._dry_run = dry_run
        self._binder = binder
        self._registered: dict[str, tuple[str, Scorer]] = {}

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

    def _register(self, model: str) -> tuple[str, Scorer]:
        from daml_sql.udfs.score import scorer

        session = self._binder.session
        score = scorer(session, model)
        return session.temp_function(SCORE, score, "DOUBLE"), score
