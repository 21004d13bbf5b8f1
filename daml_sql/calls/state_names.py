"""Makes `daml.runs` and the other state tables readable wherever they are."""

from __future__ import annotations

from typing import NamedTuple

import duckdb

from daml_sql.calls.relations import is_in_catalog
from daml_sql.calls.tokens import Token, Tokens, dotted_name
from daml_sql.quoting import identifier
from daml_sql.store.state import catalog_to_read, state_tables


class StateName(NamedTuple):
    first: Token
    database: str | None
    table: str


def state_names(tokens: Tokens) -> list[StateName]:
    found = []
    for position, token in enumerate(tokens):
        if token.is_name and tokens.word(position + 1) == "." and tokens.word(position - 1) != ".":
            parts = [*(part.lower() for part in dotted_name(tokens[position : position + 5])), "", ""]
            if parts[1] == "daml" and parts[2] in state_tables():
                found.append(StateName(token, token.name, parts[2]))
            elif parts[0] == "daml" and parts[1] in state_tables():
                found.append(StateName(token, None, parts[1]))
    return found


def locate_state_tables(con: duckdb.DuckDBPyConnection, tokens: Tokens) -> None:
    """Create the state that a statement reads, and edit only those names that DuckDB would not find."""
    for first, database, table in state_names(tokens):
        if database is None and is_in_catalog(con, "daml", "main", table):
            first.text = "daml.main"  # the user's own table, in a database named daml
        elif catalog := catalog_to_read(con, database):
            first.text = identifier(catalog) if database else identifier(catalog, "daml")
