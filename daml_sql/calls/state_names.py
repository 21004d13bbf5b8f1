"""Makes `daml.runs` and the other state tables readable wherever they are."""

from __future__ import annotations

import duckdb

from daml_sql.calls.tokens import Token, Tokens, dotted_name
from daml_sql.quoting import identifier
from daml_sql.store.state import catalog_to_read, state_tables


def state_names(tokens: Tokens) -> list[tuple[Token, str | None]]:
    """The first token of each state table's name, with the database if that token names one."""
    found: list[tuple[Token, str | None]] = []
    for position, token in enumerate(tokens):
        if token.is_name and tokens.word(position + 1) == "." and tokens.word(position - 1) != ".":
            parts = [*(part.lower() for part in dotted_name(tokens[position : position + 5])), "", ""]
            if parts[1] == "daml" and parts[2] in state_tables():
                found.append((token, token.name))
            elif parts[0] == "daml" and parts[1] in state_tables():
                found.append((token, None))
    return found


def locate_state_tables(con: duckdb.DuckDBPyConnection, tokens: Tokens) -> None:
    """Create the state that a statement reads, and edit only those names that DuckDB would not find."""
    found = state_names(tokens)
    catalogs = {database: catalog_to_read(con, database) for database in {database for _, database in found}}
    for token, database in found:
        if catalog := catalogs[database]:
            token.text = identifier(catalog) if database else identifier(catalog, "daml")
