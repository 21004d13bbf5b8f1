"""A sample of a stream that does not depend on the stream's order. Arrays in, arrays out.

It keeps the distinct rows whose hashes are lowest, and counts their copies. A row that is kept at the end was never
evicted, so its count is exact.
"""

from __future__ import annotations

from collections import Counter

import numpy as np
import pyarrow as pa

from daml_sql.data.labels import MAX_CLASSES
from daml_sql.rows import Array

BUCKETS = 2**18
KEPT_PER_STRATUM = 500


class Reservoir:
    def __init__(self, size: int, schema: pa.Schema, boost: Array | None = None) -> None:
        """`boost` multiplies the chance of being kept for the rows in each bucket of hashes."""
        self.size, self.boost = size, boost
        self.rows = pa.Table.from_batches([], schema)
        self.hashes, self.strata = np.zeros(0, np.uint64), np.zeros(0, np.uint64)
        self.copies = np.zeros(0, np.int64)
        self.stratum_rows: Counter[int] = Counter()
        self.stratified = True
        self.bucket_rows = np.zeros(BUCKETS, np.int64)
        self._limit = np.inf
        self._stratum_limits: dict[int, float] = {}

    def add(self, rows: pa.RecordBatch, hashes: Array, strata: Array) -> None:
        self.bucket_rows += np.bincount(_bucket(hashes), minlength=BUCKETS)
        encoded = pa.array(strata if self.stratified else np.zeros_like(strata)).dictionary_encode()
        values, numbers = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        self.stratum_rows.update(dict(zip(values, np.bincount(numbers).tolist(), strict=True)))
        if len(self.stratum_rows) > MAX_CLASSES:
            self.stratified, self.stratum_rows = False, Counter({0: self.stratum_rows.total()})
        wanted = np.flatnonzero(self._priority(hashes) <= self._limits(values)[numbers])
        self._merge(pa.table(rows.take(wanted)), hashes[wanted], strata[wanted])

    def weights(self) -> Array:
        """Whole numbers in proportion, within a stratum, to how many rows each kept row stands for."""
        if self.boost is None:
            return self.copies
        chance = np.minimum(1, self._limits(self.strata.tolist()) * self.boost[_bucket(self.hashes)])
        return np.rint(self.copies / chance).astype(np.int64)

    def needed_boost(self) -> Array | None:
        """A `boost` for another pass, if a few rows have so many copies that missing them skews the sample."""
        excess = np.maximum(0.0, self.bucket_rows - 2 * np.median(self.bucket_rows) - 10)
        variance = np.sum((excess / max(1, self.bucket_rows.sum())) ** 2) / self._limit
        return excess + 1 if variance * self.size > 4 else None

    def _priority(self, hashes: Array) -> Array:
        uniform = hashes * 2.0**-64
        return uniform if self.boost is None else uniform / self.boost[_bucket(hashes)]

    def _limits(self, strata: list[int]) -> Array:
        if not self.stratified:
            return np.full(len(strata), self._limit)
        return np.maximum(self._limit, [self._stratum_limits.get(stratum, np.inf) for stratum in strata])

    def _merge(self, rows: pa.Table, hashes: Array, strata: Array) -> None:
        if not len(rows):
            return
        copies = np.concatenate([self.copies, np.ones(len(rows), np.int64)])
        hashes, first, same = np.unique(np.concatenate([self.hashes, hashes]), return_index=True, return_inverse=True)
        strata = np.concatenate([self.strata, strata])[first] * self.stratified
        priority = self._priority(hashes)
        self._limit = _lowest(priority, self.size)
        values, numbers = np.unique(strata, return_inverse=True)
        by_stratum = np.split(priority[np.argsort(numbers)], np.cumsum(np.bincount(numbers))[:-1])
        lowest = (_lowest(part, KEPT_PER_STRATUM) for part in by_stratum)
        self._stratum_limits = dict(zip(values.tolist(), lowest, strict=True))
        kept = priority <= self._limits(values.tolist())[numbers]
        self.rows = pa.concat_tables([self.rows, rows]).take(first[kept])
        self.hashes, self.strata = hashes[kept], strata[kept]
        self.copies = np.bincount(same, copies).astype(np.int64)[kept]


def _bucket(hashes: Array) -> Array:
    return (hashes % BUCKETS).astype(np.int64)


def _lowest(priority: Array, count: int) -> float:
    """The limit that lets the lowest `count` through."""
    return np.partition(priority, count - 1)[count - 1] if len(priority) >= count else np.inf
