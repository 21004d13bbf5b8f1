"""How promising each cluster is: Equations 4 to 14 of the IAS paper (Wang et al., PVLDB 17(6), 2024)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daml_sql.rows import Array


@dataclass(frozen=True)
class Standings:
    """One value per cluster after a round. `reward` is NaN for a cluster that earned none."""

    reward: Array
    exploitation: Array
    exploration: Array
    forgetting: Array

    @property
    def score(self) -> Array:
        return self.exploitation + self.exploration


class Bandit:
    """Each cluster's mean reward under adaptive forgetting. With `eta` = 0 nothing is forgotten."""

    def __init__(self, clusters: int, eta: float) -> None:
        self.eta = eta
        # Equation 6's m and w as of each cluster's last visit, and their derivatives in the forgetting factor.
        self.m, self.w, self.dm, self.dw = np.zeros((4, clusters))
        self.forgetting = np.ones(clusters)
        self.visits = np.zeros((0, clusters), bool)

    @property
    def round(self) -> int:
        return len(self.visits)

    @property
    def mean(self) -> Array:
        return _ratio(self.m, self.w)

    def record(self, rewards: Array) -> None:
        """Close a round. Clusters whose reward is NaN were not visited."""
        visited = ~np.isnan(rewards)
        discount, factor, mean = self._discount(), self.forgetting, self.mean
        m, w = discount * self.m, discount * self.w
        slope = 2 * (mean - rewards) * _ratio(self.dm - self.dw * mean, w)
        updated = (
            factor * m + rewards,  # Equation 6
            factor * w + 1,
            factor * self.dm + m,
            factor * self.dw + w,
            np.clip(factor - self.eta * slope, 0, 1),  # Equation 7
        )
        state = np.where(visited, updated, (self.m, self.w, self.dm, self.dw, factor))
        self.m, self.w, self.dm, self.dw, self.forgetting = state
        self.visits = np.vstack([self.visits, visited])

    def _discount(self) -> Array:
        """Equation 8, as of the last closed round. It scales m and w alike, so it leaves the mean as it was."""
        if not (self.eta and self.round):
            return np.ones(len(self.m))
        idle = self.visits[::-1].argmax(axis=0)
        return np.where(idle > 0, idle / len(self.m) * self.forgetting, 1)

    def standings(self, rewards: Array, exploration: Array) -> Standings:
        return Standings(rewards, self.mean, exploration, self.forgetting)

    def dump(self) -> dict[str, Any]:
        state = np.array([self.m, self.w, self.dm, self.dw, self.forgetting])
        return {"state": state.tolist(), "visits": [np.flatnonzero(visited).tolist() for visited in self.visits]}

    def restore(self, saved: dict[str, Any]) -> None:
        self.m, self.w, self.dm, self.dw, self.forgetting = np.array(saved["state"])
        self.visits = np.zeros((len(saved["visits"]), len(self.m)), bool)
        for visited, clusters in zip(self.visits, saved["visits"], strict=True):
            visited[clusters] = True


def ucb_exploration(visits: Array, gamma: float) -> Array:
    """Equation 4, from the (rounds, clusters) mask of visits."""
    counts = visits.sum(axis=0)
    return gamma * np.sqrt(2 * np.log(max(counts.sum(), 1)) / (counts + 1))


def adaptive_exploration(visits: Array, distances: Array, gamma: float) -> Array:
    """Equations 9 and 10. `distances` are from the cluster just chosen, whose own is zero."""
    rounds = len(visits)
    weighted = np.arange(rounds, 0, -1) / rounds @ visits
    return (gamma + _ratio(distances, distances.max())) * np.sqrt(2 * np.log(rounds) / (weighted + 1))


def share_exploration(drawn: Array, sizes: Array, gamma: float) -> Array:
    """Equation 14, from the rows that the round drew from each cluster and each cluster's size."""
    explored = _ratio(drawn, sizes)
    return gamma * np.sqrt(2 * np.log(explored.sum() + 1) / (explored + 1))


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
