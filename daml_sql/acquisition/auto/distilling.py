"""For any model: choose the rows whose labels pull it towards the teacher where the two disagree."""

from dataclasses import dataclass

import numpy as np

from daml_sql.acquisition.auto.selector import Picks, Predictor, Selector
from daml_sql.acquisition.auto.stand_in import StandIn
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.auto.teacher import Teacher
from daml_sql.acquisition.problem import Problem
from daml_sql.rows import Array

# Where another population helps: what a lesson about it counts for, and how often its rows are looked at.
STRANGER_RELEVANCE, STRANGER_WELCOME = 0.05, 0.15
FEW_RELEVANT = 0.5
# The say of the latest fit and of those before.
MEMORY = (3, 2, 1)
# For estimators that have no quick stand-in.
SLOW_ROUNDS = 8
# Totals over a run, which bound the time that a large k takes.
FITTED_ROWS, SHORTLISTED_ROWS = 55_000, 160_000
LEAST_CHOICE = 12
# Fewer rounds mean bigger batches, which overshoot unless they pull more gently.
BIG_BATCH_CAUTION = 0.7


@dataclass(frozen=True)
class Style:
    """The best label lies 1 / `caution` times as far from the student as the teacher does.

    `rounds`, `trees` and `bins` are for XGBoost's stand-in, which grows a tree for each output.
    """

    caution: float
    choice: int
    rounds: int
    trees: int
    bins: int


ONE_OUTPUT = Style(caution=0.5, choice=80, rounds=24, trees=40, bins=128)
MANY_OUTPUTS = Style(caution=0.2, choice=40, rounds=20, trees=20, bins=32)


class Distilling(Selector):
    def __init__(self, problem: Problem, study: Study, teacher: Teacher, aims: Array) -> None:
        self._candidates, self._study, self._aims = problem.candidates, study, aims
        self._targets = study.targets[study.own :]
        self.welcome = np.maximum(teacher.resemblance, STRANGER_WELCOME * teacher.strangers_help)
        self._relevance = np.maximum(teacher.resemblance**2, STRANGER_RELEVANCE * teacher.strangers_help)
        self._recent: list[Predictor] = []
        self._style = MANY_OUTPUTS if study.link.outputs > 1 else ONE_OUTPUT
        self.choice = int(np.clip(SHORTLISTED_ROWS // problem.k, LEAST_CHOICE, self._style.choice))
        self.student, self.rounds = problem.estimator, SLOW_ROUNDS
        if stand_in := StandIn.like(problem.estimator, study.link.classes, self._style.trees, self._style.bins):
            # With few relevant rows to choose from, each choice needs a fresher student.
            wanted = self._style.rounds * (1.5 if self._relevance.mean() < FEW_RELEVANT else 1)
            self.rounds = round(np.clip(FITTED_ROWS / (len(problem.train) + problem.k / 2), SLOW_ROUNDS, wanted))
            self.student = stand_in
        self._caution = self._style.caution * (1 + BIG_BATCH_CAUTION * max(1 - self.rounds / self._style.rounds, 0))

    def pick(self, shortlist: Array, size: int, model: Predictor, kept: Array) -> Picks:
        # Any one fit is partly luck, which the next will not repeat. What recent fits agree on is worth mending.
        self._recent = [model, *(each for each in self._recent if each is not model)][: len(MEMORY)]
        rows = self._candidates.take(shortlist)
        answers = [self._study.expectations(each.predict(rows)) for each in self._recent]
        predicted = np.average(answers, axis=0, weights=MEMORY[: len(answers)])
        pulls, gaps = self._targets[shortlist] - predicted, self._aims[shortlist] - predicted
        gains = (pulls * (2 * gaps - self._caution * pulls)).sum(axis=1)
        gains = np.minimum(gains, gains * self._relevance[shortlist])
        best = np.argsort(-gains, kind="stable")[:size]
        return Picks(shortlist[best], gains[best])
