"""`ias`: Algorithm 2 of Wang et al., "Optimizing Data Acquisition to Enhance Machine Learning Performance"."""

import numpy as np

from daml_sql.acquisition.policies.bandit import OneClusterPolicy
from daml_sql.acquisition.scores import Standings, adaptive_exploration, ucb_exploration
from daml_sql.rows import Array


class Ias(OneClusterPolicy):
    def reward(self, batch: Array, gain: float) -> Standings:
        rewards, gamma = np.where(self.is_chosen, gain, np.nan), self.problem.settings.gamma
        self.bandit.record(rewards)
        if not self.is_adaptive:
            return self.bandit.standings(rewards, ucb_exploration(self.bandit.visits, gamma))
        distances = self.distances.from_cluster(self.chosen)
        return self.bandit.standings(rewards, adaptive_exploration(self.bandit.visits, distances, gamma))
