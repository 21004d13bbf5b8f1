"""`daml_predict(model, rows)`: the rows with `daml_prediction` and, for classifiers, `daml_probability`."""

import pyarrow as pa

from daml_sql.data.columns import Columns, is_empty
from daml_sql.data.encoder import select_list
from daml_sql.data.labels import Label
from daml_sql.data.spool import spool
from daml_sql.prediction import Predictor, map_batches
from daml_sql.session import Arguments, Session
from daml_sql.training import Training, snapshot
from daml_sql.workers import open_workers

SCHEMA = pa.schema({"daml__value": pa.float64(), "daml__probability": pa.float64()})


def describe(session: Session, arguments: Arguments) -> str:
    rows = Columns(session, arguments["rows"])
    nothing = "(SELECT NULL::DOUBLE AS daml__value, NULL::DOUBLE AS daml__probability)"
    select = _select(session, rows, Training(session, arguments).label_outline())
    return f"SELECT {select} FROM {rows.relation}, {nothing} LIMIT 0"


def run(session: Session, arguments: Arguments) -> str:
    if is_empty(session, arguments["rows"]):
        return f"SELECT * FROM {session.temp_table(describe(session, arguments))}"
    training = Training(session, arguments)
    with open_workers(None):
        predictor = Predictor(training.encoder, training.model)
        predictor.encoder.require_features(Columns(session, arguments["rows"]))
        # Predictions are matched to rows by position, so both come from one reading of the rows.
        rows = snapshot(session, arguments["rows"])
        [(keeps_order,)] = session.con.sql("SELECT current_setting('preserve_insertion_order')").fetchall()
        if not keeps_order:
            session.con.execute("SET preserve_insertion_order = true")
            session.cleanup.callback(session.con.sql, "SET preserve_insertion_order = false")
        query = f"SELECT {select_list(predictor.encoder.select(rows))} FROM {rows.relation}"
        columns = map_batches(session, query, predictor.encoder, predictor.predict)
        batches = (pa.record_batch(list(pair), SCHEMA) for pair in columns)
        predicted = session.temp_table(f"SELECT * FROM {spool(session, SCHEMA, batches)}")
    return f"SELECT {_select(session, rows, predictor.encoder.label)} FROM {rows.relation} POSITIONAL JOIN {predicted}"


def _select(session: Session, rows: Columns, label: Label) -> str:
    added = f"{label.decode(session.con, 'daml__value')} AS daml_prediction"
    if label.classes:
        added += ", daml__probability AS daml_probability"
    return f"{rows.without('daml_prediction', 'daml_probability')}, {added}"
