"""The user's rows and the candidates as one table, in the form that the helper models learn from."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daml_sql.acquisition.auto.boosting import Bins
from daml_sql.acquisition.geometry import Projection
from daml_sql.models.base import Link, bounded
from daml_sql.rows import Array, Rows
from daml_sql.splitting import row_hashes

COLUMNS = 64
BINS = 128
RANKING_ROWS = 10_000
# A level's mean label is shrunk as if it had this many more rows at the overall mean.
LEVEL_PRIOR = 20
# A label this many times as far from the middle of the user's as any of those is in other units, or a marker.
FENCE = 7


@dataclass(frozen=True)
class Study:
    """The first `own` of the `rows` are the user's.

    `targets` are the labels as (rows, outputs), and `columns` few enough features for trees to be quick.
    `codes` are those columns' bins.
    `counts` is how much each row counts as evidence: nothing if it is a copy or its label is out of all range.
    """

    rows: Rows
    own: int
    link: Link
    targets: Array
    columns: Array
    codes: Array
    counts: Array
    is_wild: Array

    @classmethod
    def make(cls, own: Rows, candidates: Rows) -> Study:
        rows, link = _bare(own) + _bare(candidates), Link.fit(own)
        is_wild = _beyond_fence(rows, len(own))
        targets = targets_of(link, np.where(is_wild, np.sort(own.y)[len(own) // 2], rows.y))
        counts = np.append(own.weights, ~_are_copies(own, candidates)) * ~is_wild
        columns = _few_columns(rows, targets)
        return cls(rows, len(own), link, targets, columns, Bins.fit(columns, BINS)(columns), counts, is_wild)

    def with_flag(self, flag: Array) -> Study:
        """With one more column, which is 1 for the user's rows and the flagged candidates."""
        flag = np.append(np.ones(self.own, bool), flag)
        return replace(self, columns=np.column_stack([self.columns, flag]), codes=np.column_stack([self.codes, flag]))

    def means(self, margins: Array) -> Array:
        """What the margins expect `targets` to be."""
        return self.expectations(self.link.predictions(margins)) if self.link.classes else margins

    def expectations(self, predictions: Array) -> Array:
        """A model's predictions in the form of `targets`."""
        return predictions[:, -self.link.outputs :] if self.link.classes else self.link.targets(predictions)[:, None]

    def predictions(self, expected: Array) -> Array:
        """The inverse of `expectations`."""
        if not self.link.classes:
            return self.link.predictions(expected)
        return np.column_stack([1 - expected, expected]) if self.link.classes == 2 else expected


def targets_of(link: Link, y: Array) -> Array:
    """(rows, outputs): a standardised value, or a 1 for the row's class. Of two classes, only the second has one."""
    if not link.classes:
        return link.targets(y)[:, None].astype(np.float32)
    return (y[:, None] == np.arange(link.classes)[-link.outputs :]).astype(np.float32)


def _bare(rows: Rows) -> Rows:
    return Rows(rows.x, rows.y, rows.classes, rows.layout)


def _beyond_fence(rows: Rows, own: int) -> Array:
    low, high = rows.y[:own].min(), rows.y[:own].max()
    if rows.classes or low == high:
        return np.zeros(len(rows), bool)
    reach = np.abs(rows.y - (low + high) / 2) / ((high - low) / 2)
    if np.mean(reach > FENCE) > 2 / own:
        return reach > FENCE
    # A heavy tail puts about one row in `own` beyond the user's range. It is sound up to the first wide gap.
    tail = np.sort(np.append(reach[reach > 1], 1))
    return reach > tail[np.append(tail[1:] > FENCE * tail[:-1], True).argmax()]


def _are_copies(own: Rows, candidates: Rows) -> Array:
    """Coarse features repeat by nature, but then the user's rows recur in the pool about as often as its own do."""
    hashes = row_hashes(candidates)
    repeats = np.ones(len(hashes), bool)
    repeats[np.unique(hashes, return_index=True)[1]] = False
    return repeats & (repeats.mean() > 2 * np.isin(row_hashes(own), hashes).mean())


def _few_columns(rows: Rows, targets: Array) -> Array:
    """A category becomes one column, its levels ranked by label. Many columns give way to their main axes."""
    sample, centred = rows.x[:RANKING_ROWS], targets[:RANKING_ROWS] - targets[:RANKING_ROWS].mean(axis=0)
    is_plain, ranked = np.ones(rows.x.shape[1], bool), []
    for block in rows.layout:
        span = slice(block.start, block.stop)
        if block.kind == "category" and sample[:, span].sum(axis=1).max() <= 1:
            means = sample[:, span].T @ centred / (sample[:, span].sum(axis=0)[:, None] + LEVEL_PRIOR)
            order = np.argsort(means @ np.linalg.svd(means, full_matrices=False)[2][0], kind="stable")
            ranked.append(rows.x[:, span] @ (np.argsort(order) + 1).astype(np.float32))
            is_plain[span] = False
    # Values near the end of float32's range would overflow any sum.
    columns = np.clip(np.column_stack([rows.x[:, is_plain], *ranked]), -1e30, 1e30)
    if columns.shape[1] <= COLUMNS:
        return columns
    seen = bounded(columns[:RANKING_ROWS])
    relevance = np.linalg.norm(seen.T @ centred, axis=1) / (seen.std(axis=0) + 1e-6)
    axes = Projection.fit(rows.x)(rows.x)
    return np.column_stack([axes, columns[:, np.argsort(-relevance, kind="stable")[: COLUMNS - axes.shape[1]]]])
