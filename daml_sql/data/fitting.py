"""Chooses each column's encoding from its training values."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daml_sql.data.columns import Column
from daml_sql.data.features import DATE_TEXT, FORMATTED_NUMBER, Category, Feature, Number, Scaled, Time, Vector, tidy
from daml_sql.errors import DamlError, warn

MAX_LEVELS = 32
MAX_WIDTH = 200_000

ID_NAME = re.compile(
    r"(^|[_ ])(?i:id|key|index|idx|rowid|uuid|no|nr|num|number|rn)$|[a-z](Id|ID)$|^(?i:id)_|^Unnamed: 0$|^column0+$"
)
PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def fit_features(column: Column, values: pa.Array) -> list[Feature]:
    """The features for one column's plain values: none if it is constant or tells only which row is which."""
    about = (column.name, column.kind, str(column.type))
    if values.null_count == len(values):
        return []
    if column.kind == "text":
        return _fit_text(column, values)
    if column.kind == "texts":
        return fit_levels(column, values.flatten())
    if column.kind == "numbers":
        lengths = np.unique(pc.list_value_length(values).drop_null())
        width = int(lengths[-1])
        check_width(width)
        unscaled = Vector(*about, [0.0] * width, [1.0] * width, [width], len(lengths[lengths > 0]) > 1)
        return fit_scale(unscaled, values) if width else []
    if column.is_integer and ID_NAME.search(column.name) and len(values.unique()) == len(values):
        return _identifier(column)
    return fit_scale((Time if column.kind == "time" else Number)(*about, [], []), values)


def check_width(width: int) -> None:
    if width > MAX_WIDTH:
        raise DamlError(f"the features come to {width:,} numbers a row; the limit is {MAX_WIDTH:,}")


def check_number_format(column: Column, values: pa.Array) -> None:
    """Refuse text such as '1.234,5' or '$12': no reading of it is safe, and as a category it would be useless."""
    text = pc.utf8_trim_whitespace(values.drop_null())
    formatted, plain = _matching(text, FORMATTED_NUMBER), _matching(text, PLAIN_NUMBER)
    odd = formatted & ~plain & ~_matching(text, DATE_TEXT)
    if column.type.id == "varchar" and odd.any() and _mostly(text, plain | odd, 0.9):
        raise DamlError(
            f"column {column.name!r} holds numbers as text, such as {text.filter(odd)[0].as_py()!r}. Cast it to a "
            "number (for a CSV file, set read_csv's decimal_separator or thousands), or to an ENUM if it is a category"
        )


def _mostly(text: pa.Array, holds: np.ndarray, share: float) -> bool:
    """Of the rows, or of many distinct values, since a marker such as NA may fill most rows."""
    distinct = len(text.filter(holds).unique())
    return holds.mean() > share or (distinct >= 10 and distinct > share * len(text.unique()))


def _matching(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def fit_scale(feature: Scaled, values: pa.Array) -> list[Feature]:
    numbers = feature.numbers(values).astype(float)
    # Sorted, so that the sums do not depend on the order of the rows.
    numbers = np.sort(np.where(np.isfinite(numbers), numbers, np.nan), axis=1)
    missing = np.isnan(numbers)
    numbers[missing.all(axis=1)] = 0
    with np.errstate(all="ignore"):
        centre = np.nan_to_num(np.nanmedian(numbers, axis=1))
        gaps = np.clip(numbers - centre[:, None], -1e308, 1e308)
        reach = np.maximum(np.nanmax(np.abs(gaps), axis=1), 1e-300)  # so that no square overflows
        scale = np.nanstd(gaps / reach[:, None], axis=1) * reach
    if not scale.any() and (missing.all(axis=1) == missing.any(axis=1)).all():
        return []
    return [replace(feature, centre=centre.tolist(), scale=np.where(scale > 1e-300, scale, 1).tolist())]


def _fit_text(column: Column, values: pa.Array) -> list[Feature]:
    check_number_format(column, values)
    text = pc.utf8_trim_whitespace(values.drop_null())
    numeric = _matching(text, PLAIN_NUMBER)
    if column.type.id == "varchar" and _mostly(text, numeric, 0.8) and not ID_NAME.search(column.name):
        warn(f"column {column.name!r} is text, but holds numbers and is read as such; cast it to choose for yourself")
        number = Number(column.name, column.kind, str(column.type), [], [])
        parsed = pc.if_else(numeric, text, None).cast(pa.float64())
        # A few distinct numbers may well be codes, so they keep their levels too.
        codes = fit_levels(column, values) if len(values.unique()) <= MAX_LEVELS else []
        return fit_scale(number, parsed) + codes
    if _matching(text, DATE_TEXT).mean() > 0.8:
        warn(f"column {column.name!r} holds dates as text, such as {text[0].as_py()!r}; parse it with strptime")
    distinct = len(text.unique())
    if distinct > 0.9 * len(text) > 8 or distinct > max(len(text) / 2, MAX_LEVELS):
        return _identifier(column)
    return fit_levels(column, values)


def fit_levels(column: Column, values: pa.Array) -> list[Feature]:
    counts = pa.Table.from_struct_array(tidy(values).value_counts())
    ranked = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"]
    if len(ranked) < (2 if column.kind == "text" else 1):
        return []
    other = len(ranked) > MAX_LEVELS
    return [Category(column.name, column.kind, str(column.type), ranked[: MAX_LEVELS - other].to_pylist(), other)]


def _identifier(column: Column) -> list[Feature]:
    warn(f"column {column.name!r} is not used as a feature: it looks like an identifier or free text")
    return []
