"""Encoded rows: what estimators and selection methods work on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

Array = NDArray[Any]


@dataclass(frozen=True)
class Block:
    """The columns of `Rows.x` that one feature became."""

    name: str
    kind: Literal["number", "category", "time", "list", "image"]
    start: int
    stop: int
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Rows:
    """Features and labels.

    `x` is float32: numbers standardised, categories one-hot, NaN where missing. `y` holds class numbers below
    `classes`, or labels in their own units when `classes` is 0. `raw` holds the feature columns as the user has
    them, for estimators that do their own encoding.
    """

    x: Array
    y: Array
    classes: int
    layout: tuple[Block, ...] = ()
    weight: Array | None = None
    raw: pa.Table | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def weights(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    def take(self, index: Array) -> Rows:
        """The rows at the given positions, or where a mask is true."""
        index = np.flatnonzero(index) if index.dtype == bool else index
        return replace(
            self,
            x=self.x[index],
            y=self.y[index],
            weight=None if self.weight is None else self.weight[index],
            raw=None if self.raw is None else self.raw.take(index),
        )

    def __add__(self, other: Rows) -> Rows:
        import pyarrow as pa

        unweighted = self.weight is None and other.weight is None
        return replace(
            self,
            x=np.concatenate([self.x, other.x]),
            y=np.concatenate([self.y, other.y]),
            weight=None if unweighted else np.concatenate([self.weights, other.weights]),
            raw=None if self.raw is None else pa.concat_tables([self.raw, other.raw], promote_options="permissive"),
        )
