"""`daml_prune(keep)`: delete all but the latest runs, and the clusterings that nothing then uses."""

from daml_sql.results import no_rows, result
from daml_sql.session import Arguments, Session
from daml_sql.store.pruning import prune

COLUMNS = {"runs": "BIGINT", "clusterings": "BIGINT"}


def describe(session: Session, arguments: Arguments) -> str:
    return no_rows(COLUMNS)


def run(session: Session, arguments: Arguments) -> str:
    return result(session, COLUMNS, [prune(session, arguments["keep"], arguments["days"])])
