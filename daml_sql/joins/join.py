"""A relation's labelled rows, counted and ready to be sampled."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from daml_sql.data.columns import Columns
from daml_sql.joins.counts import Counts, Groups, draw_ranks
from daml_sql.joins.inputs import Input
from daml_sql.joins.terms import Term
from daml_sql.rows import Array
from daml_sql.session import Session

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

    @cached_property
    def strata(self) -> Groups:
        return Groups(self.stratum, self.weight, len(self.stratum_rows))

    def sample(self, size: int, rng: np.random.Generator, favour_rare: bool = True) -> Sample:
        """About `size` rows, drawn uniformly and without replacement within each stratum."""
        least = max(1, size // (RARE_SHARE * len(self.stratum_rows))) if favour_rare else 1
        parts, represents = [], []
        for stratum, rows in enumerate(self.stratum_rows):
            available = int(self.strata.totals[stratum])
            ranks = draw_ranks(available, min(available, max(least, -(-size * rows // self.rows))), rng)
            parts.append(self.counts.extend(*self.strata.locate(np.full(len(ranks), stratum), ranks)))
            represents.append(np.full(len(ranks), rows / len(ranks)))
        order = rng.permutation(sum(map(len, parts)))
        return Sample(np.concatenate(parts)[order], np.concatenate(represents)[order])

    def fetch(self, joined: Array) -> str:
        """A query for the given joined rows: the relation's columns, and each row's position in `joined`."""
        ids = {f"daml_id{table}": part.ids[joined[:, table]] for table, part in enumerate(self.inputs)}
        chosen = self.session.temp_view(pa.table({POSITION: np.arange(len(joined)), **ids}))
        select = ", ".join(f"{term.sql} AS {column.sql}" for term, column in zip(self.terms, self.columns, strict=True))
        joins = " ".join(
            f"JOIN {part.name} t{table} ON t{table}.daml_id = daml_id{table}" for table, part in enumerate(self.inputs)
        )
        return f"SELECT {select}, {POSITION} FROM {chosen} {joins}"
