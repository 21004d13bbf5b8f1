"""The label column: its task, its classes, and the way from its values to numbers and back."""

from __future__ import annotations

from dataclasses import dataclass, replace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DOUBLE

from daml_sql.data.columns import Column, Columns
from daml_sql.data.features import tidy
from daml_sql.data.fitting import check_number_format
from daml_sql.errors import DamlError
from daml_sql.quoting import literal
from daml_sql.rows import Array
from daml_sql.session import Session

MAX_CLASSES = 1000
MAX_INFERRED_CLASSES = 20
ORDERED = ("number", "time", "duration")


def is_labelled(column: Column) -> str:
    """SQL that is true where the label is neither NULL, NaN nor infinite."""
    if column.type.id in ("float", "double") or column.kind == "time":
        return f"coalesce(isfinite({column.sql}), false)"
    return f"({column.sql} IS NOT NULL)"


def _as_class(column: Column) -> str:
    """Text that is the same for 1, 1.0 and true."""
    if column.kind == "time":
        return f"make_timestamp(epoch_us({column.sql}))::VARCHAR"
    if column.kind != "number" or column.is_integer:
        return f"{column.sql}::VARCHAR"
    if column.type.id == "boolean":
        return f"{column.sql}::INTEGER::VARCHAR"
    whole = f"CASE WHEN {column.sql} = trunc({column.sql}) THEN TRY_CAST({column.sql} AS HUGEINT)::VARCHAR END"
    return f"coalesce({whole}, {column.sql}::VARCHAR::DOUBLE::VARCHAR)"


@dataclass(frozen=True)
class Label:
    """`classes` is empty for regression. Of two classes, the second, which sorts higher, is the positive one."""

    column: str
    kind: str
    type: str
    classes: list[str]

    @classmethod
    def fit(cls, session: Session, tables: list[Columns], name: str, task: str | None) -> Label:
        first = tables[0].require(name, "label")
        if first.kind not in (*ORDERED, "text", "blob"):
            raise DamlError(f"label {name!r} is {first.type}; a label must be a number, text, a boolean or a time")
        label = cls(first.name, first.kind, str(first.type), [])
        if task == "regression":
            if first.kind not in ORDERED:
                raise DamlError(f"task 'regression' needs a numeric label, but {name!r} is {first.type}")
            return label
        values = " UNION ALL ".join(
            f"SELECT {_as_class(column)} AS class, {column.plain()} AS value FROM {table.relation}"
            f" WHERE {is_labelled(column)}"
            for table in tables
            for column in [label.find(table)]
        )
        found = session.con.sql(
            f"SELECT class, min(value) AS value, count(*) AS n FROM ({values})"
            f" GROUP BY class ORDER BY 2, 1 LIMIT {MAX_CLASSES + 1}"
        ).to_arrow_table()
        if task is None and first.kind in ORDERED and not _looks_like_classes(found):
            return label
        if first.kind == "text" and len(found) > MAX_INFERRED_CLASSES:
            check_number_format(first, found["class"].combine_chunks())
        if first.kind == "text" and len(tidy(found["class"]).unique()) < len(found):
            raise DamlError(
                f"label {name!r} has classes that differ only in spaces or in how accents are encoded, among "
                f"{found['class'].to_pylist()[:10]}; apply trim and nfc_normalize to it"
            )
        if len(found) < 2:
            raise DamlError(f"label {name!r} has fewer than two classes in train and validation")
        if task is None and len(found) > max(MAX_INFERRED_CLASSES, pc.sum(found["n"]).as_py() / 2):
            raise DamlError(
                f"label {name!r} is {first.type} and differs in most rows. Cast it to a number to predict a value, "
                "or pass task := 'classification'"
            )
        return label.with_classes(found["class"].to_pylist())

    @property
    def task(self) -> str:
        return "classification" if self.classes else "regression"

    def with_classes(self, more: list[str]) -> Label:
        if len(self.classes) + len(more) > MAX_CLASSES:
            raise DamlError(f"label {self.column!r} has more than {MAX_CLASSES:,} classes, which is the limit")
        return replace(self, classes=self.classes + more)

    def find(self, columns: Columns) -> Column:
        column = columns.require(self.column, "label")
        return columns.matching(self.column, self.kind, self.type, self.classes) or replace(
            column, type=DOUBLE, sql="NULL::DOUBLE"
        )

    def select(self, columns: Columns) -> str:
        column = self.find(columns)
        return _as_class(column) if self.classes else column.plain()

    def encode(self, values: pa.Array) -> Array:
        """Values, or class numbers with -1 for a class that the model does not know."""
        if not self.classes:
            return values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return pc.index_in(values, pa.array(self.classes, values.type)).fill_null(-1).to_numpy().astype(np.int64)

    def decode(self, con: duckdb.DuckDBPyConnection, number: str) -> str:
        """SQL that turns a predicted value or class number into the label's own type."""
        own = con.sqltype(self.type)  # parsed, as the text may come from a stored row
        if self.classes:
            value = f"[{', '.join(map(literal, self.classes))}][({number})::INTEGER + 1]"
            value = f"{value}::TIMESTAMP" if self.kind == "time" else value
        elif self.kind == "time":
            value = f"make_timestamp((({number}) * 1e6)::BIGINT)"
        elif self.kind == "duration":
            value = f"{'' if own.id == 'interval' else 'TIME ' + literal('00:00') + ' + '}to_seconds({number})"
        else:
            return f"CAST({_within(own, number)} AS {own})"
        return f"({value} AT TIME ZONE 'UTC')" if own.id == "timestamp with time zone" else f"CAST({value} AS {own})"


def _looks_like_classes(found: pa.Table) -> bool:
    values, rows = found["value"].to_numpy(), found["n"].to_numpy().sum()
    few = len(values) <= MAX_INFERRED_CLASSES and rows >= 3 * len(values)
    return len(values) == 2 or (few and bool((values == np.round(values)).all()))


def _within(own: duckdb.sqltypes.DuckDBPyType, number: str) -> str:
    """Keeps a predicted value inside what the label's type can hold."""
    if own.id == "decimal":
        precision, scale = (int(str(size)) for _, size in own.children)
        high = 10.0 ** (precision - scale) * (1 - 1e-12) - 10.0**-scale
        return f"least(greatest({number}, {-high!r}), {high!r})"
    if own.id == "boolean":
        return f"({number}) >= 0.5"
    bits = {"tinyint": 8, "smallint": 16, "integer": 32, "bigint": 62, "hugeint": 126}.get(own.id.removeprefix("u"))
    if bits is None:
        return number
    low, high = (0, 2**bits - 1) if own.id.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return f"least(greatest({number}, {low}), {high})"
