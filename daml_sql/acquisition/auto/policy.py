"""`auto`: each round draws a shortlist from the clusters, picks the rows that teach most, and refits the student."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daml_sql.acquisition.auto.aims import aim
from daml_sql.acquisition.auto.distilling import Distilling
from daml_sql.acquisition.auto.harm import Guard
from daml_sql.acquisition.auto.matching import Matching, can_match
from daml_sql.acquisition.auto.selector import Predictor, Selector, Student
from daml_sql.acquisition.auto.shares import Shares
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.auto.teacher import Teacher
from daml_sql.acquisition.policies.base import NO_ROWS, Feedback, Policy, Verdict
from daml_sql.acquisition.problem import Problem
from daml_sql.rows import Array, Rows
from daml_sql.splitting import hold_out

AUDIT_ONE_IN = 3
FEWEST_TO_SPLIT = 30
DOUBTFUL = 0.15


@dataclass(frozen=True)
class Stage:
    """The student once it has the `kept` candidates, and its score on the steering rows."""

    kept: Array
    model: Predictor
    score: float


class Auto(Policy):
    focuses = True
    patience = 3

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        # Fitted first, so that the estimator itself reports a bad setting.
        self._users_model = problem.model
        steering, self._audit = _split(problem.validation)
        # With too few validation rows to share, rounds are scored on them all, but none is rejected.
        self._scored = steering if len(steering) else self._audit
        study = Study.make(problem.train + steering, problem.candidates)
        teacher = Teacher.fit(problem, study)
        aims = aim(problem, study, teacher)
        self._selector: Selector = (Matching if can_match(problem, study) else Distilling)(
            problem, study, teacher, aims
        )
        self.default_rounds = self._selector.rounds
        self._shares = Shares(problem, study, teacher, self._selector.welcome)
        self._guard = Guard(problem, study, teacher, aims, steering)
        self._soundness = teacher.resemblance * teacher.trust
        self._start = self._now = self._best = self._stage(self._selector.student, NO_ROWS)
        self._was_rejected = False

    def propose(self, size: int) -> Array:
        if not (size := min(size, self._shares.left)):
            return NO_ROWS
        shortlist = self._shares.shortlist(size, self._selector.choice * size)
        self._picks = self._selector.pick(shortlist, size, self._now.model, self._now.kept)
        return self._picks.rows

    def review(self, batch: Array) -> Feedback:
        tried, error = self._stage(self._selector.student, np.append(self._now.kept, batch)), self.problem.metric.error
        # The best round is partly a lucky one, so only a batch of doubtful rows is held to its standard.
        standard = self._best if self._soundness[batch].mean() < DOUBTFUL else self._start
        self._was_rejected = self._guard.is_harmed(tried.model, standard.model)
        if not self._was_rejected:
            self._now = tried
            self._best = min(self._best, tried, key=lambda stage: error(stage.score))
        return Feedback(tried.score, not self._was_rejected, self._shares.settle(self._picks, not self._was_rejected))

    def conclude(self, kept: Array) -> Verdict:
        """A run that ended in rejections goes back to its best round. The user's own estimator has the last word."""
        problem = self.problem
        kept = self._best.kept if self._was_rejected else kept
        drawn = problem.random_rows(len(kept))
        before = self._stage(problem.estimator, NO_ROWS)
        after, random = problem.workers.map(lambda rows: self._stage(problem.estimator, rows), [kept, drawn])
        if self._guard.is_harmed(after.model, before.model):
            after = random = before
        scores = (
            problem.metric.score(each.model.predict(self._audit), self._audit) for each in (before, after, random)
        )
        return Verdict(after.kept, *scores)

    def checkpoint(self) -> dict[str, Any]:
        return self._shares.bandit.dump()

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self._shares.bandit.restore(checkpoint)

    def _stage(self, estimator: Student, kept: Array) -> Stage:
        problem = self.problem
        is_start = estimator is problem.estimator and not len(kept)
        model = self._users_model if is_start else estimator.fit(problem.train + problem.candidates.take(kept))
        return Stage(kept, model, problem.metric.score(model.predict(self._scored), self._scored))


def _split(validation: Rows) -> tuple[Rows, Rows]:
    """Rows that steer, and rows that only score the result. The split ignores the seed, so it holds across runs."""
    if len(validation) < max(FEWEST_TO_SPLIT, 2 * validation.classes):
        return validation.take(NO_ROWS), validation
    return hold_out(validation, 0, AUDIT_ONE_IN)
