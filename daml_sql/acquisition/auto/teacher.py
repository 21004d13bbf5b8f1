"""A strong model of the user's task, learnt from the whole pool, and what it makes of each candidate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daml_sql.acquisition.auto.calibration import calibrate, losses
from daml_sql.acquisition.auto.ensemble import Effort, Ensemble
from daml_sql.acquisition.auto.resemblance import MOSTLY_ALIKE, resemblance
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.auto.trust import trust
from daml_sql.acquisition.problem import Problem
from daml_sql.rows import Array

OWN_WEIGHT = 2
# Rows unlike the user's still show how features bear on the label. They count for more the fewer others there are.
STRANGER_WEIGHT = 1
STRANGER_ROWS = 20_000
# The share of the loss that other populations must take away to be drawn on.
WORTHWHILE = 0.05
SIGNIFICANT = 2
PILOTS, PILOT_ROWS = 2, 20_000
PILOT, FINAL = Effort(2, 40), Effort(3, 150)
# Where few rows are like the user's, no fold can spare a third of them.
THOROUGH = Effort(5, 250)


@dataclass(frozen=True)
class Teacher:
    """`on_own` and `expected` are its answers for the user's rows and the candidates, in the form of `Study.targets`.

    Each comes from fits that did not see the row. `resemblance` and `trust` are per candidate, from 0 to 1.
    """

    on_own: Array
    expected: Array
    resemblance: Array
    trust: Array
    strangers_help: bool
    # How far the user's rows moved `expected`.
    correction: Array

    @classmethod
    def fit(cls, problem: Problem, study: Study) -> Teacher:
        """Quick pilots find the bad labels, so that the last fit can do without them."""
        is_flagged = False
        if problem.is_kin is not None and _teach_better(problem, study, problem.is_kin):
            study, is_flagged = study.with_flag(problem.is_kin), True
        alike, own = resemblance(problem, study), study.own
        own_weights, counts = OWN_WEIGHT * study.counts[:own], study.counts[own:]
        # From the user's rows alone, so it stands even if the whole pool is wrong.
        alone = np.append(own_weights, np.zeros(len(counts)))
        second_opinion = _pilot(problem, study, alone).margins(alone)
        strangers_help = not is_flagged and _strangers_help(problem, study, alike, second_opinion)
        is_heard = (alike >= 0.5) | (np.cumsum(alike < 0.5) <= STRANGER_ROWS)
        say = counts * is_heard * (alike + STRANGER_WEIGHT * (1 - alike.mean()) * (1 - alike))

        def conclude(ensemble: Ensemble, trusted: Array) -> Teacher:
            margins = ensemble.margins(np.append(own_weights, counts * alike * trusted))
            expected = study.means(calibrate(study, margins, second_opinion))
            moved = (expected - study.means(margins))[own:]
            trusted = trust(study, expected, counts * alike, problem.clusters) * ~study.is_wild[own:]
            return cls(expected[:own], expected[own:].astype(np.float32), alike, trusted, strangers_help, moved)

        trusted = np.ones(len(counts))
        for _ in range(PILOTS):
            pilot = _pilot(problem, study, np.append(own_weights, say * trusted))
            trusted = conclude(pilot, trusted).trust
            if trusted.min() == 1:
                break
        effort = THOROUGH if alike.mean() < MOSTLY_ALIKE else FINAL
        weights = np.append(own_weights, say * trusted)
        return conclude(Ensemble.fit(problem, study, weights, effort, pilot.importance), trusted)


def _teach_better(problem: Problem, study: Study, flag: Array) -> bool:
    """Whether the flagged candidates predict the user's rows better than the others do, and each other clearly so."""
    own, counts = study.own, study.counts
    flagged, rest = (np.append(np.zeros(own), counts[own:] * side) for side in (flag, ~flag))
    if not (flagged.any() and rest.any()):
        return False
    gains = _pilot_losses(problem, study, rest) - _pilot_losses(problem, study, flagged)
    among = gains[flagged > 0]
    return bool(counts[:own] @ gains[:own] > 0 and among.mean() > SIGNIFICANT * among.std() / np.sqrt(len(among)))


def _strangers_help(problem: Problem, study: Study, alike: Array, second_opinion: Array) -> bool:
    """Whether the pool is largely another population, whose rows make the user's predict each other better."""
    own, counts = study.own, study.counts
    if alike.mean() > MOSTLY_ALIKE:
        return False
    joined = _pilot_losses(problem, study, counts * np.append(np.ones(own), alike < 0.1))
    alone = losses(study.link.classes, second_opinion[:own], study.targets[:own])
    return bool(counts[:own] @ joined[:own] < (1 - WORTHWHILE) * counts[:own] @ alone)


def _pilot_losses(problem: Problem, study: Study, weights: Array) -> Array:
    return losses(study.link.classes, _pilot(problem, study, weights).margins(weights), study.targets)


def _pilot(problem: Problem, study: Study, weights: Array) -> Ensemble:
    return Ensemble.fit(problem, study, weights * (np.cumsum(weights > 0) <= PILOT_ROWS), PILOT)
