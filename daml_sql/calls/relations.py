"""Turns the names, paths and Python objects that stand for rows into queries."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from daml_sql.calls.tokens import QUERY_STARTS, Tokens, dotted_name
from daml_sql.data import files
from daml_sql.errors import DamlError
from daml_sql.quoting import identifier, literal
from daml_sql.session import Session


def query_for(session: Session, value: Any, with_filename: bool) -> str:
    """The query for an argument's value. `with_filename` adds that column to rows that come from files."""
    if isinstance(value, os.PathLike):
        return _read_files(session, [os.fspath(value)], with_filename)
    if isinstance(value, list | tuple) and value and all(isinstance(path, str | os.PathLike) for path in value):
        return _read_files(session, [os.fspath(path) for path in value], with_filename)
    if holds_rows(value):
        with naming_unread_columns([value]):
            return f"SELECT * FROM {expose(session, session.borrow_name(), value)}"
    if not isinstance(value, str) or not value.strip():
        raise DamlError(f"it must be a table, a query in brackets, a file path or a DataFrame, not {value!r:.80}")
    tokens = Tokens(value)
    parts = dotted_name(tokens)
    if len(tokens) == 2 * len(parts) - 1 and is_in_catalog(session.con, *parts):
        return f"SELECT * FROM {identifier(*parts)}"
    if _is_query(tokens) and not is_in_catalog(session.con, value):
        kinds = [statement.type.name for statement in session.con.extract_statements(value)]
        if kinds not in (["SELECT"], ["MULTI"]):  # a PIVOT is several statements in one
            raise DamlError("it must be one query that only reads")
        return value
    if value.isidentifier():  # a DataFrame's name, even if a folder has it too
        return f"SELECT * FROM {literal(value)}"
    return _read_files(session, [value], with_filename)


def _is_query(tokens: Tokens) -> bool:
    first = next((token for token in tokens if token.word != "("), None)
    if first is None or first.word not in QUERY_STARTS or len(tokens) == 1:
        return False
    return bool(first.space) or tokens.word(tokens.index(first) + 1) in ("(", "*")


def _read_files(session: Session, paths: list[str], with_filename: bool) -> str:
    query = files.read_files(session.con, paths)
    return files.with_filename(session.con, query) if with_filename else query


def is_in_catalog(con: duckdb.DuckDBPyConnection, *parts: str) -> bool:
    """Unlike a query on the name, this finds neither Python variables nor files."""
    try:
        con.sql(f"FROM pragma_table_info({literal(identifier(*parts))})")
    except (duckdb.CatalogException, duckdb.BinderException, duckdb.ParserException):
        return False
    return True


def holds_rows(value: object) -> bool:
    library = type(value).__module__.partition(".")[0]
    if isinstance(value, duckdb.DuckDBPyRelation) or hasattr(type(value), "__arrow_c_stream__"):
        return True
    return library in ("pyarrow", "polars") and any(hasattr(type(value), a) for a in ("schema", "to_reader"))


def expose(session: Session, name: str, rows: Any) -> str:
    """Let SQL read a Python object under a name, as often as it likes, until the call ends."""
    if isinstance(rows, duckdb.DuckDBPyRelation):
        try:
            return identifier(session.temp_view(rows, name))
        except duckdb.InvalidInputException:  # it belongs to another database, as those of `duckdb.sql` do
            rows = rows.to_arrow_reader()
    elif hasattr(type(rows), "shape") or hasattr(type(rows), "scanner"):
        return identifier(session.temp_view(rows, name))
    return session.temp_table(f"FROM {session.temp_view(rows)}", name)


@contextmanager
def naming_unread_columns(objects: Iterable[Any]) -> Iterator[None]:
    """DuckDB names a pandas type that it cannot read, but not the column. `objects` are those it may be reading."""
    try:
        yield
    except duckdb.NotImplementedException as error:
        frames = (frame for frame in objects if hasattr(type(frame), "itertuples"))
        for name, dtype in (item for frame in frames for item in frame.dtypes.items()):
            held = dtype.categories.dtype if dtype == "category" else dtype
            if f"'{held}'" in str(error):
                raise DamlError(
                    f"column {name!r} has the pandas type {held}, which DuckDB cannot read. Drop it or convert it: "
                    ".astype(str) gives a category, and .dt.to_timestamp() makes periods into dates"
                ) from error
        raise
