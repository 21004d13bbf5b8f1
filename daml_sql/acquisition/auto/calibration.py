"""Corrects the teacher on the user's own rows, which shuffled labels and other populations cannot have touched."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from daml_sql.acquisition.auto.study import Study
from daml_sql.rows import Array


def calibrate(study: Study, margins: Array, second_opinion: Array) -> Array:
    """Rescale and shift the margins, and blend in the second opinion, as far as the user's rows clearly call for."""
    own, outputs = study.own, margins.shape[1]
    terms = np.stack([each - each[:own].mean(axis=0) for each in (margins, second_opinion)], axis=-1)
    targets, weights = study.targets[:own], study.counts[:own, None]
    if not study.link.classes:
        weights = weights / (np.mean((margins[:own] - targets) ** 2) + 1e-9)

    def objective(step: Array) -> tuple[float, Array]:
        moved = margins[:own] + terms[:own] @ step[:2] + step[2:]
        slopes = weights * (study.means(moved) - targets)
        gradient = np.append(np.tensordot(slopes, terms[:own], 2), slopes.sum(axis=0))
        return weights[:, 0] @ losses(study.link.classes, moved, targets) + step @ step / 2, gradient + step

    none = np.zeros(outputs + 2)
    fitted = minimize(objective, none, jac=True, method="L-BFGS-B")
    # James-Stein shrinkage: chance alone gives a likelihood ratio of about one for each parameter.
    step = fitted.x * max(0, 1 - (len(none) + 3) / max(2 * (objective(none)[0] - fitted.fun), 1e-9))
    return margins + terms @ step[:2] + step[2:]


def losses(classes: int, margins: Array, targets: Array) -> Array:
    """Each row's half squared error or cross-entropy. Targets may be probabilities."""
    if not classes:
        return np.square(margins - targets)[:, 0] / 2
    normaliser = np.logaddexp(0, margins[:, 0]) if classes == 2 else logsumexp(margins, axis=1)
    return normaliser - (targets * margins).sum(axis=1)
