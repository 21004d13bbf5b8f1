"""How each kind of column becomes numbers. A feature is plain data, stored with the model as JSON."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daml_sql.data.columns import Column, Columns
from daml_sql.errors import DamlError
from daml_sql.images import decode_image
from daml_sql.quoting import literal
from daml_sql.rows import Array

DAY = 86_400
# With separators, a currency or per cent sign, brackets, or a minus sign that is typographic or trails.
FORMATTED_NUMBER = (
    r"^[-+(\x{2212}\p{Sc}\p{Zs}']*\d+([,'\x{2019}\p{Zs}.]\d{2,3})*([.,]\d+)?([eE][-+]?\d+)?[-)%\p{Sc}\p{Zs}]*$"
)
DATE_TEXT = r"^(\d{1,4}[-/. ](\d{1,2}|\pL{3,9}\.?)[-/. ]+\d{1,4}|\pL{3,9}\.? \d{1,2},? \d{4}|\d{8}T\d{4,6})\b"
WORD_BUCKETS = 32
SPACES = " \t\r\n\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}"


@dataclass(frozen=True)
class Feature(ABC):
    column: str
    kind: str
    type: str

    block: ClassVar[Literal["number", "category", "time", "list", "image"]]

    @property
    @abstractmethod
    def width(self) -> int: ...

    def find(self, columns: Columns) -> Column | None:
        return columns.matching(self.column, self.kind, self.type)

    def select(self, column: Column) -> str:
        """SQL for the values that `fill` takes."""
        return column.plain(single=column.element.id == "float")

    @abstractmethod
    def fill(self, values: pa.Array, out: Array) -> None:
        """Write the encoding into `out`, which is (width, rows) and zero."""


@dataclass(frozen=True)
class Scaled(Feature):
    """Numbers, less their median and over their standard deviation."""

    centre: list[float]
    scale: list[float]

    @property
    def width(self) -> int:
        return len(self.centre)

    @abstractmethod
    def numbers(self, values: pa.Array) -> Array:
        """(width, rows), in the column's own units."""

    def fill(self, values: pa.Array, out: Array) -> None:
        _standardise(self.numbers(values), self.centre, self.scale, out)


@dataclass(frozen=True)
class Number(Scaled):
    block = "number"

    def find(self, columns: Columns) -> Column | None:
        is_clean = self.kind == "text" and self.column in columns and columns[self.column].kind == "number"
        return columns[self.column] if is_clean else super().find(columns)

    def select(self, column: Column) -> str:
        """Of text, a word such as NA is missing, but a date or a number in another spelling must not pass for that."""
        if column.kind != "text":
            return super().select(column)
        text, holds = f"trim({column.sql}::VARCHAR)", literal(f"column {self.column!r} holds ")
        refusals = " ".join(
            f"WHEN regexp_matches({text}, {literal(pattern)}) THEN error({holds} || {what})"
            for pattern, what in (
                (FORMATTED_NUMBER, f"'a number in another spelling: ' || {text}"),
                (DATE_TEXT, f"'the date ' || {text} || ', but is read as numbers in train'"),
            )
        )
        return f"coalesce(TRY_CAST({text} AS DOUBLE), CASE {refusals} END)"

    def numbers(self, values: pa.Array) -> Array:
        return values.to_numpy(zero_copy_only=False)[None]


@dataclass(frozen=True)
class Time(Scaled):
    """An instant, its day of the year and of the week, and its time of day, all in UTC."""

    block = "time"

    def numbers(self, values: pa.Array) -> Array:
        seconds = values.to_numpy(zero_copy_only=False)
        days = np.floor(seconds / DAY)
        return np.stack([seconds, days % 365.2425, (days + 3) % 7, seconds % DAY])


@dataclass(frozen=True)
class Vector(Scaled):
    """A list or array, flattened. Lists of varying length are padded or cut to the longest in training."""

    shape: list[int]
    ragged: bool

    block = "list"

    def numbers(self, values: pa.Array) -> Array:
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        flat = values.flatten().to_numpy(zero_copy_only=False)
        if (lengths == self.width).all():
            return flat.reshape(-1, self.width).T
        if not self.ragged and len(odd := lengths[(lengths != self.width) & (lengths > 0)]):
            raise DamlError(f"column {self.column!r} has {self.width} values a row in train, but {odd[0]} here")
        if (lengths % prod(self.shape[1:])).any():
            raise DamlError(f"column {self.column!r} has inner lists of shape {self.shape[1:]} in train, but not here")
        row = np.repeat(np.arange(len(values)), lengths)
        position = np.arange(len(flat)) - (np.cumsum(lengths) - lengths)[row]
        padded, fits = np.full((self.width, len(values)), np.nan), position < self.width
        padded[position[fits], row[fits]] = flat[fits]
        return padded


