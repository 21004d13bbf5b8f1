"""How much each candidate looks like the user's rows, from a classifier that tries to tell the two apart."""

import numpy as np
from scipy.optimize import isotonic_regression

from daml_sql.acquisition.auto.boosting import Bins, Boosting
from daml_sql.acquisition.auto.folds import join_folds, split_folds
from daml_sql.acquisition.auto.study import BINS, Study
from daml_sql.acquisition.problem import Problem
from daml_sql.models.base import bounded
from daml_sql.rows import Array

OWN_ROWS = 3000
POOL_ROWS = 12_000
FOLDS = 4
BOOSTING = Boosting(rounds=40, rate=0.25, depth=4, penalty=5, column_share=0.7)
# Candidates at least as typical as this quantile of the user's rows all count in full.
TYPICAL = 0.3
SIGNIFICANT = 2.5
MOSTLY_ALIKE = 0.7
SCARCE_ROWS = 4


def resemblance(problem: Problem, study: Study) -> Array:
    """From 0 to 1: the capped ratio of the user's density to the pool's. All 1 unless the two clearly differ."""
    x = np.column_stack([study.columns, _oddness(study)])
    alike = _density_ratio(problem, study, x)
    if alike.mean() < MOSTLY_ALIKE:
        # Labels alone would set sound tails apart. Between populations, they settle the rows on the border.
        return _density_ratio(problem, study, np.column_stack([x, np.clip(study.rows.y, -1e30, 1e30)]))
    # A rare label that comes with odd features explains them. The user just has too few such rows to show it.
    usual = alike.mean()
    for scarce in _scarce_labels(study):
        if scarce.any() and alike[scarce].mean() < MOSTLY_ALIKE * usual:
            alike[scarce] = 1
    return alike


def _density_ratio(problem: Problem, study: Study, x: Array) -> Array:
    own, count = study.own, len(study.rows)
    is_own, learns = np.arange(count) < own, np.zeros(count)
    learns[problem.rng.permutation(own)[:OWN_ROWS]] = learns[own : own + POOL_ROWS] = 1
    codes = Bins.fit(np.vstack([x[:own][:2000], x[own:][:2000]]), BINS)(x)
    scores, counted = _tell_apart(problem, codes, is_own, learns * study.counts), study.counts > 0
    if not _differ(scores[:own], scores[own:][counted[own:]]):
        return np.ones(count - own)
    levels, level = np.unique(scores, return_inverse=True)
    mass = np.bincount(level, study.counts) + 1e-9
    chance = isotonic_regression(np.bincount(level, study.counts * is_own, len(levels)) / mass, weights=mass).x[level]
    odds = chance / (1 - chance + 1e-9)
    # Where the pool has next to no rows like the user's, the best that it has set the standard.
    full = min(np.quantile(odds[:own], TYPICAL), np.quantile(odds[own:], 0.99))
    return np.minimum(odds[own:] / full, 1) if full > 0 else np.ones(count - own)


def _tell_apart(problem: Problem, codes: Array, is_own: Array, weights: Array) -> Array:
    """Each row's log odds of being the user's, from trees that did not see it."""

    def predict(fold: tuple[Array, Array]) -> Array:
        problem.progress("Studying the pool")
        learnt, unseen = fold
        return BOOSTING.fit(codes[learnt], is_own[learnt, None], weights[learnt], 2).margins(codes[unseen])[:, 0]

    return join_folds(problem.workers.map(predict, split_folds(weights, FOLDS)))


def _scarce_labels(study: Study) -> list[Array]:
    """Masks of the candidates in each class or tail of which the user would have hardly any rows."""
    y, share = study.rows.y[study.own :], min(SCARCE_ROWS / study.own, 0.01)
    if study.link.classes:
        return [y == label for label in np.flatnonzero(np.bincount(y) < share * len(y))]
    return [y < np.quantile(y, share), y > np.quantile(y, 1 - share)]


def _oddness(study: Study) -> Array:
    """Mahalanobis distance from the user's rows. It shows wrong units that leave each single column in range."""
    x = bounded(study.columns / np.maximum(np.nan_to_num(study.columns[: study.own]).std(axis=0), 1) / 2)
    # With few rows the user's own would look close merely for having set the covariance.
    if study.own < 10 * x.shape[1]:
        return np.zeros(len(x), np.float32)
    x -= x[: study.own].mean(axis=0)
    spread, axes = np.linalg.eigh(x[: study.own].T.astype(float) @ x[: study.own] / study.own)
    return np.square(x @ (axes / np.sqrt(spread + 2e-4)).astype(np.float32)).sum(axis=1)


def _differ(own: Array, pool: Array) -> bool:
    """Whether the user's rows rank above the pool's on the whole, or a part of the pool ranks below them all."""
    if not len(pool):
        return False
    noise = 1 / len(own) + 1 / len(pool)
    below = np.searchsorted(np.sort(pool), own) / len(pool)
    stray = np.sort(below)[len(own) // 200]
    return bool(below.mean() - 0.5 > SIGNIFICANT * np.sqrt(noise / 12) or stray > 0.015 + 8 * noise)
