"""Exact counts over a join tree, and the joined row at any rank. Arrays in, arrays out.

After Zhao et al., "Random Sampling over Joins Revisited" (SIGMOD 2018): a row's weight is the number of ways to
extend it through the tables below it. Numbering those ways turns uniform ranks into uniform joined rows.
"""

from __future__ import annotations

import random
from dataclasses import dataclass

import numpy as np

from daml_sql.rows import Array

SAFE_IN_INT64 = 2**62


@dataclass(frozen=True)
class Bridge:
    """Which rows of two tables join: each row has a key number, and `pairs` lists the key numbers that match."""

    tables: tuple[int, int]
    keys: tuple[Array, Array]
    pairs: tuple[Array, Array]

    def reversed(self) -> Bridge:
        return Bridge(self.tables[::-1], self.keys[::-1], self.pairs[::-1])


class Groups:
    """Weighted items in numbered groups, laid end to end. Items of no weight are left out."""

    def __init__(self, group: Array, weight: Array, groups: int) -> None:
        present = np.flatnonzero(weight != 0)
        self.items = present[np.argsort(group[present], kind="stable")]
        self.bounds = np.concatenate([[0], np.cumsum(np.bincount(group[present], minlength=groups))])
        weight = _wide_enough(weight[self.items], _size(weight))
        self._starts = np.concatenate([np.zeros(1, weight.dtype), np.cumsum(weight)])
        self.totals = np.diff(self._starts[self.bounds])

    def members(self, groups: Array) -> tuple[Array, Array]:
        """The items of the given groups, and for each the position of its group among those."""
        sizes = np.diff(self.bounds)[groups]
        owner = np.repeat(np.arange(len(groups)), sizes)
        return self.items[np.arange(len(owner)) + (self.bounds[groups] - (np.cumsum(sizes) - sizes))[owner]], owner

    def locate(self, group: Array, rank: Array) -> tuple[Array, Array]:
        """The item at a rank within each given group, and the rank within that item."""
        position = self._starts[self.bounds[group]] + rank.astype(self._starts.dtype)
        found = np.searchsorted(self._starts, position, side="right") - 1
        return self.items[found], position - self._starts[found]


@dataclass(frozen=True)
class Branch:
    """A table below its parent: its rows grouped by key, and its keys grouped by the parent's key that they match."""

    table: int
    parent_key: Array
    pairs: Groups
    pair_key: Array
    rows: Groups
    below: list[Branch]


class Counts:
    """The join seen from a root table: `weight` is how many joined rows extend each of the root's rows."""

    def __init__(self, copies: list[Array], bridges: list[Bridge], root: int) -> None:
        """`copies` says how many times each row of each table counts: 0 where a filter rejects it."""
        self.root, self.tables = root, len(copies)
        self.weight, self.branches = _weigh(root, None, copies, bridges + [bridge.reversed() for bridge in bridges])

    def extend(self, rows: Array, rank: Array) -> Array:
        """The joined row at a rank among those that extend each given root row, as a row number for each table."""
        joined = np.zeros((len(rows), self.tables), np.int64)
        waiting = [(self.root, self.branches, rows, rank)]
        while waiting:
            table, branches, rows, rank = waiting.pop()
            joined[:, table] = rows
            for branch in branches:
                key = branch.parent_key[rows]
                ways = branch.pairs.totals[key]
                pair, within = branch.pairs.locate(key, rank % ways)
                waiting.append((branch.table, branch.below, *branch.rows.locate(branch.pair_key[pair], within)))
                rank = rank // ways
        return joined

    def reached(self, rows: Array) -> list[Array]:
        """For each table, its rows that join any of the given root rows."""
        reached, waiting = [rows] * self.tables, [(self.branches, rows)]
        while waiting:
            branches, rows = waiting.pop()
            for branch in branches:
                pairs, _ = branch.pairs.members(np.unique(branch.parent_key[rows]))
                reached[branch.table], _ = branch.rows.members(np.unique(branch.pair_key[pairs]))
                waiting.append((branch.below, reached[branch.table]))
        return reached


def draw_ranks(total: int, size: int, rng: np.random.Generator) -> Array:
    """Distinct ranks below `total`, every set of them equally likely."""
    if total < SAFE_IN_INT64:
        return np.sort(rng.choice(total, size, replace=False, shuffle=False))
    source, ranks = random.Random(rng.bytes(16)), set[int]()
    while len(ranks) < size:
        ranks.add(source.randrange(total))
    return np.array(sorted(ranks), object)


def _weigh(table: int, parent: int | None, copies: list[Array], bridges: list[Bridge]) -> tuple[Array, list[Branch]]:
    weight, branches = copies[table].astype(np.int64), []
    for bridge in bridges:
        if bridge.tables[0] != table or bridge.tables[1] == parent:
            continue
        (parent_key, child_key), (pair_parent, pair_child) = bridge.keys, bridge.pairs
        child_weight, below = _weigh(bridge.tables[1], table, copies, bridges)
        rows = Groups(child_key, child_weight, child_key.max(initial=-1) + 1)
        pairs = Groups(pair_parent, rows.totals[pair_child], parent_key.max(initial=-1) + 1)
        ways = pairs.totals[parent_key]
        weight = _wide_enough(weight, int(weight.max(initial=0)) * int(ways.max(initial=0))) * ways
        branches.append(Branch(bridge.tables[1], parent_key, pairs, pair_child, rows, below))
    return weight, branches


def _size(weight: Array) -> float:
    return np.inf if weight.dtype == object else weight.sum(dtype=np.float64)


def _wide_enough(numbers: Array, largest: float) -> Array:
    """Python's unbounded integers where 64 bits might overflow."""
    return numbers.astype(object) if largest >= SAFE_IN_INT64 else numbers
