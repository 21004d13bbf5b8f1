"""Kernel ridge regression, which follows the smooth slopes that trees only approach in steps."""

import numpy as np
from scipy.linalg import cholesky

from daml_sql.acquisition.auto.study import Study
from daml_sql.models.base import bounded
from daml_sql.rows import Array

LANDMARKS = 320
LEARNT_ROWS = 14_000
BLOCK_ROWS = 2000
# Distances are in units of half the spread of the rows.
STEEPNESS = 2
PENALTY, JITTER = 1, 1e-3
# The features also enter as they are, for slopes that run across many of them.
PLAIN_SCALE, PLAIN_COLUMNS = 0.3, 300
SUREST = 0.98


def kernel_margins(study: Study, weights: Array, importance: Array) -> Array:
    """(rows, outputs), each from a fit without that row. `importance` scales each of the study's columns."""
    learnt = np.argsort(-weights, kind="stable")[: min(LEARNT_ROWS, np.count_nonzero(weights))]
    spread = study.codes[learnt[:BLOCK_ROWS]].std(axis=0) + 1
    scale = (STEEPNESS * importance / (np.linalg.norm(importance) or 1) / spread).astype(np.float32)
    centre = study.codes[learnt[:BLOCK_ROWS]].mean(axis=0, dtype=np.float32)
    landmarks = (study.codes[learnt[:: -(-len(learnt) // (2 * LANDMARKS))][:LANDMARKS]] - centre) * scale
    plain = study.rows.x if study.rows.x.shape[1] <= PLAIN_COLUMNS else study.columns

    def basis(rows: Array) -> Array:
        near = _nearness((study.codes[rows] - centre) * scale, landmarks)
        return np.column_stack([near, PLAIN_SCALE * bounded(plain[rows])])

    # In these coordinates the penalty is round, and float32 is exact enough.
    whiten = np.eye(len(landmarks) + plain.shape[1], dtype=np.float32)
    own = _nearness(landmarks, landmarks).astype(float) + JITTER * np.eye(len(landmarks))
    whiten[: len(own), : len(own)] = np.linalg.inv(cholesky(own))
    mean = np.average(study.targets[learnt], axis=0, weights=weights[learnt]).astype(np.float32)
    targets, root = study.targets[learnt] - mean, np.sqrt(weights[learnt, None], dtype=np.float32)
    x = np.vstack([basis(rows) @ whiten for rows in _blocks(learnt)]) * root
    inverse = np.linalg.inv(cholesky((x.T @ x).astype(float) + PENALTY * np.eye(x.shape[1]))).astype(np.float32)
    x = x @ inverse
    head, leverage = x.T @ (targets * root), np.minimum(np.einsum("ij,ij->i", x, x), 0.999)[:, None]
    predicted = np.empty_like(study.targets)
    predicted[learnt] = (x @ head / root - leverage * targets) / (1 - leverage)
    for rows in _blocks(np.setdiff1d(np.arange(len(weights)), learnt, assume_unique=True)):
        predicted[rows] = basis(rows) @ (whiten @ (inverse @ head))
    predicted += mean
    if study.link.classes != 2:
        return predicted
    chances = np.clip(predicted, 1 - SUREST, SUREST)
    return np.log(chances / (1 - chances))


def _blocks(rows: Array) -> list[Array]:
    return np.array_split(rows, 1 + len(rows) // BLOCK_ROWS)


def _nearness(x: Array, landmarks: Array) -> Array:
    """Matérn's kernel of order 3/2."""
    distance = x @ (-2 * landmarks.T)
    distance += np.square(x).sum(axis=1)[:, None]
    distance += np.square(landmarks).sum(axis=1)
    np.sqrt(np.maximum(distance, 0, out=distance), out=distance)
    return (1 + distance) * np.exp(-distance)
