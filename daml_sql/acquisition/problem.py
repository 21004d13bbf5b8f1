"""Everything a policy is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from daml_sql.models.base import Estimator, Model
from daml_sql.models.metrics import Metric
from daml_sql.rows import Array, Rows
from daml_sql.workers import Workers


@dataclass(frozen=True)
class Settings:
    """The options of `acquire` that steer the loop."""

    batch_size: int | None
    rounds: int | None
    online: bool
    adaptive: bool
    alpha: float
    beta: float
    l1: float
    eta: float
    gamma: float


@dataclass(frozen=True)
class Problem:
    """Choose `k` of the `candidates`, which come in random order. `clusters` gives each one's cluster.

    `cluster_sizes` counts rows of the whole pool. `fit_start` gives `model` where it may be stored already.
    `is_uniform` marks the candidates that are a fair sample, if not all are. `is_kin` marks those that have the user's
    values in the columns where the user has just one, if many have not.
    """

    train: Rows
    validation: Rows
    candidates: Rows
    clusters: Array
    cluster_sizes: Array
    k: int
    estimator: Estimator
    metric: Metric
    settings: Settings
    rng: np.random.Generator
    is_uniform: Array | None = None
    is_kin: Array | None = None
    fit_start: Callable[[], Model] | None = None
    workers: Workers = field(default_factory=Workers)
    # Also where an interrupt takes effect, so long work calls it often.
    progress: Callable[..., None] = lambda *_: None

    def __getstate__(self) -> dict[str, Any]:
        """What a task in another process gets: nothing that is tied to the caller's connection."""
        fitted = {"model": self.model} if self.fit_start else {}
        return vars(self) | fitted | {"fit_start": None, "progress": lambda *_: None}

    @property
    def cluster_count(self) -> int:
        return len(self.cluster_sizes)

    @cached_property
    def model(self) -> Model:
        """The estimator fitted on `train`."""
        return self.fit_start() if self.fit_start else self.estimator.fit(self.train)

    def random_rows(self, count: int) -> Array:
        """Candidates as a uniform draw from the pool would give them."""
        order = self.rng.permutation(len(self.candidates))
        return (order if self.is_uniform is None else order[self.is_uniform[order]])[:count]

    def score(self, model: Model) -> float:
        return self.metric.score(model.predict(self.validation), self.validation)
