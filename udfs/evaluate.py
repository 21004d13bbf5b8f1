"""`daml_evaluate(model, rows)`: every metric of the model's task, on labelled rows."""

import numpy as np
import pyarrow as pa

from daml_sql.data.columns import Columns, is_empty
from daml_sql.data.labelled import labelled_query
from daml_sql.data.spool import read_batches
from daml_sql.errors import DamlError
from daml_sql.models.metrics import METRICS
from daml_sql.results import no_rows, result
from daml_sql.rows import Array, Rows
from daml_sql.session import Arguments, Session
from daml_sql.training import Training
from daml_sql.workers import open_workers

COLUMNS = {"metric": "VARCHAR", "value": "DOUBLE"}
# A batch has one core, so even a modest table must make several.
TASK_CELLS = 500_000


def describe(session: Session, arguments: Arguments) -> str:
    return no_rows(COLUMNS)


def run(session: Session, arguments: Arguments) -> str:
    if is_empty(session, arguments["rows"]):
        return describe(session, arguments)
    training, table = Training(session, arguments), Columns(session, arguments["rows"])
    with open_workers(None) as workers:
        encoder = training.encoder
        encoder.require_features(table)
        model = training.model

        def predict(batch: pa.RecordBatch) -> tuple[Array, Array, Array]:
            rows = encoder.encode(batch)
            return model.predict(rows), rows.y, rows.weights

        batches = read_batches(session, labelled_query(session, table, encoder), encoder.batch_rows(TASK_CELLS))
        parts = []
        for part in workers.stream(predict, batches):
            session.progress("Evaluating")
            parts.append(part)
    if not parts:
        raise DamlError(f"rows has no row with a label in {encoder.label.column!r}")
    predicted, y, weights = map(np.concatenate, zip(*parts, strict=True))
    scored = Rows(np.empty((len(y), 0)), y, len(encoder.label.classes), weight=weights)
    if scored.classes and y.min() < 0:
        raise DamlError(
            f"label {encoder.label.column!r} has classes in rows that the model does not know; "
            f"it knows {', '.join(map(repr, encoder.label.classes[:20]))}"
        )
    metrics = [metric for metric in METRICS.values() if metric.task == encoder.label.task]
    values = [{"metric": m.name, "value": m.score(predicted, scored) if m.is_defined(y) else None} for m in metrics]
    return result(session, COLUMNS, values)
