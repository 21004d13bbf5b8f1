"""The part of a pool in which the user's rows lie, as SQL conditions that all of them meet."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daml_sql.data.candidates import Candidates
from daml_sql.data.columns import Columns
from daml_sql.data.encoder import Encoder
from daml_sql.data.exclusion import comparable
from daml_sql.data.features import Category, tidy_sql
from daml_sql.data.pool import Pool
from daml_sql.quoting import literal
from daml_sql.rows import Array
from daml_sql.training import Training

# A condition must rule out this share of the pool, and more than this many of the user's rows could miss by chance.
LEAST_CUT, CHANCE_ROWS = 0.1, 20
MOST_COLUMNS = 50
SCREENED_ROWS = 4000
SCALARS = ("number", "text", "time", "duration")


@dataclass(frozen=True)
class Region:
    """`constants` is for the columns in which the user has one value, such as a country. No model can see those.

    `bounds` adds the ranges and levels of the features, and holds about `share` of the pool. Either may be empty.
    """

    constants: str
    bounds: str
    share: float

    @classmethod
    def find(cls, pool: Pool, drawn: Candidates, training: Training, source: str | None, least: int) -> Region:
        """At least `least` pool rows stay inside."""
        tables, encoder, sample = training.tables, training.encoder, drawn.sample
        own = np.vstack([rows.x for rows in training.split])
        cut, sides = max(LEAST_CUT, CHANCE_ROWS / len(own)), [pool.columns, *tables]
        encoded = {feature.column for feature in encoder.features}
        unseen = [name for name in (source, *encoder.columns) if name and name not in encoded]
        narrow = [] if sample.is_whole_pool else _narrow_features(encoder, own, drawn.rows.x[:SCREENED_ROWS], cut)
        names = [name for name in (*unseen[:MOST_COLUMNS], *narrow[:MOST_COLUMNS]) if _is_shared(name, sides)]
        conditions = _conditions(pool, tables, names, encoded) if names else {}
        if not conditions:
            return cls("", "", 1)
        met = pool.session.con.sql(f"SELECT {', '.join(conditions.values())} FROM {sample.table}").to_arrow_table()
        inside = np.ones(len(met), bool)
        kept: list[str] = []
        for name, meets in zip(conditions, met.columns, strict=True):
            narrower = inside & meets.to_numpy()
            if max(least, 1) <= narrower.mean() * pool.labelled_rows and narrower.sum() <= (1 - cut) * inside.sum():
                inside, kept = narrower, [*kept, name]
        constants = " AND ".join(conditions[name] for name in kept if name not in encoded)
        return cls(constants, " AND ".join(conditions[name] for name in kept), float(inside.mean()))


def _narrow_features(encoder: Encoder, own: Array, drawn: Array, cut: float) -> list[str]:
    """The columns in which many pool rows lie outside the user's range, or have a level that the user lacks."""
    outside = (drawn < np.fmin.reduce(own)) | (drawn > np.fmax.reduce(own))
    shares = {
        feature.column: 1 - drawn[:, block.start : block.stop].any(axis=1).mean()
        if isinstance(feature, Category)
        else outside[:, block.start].mean()
        for feature, block in zip(encoder.features, encoder.layout, strict=True)
        if isinstance(feature, Category) or feature.kind != "text"
    }
    return sorted((name for name in shares if shares[name] > cut), key=lambda name: -shares[name])


def _is_shared(name: str, tables: list[Columns]) -> bool:
    kinds = {table[name].kind if name in table else None for table in tables}
    return len(kinds) == 1 and kinds <= set(SCALARS)


def _conditions(pool: Pool, tables: list[Columns], names: list[str], encoded: set[str]) -> dict[str, str]:
    """For each feature and each constant. A column that is neither, such as an identifier, has none."""

    def values(table: Columns, name: str) -> str:
        is_text = table[name].kind == "text"
        return tidy_sql(table[name].sql) if is_text else comparable(table[name], [pool.columns, *tables])

    own = " UNION ALL ".join(
        f"SELECT {', '.join(f'{values(table, name)} AS c{i}' for i, name in enumerate(names))} FROM {table.relation}"
        for table in tables
    )
    summaries = [
        f"list(DISTINCT c{i} ORDER BY c{i})"
        if name in encoded and pool.columns[name].kind == "text"
        else f"[min(c{i})::VARCHAR, max(c{i})::VARCHAR] || if(count(c{i}) < count(*), [NULL], [])"
        for i, name in enumerate(names)
    ]
    [found] = pool.session.con.sql(f"SELECT {', '.join(summaries)} FROM ({own})").fetchall()
    conditions = {}
    for name, seen in zip(names, found, strict=True):
        known, value = [literal(each) for each in seen if each is not None], values(pool.columns, name)
        if known and (name in encoded or len(set(seen)) == 1):
            is_text = pool.columns[name].kind == "text"
            test = f"IN ({', '.join(known)})" if is_text else f"BETWEEN {known[0]} AND {known[1]}"
            conditions[name] = f"coalesce({value} {test}, {None in seen})"
    return conditions
