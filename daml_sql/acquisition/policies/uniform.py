"""`random`: rows drawn uniformly from the pool."""

import numpy as np

from daml_sql.acquisition.policies.base import LearningPolicy
from daml_sql.acquisition.problem import Problem
from daml_sql.rows import Array


class Uniform(LearningPolicy):
    uses_clusters = False

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._waiting = np.arange(len(problem.candidates))

    def propose(self, size: int) -> Array:
        batch, self._waiting = self._waiting[:size], self._waiting[size:]
        return batch
