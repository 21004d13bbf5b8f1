"""What the loop asks of a method, and the bookkeeping that the paper's methods share."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from daml_sql.acquisition.learners import make_learner
from daml_sql.acquisition.problem import Problem
from daml_sql.acquisition.scores import Standings
from daml_sql.lookup import look_up
from daml_sql.rows import Array

METHODS = {
    "auto": "acquisition.auto.policy:Auto",
    "ias": "acquisition.policies.ias:Ias",
    "ias_ams": "acquisition.policies.ias_ams:IasAms",
    "mab": "acquisition.policies.mab:Mab",
    "dqn": "acquisition.policies.dqn:Dqn",
    "nn": "acquisition.policies.neighbours:Neighbours",
    "random": "acquisition.policies.uniform:Uniform",
}


@dataclass(frozen=True)
class Feedback:
    """How a round went. `score` is the score with its batch, kept or not."""

    score: float
    accepted: bool
    standings: Standings | None = None


@dataclass(frozen=True)
class Verdict:
    """How a run went. `rows` may leave out rows that a round accepted; `score_random` is for as many random rows."""

    rows: Array
    score_before: float
    score_after: float
    score_random: float


class Policy(ABC):
    """Batches are positions in `problem.candidates`. A row that was accepted is never proposed again."""

    # Whether the pool is clustered for it. If not, every candidate is in cluster 0.
    uses_clusters: ClassVar[bool] = True
    # Whether it gets more candidates like the user's rows than a uniform sample holds.
    focuses: ClassVar[bool] = False
    # The batch size is k over this, unless an option sets it.
    default_rounds: int = 20
    # How many rounds in a row may be rejected before more rows count as harmful.
    patience: int = 20

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def propose(self, size: int) -> Array:
        """The next batch, of at most `size` rows. An empty one ends the run."""

    @abstractmethod
    def review(self, batch: Array) -> Feedback:
        """Learn from the batch just proposed, and keep it or roll it back."""

    @abstractmethod
    def conclude(self, kept: Array) -> Verdict: ...

    def checkpoint(self) -> dict[str, Any]:
        """JSON for `restore`. A resumed run finds the earlier rows in `problem.train`."""
        return {}

    def restore(self, checkpoint: dict[str, Any]) -> None:  # noqa: B027
        """Continue from an earlier run's checkpoint."""


class LearningPolicy(Policy):
    """Scores each batch on the validation rows, with the online head or by retraining."""

    can_learn_online: ClassVar[bool] = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.learner = make_learner(problem, problem.settings.online and self.can_learn_online)
        self._untouched = copy.copy(self.learner)

    def review(self, batch: Array) -> Feedback:
        """The baselines keep every batch."""
        score = self.learner.attempt(batch)
        self.learner.keep()
        return Feedback(score, True)

    def conclude(self, kept: Array) -> Verdict:
        start = self.learner.start
        drawn = self.problem.random_rows(len(kept))
        return Verdict(kept, start, self.learner.score, self._untouched.attempt(drawn) if len(kept) else start)


def find_policy(method: str) -> type[Policy]:
    return look_up("method", method, METHODS | {"all": "acquisition.policies.uniform:Uniform"})


NO_ROWS: Array = np.zeros(0, np.int64)
