"""Boosted trees for the many small fits of one run, where XGBoost would spend most of its time on empty bins."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from daml_sql.acquisition.auto.growing import NEVER, add_leaves, find_bins, find_leaves, grow, set_leaves
from daml_sql.rows import Array

BINNING_ROWS = 4000
WALKED_ROWS = 4096
# Bins are this much narrower at either end, where a few rows can decide a score.
TAIL_DETAIL = 0.85


@dataclass(frozen=True)
class Bins:
    """(columns, bins - 1) quantiles, with NaN for those that repeat. A missing value gets a bin below all others."""

    edges: Array

    @classmethod
    def fit(cls, x: Array, bins: int) -> Bins:
        ordered = np.sort(x[:: -(-len(x) // BINNING_ROWS)].T.astype(np.float32))
        known = np.count_nonzero(ordered == ordered, axis=1)[:, None]
        even = np.linspace(0, 1, bins - 1)
        places = even - TAIL_DETAIL * np.sin(2 * np.pi * even) / (2 * np.pi)
        edges = np.take_along_axis(ordered, np.rint(places * np.maximum(known - 1, 0)).astype(int), axis=1)
        edges[:, 1:][edges[:, 1:] == edges[:, :-1]] = np.nan
        edges[:, 0] = -np.inf
        return cls(np.ascontiguousarray(edges))

    def __call__(self, x: Array) -> Array:
        codes = np.empty(x.shape, np.uint8)
        find_bins(np.require(x, np.float32, ("C", "W")), self.edges, codes)
        return codes


@dataclass(frozen=True)
class Grove:
    """One row for each tree. `base` is the margin of each output before any tree."""

    features: Array
    cuts: Array
    values: Array
    base: Array

    def leaves(self, codes: Array, trees: slice = slice(None)) -> Array:
        """(trees, rows)"""
        features = self.features[trees]
        leaves = np.empty((len(features), len(codes)), np.uint16)
        find_leaves(codes, features, self.cuts[trees], leaves)
        return leaves

    def rounds(self, first: int, stop: int) -> Grove:
        """What those rounds add to the margins."""
        trees = slice(first * len(self.base), stop * len(self.base))
        return Grove(self.features[trees], self.cuts[trees], self.values[trees], 0 * self.base)

    def usage(self, columns: int) -> Array:
        """How much each column is split on. A split counts for more near the root, and in a tree of large steps."""
        level = np.maximum(np.arange(self.cuts.shape[1]), 1)
        counts = (self.cuts != NEVER) / 2 ** np.floor(np.log2(level)) * self.values.std(axis=1)[:, None]
        return np.bincount(self.features.ravel(), counts.ravel(), columns)

    def margins(self, codes: Array) -> Array:
        """(rows, outputs)"""
        parts: list[Array] = []
        for part in np.array_split(codes, 1 + len(codes) // WALKED_ROWS):
            parts.append(np.repeat(self.base[:, None], len(part), axis=1))
            add_leaves(self.leaves(part), self.values, parts[-1])
        return np.hstack(parts).T


@dataclass(frozen=True)
class Boosting:
    """XGBoost's method and its meaning of each setting. A round grows one tree for each output."""

    rounds: int
    rate: float
    depth: int = 6
    penalty: float = 1
    least_curvature: float = 1
    column_share: float = 1
    seed: int = 0

    def fit(self, codes: Array, targets: Array, weights: Array, classes: int) -> Grove:
        """`targets` is (rows, outputs)."""
        rng, (count, width), outputs = np.random.default_rng(self.seed), codes.shape, targets.shape[1]
        targets, weights = np.ascontiguousarray(targets.T, np.float32), weights.astype(np.float32)
        base = _base(targets, weights, classes)
        margins = np.repeat(base[:, None], count, axis=1)
        shape, bins = (self.rounds * outputs, 2**self.depth), int(codes.max()) + 1
        grove = Grove(np.zeros(shape, np.uint32), np.full(shape, NEVER, np.uint8), np.zeros(shape, np.float32), base)
        drawn = rng.permuted(np.tile(np.arange(width, dtype=np.uint32), (shape[0], 1)), axis=1)
        columns = np.sort(drawn[:, : math.ceil(width * self.column_share)])
        penalty, least, rate = float(self.penalty), float(self.least_curvature), float(self.rate)
        for tree in range(shape[0]):
            if not (output := tree % outputs):
                gradients, curvatures = _slopes(margins, targets, weights, classes)
            slopes = gradients[output], curvatures[output]
            grow(codes, *slopes, columns[tree], bins, penalty, least, grove.features[tree], grove.cuts[tree])
            leaves = grove.leaves(codes, slice(tree, tree + 1))[0]
            set_leaves(leaves, *slopes, penalty, rate, grove.values[tree], margins[output])
        return grove


def _base(targets: Array, weights: Array, classes: int) -> Array:
    mean = (targets @ weights / weights.sum()).astype(np.float32)
    if not classes:
        return mean
    mean = np.clip(mean, 1e-4, 1 - 1e-4)
    return np.log(mean / (1 - mean) if classes == 2 else mean)


def _slopes(margins: Array, targets: Array, weights: Array, classes: int) -> tuple[Array, Array]:
    """The loss's gradients and curvatures, as (outputs, rows)."""
    if not classes:
        return (margins - targets) * weights, weights[None]
    if classes == 2:
        chances = 1 / (1 + np.exp(np.minimum(-margins, 30)))
    else:
        chances = np.exp(np.maximum(margins - margins.max(axis=0), -30))
        chances /= chances.sum(axis=0)
    return (chances - targets) * weights, chances * (1 - chances) * (weights if classes == 2 else 2 * weights)
