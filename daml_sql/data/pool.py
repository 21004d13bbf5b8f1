"""A pool of any size: its row keys, and a bounded sample that depends on its content and the seed alone."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa

from daml_sql.data.columns import INTEGERS, Column, Columns
from daml_sql.data.shards import Shard, split_scan
from daml_sql.errors import DamlError
from daml_sql.session import Session
from daml_sql.workers import Workers

# Added to the pool's own columns in a sample.
KEY, COPIES = "daml__key", "daml__copies"
# Enough that a task's result is small and a lost one is cheap to repeat.
MIN_SHARDS = 16


def hash_of(expressions: Iterable[tuple[Column, str]]) -> str:
    """SQL for one hash of several columns' values, whatever the order of the columns."""
    ordered = sorted(expressions, key=lambda pair: pair[0].name.lower())
    return f"hash({', '.join(_told_apart(column, sql) for column, sql in ordered)})"


def _told_apart(column: Column, sql: str) -> str:
    """DuckDB's hash runs lists together, takes an empty one for NULL, and follows a text's collation."""
    if column.depth:
        return f"hash({sql}, len({sql}))"
    return f"encode({sql}::VARCHAR)" if column.type.id == "varchar" else sql


def row_key(columns: Columns, key: Column | None, values: dict[str, str] | None = None) -> str:
    """SQL for a BIGINT that names a row: an integer key itself, else a hash of the key or of the whole row.

    `values` gives other SQL to stand for each column, by lower-case name.
    """
    named = [(column, values[column.name.lower()] if values else column.sql) for column in ([key] if key else columns)]
    if key and key.type.id in INTEGERS:
        return f"{named[0][1]}::BIGINT"
    return f"({hash_of(named)} >> 1)::BIGINT"


@dataclass(frozen=True)
class Sample:
    """A temp table of distinct pool rows, with their key and how many copies of each the pool holds."""

    table: str
    is_whole_pool: bool


