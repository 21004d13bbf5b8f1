"""Assigns every row of a pool to its cluster in one streamed pass, here or where a lake's files lie."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from daml_sql.acquisition.clusterers.base import Clusterer
from daml_sql.data.assignment_files import fault_in, open_folder, write_file
from daml_sql.data.encoder import Encoder
from daml_sql.data.pool import Pool, Sample
from daml_sql.data.shards import Shard
from daml_sql.data.spool import read_batches, set_aside, spool
from daml_sql.errors import DamlError
from daml_sql.rows import Array
from daml_sql.store.assignments import Assignments
from daml_sql.workers import Result, Workers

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


@dataclass
class Tally:
    """The rows of each cluster, and the sum of all their content hashes."""

    sizes: Array
    checksum: int = 0

    def add(self, sizes: Array, checksum: int) -> None:
        self.sizes, self.checksum = self.sizes + sizes, self.checksum + checksum

    def count(self, assigned: Assigned) -> pa.RecordBatch:
        batch, checksum = assigned
        self.add(np.bincount(batch["cluster"], minlength=len(self.sizes)), checksum)
        return batch


@dataclass(frozen=True)
class Pass:
    """Puts rows in `clusters` clusters, `size` rows at a time. A task is a shard and the query to run on it."""

    assign: Assigner
    clusters: int
    size: int

    def tally(self) -> Tally:
        return Tally(np.zeros(self.clusters, np.int64))

    def returned(self, task: tuple[Shard, str]) -> list[Assigned]:
        shard, query = task
        with shard.connect() as con:
            return list(self._batches(con, query))

    def written(self, folder: str, task: tuple[Shard, str]) -> tuple[str, Tally]:
        (shard, query), tally = task, self.tally()
        with ExitStack() as cleanup, shard.connect() as con:
            spooled = set_aside(cleanup, ASSIGNMENTS, map(tally.count, self._batches(con, query)))
            return write_file(con, folder, spooled), tally

    def _batches(self, con: DuckDBPyConnection, query: str) -> Iterator[Assigned]:
        return (_assign_batch(self.assign, batch) for batch in con.sql(query).to_arrow_reader(self.size))


def assign_pool(
    pool: Pool, sample: Sample, query: Callable[[str], str], work: Pass, folder: str | None
) -> tuple[Assignments, Tally]:
    """`query` selects `row_key`, `content` and what the assigner reads. Tasks leave their rows in `folder`, if any."""
    session, tally = pool.session, work.tally()

    def reported(results: Iterable[Result]) -> Iterator[Result]:
        for result in results:
            yield result
            session.progress("Assigning rows to clusters", tally.sizes.sum(), pool.rows)

    assigned: Iterable[Assigned]
    if pool.is_remote(sample):
        tasks = [(shard, query(pool.with_keys(shard.rows))) for shard in pool.shards]
        if folder is not None:
            return list(reported(_write_shards(pool, tasks, work, folder, tally))), tally
        assigned = chain.from_iterable(pool.workers.scan(work.returned, tasks))
    else:
        batches = read_batches(session, query(pool.local_rows(sample)), work.size)
        assigned = Workers(pool.workers.count).stream(partial(_assign_batch, work.assign), batches)
    return spool(session, ASSIGNMENTS, reported(map(tally.count, assigned))), tally


def _write_shards(pool: Pool, tasks: list[tuple[Shard, str]], work: Pass, folder: str, tally: Tally) -> Iterator[str]:
    con = pool.session.con
    folder = open_folder(con, folder, sorted({path for shard in pool.shards for path in shard.paths}))
    for file, part in pool.workers.scan(partial(work.written, folder), tasks):
        if fault := fault_in(con, [file], part.sizes.sum()):
            raise DamlError(
                f"the caller cannot read what a worker wrote to assignments_folder {folder!r}: {fault}. "
                "It must be the same folder on every machine"
            )
        tally.add(part.sizes, part.checksum)
        yield file


def _assign_batch(assign: Assigner, batch: pa.RecordBatch) -> Assigned:
    # A copy, since DuckDB frees a batch's columns only all together.
    keys = batch["row_key"].to_numpy().copy()
    assigned = pa.record_batch([keys, assign(batch).astype(np.int16)], ASSIGNMENTS)
    return assigned, int(batch["content"].to_numpy().view(np.uint64).sum())
