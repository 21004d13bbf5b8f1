"""Kernel SVR, and kernel SVC of each class against the rest, from scikit-learn."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC, SVR

from daml_sql.errors import DamlError
from daml_sql.models.base import Embedding, Estimator, HeadedModel, Link, bounded, dense_embedding
from daml_sql.models.metrics import METRICS
from daml_sql.rows import Array, Rows

KERNELS = ("rbf", "linear", "poly", "sigmoid")
SETTINGS = ("C", "kernel", "gamma", "degree", "coef0", "tol", "max_iter", "shrinking", "cache_size")
LANDMARKS = 128
KERNEL_CELLS = 2_000_000
CALIBRATION_ROWS = 1500
FOLDS = 3


@dataclass(frozen=True)
class KernelModel(HeadedModel):
    link: Link
    kernel: dict[str, Any]
    vectors: Array
    weights: Array  # (vectors + 1, outputs); the last row is the intercept

    def margins(self, rows: Rows) -> Array:
        return self._against(bounded(rows.x), self.vectors, self.weights[:-1]) + self.weights[-1]

    def embed(self, rows: Rows) -> Embedding:
        return dense_embedding(self.margins(rows), self._against(bounded(rows.x), *self._landmarks))

    @cached_property
    def _landmarks(self) -> tuple[Array, Array]:
        """Nyström's map to features whose inner products are about the kernel's, scaled to a mean norm of 1."""
        landmarks = self.vectors[:: -(-len(self.vectors) // LANDMARKS)]
        values, axes = np.linalg.eigh(self._against(landmarks, landmarks, np.eye(len(landmarks))))
        kept = values > 1e-6 * np.abs(values).max()
        return landmarks, axes[:, kept] / np.sqrt(values[kept] * values[kept].sum() / len(values))

    def _against(self, x: Array, vectors: Array, weights: Array) -> Array:
        step, vectors = max(1, KERNEL_CELLS // len(vectors)), vectors.astype(float)
        parts = [
            pairwise_kernels(x[start : start + step], vectors, filter_params=True, **self.kernel) @ weights
            for start in range(0, len(x), step)
        ]
        return np.concatenate([np.zeros((0, weights.shape[1])), *parts])

    def dump(self) -> dict[str, Array]:
        kernel = np.array(json.dumps(self.kernel))
        return {"link": self.link.dump(), "kernel": kernel, "vectors": self.vectors, "weights": self.weights}


class Svm(Estimator):
    name = "svm"

    def _fit(self, rows: Rows) -> KernelModel:
        self.check_params([*SETTINGS, "class_weight" if rows.classes else "epsilon"])
        if self.params.get("kernel", "rbf") not in KERNELS:
            raise DamlError(f"params: kernel must be one of {', '.join(KERNELS)}, not {self.params['kernel']!r}")
        model = self._solve(rows)
        return replace(model, weights=model.weights * self._sharpness(rows)) if rows.classes else model

    def _solve(self, rows: Rows) -> KernelModel:
        link, x = Link.fit(rows), bounded(rows.x)
        gamma = self.params.get("gamma", "scale")
        gamma = {"scale": 1 / (x.shape[1] * float(x.var()) or 1), "auto": 1 / x.shape[1]}.get(gamma, gamma)
        # A seed of its own, or libsvm would draw one from NumPy's global generator.
        solver = (SVC(random_state=self.seed) if rows.classes else SVR()).set_params(**{**self.params, "gamma": gamma})
        weights = np.zeros((len(rows) + 1, link.outputs))
        for output in range(link.outputs):
            y = rows.y == (1 if rows.classes == 2 else output) if rows.classes else link.targets(rows.y)
            if rows.classes and y.all() == y.any():
                weights[-1, output] = 2 if y.all() else -2
                continue
            solver.fit(x, y, sample_weight=rows.weight)
            # libsvm numbers only the rows that have a weight.
            weights[np.flatnonzero(rows.weights > 0)[solver.support_], output] = solver.dual_coef_[0]
            weights[-1, output] = solver.intercept_[0]
        kept = np.count_nonzero(weights, axis=1) > 0
        kept[[0, -1]] = True
        kernel = {"metric": solver.kernel, "gamma": gamma, "degree": solver.degree, "coef0": solver.coef0}
        return KernelModel(link, kernel, x[kept[:-1]], weights[kept])

    def _sharpness(self, rows: Rows) -> float:
        """The factor that turns decision values into logits, chosen on rows that the machine did not see."""
        rows = rows.take(np.random.default_rng(self.seed).permutation(len(rows))[:CALIBRATION_ROWS])
        if len(rows) < 4 * FOLDS:
            return 1
        fold, margins = np.arange(len(rows)) % FOLDS, np.zeros((len(rows), Link(rows.classes).outputs))
        for held in (fold == number for number in range(FOLDS)):
            margins[held] = self._solve(rows.take(~held)).margins(rows.take(held))

        def loss(factor: float) -> float:
            return METRICS["log_loss"].score(Link(rows.classes).predictions(factor * margins), rows)

        return float(minimize_scalar(loss, bounds=(0.1, 8), options={"xatol": 0.01}).x)

    def load(self, arrays: Mapping[str, Array]) -> KernelModel:
        kernel = json.loads(str(arrays["kernel"]))
        return KernelModel(Link.load(arrays["link"]), kernel, arrays["vectors"], arrays["weights"])
