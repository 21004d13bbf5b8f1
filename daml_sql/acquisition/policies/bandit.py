"""What the cluster bandits share: draw from clusters, try the batch, keep it unless the score falls, pay rewards."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from daml_sql.acquisition.drawing import Queues
from daml_sql.acquisition.geometry import Distances
from daml_sql.acquisition.policies.base import NO_ROWS, Feedback, LearningPolicy
from daml_sql.acquisition.problem import Problem
from daml_sql.acquisition.scores import Bandit, Standings
from daml_sql.rows import Array


class BanditPolicy(LearningPolicy):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.queues = Queues(problem.clusters, problem.cluster_count)
        self.bandit = Bandit(problem.cluster_count, problem.settings.eta if self.is_adaptive else 0)
        self.scores: Array | None = None
        self._full_batch = 1

    @property
    def is_adaptive(self) -> bool:
        return self.problem.settings.adaptive

    @abstractmethod
    def counts(self, size: int) -> Array:
        """How many rows to draw from each cluster."""

    @abstractmethod
    def reward(self, batch: Array, gain: float) -> Standings:
        """Pay the round's rewards to the bandit. The batch is not yet kept."""

    def gain(self, scores: Array | float) -> Array:
        """The share of the starting error that k rows would remove at this rate.

        One batch's own gain shrinks with the batch, until exploration alone decides the scores.
        """
        return self.learner.gain(scores) * min(self.problem.k, len(self.problem.candidates)) / self._full_batch

    def propose(self, size: int) -> Array:
        self._full_batch = max(self._full_batch, size)
        return self.queues.draw(self.counts(size)) if self.queues.left.any() else NO_ROWS

    def review(self, batch: Array) -> Feedback:
        score = self.learner.attempt(batch)
        gain = float(self.gain(score))
        standings = self.reward(batch, gain)
        self.scores = standings.score
        if gain >= 0:
            self.learner.keep()
        else:
            self.queues.put_back(batch)
        return Feedback(score, gain >= 0, standings)

    def checkpoint(self) -> dict[str, Any]:
        return self.bandit.dump() | {"scores": None if self.scores is None else self.scores.tolist()}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.bandit.restore(checkpoint)
        self.scores = None if checkpoint["scores"] is None else np.array(checkpoint["scores"])


class OneClusterPolicy(BanditPolicy):
    """Each batch comes from the one cluster with the best score, and at first from the least like the training rows."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.patience = max(self.patience, 2 * problem.cluster_count)
        self.chosen = 0

    @cached_property
    def distances(self) -> Distances:
        problem = self.problem
        return Distances(problem.candidates.x, problem.clusters, problem.cluster_count, problem.train.x)

    def counts(self, size: int) -> Array:
        scores = self.distances.from_train if self.scores is None else self.scores
        self.chosen = int(np.where(self.queues.left > 0, scores, -np.inf).argmax())
        return size * self.is_chosen

    @property
    def is_chosen(self) -> Array:
        return np.arange(self.problem.cluster_count) == self.chosen
