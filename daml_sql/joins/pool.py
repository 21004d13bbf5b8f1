"""A join as the pool of `acquire`: one that is far larger than the candidates is sampled, and never built."""

from __future__ import annotations

import re

import numpy as np

from daml_sql.data import candidates
from daml_sql.data.columns import Column, Columns
from daml_sql.data.labels import is_labelled
from daml_sql.data.pool import Pool
from daml_sql.joins.factorised import factorise
from daml_sql.joins.join import Join
from daml_sql.joins.parsing import Unfactorisable
from daml_sql.session import Session
from daml_sql.training import snapshot

BLOCK_ROWS = 20_000
# A join that is fewer times the sample than this is read whole, so that every row gets a cluster.
SMALLEST_RATIO = 20
JOIN_IN_PLAN = re.compile("join|cross", re.IGNORECASE)


class SampledJoin(Pool):
    def __init__(self, join: Join, label: Column, key: str | None, seed: int, blocks: int) -> None:
        # Drawn in blocks, so that a larger sample holds every smaller one and a resumed run finds its rows again.
        drawn = [join.sample(BLOCK_ROWS, np.random.default_rng([seed, block])).joined for block in range(blocks)]
        sample = snapshot(join.session, join.relation(np.unique(np.concatenate(drawn), axis=0)))
        super().__init__(join.session, sample, is_labelled(label), key, seed)
        self.join = join

    def description(self) -> dict[str, object]:
        return self.join.description()


def sampled_join(
    session: Session, columns: Columns, label: Column, key: str | None, seed: int, wanted: int
) -> SampledJoin | None:
    """A pool of about `wanted` uniform rows, or None unless the relation is a large join that factorises."""
    # DuckDB's plan settles it for most pools, which spares them the loading of a SQL parser.
    if not JOIN_IN_PLAN.search(session.con.sql(f"SELECT * FROM {columns.relation}").explain()):
        return None
    try:
        join = factorise(session, columns, label)
    except Unfactorisable:
        return None
    blocks = -(-max(wanted, candidates.CANDIDATES) // BLOCK_ROWS)
    return SampledJoin(join, label, key, seed, blocks) if join.rows > SMALLEST_RATIO * blocks * BLOCK_ROWS else None
