"""A run's report: one HTML page that needs no other file and no network, made from the state tables alone."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path

from duckdb import DuckDBPyConnection

from daml_sql.connection import Connection, wrap
from daml_sql.errors import DamlError
from daml_sql.report.page import render
from daml_sql.store.history import History
from daml_sql.store.state import open_state


@dataclass(frozen=True)
class Report:
    run_id: int
    headline: str
    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles and the notebook's apart."""
        style = "width: 100%; height: 900px; border: 0"
        return f'<iframe sandbox title="Run {self.run_id}" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def make_report(con: Connection | DuckDBPyConnection, run_id: int | None = None) -> Report:
    if isinstance(run_id, bool) or not isinstance(run_id, Integral | None):
        raise DamlError(f"run_id must be a whole number from daml.runs, or None for the latest run, not {run_id!r}")
    history = History.load(open_state(wrap(con).duckdb, stores=False), run_id)
    return Report(history.run["run_id"], *render(history))


def write_report(con: Connection | DuckDBPyConnection, run_id: int | None, path: str | os.PathLike[str]) -> None:
    make_report(con, run_id).save(path)
