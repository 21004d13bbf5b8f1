"""The Shapley value of each source: what its rows add to the validation score, averaged over the company they keep."""

from collections.abc import Iterable

import numpy as np

from daml_sql.acquisition.corrections import make_correction
from daml_sql.acquisition.problem import Problem
from daml_sql.acquisition.shapley import Estimate, shapley
from daml_sql.models.metrics import METRICS, Metric
from daml_sql.rows import Array
from daml_sql.workers import Workers

# Many sources make many coalitions, so each is scored on fewer validation rows and with a narrower head.
MANY_SOURCES = 40
VALIDATION_ROWS, FEWER_VALIDATION_ROWS = 4000, 1000
DIMENSIONS, FEWER_DIMENSIONS = 200, 40
# With fewer sources than this, a sweep costs so little that a replicate makes several.
SWEPT_SOURCES = 30
SUM_CELLS = 10_000_000
PREDICTION_CELLS = 200_000


def _brier_and_auc(predicted: Array, y: Array, share: Array) -> float:
    brier = share @ (np.einsum("ij,ij->i", predicted, predicted) - 2 * predicted[np.arange(len(y)), y] + 1) / 2
    return brier + 1 - METRICS["auc"].formula(predicted, y, share) if predicted.shape[1] == 2 else brier


# The default for classifiers, since either part alone can miss shuffled labels. They shrink a good model's margins
# without reordering them, which AUC does not see, and for an overconfident model that even improves the Brier score.
CLASSIFIER_ERROR = Metric("brier_and_auc", "classification", False, _brier_and_auc)


def value_sources(replicates: Iterable[Problem], workers: Workers) -> Estimate:
    """Values in the metric's units, from independent draws of one problem whose clusters are the sources."""
    values = workers.map(_values, replicates)
    return Estimate(np.mean(values, axis=0), np.std(values, axis=0, ddof=1) / len(values) ** 0.5)


def _values(problem: Problem) -> Array:
    present, player_of_row = np.unique(problem.clusters, return_inverse=True)
    values, players, metric = np.zeros(problem.cluster_count), len(present), problem.metric
    if not players:
        return values
    problem.progress("Valuing sources")
    many, outputs = players > MANY_SOURCES, problem.train.classes or 1
    size = min(FEWER_VALIDATION_ROWS if many else VALIDATION_ROWS, max(SUM_CELLS // (players * outputs), 100))
    validation = problem.validation.take(np.sort(problem.rng.permutation(len(problem.validation))[:size]))
    correction = make_correction(problem, player_of_row, validation, FEWER_DIMENSIONS if many else DIMENSIONS)
    at_once = int(np.clip(PREDICTION_CELLS // (len(validation) * outputs), 1, 128))

    def utility(coalitions: Array) -> Array:
        scores = []
        for part in np.array_split(coalitions, -(-len(coalitions) // at_once)):
            problem.progress("Valuing sources")
            scores += [metric.score(predicted, validation) for predicted in correction.predict(part)]
        return -np.array([metric.error(score) for score in scores])

    values[present] = shapley(utility, players, problem.rng, max(1, SWEPT_SOURCES // players)).values
    return values
