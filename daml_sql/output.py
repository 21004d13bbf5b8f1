"""Prints the results of a script as a table, CSV or JSON."""

from __future__ import annotations

import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from duckdb import DuckDBPyRelation, Statement

from daml_sql.connection import Connection
from daml_sql.interrupts import on_ctrl_c
from daml_sql.quoting import identifier, literal

FORMATS = ("table", "csv", "json")

_UNLIMITED = 10**9
# What a spreadsheet would run as a formula. A signed number is harmless, and stays as it is.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"[+-]?\d+(\.\d+)?"


def print_results(con: Connection, script: str, format: str) -> None:
    """In CSV and JSON, results before the last go to stderr as tables, so that stdout holds one document."""
    with on_ctrl_c(con.interrupt):
        _print_results(con, con.extract_statements(script), format)


def _print_results(con: Connection, statements: list[Statement], format: str) -> None:
    latest = None
    for statement in statements:
        result = con.sql(statement)
        if result is None or not _has_rows(statement, result):
            continue
        if statement.type.name == "EXPLAIN" and format == "table":
            print(*(plan for _, plan in result.fetchall()), sep="\n")
        elif format == "table":
            _print_table(result)
        else:
            if latest is not None:
                with redirect_stdout(sys.stderr):
                    _print_table(latest)
            latest = result if statement is statements[-1] else result.materialize()
    if latest is not None:
        _print_file(_as_text(con, latest) if format == "csv" else _as_json(latest), format)


def _has_rows(statement: Statement, result: DuckDBPyRelation) -> bool:
    return statement.type.name in ("SELECT", "CALL") or result.columns not in (["Count"], ["Success"], [])


def _print_table(result: DuckDBPyRelation) -> None:
    if sys.stdout.isatty():
        result.show(max_width=shutil.get_terminal_size().columns)
    else:
        result.show(max_width=_UNLIMITED, max_rows=_UNLIMITED, max_col_width=_UNLIMITED)  # DuckDB stops at 10,000


def _print_file(result: DuckDBPyRelation, format: str) -> None:
    options = "FORMAT csv, HEADER" if format == "csv" else "FORMAT json, ARRAY"
    with TemporaryDirectory() as folder:
        path = Path(folder) / "result"
        result.query("daml_output", f"COPY (FROM daml_output) TO {literal(str(path))} ({options})")
        sys.stdout.flush()
        with path.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _as_text(con: Connection, result: DuckDBPyRelation) -> DuckDBPyRelation:
    """The result with an apostrophe before each name or text that a spreadsheet would take for a formula."""
    names = con.sql(f"SELECT {_guarded('name')} FROM unnest(?) t(name)", params=[result.columns]).fetchall()
    columns = []
    for number, ((name,), kind) in enumerate(zip(names, result.types, strict=True), 1):
        is_text = kind.id in ("varchar", "enum", "blob", "union", "variant")
        columns.append(f"{_guarded(f'#{number}::VARCHAR') if is_text else f'#{number}'} AS {identifier(name)}")
    return result.project(", ".join(columns))


def _as_json(result: DuckDBPyRelation) -> DuckDBPyRelation:
    """JSON has no NaN or infinity, so those become null."""
    columns = []
    for number, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1):
        value = f"CASE WHEN isfinite(#{number}) THEN #{number} END" if kind.id in ("float", "double") else f"#{number}"
        columns.append(f"{value} AS {identifier(name)}")
    return result.project(", ".join(columns))


def _guarded(text: str) -> str:
    is_formula = f"regexp_matches({text}, '{_FORMULA}') AND NOT regexp_full_match({text}, '{_NUMBER}')"
    return f"CASE WHEN {is_formula} THEN '''' || {text} ELSE {text} END"
