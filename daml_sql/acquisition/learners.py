"""The model under enrichment: it tries a batch, scores it on the validation rows, and keeps or forgets it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from daml_sql.acquisition.problem import Problem
from daml_sql.models.base import Embedding, HeadedModel
from daml_sql.models.device import head_device
from daml_sql.rows import Array, Rows

# Shapley rewards only rank clusters, which a part of a large validation set does as well as all of it.
COALITION_VALIDATION_ROWS = 4000
COALITION_CELLS = 8_000_000
DEVICE_COALITION_CELLS = 100_000_000


class Learner(ABC):
    """`start` is the score before any batch, and `score` the score with every batch kept so far."""

    def __init__(self, problem: Problem, start: float) -> None:
        self.problem, self.start, self.score = problem, start, start

    @abstractmethod
    def attempt(self, batch: Array) -> float:
        """The score with these candidates added. Nothing changes until `keep`."""

    @abstractmethod
    def keep(self) -> None:
        """Keep the last attempt."""

    @abstractmethod
    def coalition_scores(self, batch: Array, members: Array) -> Array:
        """The score with each part of the batch added, for each row of the (coalitions, batch) mask."""

    def gain(self, scores: Array | float) -> Array:
        """Improvement as a share of the starting error: free of the metric's units, and higher is better."""
        error = self.problem.metric.error
        return np.asarray((error(self.score) - error(scores)) / max(error(self.start), 1e-9))  # type: ignore[arg-type]


class Refitting(Learner):
    """Retrains from scratch, as CTS does."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.score(problem.model))
        self._rows = problem.train

    def attempt(self, batch: Array) -> float:
        self._attempt = (self._rows + self.problem.candidates.take(batch), self._score_with(batch))
        return self._attempt[1]

    def keep(self) -> None:
        self._rows, self.score = self._attempt

    def coalition_scores(self, batch: Array, members: Array) -> Array:
        return np.array(self.problem.workers.map(self._score_with, [batch[inside] for inside in members]))

    def _score_with(self, batch: Array) -> float:
        self.problem.progress("Retraining")
        if not len(batch):
            return self.score
        return self.problem.score(self.problem.estimator.fit(self._rows + self.problem.candidates.take(batch)))


class Online(Learner):
    """Updates the head with FTRL. The validation rows are embedded once."""

    def __init__(self, problem: Problem, model: HeadedModel) -> None:
        from daml_sql.models.ftrl import Ftrl

        self._model, settings = model, problem.settings
        train, self._validation = model.embed(problem.train), model.embed(problem.validation)
        self._head = Ftrl.start(model.link, train, problem.train.y, settings.alpha, settings.beta, settings.l1)
        self._embedded: tuple[Array, Embedding] | None = None
        cells = sum(part.size for part in (self._validation.features, self._validation.leaves) if part is not None)
        self._device = head_device(problem.estimator.device, cells)
        self._predict = self._predictor(self._validation)
        super().__init__(problem, problem.metric.score(self._predict(self._head)[0], problem.validation))

    def attempt(self, batch: Array) -> float:
        head = self._head.updated(self._embed(batch), self.problem.candidates.y[batch])
        self._attempt = (head, self.problem.metric.score(self._predict(head)[0], self.problem.validation))
        return self._attempt[1]

    def keep(self) -> None:
        self._head, self.score = self._attempt

    def coalition_scores(self, batch: Array, members: Array) -> Array:
        embedded, y = self._embed(batch), self.problem.candidates.y[batch]
        predict, rows = self._coalition_validation

        def score(part: Array) -> list[float]:
            self.problem.progress("Valuing clusters")
            predictions = predict(self._head.updated(embedded, y, part))
            return [self.problem.metric.score(predicted, rows) for predicted in predictions]

        cells = max(len(rows) * self._model.link.outputs, self._head.z.size)
        size = max(1, DEVICE_COALITION_CELLS // cells if self._device else min(COALITION_CELLS // cells, 32))
        parts = np.array_split(members, -(-len(members) // size))
        return np.concatenate(self.problem.workers.map(score, parts))

    @cached_property
    def _coalition_validation(self) -> tuple[Callable[[Any], Array], Rows]:
        index = np.arange(min(len(self._validation), COALITION_VALIDATION_ROWS))
        return self._predictor(self._validation.take(index)), self.problem.validation.take(index)

    def _predictor(self, rows: Embedding) -> Callable[[Any], Array]:
        """From heads to their predictions for rows that, on a device, stay there between rounds."""
        if self._device is None:
            return lambda heads: heads.predict(rows)
        from daml_sql.models.resident import Resident

        return Resident(rows, self._device).predict

    def _embed(self, batch: Array) -> Embedding:
        if self._embedded is None or self._embedded[0] is not batch:
            self._embedded = (batch, self._model.embed(self.problem.candidates.take(batch)))
        return self._embedded[1]


def make_learner(problem: Problem, online: bool) -> Learner:
    """A model with no linear head can only be refitted."""
    if online and isinstance(problem.model, HeadedModel):
        return Online(problem, problem.model)
    return Refitting(problem)
