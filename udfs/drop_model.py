"""`daml_drop_model(name)`: delete every version of a stored model, with its copied rows."""

from daml_sql.errors import DamlError
from daml_sql.results import no_rows, result
from daml_sql.session import Arguments, Session
from daml_sql.store.models import drop_model, find_model, model_names

COLUMNS = {"name": "VARCHAR", "versions": "INTEGER"}


def describe(session: Session, arguments: Arguments) -> str:
    return no_rows(COLUMNS)


def run(session: Session, arguments: Arguments) -> str:
    name = arguments["name"]
    if not find_model(session, name):
        raise DamlError(f"name: no model {name!r} is stored ({', '.join(model_names(session)) or 'there are none'})")
    versions = drop_model(session, name)
    if find_model(session, name):
        raise DamlError(f"model {name!r} is stored in a read-only database, so it cannot be dropped")
    return result(session, COLUMNS, [{"name": name, "versions": versions}])
