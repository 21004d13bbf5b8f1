"""A relation's labelled rows, counted and ready to be sampled."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from daml_sql.data.columns import Columns
from daml_sql.joins.counts import Counts, Groups, draw_ranks
from daml_sql.joins.inputs import Input
from daml_sql.joins.terms import Term
from daml_sql.rows import Array
from daml_sql.session import Relation, Session

POSITION = "daml_scratch_position"
# However rare, the label values together get this share of a sample, split evenly.
RARE_SHARE = 20


@dataclass(frozen=True)
class Sample:
    """Joined rows in random order, as a row number for each table, and how many rows of the join each stands for."""

    joined: Array
    represents: Array


@dataclass(frozen=True)
class Join:
    """The root table holds the label, so that a stratum, which is one value of the label, is a set of root rows.

    A label with very many values has a single stratum. A streamed relation is a join of one table: the rows that were
    kept, of which there are fewer than `stratum_rows` says.
    """

    session: Session
    columns: Columns
    terms: list[Term]
    inputs: list[Input]
    counts: Counts
    weight: Array
    stratum: Array
    stratum_rows: list[int]
    unlabelled: int
    scan: str

    @property
    def rows(self) -> int:
        return sum(self.stratum_rows)

    def description(self) -> dict[str, Any]:
        """Its columns of `daml.runs`. A count too large for a HUGEINT is left out."""
        counts = {"pool_rows": self.rows + self.unlabelled, "unlabelled_rows": self.unlabelled}
        return {name: rows if rows < 2**127 else None for name, rows in counts.items()} | {"scan": self.scan}

    @cached_property
    def strata(self) -> Groups:
        return Groups(self.stratum, self.weight, len(self.stratum_rows))

    def sample(self, size: int, rng: np.random.Generator) -> Sample:
        """Up to `size` rows, drawn uniformly and without replacement."""
        ranks = draw_ranks(self.rows, min(size, self.rows), rng)
        below = np.searchsorted(ranks, np.array([0, *accumulate(self.stratum_rows)], ranks.dtype))
        joined, _ = self._draw(np.diff(below).tolist(), rng)
        return Sample(joined, np.full(len(joined), self.rows / len(joined)))

    def sample_by_class(self, size: int, rng: np.random.Generator) -> Sample:
        """About `size` rows, uniform within each stratum, with more than their share for rare ones."""
        least, total = max(1, size // (RARE_SHARE * len(self.stratum_rows))), self.rows
        joined, stratum = self._draw([max(least, -(-size * rows // total)) for rows in self.stratum_rows], rng)
        return Sample(joined, (np.array(self.stratum_rows, float) / np.bincount(stratum))[stratum])

    def _draw(self, sizes: list[int], rng: np.random.Generator) -> tuple[Array, Array]:
        totals = self.strata.totals.tolist()
        ranks = [draw_ranks(total, min(total, size), rng) for total, size in zip(totals, sizes, strict=True)]
        stratum = np.repeat(np.arange(len(ranks)), [len(part) for part in ranks])
        joined = self.counts.extend(*self.strata.locate(stratum, np.concatenate(ranks)))
        order = rng.permutation(len(joined))
        return joined[order], stratum[order]

    def fetch(self, joined: Array) -> str:
        """A query for the given joined rows: the relation's columns, and each row's position in `joined`."""
        ids = {f"daml_id{table}": part.ids[joined[:, table]] for table, part in enumerate(self.inputs)}
        chosen = self.session.temp_view(pa.table({POSITION: np.arange(len(joined)), **ids}))
        select = ", ".join(f"{term.sql} AS {column.sql}" for term, column in zip(self.terms, self.columns, strict=True))
        joins = " ".join(
            f"JOIN {part.name} t{table} ON t{table}.daml_id = daml_id{table}" for table, part in enumerate(self.inputs)
        )
        return f"SELECT {select}, {POSITION} FROM {chosen} {joins}"

    def relation(self, joined: Array) -> Relation:
        """The given joined rows, with the relation's columns alone."""
        return Relation(f"SELECT * EXCLUDE ({POSITION}) FROM ({self.fetch(joined)})", self.columns.relation.argument)
