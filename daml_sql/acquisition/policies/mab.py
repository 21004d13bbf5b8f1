"""`mab`: CTS (Chai et al., 2022), the bandit that IAS improves on. It retrains each round and scores by UCB."""

import numpy as np

from daml_sql.acquisition.policies.bandit import OneClusterPolicy
from daml_sql.acquisition.scores import Standings, ucb_exploration
from daml_sql.rows import Array

# A reward fades to nothing at this share of the distance to the farthest cluster.
REACH = 0.5


class Mab(OneClusterPolicy):
    can_learn_online = False

    @property
    def is_adaptive(self) -> bool:
        return False

    def reward(self, batch: Array, gain: float) -> Standings:
        between = self.distances.from_cluster(self.chosen)
        nearness = 1 - between / (REACH * between.max() or 1)
        rewards = np.where(nearness > 0, gain * nearness, np.nan)
        self.bandit.record(rewards)
        return self.bandit.standings(rewards, ucb_exploration(self.bandit.visits, self.problem.settings.gamma))