@dataclass(frozen=True)
class Category(Feature):
    """One column per level, where NULL may be a level. With `other`, a last column takes every other value."""

    levels: list[str | None]
    other: bool

    block = "category"

    @property
    def width(self) -> int:
        return len(self.levels) + self.other

    def find(self, columns: Columns) -> Column | None:
        return columns.matching(self.column, self.kind, self.type, self.levels)

    def fill(self, values: pa.Array, out: Array) -> None:
        row = np.arange(len(values))
        if self.kind == "texts":
            row, values = pc.list_parent_indices(values).to_numpy(), values.flatten()
        coded = values.dictionary_encode(null_encoding="encode")
        found = pc.index_in(tidy(coded.dictionary), _tidy_levels(tuple(self.levels), values.type))
        level = found.fill_null(len(self.levels)).to_numpy()[coded.indices.to_numpy()]
        known = level < self.width
        out[level[known], row[known]] = 1


@dataclass(frozen=True)
class Image(Feature):
    """An encoded image, resized to `shape` (height, width, RGB), from 0 to 1."""

    shape: list[int]

    block = "image"

    @property
    def width(self) -> int:
        return prod(self.shape)

    def fill(self, values: pa.Array, out: Array) -> None:
        for row, value in enumerate(values):
            if (content := value.as_py()) is None:
                out[:, row] = np.nan
            else:
                image = decode_image(content, self.column).resize((self.shape[1], self.shape[0]))
                out[:, row] = np.asarray(image).ravel() / 255


@dataclass(frozen=True)
class Words(Feature):
    """The words of any value's text, hashed. It lets rows be compared by a column that only the estimator can read."""

    block = "category"

    @property
    def width(self) -> int:
        return WORD_BUCKETS + 1

    def select(self, column: Column) -> str:
        return f"{column.sql}::VARCHAR"

    def fill(self, values: pa.Array, out: Array) -> None:
        from sklearn.feature_extraction.text import HashingVectorizer
        from sklearn.utils import murmurhash3_32

        if texts := [text or "" for text in values.to_pylist()]:
            out[:-1] = HashingVectorizer(n_features=WORD_BUCKETS, token_pattern=r"\w+").transform(texts).T.toarray()
            # Too small to matter to a distance, yet values that share buckets are not taken for copies.
            out[-1] = [murmurhash3_32(text) / 2**40 for text in texts]


def fill_together(features: Sequence[Number], columns: pa.RecordBatch, out: Array) -> None:
    """As each feature's `fill`. For few rows it is far quicker, and waits less for other threads."""
    numbers = columns.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
    _standardise(numbers, [each.centre[0] for each in features], [each.scale[0] for each in features], out)


def _standardise(numbers: Array, centre: list[float], scale: list[float], out: Array) -> None:
    # The subtraction is in float64, so that a huge offset costs no precision.
    np.multiply(numbers - np.array(centre)[:, None], 1 / np.array(scale)[:, None], out=out, casting="same_kind")
    np.copyto(out, np.nan, where=np.isinf(out))


@lru_cache(1024)
def _tidy_levels(levels: tuple[str | None, ...], type: pa.DataType) -> pa.Array:
    return tidy(pa.array(levels, type))


def tidy(text: pa.Array) -> pa.Array:
    """Without the differences that no reader can see: spaces at either end, and how accents are encoded."""
    return pc.utf8_normalize(pc.utf8_trim_whitespace(text), "NFC")


def tidy_sql(text: str) -> str:
    """As `tidy`, for text that stays in the database."""
    return f"nfc_normalize(trim({text}::VARCHAR, {literal(SPACES)}))"


FEATURE_CLASSES: dict[str, type[Feature]] = {
    cls.__name__: cls for cls in (Number, Time, Vector, Category, Image, Words)
}
