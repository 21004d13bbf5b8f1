"""Synthetic Parquet inputs of four shapes, with a non-linear and noisy label."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

WIDTHS = {"narrow": 24, "wide": 200, "strings": 16, "embeddings": 128}
CHUNK = 100_000
VENDORS = 10
LEVELS = pa.array([f"category number {level}" for level in range(20)])


def parquet(folder: Path, shape: str, rows: int, part: str) -> str:
    """The file's path. It is written once, and only a pool has the `vendor` column."""
    file = folder / f"{shape}-{part}-{rows}.parquet"
    if not file.exists():
        rng = np.random.default_rng([rows, *part.encode()])
        chunks = (_chunk(shape, min(CHUNK, rows - start), rng) for start in range(0, rows, CHUNK))
        tables = (chunk if part == "pool" else chunk.drop_columns("vendor") for chunk in chunks)
        first, unfinished = next(tables), file.with_suffix(".part")
        with pq.ParquetWriter(unfinished, first.schema, use_dictionary=shape == "strings") as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        unfinished.rename(file)
    return str(file)


def _chunk(shape: str, rows: int, rng: np.random.Generator) -> pa.Table:
    width, world = WIDTHS[shape], np.random.default_rng(7)
    vendor = rng.integers(VENDORS, size=rows)
    causes = world.normal(size=(VENDORS, 8))[vendor] / 2 + rng.normal(size=(rows, 8))
    x = (causes @ world.normal(size=(8, width)) + rng.normal(size=(rows, width))).astype(np.float32)
    y = causes[:, 0] * causes[:, 1] + np.abs(causes[:, 2]) + causes[:, 3] + rng.logistic(size=rows) / 2 > 0.8
    if shape == "embeddings":
        features = {"embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), width)}
    elif shape == "strings":
        features = {f"x{i}": LEVELS.take(np.clip(x[:, i] + 10, 0, 19).astype(int)) for i in range(width)}
    else:
        features = {f"x{i}": x[:, i] for i in range(width)}
    return pa.table(features | {"y": y, "vendor": vendor})
