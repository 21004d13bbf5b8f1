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
# With this many times k rows like the user's, no others are needed.
ENOUGH_CHOICE = 2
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
        alike, own = resemblance(problem, study), study.own
        own_weights, counts = OWN_WEIGHT * study.counts[:own], study.counts[own:]
        # From the user's rows alone, so it stands even if the whole pool is wrong.
        alone = np.append(own_weights, np.zeros(len(counts)))
        second_opinion = _pilot(problem, study, alone).margins(alone)
        strangers_help = _strangers_help(problem, study, alike, second_opinion)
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


def _strangers_help(problem: Problem, study: Study, alike: Array, second_opinion: Array) -> bool:
    """Whether rows like the user's are scarce, and the rest predict the user's rows as well as those do themselves."""
    own = study.own
    weights = np.append(np.zeros(own), study.counts[own:] * (alike < 0.1))
    if alike.mean() > MOSTLY_ALIKE or alike.sum() > ENOUGH_CHOICE * problem.k or not weights.any():
        return False
    theirs, ours = (
        study.counts[:own] @ losses(study.link.classes, margins[:own], study.targets[:own])
        for margins in (_pilot(problem, study, weights).margins(weights), second_opinion)
    )
    return bool(theirs < ours)


def _pilot(problem: Problem, study: Study, weights: Array) -> Ensemble:
    return Ensemble.fit(problem, study, weights * (np.cumsum(weights > 0) <= PILOT_ROWS), PILOT)
