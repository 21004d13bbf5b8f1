"""`ias_ams`: Algorithm 3 of the IAS paper. Every cluster has a share of each batch, and earns its Shapley value."""

import numpy as np

from daml_sql.acquisition.drawing import apportion
from daml_sql.acquisition.learners import Refitting
from daml_sql.acquisition.policies.bandit import BanditPolicy
from daml_sql.acquisition.scores import Standings, share_exploration, ucb_exploration
from daml_sql.acquisition.shapley import along_one_order, shapley
from daml_sql.rows import Array

# A score can be negative, and a share cannot: each is at least this part of the largest.
SCORE_FLOOR = 0.01


class IasAms(BanditPolicy):
    def counts(self, size: int) -> Array:
        scores = np.ones(self.problem.cluster_count) if self.scores is None else self.scores
        scores = scores if scores.max() > 0 else scores - scores.min()
        return apportion(np.maximum(scores, SCORE_FLOOR * scores.max() or 1), size, self.queues.left)

    def reward(self, batch: Array, gain: float) -> Standings:
        problem, clusters = self.problem, self.problem.clusters[batch]
        players, player_of_row = np.unique(clusters, return_inverse=True)

        def utility(coalitions: Array) -> Array:
            return self.gain(self.learner.coalition_scores(batch, coalitions[:, player_of_row]))

        rewards = np.full(problem.cluster_count, np.nan)
        if len(players) == 1:
            rewards[players] = gain
        elif isinstance(self.learner, Refitting):  # each coalition costs a whole fit
            rewards[players] = along_one_order(utility, len(players), problem.rng)
        else:
            rewards[players] = shapley(utility, len(players), problem.rng).values
        self.bandit.record(rewards)
        if not self.is_adaptive:
            return self.bandit.standings(rewards, ucb_exploration(self.bandit.visits, problem.settings.gamma))
        drawn = np.bincount(clusters, minlength=problem.cluster_count)
        return self.bandit.standings(rewards, share_exploration(drawn, problem.cluster_sizes, problem.settings.gamma))
