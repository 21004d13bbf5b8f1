"""What a coreset method is given, and what it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from daml_sql.acquisition.drawing import apportion
from daml_sql.joins.counts import Counts
from daml_sql.lookup import look_up
from daml_sql.models.base import Estimator
from daml_sql.rows import Array, Rows

METHODS = {
    "auto": "coresets.auto:Auto",
    "recon": "coresets.recon:Recon",
    "sample_join": "coresets.sample_join:SampleJoin",
    "join_coreset": "coresets.join_coreset:JoinCoreset",
    "coreset_join": "coresets.coreset_join:CoresetJoin",
}
LABEL_BINS = 20


@dataclass(frozen=True)
class Tables:
    """A join, table by table: each table's features, and each root row's label and count of labelled joined rows."""

    counts: Counts
    x: list[Array]
    y: Array
    weight: Array


@dataclass(frozen=True)
class Problem:
    """`rows` is a sample of the join in random order, weighted by how many rows each stands for.

    `joined` says where each came from. `tables` reads the whole join, unless it was streamed or a feature spans tables.
    """

    rows: Rows
    joined: Array
    tables: Callable[[], Tables | None]
    estimator: Estimator
    rng: np.random.Generator
    progress: Callable[[str, float, float], None]


@dataclass(frozen=True)
class Selection:
    """Joined rows, as a row number for each table, and positive weights on any scale."""

    joined: Array
    weight: Array


class Method(ABC):
    """Made once for a problem, so that several sizes can share its preparation."""

    # The sample that the method works from: at least so many rows, and so many for each row chosen.
    sample_rows: ClassVar[int] = 20_000
    sample_rows_per_row: ClassVar[int] = 2

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows, self.rng = problem, problem.rows, problem.rng

    @classmethod
    def for_estimator(cls, estimator: Estimator) -> type[Method]:
        return cls

    @abstractmethod
    def select(self, k: int) -> Selection:
        """At most k rows, with every class among them. k is at least the number of classes."""

    def sampled(self, chosen: Array, weight: Array) -> Selection:
        return Selection(self.problem.joined[chosen], weight)


def find_method(name: str, estimator: Estimator) -> type[Method]:
    return look_up("method", name, METHODS).for_estimator(estimator)


def class_of(rows: Rows) -> Array:
    """A regression's rows are all of one class."""
    return rows.y if rows.classes else np.zeros(len(rows), np.int64)


def rescale_groups(weight: Array, group: Array, totals: Array) -> Array:
    """The weights, scaled within each group so that they add up to its total."""
    return weight * totals[group] / np.bincount(group, weight)[group]


def quantile_bins(values: Array, weight: Array, bins: int) -> Array:
    """Numbers from 0 for at most `bins` ranges of about equal weight."""
    edges = np.quantile(values, np.arange(1, bins) / bins, weights=weight, method="inverted_cdf")
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def share_out(k: int, sizes: Array, supply: Array) -> Array:
    """Rows for each group: one, and the rest in proportion to size, as far as its supply goes."""
    first = np.minimum(supply, 1)
    return first + apportion(sizes, k - first.sum(), supply - first)
