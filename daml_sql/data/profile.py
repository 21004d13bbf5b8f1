"""Small histograms of the pool and of the acquired rows, so that a report does not need the pool."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa

from daml_sql.data.candidates import Candidates
from daml_sql.data.encoder import Encoder
from daml_sql.data.features import Category, Number, Time
from daml_sql.rows import Array, Rows

MAX_COLUMNS = 50
POOL_ROWS = 5000
BINS = 8
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def profile(encoder: Encoder, candidates: Candidates, acquired: Rows) -> pa.Table:
    """Candidates are in random order, so the first uniform ones are a sample of the pool."""
    pool = candidates.rows.take(np.flatnonzero(candidates.is_uniform)[:POOL_ROWS])
    rows, size = pool + acquired, len(pool)
    return pa.Table.from_pylist(
        [
            {
                "column_name": column,
                "position": position,
                "bin": name,
                "pool_share": inside[:size].mean(),
                "acquired_share": inside[size:].mean() if len(acquired) else None,
            }
            for column, bins in islice(_columns(encoder, rows, size), MAX_COLUMNS)
            for position, (name, inside) in enumerate(bins)
            if inside.any()
        ]
    )


def _columns(encoder: Encoder, rows: Rows, size: int) -> Iterator[tuple[str, list[tuple[str, Array]]]]:
    label, seen = encoder.label, set()
    classes = [(name, rows.y == number) for number, name in enumerate(label.classes)]
    yield label.column, classes or _ranges(rows.y, size, label.kind)
    for feature, block in zip(encoder.features, encoder.layout, strict=True):
        x = rows.x[:, block.start : block.stop]
        if feature.column in seen:
            continue
        seen.add(feature.column)
        if isinstance(feature, Number | Time):
            yield (
                feature.column,
                _ranges(x[:, 0].astype(float) * feature.scale[0] + feature.centre[0], size, feature.kind),
            )
        elif isinstance(feature, Category):
            levels = [("NULL" if level is None else level, x[:, i] > 0) for i, level in enumerate(feature.levels)]
            yield feature.column, [*levels, ("other", x[:, : len(levels)].sum(axis=1) == 0)]


def _ranges(values: Array, size: int, kind: str) -> list[tuple[str, Array]]:
    """Bins that hold equal shares of the first `size` values, or one per value where there are few."""

    def text(value: float) -> str:
        if kind == "time" and abs(value) < 6e10:
            return f"{EPOCH + timedelta(seconds=value):%Y-%m-%d}"
        if 1e4 <= abs(value) < 1e10:
            return f"{float(f'{value:.5g}'):,.0f}"
        return f"{round(value, 6) + 0:.5g}" if spread > 0.01 else f"{value:.5g}"

    missing = np.isnan(values)
    known = values[:size][~missing[:size]]
    spread = np.ptp(known) if len(known) else 0
    if len(distinct := np.unique(values[~missing])) <= BINS:
        return [*((text(value), values == value) for value in distinct), ("NULL", missing)]
    edges = np.unique(np.quantile(known if len(known) else distinct, np.arange(1, BINS) / BINS, method="lower"))
    middle = [(f"{text(low)} to {text(high)}", (low < values) & (values <= high)) for low, high in pairwise(edges)]
    first, last = (f"≤ {text(edges[0])}", values <= edges[0]), (f"> {text(edges[-1])}", values > edges[-1])
    return [first, *middle, last, ("NULL", missing)]
