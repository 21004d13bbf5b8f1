"""RECON: Wang et al., "Coresets over Multiple Tables for Feature-rich and Data-efficient Machine Learning" (2022).

Within each class, rows are chosen greedily to bring every group of joined rows near a chosen row, and each then
weighs as much as the groups that it is nearest to. A similarity in the paper is a constant less a distance here.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from daml_sql.coresets.base import LABEL_BINS, Method, Selection, Tables, quantile_bins, share_out
from daml_sql.coresets.distances import CELLS, Reach
from daml_sql.joins.counts import Counts, Groups, draw_ranks
from daml_sql.rows import Array

MAX_CANDIDATES = 500
# Past this many groups, a candidate's gain is estimated from a sample of them. Weights always count every group.
MAX_SCORED_GROUPS = 30_000
# Past this many distances in all, several steps share one draw of candidates.
MAX_DISTANCES = 7e8
MAX_STEPS_PER_DRAW = 50


class Recon(Method):
    """Where the join cannot be had table by table, its sample stands in as a single table."""

    sample_rows_per_row = 10

    def select(self, k: int) -> Selection:
        tables = self.tables
        live = np.flatnonzero(tables.weight != 0)
        y, size = tables.y[live], tables.weight[live].astype(float)
        classes = y if self.rows.classes else quantile_bins(y, size, min(k, LABEL_BINS))
        shares = share_out(k, np.bincount(classes, size), np.bincount(classes))
        joined, weights = [], []
        for number in np.flatnonzero(shares):
            groups = live[classes == number]
            joined.append(self._choose(groups, shares[number], k))
            weights.append(self._weigh(groups, joined[-1]))
        weight = np.concatenate(weights)
        return Selection(self.locate(np.concatenate(joined)[weight > 0]), weight[weight > 0])

    @cached_property
    def tables(self) -> Tables:
        return self.whole or self._sample_as_table()

    @cached_property
    def whole(self) -> Tables | None:
        return self.problem.tables()

    def _sample_as_table(self) -> Tables:
        copies = np.maximum(1, np.rint(self.rows.weights / self.rows.weights.max() * 2**20)).astype(np.int64)
        return Tables(Counts([copies], [], 0), [self.rows.x], self.rows.y, copies)

    def locate(self, joined: Array) -> Array:
        """From rows of `tables` to rows of the join."""
        return joined if self.whole else self.problem.joined[joined[:, 0]]

    @cached_property
    def x(self) -> list[Array]:
        return [in_unit_range(x) for x in self.tables.x]

    def _choose(self, groups: Array, count: int, k: int) -> Array:
        """Stochastic greedy selection: each step keeps the best of a uniform draw of joined rows."""
        counts, size = self.tables.counts, self.tables.weight[groups]
        ranked, scored, share = Groups(np.zeros(len(groups), np.int64), size, 1), groups, size.astype(float)
        total, share = int(ranked.totals[0]), share / share.sum()
        if len(groups) > MAX_SCORED_GROUPS:
            scored, times = np.unique(self.rng.choice(groups, MAX_SCORED_GROUPS, p=share), return_counts=True)
            share = times / MAX_SCORED_GROUPS
        reach = Reach.from_root(counts, self.x, scored)
        draws = min(MAX_CANDIDATES, total, math.ceil(math.log(100) * total / int(count)))
        steps = min(math.ceil(k * draws * reach.rows / MAX_DISTANCES), MAX_STEPS_PER_DRAW, math.ceil(draws / 10))
        nearest = np.full(len(scored), sum(x.shape[1] for x in self.x), np.float32)
        chosen = []
        for done in range(0, count, steps):
            self.problem.progress("Choosing rows", done, count)
            group, rank = ranked.locate(np.zeros(draws, np.int64), draw_ranks(total, draws, self.rng))
            candidates = counts.extend(groups[group], rank)
            distances = reach.farthest(self.x, candidates)
            chosen.append(
                candidates[greedy_steps(distances, nearest, share.astype(np.float32), min(steps, count - done))]
            )
        return np.unique(np.concatenate(chosen), axis=0)

    def _weigh(self, groups: Array, chosen: Array) -> Array:
        reach, step = Reach.from_root(self.tables.counts, self.x, groups), max(1, CELLS // len(groups))
        nearest, owner = np.full(len(groups), np.inf, np.float32), np.zeros(len(groups), np.int64)
        for start in range(0, len(chosen), step):
            self.problem.progress("Weighing rows", start, len(chosen))
            for number, distances in enumerate(reach.farthest(self.x, chosen[start : start + step]), start):
                owner[distances < nearest] = number
                np.minimum(nearest, distances, out=nearest)
        return np.bincount(owner, self.tables.weight[groups].astype(float), len(chosen))


def greedy_steps(distances: Array, nearest: Array, share: Array, steps: int) -> list[int]:
    """The candidates that, in turn, most lower the weighted sum of `nearest`, which is kept up to date."""
    savings = np.maximum(np.subtract(nearest, distances, out=distances), 0, out=distances)
    gains, saved = savings @ share, np.zeros_like(nearest)
    chosen: list[int] = []
    while len(chosen) < steps:
        # Gains only fall as rows are chosen, so a candidate that still leads once brought up to date is the best.
        best = int(gains.argmax())
        gains[best] = np.maximum(savings[best] - saved, 0) @ share
        if gains[best] >= gains.max():
            chosen.append(best)
            np.maximum(saved, savings[best], out=saved)
            gains[best] = -1
    nearest -= saved
    return chosen


def in_unit_range(x: Array) -> Array:
    """Each feature scaled to [0, 1]. The encoding puts the median at 0, which is where missing values go."""
    filled = np.nan_to_num(x)
    low = filled.min(axis=0)
    return (filled - low) / np.maximum(filled.max(axis=0) - low, np.float32(1e-30))
