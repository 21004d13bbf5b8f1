"""Assigns every row of a pool to its cluster in one streamed pass, here or where a lake's files lie."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daml_sql.acquisition.clusterers.base import Clusterer
from daml_sql.data.encoder import Encoder
from daml_sql.data.pool import Pool, Sample
from daml_sql.data.shards import Shard
from daml_sql.data.spool import read_batches
from daml_sql.errors import DamlError
from daml_sql.rows import Array
from daml_sql.workers import Workers

ASSIGNMENTS = pa.schema({"row_key": pa.int64(), "cluster": pa.int16()})
CHUNK_CELLS = 125_000  # what fits in a core's cache


@dataclass(frozen=True)
class ByFeatures:
    encoder: Encoder
    clusterer: Clusterer

    def __call__(self, batch: pa.RecordBatch) -> Array:
        return self.assign(self.encoder.matrix(batch))

    def assign(self, x: Array) -> Array:
        chunks = np.array_split(x, 1 + x.size // CHUNK_CELLS)
        return np.concatenate([self.clusterer.assign(chunk) for chunk in chunks])


@dataclass(frozen=True)
class BySource:
    sources: list[str | None]

    def __call__(self, batch: pa.RecordBatch) -> Array:
        return self.assign(batch["source"])

    def assign(self, values: pa.Array) -> Array:
        found = pc.index_in(values, pa.array(self.sources, values.type))
        if found.null_count:
            raise DamlError("the pool gave other sources on a second reading; store it in a table first")
        return found.to_numpy()


Assigner = ByFeatures | BySource
# A batch of assignments, and the sum of its rows' content hashes.
Assigned = tuple[pa.RecordBatch, int]


def assign_pool(
    pool: Pool, sample: Sample, query: Callable[[str], str], assign: Assigner, size: int
) -> Iterator[Assigned]:
    """`query` selects `row_key`, `content` and what `assign` reads. It is read `size` rows at a time."""
    if pool.is_remote(sample):
        tasks = [(shard, query(pool.with_keys(shard.rows))) for shard in pool.shards]
        for batches in pool.workers.scan(partial(_assign_shard, assign, size), tasks):
            yield from batches
    else:
        batches = read_batches(pool.session, query(pool.local_rows(sample)), size)
        yield from Workers(pool.workers.count).stream(partial(_assign_batch, assign), batches)


def _assign_shard(assign: Assigner, size: int, task: tuple[Shard, str]) -> list[Assigned]:
    shard, query = task
    with shard.connect() as con:
        return [_assign_batch(assign, batch) for batch in con.sql(query).to_arrow_reader(size)]


def _assign_batch(assign: Assigner, batch: pa.RecordBatch) -> Assigned:
    # A copy, since DuckDB frees a batch's columns only all together.
    keys = batch["row_key"].to_numpy().copy()
    assigned = pa.record_batch([keys, assign(batch).astype(np.int16)], ASSIGNMENTS)
    return assigned, int(batch["content"].to_numpy().view(np.uint64).sum())
