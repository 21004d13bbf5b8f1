"""`daml_score(model, row)`: a vectorised function for the predicted value or the positive class's probability."""

from collections import defaultdict
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa

from daml_sql.data.columns import Column
from daml_sql.data.features import Feature, Number
from daml_sql.errors import DamlError
from daml_sql.models.estimators import is_estimator
from daml_sql.prediction import Predictor
from daml_sql.quoting import literal
from daml_sql.session import Session
from daml_sql.training import Training

NUMBER = r"^(U?\w*INT(EGER)?|BIGNUM|FLOAT|DOUBLE|DECIMAL\(.*\)|BOOLEAN)"
TYPE_NAMES = {
    "number": NUMBER + "$",
    "numbers": NUMBER + r"\[",
    "text": r"^(VARCHAR|JSON|UUID|BIT|ENUM\((?s:.*)\))$",
    "time": r"^(DATE|TIMESTAMP[\w ]*)$",
}


@dataclass(frozen=True)
class Scorer:
    """DuckDB calls it with Arrow structs, on any thread, and it never touches the connection."""

    predictor: Predictor
    con: duckdb.DuckDBPyConnection

    def argument(self, row: str) -> str:
        """SQL that turns the user's struct into the values that the encoder takes."""
        encoder, fields = self.predictor.encoder, []
        for i, feature in enumerate(encoder.features):
            fields.append(f"f{i} := {self._checked(feature, _field(row, feature.column))}")
        if encoder.keeps_raw:
            fields += [f"r{i} := {_field(row, name)}" for i, name in enumerate(encoder.columns)]
        return f"struct_pack({', '.join(fields)})"

    def _checked(self, feature: Feature, value: str) -> str:
        """The struct's types are unknown here, so the SQL must bind for any type and refuse a wrong one as it runs."""
        trained = Column(feature.column, self.con.sqltype(feature.type), value)
        if feature.kind == "time":
            zoned, plain = (f"epoch(TRY_CAST({value} AS {type}))" for type in ("TIMESTAMPTZ", "TIMESTAMP"))
            selected = f"CASE WHEN typeof({value}) LIKE '%ZONE' THEN {zoned} ELSE {plain} END"
        elif feature.kind in ("number", "numbers"):
            selected = feature.select(replace(trained, type=self.con.sqltype("DOUBLE" + "[]" * trained.depth)))
        else:
            selected = feature.select(trained)
        if feature.kind not in TYPE_NAMES or (feature.kind == "text" and isinstance(feature, Number)):
            return selected
        fits = (
            f"{value} IS NOT DISTINCT FROM NULL OR regexp_matches(typeof({value}), {literal(TYPE_NAMES[feature.kind])})"
        )
        before, after = literal(f"column {feature.column!r} is "), literal(f" in row but {feature.type} in train")
        message = f"{before} || typeof({value}) || {after}"
        return f"CASE WHEN {fits} THEN {selected} ELSE error({message}) END"

    def result(self, call: str) -> str:
        label = self.predictor.encoder.label
        is_number = len(label.classes) == 2 or (not label.classes and label.kind == "number")
        return call if is_number else label.decode(self.con, call)

    def __call__(self, rows: pa.Array | pa.ChunkedArray) -> pa.Array:
        value, probability = self.predictor.predict(pa.Table.from_struct_array(rows))
        return pa.array(probability if len(self.predictor.encoder.label.classes) == 2 else value)


def scorer(session: Session, model: str) -> Scorer:
    if is_estimator(model, session.estimators):
        raise DamlError(f"daml_score needs a stored model, and {model!r} is an estimator; see daml_create_model")
    training = Training(session, defaultdict(lambda: None, model=model, device="cpu"))
    return Scorer(Predictor(training.encoder, training.model), session.con)


def _field(row: str, name: str) -> str:
    return f"struct_extract({row}, {literal(name)})"
