"""`daml_score(model, row)`: a vectorised function for the predicted value or the positive class's probability."""

from collections import defaultdict
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa

from daml_sql.data.columns import Column
from daml_sql.data.encoder import whole
from daml_sql.data.features import Feature, Number
from daml_sql.errors import DamlError
from daml_sql.models.estimators import is_estimator
from daml_sql.prediction import Predictor, packed
from daml_sql.quoting import literal
from daml_sql.session import Session
from daml_sql.training import Training

ROW = "daml_row"
END_OF_NAME = r"\x00"
NUMBER = r"(U?\w*INT(EGER)?|BIGNUM|FLOAT|DOUBLE|DECIMAL\([\d, ]*\)|BOOLEAN)"
TYPE_NAMES = {
    "number": NUMBER,
    "numbers": NUMBER + r"(\[\d*\])+",
    "text": rf"VARCHAR|JSON|UUID|BIT|ENUM\([^{END_OF_NAME}]*\)",
    "time": r"DATE|TIMESTAMP[\w ]*",
}


@dataclass(frozen=True)
class Scorer:
    predictor: Predictor
    con: duckdb.DuckDBPyConnection

    def expression(self, function: str, row: str) -> str:
        """SQL that scores the user's struct. It names the struct once, as DuckDB binds every field at each mention."""
        label = self.predictor.encoder.label
        is_scored = f"{ROW} IS DISTINCT FROM NULL"  # IS NOT NULL would refuse *COLUMNS(*)
        score = f"invoke(lambda {ROW}: CASE WHEN {is_scored} THEN {function}({self._argument()}) END, ({row}))"
        is_number = len(label.classes) == 2 or (not label.classes and label.kind == "number")
        return score if is_number else label.decode(self.con, score)

    def _argument(self) -> str:
        """The values that the encoder takes."""
        encoder = self.predictor.encoder
        select = {f"f{i}": self._select(feature) for i, feature in enumerate(encoder.features)}
        if encoder.keeps_raw:
            select |= {f"r{i}": _field(name) for i, name in enumerate(encoder.columns)}
        return packed(select | {"refusal": self._refusal()})

    def _select(self, feature: Feature) -> str:
        """The struct's types are unknown here, so the SQL must bind for any type."""
        value = _field(feature.column)
        if feature.kind == "time":
            zoned, plain = (f"epoch(TRY_CAST({value} AS {type}))" for type in ("TIMESTAMPTZ", "TIMESTAMP"))
            return f"CASE WHEN typeof({value}) LIKE '%ZONE' THEN {zoned} ELSE {plain} END"
        if feature.kind == "duration":
            return f"epoch(coalesce({value}, NULL::{self.con.sqltype(feature.type)}))"  # a bare NULL has no epoch
        trained = Column(feature.column, self.con.sqltype(feature.type), value)
        if feature.kind in ("number", "numbers"):
            trained = replace(trained, type=self.con.sqltype("DOUBLE" + "[]" * trained.depth))
        return feature.select(trained)

    def _refusal(self) -> str:
        """NULL, or a message about the first column with a value of the wrong kind.

        SQL's `error` would make the score volatile, and a window could not be ordered by it.
        """
        types, refusals = defaultdict(list), []
        for feature in self.predictor.encoder.features:
            if feature.kind not in TYPE_NAMES or (feature.kind == "text" and isinstance(feature, Number)):
                continue
            value, pattern = _field(feature.column), TYPE_NAMES[feature.kind]
            types[pattern].append(f"typeof({value})")
            before, after = literal(f"column {feature.column!r} is "), literal(f" in row but {feature.type} in train")
            is_wrong = (
                f"{value} IS DISTINCT FROM NULL AND regexp_full_match(typeof({value}), {literal(pattern)}) = false"
            )
            refusals.append(f"WHEN {is_wrong} THEN {before} || typeof({value}) || {after}")
        # Testing each kind's types together spares a test per column in every batch.
        all_fit = [
            f"regexp_full_match(concat_ws(chr(0), {', '.join(names)}, ''), {literal(f'(({pattern}){END_OF_NAME})*')})"
            for pattern, names in types.items()
        ]
        return f"CASE WHEN {' AND '.join(['true', *all_fit])} THEN NULL::VARCHAR {' '.join(refusals)} END"

    def __call__(self, rows: pa.Array | pa.ChunkedArray) -> pa.Array:
        if len(refusals := whole(rows).field("refusal").drop_null()):
            raise DamlError(refusals[0].as_py())
        value, probability = self.predictor.predict(rows)
        return pa.array(probability if len(self.predictor.encoder.label.classes) == 2 else value)


def scorer(session: Session, model: str) -> Scorer:
    if is_estimator(model, session.estimators):
        raise DamlError(f"daml_score needs a stored model, and {model!r} is an estimator; see daml_create_model")
    training = Training(session, defaultdict(lambda: None, model=model, device="cpu"))
    return Scorer(Predictor.open(training), session.con)


def _field(name: str) -> str:
    return f"struct_extract({ROW}, {literal(name)})"
