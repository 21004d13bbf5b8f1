"""Encodes the columns that an estimator reads whole: sequences, images, and those it encodes for itself."""

from dataclasses import replace
from math import prod

import numpy as np
import pyarrow as pa

from daml_sql.data.columns import Column, Columns
from daml_sql.data.features import Feature, Image, Number, Vector, Words
from daml_sql.data.fitting import MAX_LEVELS, fit_features, fit_levels, fit_scale
from daml_sql.errors import DamlError
from daml_sql.reading import Reading
from daml_sql.session import Session


def fit_column(session: Session, train: Columns, column: Column, values: pa.Array, reading: Reading) -> list[Feature]:
    """As `fit_features`, for the way that the estimator reads."""
    about = (column.name, column.kind, str(column.type))
    if values.null_count == len(values):
        return []
    if column.kind == "blob" and reading.images:
        return [Image(*about, [reading.image_size, reading.image_size, 3])]
    if column.kind == "numbers" and reading.lists != "columns":
        vectors = [vector for vector in fit_features(column, values) if isinstance(vector, Vector)]
        return [_tensor(vector, _inner_shape(session, train, column), values, reading) for vector in vectors]
    # The estimator gets these columns as they are, so none is refused, and clustering should see them all.
    if reading.raw and column.kind == "number":
        return fit_scale(Number(*about, [], []), values)
    if reading.raw and column.kind == "text" and len(values.unique()) <= MAX_LEVELS:
        return fit_levels(column, values)
    if reading.raw and column.kind in ("text", "blob", "other"):
        return [Words(*about)]
    return fit_features(column, values)


def _inner_shape(session: Session, train: Columns, column: Column) -> list[int]:
    shape, lists = [], f"SELECT {column.sql} AS list FROM {train.relation}"
    for _ in range(column.depth - 1):
        lists = f"SELECT unnest(list) AS list FROM ({lists})"
        [(least, most)] = session.con.sql(f"SELECT min(len(list)), max(len(list)) FROM ({lists})").fetchall()
        if least != most or not most:
            raise DamlError(
                f"column {column.name!r} has inner lists of {least or 0} to {most or 0} values; "
                "only the outermost list may vary in length"
            )
        shape.append(most)
    return shape


def _tensor(vector: Vector, inner: list[int], values: pa.Array, reading: Reading) -> Vector:
    """Every step of a sequence shares its channel's scale, and every pixel of an image one range from 0 to 1."""
    if reading.lists == "nested" and not inner:
        return vector
    numbers = vector.numbers(values)
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    channels = prod(inner)
    steps = vector.width // channels
    if reading.lists == "images" or (reading.lists == "nested" and len(inner) > 1):
        low, high = float(np.nanmin(numbers)), float(np.nanmax(numbers))
        centre, scale = [low] * channels, [high - low or 1.0] * channels
    else:
        number = Number(vector.column, vector.kind, vector.type, [0.0], [1.0])
        by_channel = (numbers[channel::channels].ravel() for channel in range(channels))
        fitted = [(fit_scale(number, pa.array(channel)) or [number])[0] for channel in by_channel]
        centre, scale = ([getattr(each, name)[0] for each in fitted] for name in ("centre", "scale"))
    return replace(vector, centre=centre * steps, scale=scale * steps, shape=[steps, *inner])
