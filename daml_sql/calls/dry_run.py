"""A run of a whole project in which every call gives its columns and no rows, as `dbt build --empty` wants."""

from __future__ import annotations

from typing import Any

from daml_sql.quoting import identifier
from daml_sql.session import Arguments, Relation, Session
from daml_sql.store.models import find_model


class DryRun:
    """Nothing is stored, so it keeps an outline of each model that would be, for the calls that then use it."""

    def __init__(self) -> None:
        self._outlines: dict[str, dict[str, Any]] = {}

    def complete(self, session: Session, function: str, arguments: Arguments) -> Arguments:
        if self.stands_in_for(session, arguments.get("model")):
            given = {name: value for name, value in arguments.items() if value is not None and name != "model"}
            arguments = {**arguments, **self._outlines[arguments["model"].lower()], **given, "estimator": None}
        created = arguments["name"] if function == "daml_create_model" else arguments.get("save_as")
        if created is not None and arguments["train"] is not None:
            self._outlines[created.lower()] = {
                "model": "linear",
                "label": arguments["label"],
                "task": arguments["task"],
                "train": _without_rows(session, arguments["train"]),
            }
        return arguments

    def stands_in_for(self, session: Session, model: str | None) -> bool:
        return model is not None and model.lower() in self._outlines and find_model(session, model) is None


def _without_rows(session: Session, relation: Relation) -> Relation:
    """The same columns, in a query that another connection can run."""
    rows = session.con.sql(f"FROM {relation}")
    columns = (f"NULL::{kind} AS {identifier(name)}" for name, kind in zip(rows.columns, rows.types, strict=True))
    return Relation(f"SELECT {', '.join(columns)} LIMIT 0", relation.argument)
