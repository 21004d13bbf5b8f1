"""The bounded set of pool rows that a run chooses from, as arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daml_sql.data.columns import Columns
from daml_sql.data.encoder import Encoder, select_list
from daml_sql.data.exclusion import AVAILABLE, available
from daml_sql.data.pool import KEY, Pool, Sample
from daml_sql.rows import Array, Rows
from daml_sql.splitting import row_hashes

CANDIDATES = 60_000
CANDIDATES_PER_ROW = 4
# Wide rows get fewer candidates, so that their matrix stays near 160 MB.
CANDIDATE_CELLS = 40_000_000


@dataclass(frozen=True)
class Candidates:
    """Distinct sampled rows, in an order that depends on their features, label and the seed."""

    sample: Sample
    rows: Rows
    keys: Array
    available: Array
    # True for the part of the sample that is the same whatever k is and whichever rows are held.
    is_base: Array
    # False for rows that were sought out, which are no fair sample of the pool.
    is_uniform: Array
    sources: pa.Array | None
    unknown_classes: list[str]
    limit: int

    @classmethod
    def draw(
        cls, pool: Pool, encoder: Encoder, held: list[Columns], k: int, held_rows: int, source: str | None
    ) -> Candidates:
        size = max(_base_size(encoder), CANDIDATES_PER_ROW * min(k, pool.rows) + held_rows)
        return cls._read(pool, pool.sample(size), encoder, held, source, size)

    def widened(self, pool: Pool, encoder: Encoder, held: list[Columns], source: str | None, sought: str) -> Candidates:
        """With the pool rows that meet the `sought` condition too, if `encoder` knows their class."""
        wider = self._read(pool, pool.widen(self.sample, sought), encoder, held, source, self.limit, sought)
        return replace(wider, unknown_classes=self.unknown_classes)

    @classmethod
    def _read(
        cls,
        pool: Pool,
        sample: Sample,
        encoder: Encoder,
        held: list[Columns],
        source: str | None,
        size: int,
        sought: str | None = None,
    ) -> Candidates:
        select = encoder.select(pool.columns) | {"label": encoder.label.select(pool.columns)}
        select |= {"key": KEY, "priority": pool.priority, "available": AVAILABLE, "sought": sought or "false"}
        if source:
            select["source"] = f"{pool.columns[source].sql}::VARCHAR"
        offered = available(pool, sample.table, held, encoder)
        query = f"SELECT {select_list(select)} FROM {offered} WHERE {pool.labelled}"
        batch = pool.session.con.sql(query).to_arrow_table()
        rows, by_priority = encoder.encode(batch), np.argsort(batch["priority"].to_numpy())
        is_wanted = batch["sought"].to_numpy() & (rows.y >= 0 if rows.classes else True)
        by_priority = np.append(by_priority[:size], by_priority[size:][is_wanted[by_priority[size:]]])
        unknown = sorted(pc.unique(batch["label"].filter(rows.y < 0)).to_pylist()) if rows.classes else []
        if unknown and not sought:
            rows = encoder.with_classes(unknown).encode(batch)
        rank = np.argsort(row_hashes(rows, pool.seed)[by_priority], kind="stable")
        order = by_priority[rank]
        keys, counts = (batch[name].to_numpy()[order] for name in ("key", "available"))
        sources = batch["source"].take(order).combine_chunks() if source else None
        is_base, limit = rank < _base_size(encoder), max(size, len(order))
        return cls(sample, rows.take(order), keys, counts, is_base, rank < size, sources, unknown, limit)

    def offered(self, taken: Array) -> Array:
        """The position of each row on offer, once per copy, less one copy for each of the keys in `taken`.

        Copies fill only the room that distinct rows leave.
        """
        counts = np.maximum(self.available - np.bincount(self.positions(taken), minlength=len(self.keys)), 0)
        low, high = 1, self.limit
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if np.minimum(counts, middle).sum() >= self.limit else (middle + 1, high)
        return np.repeat(np.arange(len(counts)), np.minimum(counts, low))

    def positions(self, keys: Array) -> Array:
        """Where the given keys are, leaving out those that are not in the sample."""
        return pc.index_in(pa.array(keys, pa.int64()), pa.array(self.keys)).drop_null().to_numpy()

    def meet(self, pool: Pool, condition: str) -> Array:
        """Whether each row meets a condition on the pool's columns."""
        found = pool.session.con.sql(f"SELECT {KEY} FROM {self.sample.table} WHERE {condition}").to_arrow_table()
        return np.isin(self.keys, found[KEY].to_numpy())


def _base_size(encoder: Encoder) -> int:
    return min(max(CANDIDATE_CELLS // encoder.width, 1000), CANDIDATES)
