"""What the user's model should predict to score well: the teacher's answer, bent to suit the metric."""

import numpy as np
from scipy.special import expit, logit, softmax

from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.auto.teacher import Teacher
from daml_sql.acquisition.problem import Problem
from daml_sql.rows import Array

# Where only the order or the winner counts, surer targets make for less noisy labels. Any surer spoils calibration.
SHARPNESS = {"auc": 1.2, "accuracy": 2.0, "f1": 2.0}
# Beyond this many rows noise starts to average out, and sharpening earns less.
FEW_ROWS = 2500
MEDIAN_BINS = 10


def aim(problem: Problem, study: Study, teacher: Teacher) -> Array:
    """For each candidate, in the form of `Study.targets`."""
    metric, expected = problem.metric.name, teacher.expected
    weights = teacher.resemblance * teacher.trust * study.counts[study.own :] + 1e-12
    if metric == "mae":
        return expected + _median_errors(expected[:, 0], study.targets[study.own :, 0], weights)[:, None]
    if metric not in SHARPNESS:
        return expected
    chances = np.clip(expected, 1e-6, 1 - 1e-6)
    sharpness = 1 + (SHARPNESS[metric] - 1) * min(FEW_ROWS / (len(problem.train) + problem.k), 1)
    shares = np.average(chances, axis=0, weights=weights)
    if expected.shape[1] > 1:
        # Macro F1 counts a rare class as much as a common one.
        return softmax(sharpness * np.log(chances / (shares**0.3 if metric == "f1" else 1)), axis=1)
    if metric == "auc":
        return expit(logit(shares) + sharpness * (logit(chances) - logit(shares)))
    threshold = _best_f1_threshold(chances[:, 0], weights) if metric == "f1" else 0.5
    return expit(sharpness * (logit(chances) - logit(threshold)))


def _best_f1_threshold(chances: Array, weights: Array) -> float:
    """Half the best F1 that can be had (Lipton et al., 2014)."""
    order = np.argsort(-chances, kind="stable")
    hits = np.cumsum((weights * chances)[order])
    return float(np.max(hits / (np.cumsum(weights[order]) + hits[-1])))


def _median_errors(expected: Array, targets: Array, weights: Array) -> Array:
    """How far the median label lies from the mean, among rows with a similar mean."""
    bins = np.searchsorted(np.quantile(expected, np.linspace(0, 1, MEDIAN_BINS + 1)[1:-1]), expected)
    errors = np.zeros_like(expected)
    for members in (bins == each for each in np.unique(bins)):
        errors[members] = np.quantile(
            (targets - expected)[members], 0.5, weights=weights[members], method="inverted_cdf"
        )
    return errors
