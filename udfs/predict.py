"""`daml_predict(model, rows)`: the rows with `daml_prediction` and, for classifiers, `daml_probability`."""

import pyarrow as pa

from daml_sql.data.columns import Columns, is_empty
from daml_sql.data.labels import Label
from daml_sql.prediction import Predictor, packed
from daml_sql.session import Arguments, Session, scratch_name
from daml_sql.training import Training

PREDICTED = "STRUCT(value DOUBLE, probability DOUBLE)"


def describe(session: Session, arguments: Arguments) -> str:
    rows, label = Columns(session, arguments["rows"]), Training(session, arguments).label_outline()
    return f"{_query(session, rows, label, f'NULL::{PREDICTED}')} LIMIT 0"


def run(session: Session, arguments: Arguments) -> str:
    """The query predicts as it is read, so each prediction is of the row that it comes with."""
    if is_empty(session, arguments["rows"]):
        return describe(session, arguments)
    predictor, rows = Predictor.open(Training(session, arguments)), Columns(session, arguments["rows"])
    predictor.encoder.require_features(rows)

    def predict(structs: pa.ChunkedArray) -> pa.Array:
        return pa.StructArray.from_arrays(predictor.predict(structs), ["value", "probability"])

    # Unless it is volatile, DuckDB would run the function again for each filter on its result.
    function = session.temp_function("daml_predict", predict, PREDICTED, volatile=True)
    return _query(session, rows, predictor.encoder.label, f"{function}({packed(predictor.encoder.select(rows))})")


def _query(session: Session, rows: Columns, label: Label, predicted: str) -> str:
    both = scratch_name()
    added = f"{label.decode(session.con, f'{both}.value')} AS daml_prediction"
    if label.classes:
        added += f", {both}.probability AS daml_probability"
    kept = rows.without("daml_prediction", "daml_probability")
    return f"SELECT {kept}, {added} FROM (SELECT {kept}, {predicted} AS {both} FROM {rows.relation})"