class Pool:
    """Each pass over it is a query that can run on any part of the rows, here or where a lake's files lie."""

    def __init__(
        self,
        session: Session,
        columns: Columns,
        labelled: str,
        key: str | None,
        seed: int,
        workers: Workers | None = None,
    ) -> None:
        self.session, self.columns, self.labelled, self.seed = session, columns, labelled, seed
        if reserved := [column.name for column in columns if column.name.lower().startswith("daml__")]:
            raise DamlError(f"pool: names that start with daml__ are reserved; rename the column {reserved[0]!r}")
        self.key = columns.require(key, "key") if key else None
        self.row_key = row_key(columns, self.key)
        self.keyed = self.with_keys(str(columns.relation))
        salt = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:7], "big")
        self.priority = f"hash(xor({KEY}, {salt}))"
        self.workers = workers or Workers()
        slots = self.workers.slots
        self.shards = split_scan(session, columns.relation, max(2 * slots, MIN_SHARDS)) if slots else []
        self.scan = "ray" if self.shards else "streamed"
        counts = self.gather(lambda rows: f"SELECT count(*) AS n, count(*) FILTER ({labelled}) AS known FROM {rows}")
        [(self.rows, self.labelled_rows)] = session.con.sql(f"SELECT sum(n), sum(known) FROM {counts}").fetchall()

    def description(self) -> dict[str, object]:
        """Its columns of `daml.runs`."""
        return {"pool_rows": self.rows, "unlabelled_rows": self.rows - self.labelled_rows, "scan": self.scan}

    def with_keys(self, rows: str) -> str:
        return f"(SELECT *, {self.row_key} AS {KEY} FROM {rows})"

    def gather(self, query: Callable[[str], str], sample: Sample | None = None) -> str:
        """A relation of the query's small results on each part of the keyed rows.

        A sample that is the whole pool stands in for it, so that a small pool cannot change under the run.
        """
        if not self.is_remote(sample):
            return f"({query(self.local_rows(sample))})"
        tasks = [(shard, query(self.with_keys(shard.rows))) for shard in self.shards]
        return self.session.temp_view(pa.concat_tables(self.workers.scan(_read_shard, tasks)))

    def is_remote(self, sample: Sample | None) -> bool:
        return bool(self.shards) and not (sample and sample.is_whole_pool)

    def local_rows(self, sample: Sample | None) -> str:
        return repeated(sample.table, COPIES) if sample and sample.is_whole_pool else self.keyed

    @property
    def key_recipe(self) -> list[str]:
        """What a row's key is made of. Keys made of anything else cannot be compared with it."""
        if self.key and self.key.type.id in INTEGERS:
            return []
        return sorted(f"{column.name.lower()} {column.type}" for column in ([self.key] if self.key else self.columns))

    def has_key(self, table: Columns) -> bool:
        if not self.key or self.key.name not in table:
            return False
        if (column := table[self.key.name]).kind not in (self.key.kind, "null"):
            raise DamlError(
                f"key {column.name!r} is {column.type} in {table.relation.argument} but {self.key.type} in pool; "
                "cast one to the other"
            )
        return True

    def check_key(self) -> None:
        if not self.key:
            return
        repeated = self.session.con.sql(
            f"SELECT {self.key.sql}::VARCHAR, count(*) FROM {self.columns.relation} GROUP BY {self.key.sql}"
            f" HAVING count(*) > 1 OR {self.key.sql} IS NULL LIMIT 1"
        ).fetchall()
        for value, count in repeated:
            problem = "is NULL" if value is None else f"is {value!r}"
            raise DamlError(f"key {self.key.name!r} must be unique and never NULL, but {problem} in {count} pool rows")

    def sample(self, size: int) -> Sample:
        """At least the `size` labelled rows of lowest priority, or every row if the pool has few more than that."""
        share = (size + 6 * size**0.5) / max(self.labelled_rows, 1)
        while True:
            whole = share >= 1 and self.rows <= 2 * size
            condition = "true" if whole else f"{self.labelled} AND {self.drawn(share)}"
            table = self.session.temp_table(self.distinct(condition))
            [(found,)] = self.session.con.sql(f"SELECT count(*) FROM {table}").fetchall()
            if found >= size or share >= 1:
                return Sample(table, whole)
            share *= 1.2 * size / max(found, 1)  # copies share a priority, so they thin the sample

    def widen(self, sample: Sample, condition: str) -> Sample:
        """The sample, and the labelled rows that meet a condition."""
        more = self.distinct(f"{self.labelled} AND ({condition})")
        new = f"SELECT * FROM ({more}) ANTI JOIN {sample.table} USING ({KEY})"
        return Sample(self.session.temp_table(f"SELECT * FROM {sample.table} UNION ALL {new}"), False)

    def drawn(self, share: float) -> str:
        """SQL for whether a row is in a uniform sample of this share."""
        return f"{self.priority} <= {int(share * 2**64)}" if share < 1 else "true"

    def distinct(self, condition: str) -> str:
        """A query for the distinct rows that meet a condition, in the form of a sample."""
        firsts = ", ".join(f"first({column.sql}) AS {column.sql}" for column in self.columns)

        def merged(rows: str, copies: str) -> str:
            return f"SELECT {firsts}, {KEY}, {copies}::BIGINT AS {COPIES} FROM {rows} GROUP BY {KEY}"

        parts = self.gather(lambda rows: merged(f"(SELECT * FROM {rows} WHERE {condition})", "count(*)"))
        if not self.shards:
            return f"SELECT * FROM {parts}"
        typed = ", ".join(f"{column.sql}::{column.type} AS {column.sql}" for column in self.columns)
        return merged(f"(SELECT * REPLACE ({typed}) FROM {parts})", f"sum({COPIES})")


def _read_shard(task: tuple[Shard, str]) -> pa.Table:
    shard, query = task
    with shard.connect() as con:
        return con.sql(query).to_arrow_table()


def repeated(table: str, times: str) -> str:
    return f"(SELECT *, unnest(range({times})) AS daml__copy FROM {table})"
