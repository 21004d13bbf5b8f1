"""`daml_create_model(name, train :=, label :=, ...)`: train a model and store it."""

from daml_sql.results import no_rows, result
from daml_sql.session import Arguments, Session
from daml_sql.training import Training, check_model_name
from daml_sql.workers import open_workers

COLUMNS = {"name": "VARCHAR", "version": "INTEGER", "task": "VARCHAR", "metric": "VARCHAR", "score": "DOUBLE"}


def describe(session: Session, arguments: Arguments) -> str:
    return no_rows(COLUMNS)


def run(session: Session, arguments: Arguments) -> str:
    check_model_name(session, "name", arguments["name"])
    with open_workers(None):
        return result(session, COLUMNS, [Training(session, arguments).save(arguments["name"])])
