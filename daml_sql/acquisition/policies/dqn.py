"""`dqn`: CTS with a small Q-network in place of UCB. It retrains the model each round."""

from typing import Any

import numpy as np
from sklearn.neural_network import MLPRegressor

from daml_sql.acquisition.policies.bandit import OneClusterPolicy
from daml_sql.acquisition.problem import Problem
from daml_sql.acquisition.scores import Standings
from daml_sql.rows import Array

DISCOUNT = 0.5
REPLAYS = 20
MEMORY = 200
MIN_EPSILON = 0.1


class Dqn(OneClusterPolicy):
    can_learn_online = False

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        seed = int(problem.rng.integers(2**31))
        self._network = MLPRegressor(hidden_layer_sizes=(32,), learning_rate_init=0.01, random_state=seed)
        # Each round's action, its reward, and the actions open afterwards.
        self._memory: list[tuple[Array, float, Array]] = []

    @property
    def is_adaptive(self) -> bool:
        return False

    def reward(self, batch: Array, gain: float) -> Standings:
        action, rewards = self._actions()[self.chosen], np.where(self.is_chosen, gain, np.nan)
        self.bandit.record(rewards)
        self._memory = [*self._memory[-MEMORY:], (action, gain, self._actions())]
        values = self._replay()
        # Epsilon-greedy: now and then a random cluster gets a bonus that puts it first.
        rng, exploration = self.problem.rng, np.zeros(len(values))
        if rng.random() < max(MIN_EPSILON, self.bandit.round**-0.5):
            exploration[rng.integers(len(values))] = np.ptp(values) + 1e-6
        return Standings(rewards, values, exploration, self.bandit.forgetting)

    def _actions(self) -> Array:
        """What the network sees of each cluster, and of the training set as the rounds change it."""
        visits, mean = self.bandit.visits, self.bandit.mean
        drawn = visits.sum(axis=0) / max(len(visits), 1)
        from_drawn = sum(
            drawn[cluster] * self.distances.from_cluster(int(cluster)) for cluster in np.flatnonzero(drawn)
        )
        seen = (self.distances.from_train, from_drawn + np.zeros(len(mean)), self.problem.cluster_sizes, drawn, mean)
        progress = np.full(len(mean), len(visits) / (len(visits) + 10))
        return np.column_stack([*(values / (np.abs(values).max() or 1) for values in seen), progress])

    def _replay(self) -> Array:
        """Fit the network to all that it remembers, and return each cluster's value."""
        actions, gains, later = (np.array(part) for part in zip(*self._memory, strict=True))
        scale = np.abs(gains).max() or 1
        targets = gains / scale
        if hasattr(self._network, "coefs_"):
            ahead = self._network.predict(later.reshape(-1, later.shape[2])).reshape(len(later), -1)
            targets = targets + DISCOUNT * ahead.max(axis=1)
        for _ in range(REPLAYS):
            self._network.partial_fit(actions, targets)
        return self._network.predict(later[-1]) * scale

    def checkpoint(self) -> dict[str, Any]:
        memory = [(action.tolist(), gain, later.tolist()) for action, gain, later in self._memory]
        return super().checkpoint() | {"memory": memory}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        super().restore(checkpoint)
        self._memory = [(np.array(action), gain, np.array(later)) for action, gain, later in checkpoint["memory"]]
