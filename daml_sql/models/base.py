"""What every estimator provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from daml_sql.errors import DamlError
from daml_sql.models.device import Library
from daml_sql.reading import Reading
from daml_sql.rows import Array, Rows

# With the paper's alpha and L1, a head barely moves on much shorter features, and overshoots on much longer ones.
FEATURE_NORM = 4


@dataclass(frozen=True)
class Link:
    """Turns margins into predictions: one logit for two classes, one per class for more, or a standardised value."""

    classes: int
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, rows: Rows) -> Link:
        if rows.classes:
            return cls(rows.classes)
        return cls(0, float(rows.y.mean()), float(rows.y.std()) or 1.0)

    @property
    def outputs(self) -> int:
        return self.classes if self.classes > 2 else 1

    def targets(self, y: Array) -> Array:
        """Labels as a model is fitted to them."""
        return y.astype(float) if self.classes else (y - self.centre) / self.scale

    def predictions(self, margins: Array) -> Array:
        """From (..., rows, outputs) to values (..., rows) or probabilities (..., rows, classes)."""
        if not self.classes:
            return margins[..., 0].astype(float) * self.scale + self.centre
        if self.classes == 2:
            positive = 1 / (1 + np.exp(-np.clip(margins.astype(float), -35, 35)))
            return np.concatenate([1 - positive, positive], axis=-1)
        odds = np.exp(margins - margins.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def dump(self) -> Array:
        return np.array([self.classes, self.centre, self.scale])

    @classmethod
    def load(cls, values: Array) -> Link:
        return cls(int(values[0]), float(values[1]), float(values[2]))


@dataclass(frozen=True)
class Embedding:
    """Rows as a model's linear head sees them, with the margins that the trained head gives.

    Either `features` is dense, and each column has a weight for each output; or `leaves` holds one leaf number
    below `leaf_count` per tree, and tree t adds its leaf's weight to output t modulo the number of outputs.
    """

    margins: Array
    features: Array | None = None
    leaves: Array | None = None
    leaf_count: int = 0

    def __len__(self) -> int:
        return len(self.margins)

    def take(self, index: Array) -> Embedding:
        features, leaves = (None if part is None else part[index] for part in (self.features, self.leaves))
        return Embedding(self.margins[index], features, leaves, self.leaf_count)


def dense_embedding(margins: Array, features: Array) -> Embedding:
    """From features whose usual length is 1. A last column of ones is for the intercept."""
    return Embedding(margins, np.column_stack([FEATURE_NORM * features, np.ones(len(features))]).astype(np.float32))


class Model(ABC):
    """A fitted estimator."""

    @abstractmethod
    def predict(self, rows: Rows) -> Array:
        """A value per row, or a probability per row and class, whether or not training saw the class."""

    @abstractmethod
    def dump(self) -> dict[str, Array]:
        """The model as plain arrays, for `Estimator.load`."""


class HeadedModel(Model):
    """A fixed embedding with a linear head, which is what online updates need."""

    link: Link

    @abstractmethod
    def embed(self, rows: Rows) -> Embedding: ...

    def margins(self, rows: Rows) -> Array:
        return self.embed(rows).margins

    def predict(self, rows: Rows) -> Array:
        return self.link.predictions(self.margins(rows))


@dataclass(frozen=True)
class Estimator(ABC):
    """A model family with its settings. The same rows always give the same model."""

    params: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    device: str = "cpu"

    name: ClassVar[str]
    # Whether fitting and predicting read `Rows.raw`.
    needs_raw: ClassVar[bool] = False
    # What `device` 'cuda' needs: the library that fits or, for a model fitted on the CPU, the one that scores heads.
    gpu_library: ClassVar[Library] = "torch"

    @property
    def reading(self) -> Reading:
        return Reading(raw=self.needs_raw)

    def start(self, rows: Rows) -> Model:
        """The model that the user has, given the rows it was trained on."""
        return self.fit(rows)

    def fit(self, rows: Rows) -> Model:
        try:
            return self._fit(rows)
        except DamlError:
            raise
        except Exception as error:
            raise DamlError(f"the {self.name} estimator failed to fit: {error}") from error

    @abstractmethod
    def _fit(self, rows: Rows) -> Model: ...

    @abstractmethod
    def load(self, arrays: Mapping[str, Array]) -> Model: ...

    def check_params(self, valid: Collection[str]) -> None:
        if unknown := sorted(set(self.params) - set(valid)):
            raise DamlError(f"params: {self.name} has no setting {unknown[0]!r}; it has {', '.join(sorted(valid))}")


def bounded(x: Array) -> Array:
    """Features with missing values at the median and outliers pulled in, so that no single cell decides a fit."""
    clipped = np.clip(x, -5, 5)
    np.copyto(clipped, 0, where=np.isnan(clipped))
    return clipped
