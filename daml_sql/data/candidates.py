"""The bounded set of pool rows that a run chooses from, as arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daml_sql.data.columns import Columns
from daml_sql.data.encoder import Encoder, select_list
from daml_sql.data.exclusion import AVAILABLE, available
from daml_sql.data.labelled import row_hashes
from daml_sql.data.pool import KEY, Pool, Sample
from daml_sql.rows import Array, Rows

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
    sources: pa.Array | None
    unknown_classes: list[str]
    limit: int

    @classmethod
    def draw(
        cls, pool: Pool, encoder: Encoder, held: list[Columns], k: int, held_rows: int, source: str | None
    ) -> Candidates:
        base = min(max(CANDIDATE_CELLS // encoder.width, 1000), CANDIDATES)
        size = max(base, CANDIDATES_PER_ROW * min(k, pool.rows) + held_rows)
        sample = pool.sample(size)
        select = encoder.select(pool.columns) | {"label": encoder.label.select(pool.columns)}
        select |= {"key": KEY, "priority": pool.priority, "available": AVAILABLE}
        if source:
            select["source"] = f"{pool.columns[source].sql}::VARCHAR"
        offered = available(pool, sample.table, held, encoder)
        query = f"SELECT {select_list(select)} FROM {offered} WHERE {pool.labelled}"
        batch = pool.session.con.sql(query).to_arrow_table()
        by_priority = np.argsort(batch["priority"].to_numpy())[:size]
        rows = encoder.encode(batch)
        unknown = sorted(pc.unique(batch["label"].filter(rows.y < 0)).to_pylist()) if rows.classes else []
        if unknown:
            rows = encoder.with_classes(unknown).encode(batch)
        rank = np.argsort(row_hashes(rows, pool.seed)[by_priority], kind="stable")
        order = by_priority[rank]
        keys, counts = (batch[name].to_numpy()[order] for name in ("key", "available"))
        sources = batch["source"].take(order).combine_chunks() if source else None
        return cls(sample, rows.take(order), keys, counts, rank < base, sources, unknown, size)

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
