"""`auto`: each round draws a shortlist from the clusters, picks the rows that teach most, and refits the student."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daml_sql.acquisition.auto.aims import aim
from daml_sql.acquisition.auto.distilling import Distilling
from daml_sql.acquisition.auto.harm import Guard
from daml_sql.acquisition.auto.matching import Matching, can_match
from daml_sql.acquisition.auto.selector import Selector
from daml_sql.acquisition.auto.shares import Shares
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.auto.teacher import Teacher
from daml_sql.acquisition.policies.base import NO_ROWS, Feedback, Policy, Verdict
from daml_sql.acquisition.problem import Problem
from daml_sql.data.labelled import hold_out
from daml_sql.models.base import Estimator, Model
from daml_sql.rows import Array, Rows

AUDIT_ONE_IN = 3
FEWEST_TO_SPLIT = 30
LEAST_TRUST = 0.1
DOUBTFUL = 0.15
# Copies, and rows unlike the user's, come last.
LEAST_RESEMBLANCE, LAST_RESORT = 0.05, 1e-6
# Where another population helps: how often its rows are offered, and what a lesson about them counts for.
STRANGER_WEIGHT, STRANGER_RELEVANCE = 0.15, 0.05


@dataclass(frozen=True)
class Stage:
    """The student once it has the `kept` candidates, and how it does on the steering rows."""

    kept: Array
    model: Model
    score: float


class Auto(Policy):
    patience = 3

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        steering, self._audit = _split(problem.validation)
        # With too few validation rows to share, rounds are scored on them all, but none is rejected.
        self._scored = steering if len(steering) else self._audit
        study = Study.make(problem.train + steering, problem.candidates)
        teacher = Teacher.fit(problem, study)
        alike = teacher.resemblance * study.counts[study.own :]
        say, final_rows = alike * teacher.trust + 1e-12, len(problem.train) + problem.k
        aims = aim(problem.metric.name, teacher.expected, study.targets[study.own :], say, final_rows)
        self._selector = _make_selector(problem, study, teacher, aims, alike)
        self._guard = Guard(problem, study, teacher, aims, steering)
        self.default_rounds = self._selector.rounds
        # A linear model has no way to treat another population differently.
        takes_strangers = teacher.strangers_help and isinstance(self._selector, Distilling)
        offered = np.maximum(teacher.resemblance, STRANGER_WEIGHT * takes_strangers) * study.counts[study.own :]
        weights = np.where(offered < LEAST_RESEMBLANCE, LAST_RESORT * (offered + 1e-3), offered) * teacher.trust
        self._is_sound = teacher.resemblance * teacher.trust
        self._shares = Shares(problem, weights * (teacher.trust >= LEAST_TRUST))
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
        standard = self._best if self._is_sound[batch].mean() < DOUBTFUL else self._start
        self._was_rejected = self._guard.is_harmed(tried.model, standard.model)
        if not self._was_rejected:
            self._now = tried
            self._best = min(self._best, tried, key=lambda stage: error(stage.score))
        return Feedback(tried.score, not self._was_rejected, self._shares.settle(self._picks, not self._was_rejected))

    def conclude(self, kept: Array) -> Verdict:
        """A run that ended in rejections goes back to its best round. The user's own estimator has the last word."""
        problem = self.problem
        kept = self._best.kept if self._was_rejected else kept
        drawn = problem.rng.permutation(len(problem.candidates))[: len(kept)]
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

    def _stage(self, estimator: Estimator, kept: Array) -> Stage:
        problem = self.problem
        is_start = estimator is problem.estimator and not len(kept)
        model = problem.model if is_start else estimator.fit(problem.train + problem.candidates.take(kept))
        return Stage(kept, model, problem.metric.score(model.predict(self._scored), self._scored))


def _split(validation: Rows) -> tuple[Rows, Rows]:
    """Rows that steer, and rows that only score the result. The split ignores the seed, so it holds across runs."""
    if len(validation) < max(FEWEST_TO_SPLIT, 2 * validation.classes):
        return validation.take(NO_ROWS), validation
    return hold_out(validation, 0, AUDIT_ONE_IN)


def _make_selector(problem: Problem, study: Study, teacher: Teacher, aims: Array, weights: Array) -> Selector:
    if not can_match(problem, study):
        return Distilling(
            problem, study, aims, np.maximum(teacher.resemblance**2, STRANGER_RELEVANCE * teacher.strangers_help)
        )
    # A linear model averages noise away, so sound labels serve it better than the teacher's slightly biased ones.
    mended = teacher.expected + teacher.trust[:, None] * (study.targets[study.own :] - teacher.expected)
    return Matching(problem, study, aims if problem.metric.name in ("accuracy", "f1", "mae") else mended, weights)
