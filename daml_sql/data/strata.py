"""A bounded sample of a pool in which every source has a place, however small it is."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daml_sql.data.pool import COPIES, KEY, Pool, Sample, repeated
from daml_sql.errors import DamlError
from daml_sql.options import MAX_CLUSTERS
from daml_sql.rows import Array
from daml_sql.session import Relation

SOURCE, SHARE = "daml__source", "daml__share"


@dataclass(frozen=True)
class Strata:
    """The sources in order of name, with all their rows and their labelled rows counted."""

    pool: Pool
    source: str
    names: list[str | None]
    rows: Array
    labelled: Array

    @classmethod
    def count(cls, pool: Pool, column: str, sample: Sample | None = None) -> "Strata":
        # As bytes, since a collation would merge names that the rows keep apart.
        source = f"encode({pool.columns[column].sql}::VARCHAR)"
        limit = f"LIMIT {MAX_CLUSTERS + 1}"
        counts = f"{source} AS name, count(*) AS n, count(*) FILTER ({pool.labelled}) AS known"
        parts = pool.gather(lambda rows: f"SELECT {counts} FROM {rows} GROUP BY 1 {limit}", sample)
        found = pool.session.con.sql(
            f"SELECT name, sum(n), sum(known) FROM {parts} GROUP BY 1 ORDER BY 1 NULLS LAST {limit}"
        ).fetchall()
        if len(found) > MAX_CLUSTERS:
            raise DamlError(f"source {column!r} has more than {MAX_CLUSTERS:,} values, which is the limit")
        names, rows, labelled = zip(*found, strict=True)
        decoded = [None if name is None else name.decode() for name in names]
        return cls(pool, source, decoded, np.array(rows), np.array(labelled))

    def allot(self, budget: int) -> Array:
        """Rows for each source: in proportion to its size, but at least half of an equal share."""
        shares = np.maximum(self.labelled / max(self.labelled.sum(), 1), 0.5 / len(self.names))
        return np.minimum(np.ceil(budget * shares).astype(int), self.labelled)

    def sample(self, wanted: Array) -> Relation:
        """About `wanted` labelled rows of each source. They depend on the pool's content and the seed alone."""
        pool, session = self.pool, self.pool.session
        names = pa.array([None if name is None else name.encode() for name in self.names], pa.binary())
        shares = (wanted + 4 * wanted**0.5) / np.maximum(self.labelled, 1)
        columns = pool.columns.without()
        while True:
            plan = session.temp_view(
                pa.table({SOURCE: names, SHARE: shares, "daml__wanted": wanted, "daml__order": range(len(names))})
            )
            planned = f"JOIN {plan} ON {self.source} IS NOT DISTINCT FROM {SOURCE}"
            drawn = f"{pool.labelled} AND {pool.priority} / {2**64}::DOUBLE <= {SHARE}"
            firsts = ", ".join(f"first({column.sql}) AS {column.sql}" for column in pool.columns)
            table = session.temp_table(
                f"SELECT {firsts}, {KEY}, daml__order, daml__wanted, count(*) AS {COPIES}"
                f" FROM {pool.keyed} {planned} WHERE {drawn} GROUP BY {KEY}, daml__order, daml__wanted"
            )
            order = session.con.sql(f"SELECT daml__order FROM {table}").to_arrow_table()[0].to_numpy()
            found = np.bincount(order, minlength=len(names))
            short = (found < wanted / 2) & (shares < 1)
            if not short.any():
                break
            # Copies of a row share a priority, so they thin the sample.
            shares = np.where(short, shares * wanted / np.maximum(found, 1), shares)
        kept = f"{COPIES} * least(1, daml__wanted / sum({COPIES}) OVER (PARTITION BY daml__order))"
        thinned = f"(SELECT *, floor({kept} + hash({pool.priority}) % 4096 / 4096)::BIGINT AS daml__kept FROM {table})"
        sample = session.temp_table(f"SELECT {columns} FROM {repeated(thinned, 'daml__kept')}")
        return Relation(f"SELECT * FROM {sample}", "pool")
