"""`daml_value(pool, model, source := ...)`: which sources are worth having, by Shapley value."""

from collections import defaultdict
from typing import Any

from daml_sql.data.columns import is_empty
from daml_sql.data.files import named_by_file
from daml_sql.errors import DamlError
from daml_sql.jobs.valuing import Valuation
from daml_sql.results import no_rows, result
from daml_sql.session import Arguments, Session
from daml_sql.workers import open_workers

COLUMNS = {"source": "VARCHAR", "rows": "BIGINT", "value": "DOUBLE", "value_se": "DOUBLE"}


def describe(session: Session, arguments: Arguments) -> str:
    return no_rows(COLUMNS)


def run(session: Session, arguments: Arguments) -> str:
    if is_empty(session, arguments["pool"]):
        return describe(session, arguments)
    if not arguments["source"]:
        raise DamlError("source is missing: name the pool column that says where each row came from, or 'filename'")
    pool = named_by_file(session.con, arguments["pool"], arguments["source"])
    with open_workers(arguments["workers"], arguments["device"], session.progress) as workers:
        valuation = Valuation(session, defaultdict(lambda: None, arguments, pool=pool), workers, 0)
        estimate, strata = valuation.estimate(), valuation.strata
    columns = (strata.names, strata.rows, estimate.values, estimate.errors)
    rows: list[dict[str, Any]] = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*columns, strict=True)]
    return result(session, COLUMNS, sorted(rows, key=lambda row: -row["value"]))
