"""RECON's dynamic programme: how far a joined row is from the farthest row of each group, without the join.

A group is all the joined rows that extend one root row. Squared distance is a sum over tables, so a table's row
needs only its own distance and, for each table below it, the largest total among the rows that join it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numba
import numpy as np

from daml_sql.joins.counts import Branch, Counts
from daml_sql.rows import Array

# Candidates are taken so many at a time that all tables' distances to them stay near this many numbers.
CELLS = 1_000_000


@dataclass(frozen=True)
class Reach:
    """The rows of one table that some root rows reach, and the links to the tables below.

    `points` has two more columns than the features, so that one matrix product gives squared distances.
    """

    table: int
    points: Array
    links: list[Link]

    @classmethod
    def from_root(cls, counts: Counts, x: list[Array], rows: Array) -> Reach:
        return cls.of(counts.root, counts.branches, x, rows)

    @classmethod
    def of(cls, table: int, branches: list[Branch], x: list[Array], rows: Array) -> Reach:
        own = x[table][rows]
        points = np.column_stack([own, np.sum(own**2, axis=1), np.ones(len(rows), np.float32)])
        return cls(table, points, [Link.of(branch, x, rows) for branch in branches if _has_features(branch, x)])

    @property
    def rows(self) -> int:
        return len(self.points) + sum(link.below.rows for link in self.links)

    def farthest(self, x: list[Array], candidates: Array) -> Array:
        """(candidates, rows): the largest squared distance to a joined row that extends each row."""
        step = max(1, CELLS // self.rows)
        distances = np.empty((len(candidates), len(self.points)), np.float32)
        for start in range(0, len(candidates), step):
            self.fill(x, candidates[start : start + step], distances[start : start + step])
        return distances

    def fill(self, x: list[Array], candidates: Array, out: Array) -> Array:
        own = x[self.table][candidates[:, self.table]]
        np.matmul(
            np.column_stack([-2 * own, np.ones(len(own), np.float32), np.sum(own**2, axis=1)]), self.points.T, out
        )
        for link in self.links:
            below = link.below.fill(x, candidates, np.empty((len(candidates), len(link.below.points)), np.float32))
            scratch = np.empty((2, len(link.pair_parent)), np.float32)
            _add_largest(out, below, link.row_key, link.pair_parent, link.pair_child, link.parent_key, scratch)
        return out


@dataclass(frozen=True)
class Link:
    """A bridge cut down to the rows in reach, with its keys numbered afresh."""

    below: Reach
    parent_key: Array
    pair_parent: Array
    pair_child: Array
    row_key: Array

    @classmethod
    def of(cls, branch: Branch, x: list[Array], parent_rows: Array) -> Link:
        parent_keys, parent_key = np.unique(branch.parent_key[parent_rows], return_inverse=True)
        pairs, pair_parent = branch.pairs.members(parent_keys)
        child_keys, pair_child = np.unique(branch.pair_key[pairs], return_inverse=True)
        rows, row_key = branch.rows.members(child_keys)
        # Unsigned, which spares the compiled loops a test for negative indices.
        numbers = (part.astype(np.uint32) for part in (parent_key, pair_parent, pair_child, row_key))
        return cls(Reach.of(branch.table, branch.below, x, rows), *numbers)


def _has_features(branch: Branch, x: list[Array]) -> bool:
    return x[branch.table].shape[1] > 0 or any(_has_features(below, x) for below in branch.below)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_largest(
    out: Array, below: Array, row_key: Array, pair_parent: Array, pair_child: Array, key: Array, scratch: Array
) -> None:
    by_child, by_parent = scratch[0], scratch[1]
    for candidate in range(len(out)):
        for pair in range(len(pair_parent)):
            by_child[pair_child[pair]] = by_parent[pair_parent[pair]] = 0
        for row in range(len(row_key)):
            by_child[row_key[row]] = max(by_child[row_key[row]], below[candidate, row])
        for pair in range(len(pair_parent)):
            by_parent[pair_parent[pair]] = max(by_parent[pair_parent[pair]], by_child[pair_child[pair]])
        for row in range(len(key)):
            out[candidate, row] += by_parent[key[row]]
