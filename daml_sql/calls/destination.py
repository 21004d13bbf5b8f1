"""What a statement does with its rows: where it writes them, or whether it stores the query instead."""

from __future__ import annotations

import duckdb

from daml_sql.calls.relations import is_in_catalog
from daml_sql.calls.tokens import OPENING, Tokens, dotted_name
from daml_sql.errors import DamlError

_MODIFIERS = ("or", "replace", "ignore", "temp", "temporary", "local", "recursive", "secure")


def refuse_stored_calls(tokens: Tokens, function: str) -> None:
    if tokens.word(0) == "prepare":
        raise DamlError(f"{function} cannot be used in PREPARE. Pass the parameters to execute() or executemany()")
    created = tokens.word(_past_modifiers(tokens, 1)) if tokens.word(0) == "create" else None
    if created in ("view", "macro", "function", "trigger"):
        raise DamlError(
            f"{function} cannot be stored in a {created}, because DuckDB could not run it from there."
            " Store its result with CREATE TABLE ... AS, or in dbt with materialized='table'"
        )
    if tokens.word(0) == "alter" or (created is not None and not _is_filled_by_a_query(tokens)):
        raise DamlError(f"{function} cannot be stored in a table's definition. Fill the column with INSERT or UPDATE")


def written_table(tokens: Tokens) -> list[str]:
    """The parts of the name of the table that the statement writes to, if any."""
    for position, token in enumerate(tokens):
        start = _past_modifiers(tokens, position + 1)
        if (token.word, tokens.word(start)) in (("insert", "into"), ("merge", "into"), ("delete", "from")):
            return dotted_name(tokens[start + 1 : start + 6])
        if (token.word, tokens.word(start)) == ("create", "table"):
            start += 4 if tokens.reads(start + 1, "if", "not", "exists") else 1
            return dotted_name(tokens[start : start + 5])
        if token.word == "update" and (position == 0 or tokens.word(position - 1) in ("(", ")", "analyze")):
            return dotted_name(tokens[position + 1 : position + 6])
    return []


def keeps_existing_table(con: duckdb.DuckDBPyConnection, tokens: Tokens) -> bool:
    """Whether this is a CREATE TABLE IF NOT EXISTS that will discard its rows."""
    start = _past_modifiers(tokens, 1)
    if not (tokens.word(0) == "create" and tokens.reads(start, "table", "if", "not", "exists")):
        return False
    parts = written_table(tokens)
    if len(parts) == 1:
        current = con.sql("SELECT current_database(), current_schema()").fetchall()[0]
        parts = [*(current if start == 1 else ("temp", "main")), *parts]
    return is_in_catalog(con, *parts)


def _past_modifiers(tokens: Tokens, position: int) -> int:
    while tokens.word(position) in _MODIFIERS:
        position += 1
    return position


def _is_filled_by_a_query(tokens: Tokens) -> bool:
    position = 0
    while position < len(tokens) and tokens.word(position) != "as":
        position = tokens[position].partner + 1 if tokens.word(position) in OPENING else position + 1
    return position < len(tokens)
