"""Turns a relation's rows into `Rows`. It is fitted once and stored with the model."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import cast

import numpy as np
import pyarrow as pa

from daml_sql.data.columns import Column, Columns
from daml_sql.data.features import FEATURE_CLASSES, Feature, Number, fill_together
from daml_sql.data.fitting import check_width
from daml_sql.data.labels import Label, is_labelled
from daml_sql.data.tensors import fit_column
from daml_sql.errors import DamlError
from daml_sql.quoting import identifier
from daml_sql.reading import Reading
from daml_sql.rows import Array, Block, Rows
from daml_sql.session import Session

MAX_COLUMNS = 10_000
BATCH_CELLS = 2_000_000
GROUP_CELLS = 65_536
FEW_ROWS = 4096
WEIGHT = "daml_weight"
AS_TABLE = Reading()
NULLS = {"other": "VARCHAR", "text": "VARCHAR", "texts": "VARCHAR[]", "numbers": "DOUBLE[]", "blob": "BLOB"}


def choose_columns(
    train: Columns,
    label: str,
    features: Sequence[str] | None,
    exclude: Sequence[str],
    ignore: Sequence[str] = (),
    reading: Reading = AS_TABLE,
) -> list[Column]:
    """The feature columns, in the order of `train`. Names in `ignore` need not exist."""
    train.require(label, "label")
    named = {train.require(name, "features").name for name in features or ()}
    if train[label].name in named:
        raise DamlError(f"features: {label!r} is the label, so it cannot be a feature")
    barred = {name.lower() for name in (label, *ignore, *(train.require(name, "exclude").name for name in exclude))}
    chosen = [
        column
        for column in train
        if (features is None or column.name in named)
        and column.name.lower() not in barred
        and not column.name.lower().startswith("daml_")
    ]
    if len(chosen) > MAX_COLUMNS:
        raise DamlError(f"{len(chosen):,} feature columns is past the limit of {MAX_COLUMNS:,}; put them in one list")
    for column in chosen:
        if not reading.raw and (column.kind == "other" or (column.kind == "blob" and not reading.images)):
            raise DamlError(
                f"column {column.name!r} is {column.type}, which cannot be a feature. Features are numbers, booleans, "
                "text, times, lists of numbers or text and, for cnn, images; unpack the column, or name it in exclude"
            )
    return chosen


@dataclass(frozen=True)
class Encoder:
    """`columns` names every feature column. `features` encodes those that say something, sorted by name."""

    label: Label
    columns: list[str]
    features: list[Feature]
    keeps_raw: bool = False

    @classmethod
    def fit(
        cls, session: Session, tables: list[Columns], label: Label, columns: list[Column], reading: Reading = AS_TABLE
    ) -> Encoder:
        """Fit on the labelled rows of the training table and any others. They are read into memory."""
        typed = sorted((column for column in columns if column.kind != "null"), key=lambda column: column.name.lower())
        parts = []
        for table in tables:
            found = [table.require(column.name, "features") for column in typed]
            select = [
                # A column of another kind is an error only if it turns out to be used.
                f"{other.plain() if other.kind == column.kind else _null(column.kind)} AS c{i}"
                for i, (column, other) in enumerate(zip(typed, found, strict=True))
            ]
            labelled = is_labelled(label.find(table))
            parts.append(f"SELECT {', '.join([*select, '1'])} FROM {table.relation} WHERE {labelled}")
        values = session.con.sql(" UNION ALL ".join(parts)).to_arrow_table()
        features = [
            feature
            for i, column in enumerate(typed)
            for feature in fit_column(session, tables[0], column, values[i].combine_chunks(), reading)
        ]
        if not features:
            raise DamlError(
                f"{tables[0].relation.argument} has no usable feature: every column but the label is excluded, "
                "constant, an identifier or free text"
            )
        check_width(sum(feature.width for feature in features))
        return cls(label, [column.name for column in columns], features, reading.raw)

    @cached_property
    def layout(self) -> tuple[Block, ...]:
        stops = np.cumsum([feature.width for feature in self.features]).tolist()
        return tuple(
            Block(feature.column, feature.block, stop - feature.width, stop, tuple(getattr(feature, "shape", ())))
            for feature, stop in zip(self.features, stops, strict=True)
        )

    @property
    def width(self) -> int:
        return self.layout[-1].stop

    @property
    def used(self) -> list[str]:
        """The columns that the model reads."""
        encoded = {feature.column for feature in self.features}
        return [name for name in self.columns if self.keeps_raw or name in encoded]

    def batch_rows(self, cells: int = BATCH_CELLS) -> int:
        """How many rows to encode at a time."""
        return min(max(cells // self.width, 16), 65_536)

    def with_classes(self, more: list[str]) -> Encoder:
        return replace(self, label=self.label.with_classes(more))

    def require_features(self, columns: Columns) -> None:
        """For rows to predict or score, where a missing feature would make the result quietly wrong."""
        for name in self.used:
            columns.require(name, "the model needs every feature it was trained on")

    def select(self, columns: Columns) -> dict[str, str]:
        """SQL, by result name, for what `encode` needs of the features. An absent column reads as NULL."""
        select = {}
        for i, feature in enumerate(self.features):
            column = feature.find(columns)
            absent = "NULL::DOUBLE" if feature.block == "number" else _null(feature.kind)
            select[f"f{i}"] = feature.select(column) if column else absent
        if self.keeps_raw:
            select |= {f"r{i}": identifier(name) if name in columns else "NULL" for i, name in enumerate(self.columns)}
        return select

    def matrix(self, batch: pa.Table | pa.RecordBatch) -> Array:
        """(rows, width), by row where that is as quick to fill: for few rows, or mostly one-hot blocks."""
        one_hot = sum(feature.width for feature in self.features if feature.block == "category")
        by_row = len(batch) <= FEW_ROWS or one_hot > 0.75 * self.width
        x = np.zeros((self.width, len(batch)), np.float32, order="F" if by_row else "C")
        with np.errstate(over="ignore", invalid="ignore"):
            for group in self._groups(len(batch)):
                out = x[self.layout[group[0]].start : self.layout[group[-1]].stop]
                if len(group) == 1:
                    self.features[group[0]].fill(whole(batch[f"f{group[0]}"]), out)
                else:
                    fill_together(
                        [cast(Number, self.features[i]) for i in group],
                        _one_batch(batch.select([f"f{i}" for i in group])),
                        out,
                    )
        return x.T

    def _groups(self, rows: int) -> list[list[int]]:
        """The features' positions: plain numbers in runs that fit a core's cache, and any other feature alone."""
        most = max(1, GROUP_CELLS // rows) if rows else 1
        keys = [i // most if isinstance(feature, Number) else -1 - i for i, feature in enumerate(self.features)]
        return [list(group) for _, group in groupby(range(len(keys)), keys.__getitem__)]

    def encode(self, batch: pa.Table | pa.RecordBatch) -> Rows:
        """Rows from the columns that `select` names, and from `label` and `weight` where the batch has them."""
        names = set(batch.schema.names)
        y = self.label.encode(whole(batch["label"])) if "label" in names else np.zeros(len(batch), np.int64)
        weight = batch["weight"].to_numpy() if "weight" in names else None
        raw = None
        if self.keeps_raw:
            raw = pa.table({name: _widened(batch[f"r{i}"]) for i, name in enumerate(self.columns)})
        return Rows(np.ascontiguousarray(self.matrix(batch)), y, len(self.label.classes), self.layout, weight, raw)

    def to_json(self) -> str:
        features = [{"class": type(feature).__name__, **vars(feature)} for feature in self.features]
        return json.dumps(
            {"label": asdict(self.label), "columns": self.columns, "features": features, "keeps_raw": self.keeps_raw}
        )

    @classmethod
    def from_json(cls, text: str) -> Encoder:
        data = json.loads(text)
        features = [FEATURE_CLASSES[feature.pop("class")](**feature) for feature in data["features"]]
        return cls(Label(**data["label"]), data["columns"], features, data["keeps_raw"])


def select_list(select: dict[str, str]) -> str:
    return ", ".join(f"{expression} AS {name}" for name, expression in select.items())


def _null(kind: str) -> str:
    return f"NULL::{NULLS.get(kind, 'DOUBLE')}"


def _widened(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """In a type that can be joined with another table's copy of the column, and that pandas reads as expected."""
    if values.null_count == len(values):
        return pa.nulls(len(values))
    if pa.types.is_dictionary(values.type):
        return values.cast(values.type.value_type)
    return values.cast(pa.float64()) if pa.types.is_decimal(values.type) else values


def _one_batch(batch: pa.Table | pa.RecordBatch) -> pa.RecordBatch:
    return batch if isinstance(batch, pa.RecordBatch) else batch.combine_chunks().to_batches()[0]


def whole(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()  # which always copies
