"""Each cluster's share of the shortlist: its weight of sound rows like the user's, tilted by what it has earned."""

import numpy as np

from daml_sql.acquisition.auto.selector import Picks
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.auto.teacher import Teacher
from daml_sql.acquisition.problem import Problem
from daml_sql.acquisition.scores import Bandit, Standings, share_exploration
from daml_sql.rows import Array

LEAST_TRUST = 0.1
# Copies, and rows unlike the user's, come last.
LEAST_RESEMBLANCE, LAST_RESORT = 0.05, 1e-6
# An average cluster scores 1.
TILT = (0.5, 2.0)
# Rows of a rejected batch come up again, but later.
SECOND_CHANCE = 0.1


class Shares:
    def __init__(self, problem: Problem, study: Study, teacher: Teacher, welcome: Array) -> None:
        alike = welcome * study.counts[study.own :]
        alike = np.where(alike < LEAST_RESEMBLANCE, LAST_RESORT * (alike + LAST_RESORT), alike)
        # A candidate of weight zero is never offered.
        self._problem, self._weights = problem, alike * teacher.trust * (teacher.trust >= LEAST_TRUST)
        self.bandit = Bandit(problem.cluster_count, problem.settings.eta if problem.settings.adaptive else 0)
        self._offered: Array = np.zeros(problem.cluster_count)
        self._exploration: Array = np.zeros(problem.cluster_count)

    @property
    def left(self) -> int:
        return int(np.count_nonzero(self._weights))

    def shortlist(self, least: int, most: int) -> Array:
        """Candidates in random order. Unless that leaves too few, none is likelier to be there than its weight."""
        problem, rows = self._problem, np.flatnonzero(self._weights)
        scores = np.where(self.bandit.w > 0, self.bandit.mean + self._exploration, 1)
        draws = problem.rng.random(len(rows)) / self._weights[rows]
        tilts = np.where(draws < 1, np.clip(scores, *TILT)[problem.clusters[rows]], TILT[0])
        size = max(min(most, int((draws < 1).sum())), least)
        drawn = np.argpartition(draws / tilts, size - 1)[:size]
        shortlist = problem.rng.permutation(rows[np.sort(drawn)])
        self._offered = np.bincount(problem.clusters[shortlist], minlength=problem.cluster_count)
        return shortlist

    def settle(self, picks: Picks, accepted: bool) -> Standings:
        """Pay each cluster its part of the batch's Shapley value, over its part of the shortlist."""
        problem, clusters = self._problem, self._problem.clusters[picks.rows]
        self._weights[picks.rows] *= 0 if accepted else SECOND_CHANCE
        values = np.bincount(clusters, picks.values, problem.cluster_count) / (np.abs(picks.values).sum() or 1)
        parts = np.where(self._offered > 0, self._offered / self._offered.sum(), np.nan)
        rewards = (values if accepted else -np.abs(values)) / parts
        self.bandit.record(rewards)
        drawn = np.bincount(clusters, minlength=problem.cluster_count)
        self._exploration = share_exploration(drawn, problem.cluster_sizes, problem.settings.gamma)
        return self.bandit.standings(rewards, self._exploration)
