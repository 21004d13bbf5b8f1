"""For boosted trees: add the rows that pull a model of the coreset towards a model of the whole join.

Trees fitted to a few rows mostly err by following those rows' noise, which no unbiased sample can prevent. So a
teacher is fitted to a large sample, and each round refits a student and adds the rows that would best correct it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from daml_sql.coresets.base import Method, Selection, class_of, quantile_bins, rescale_groups
from daml_sql.coresets.sample_join import first_of_each_class
from daml_sql.models.trees import Trees
from daml_sql.rows import Array

ROUNDS = 16
FIRST_SHARE = 0.15
# Past this share of the rows, the last rounds would have only leftovers to choose from, and uniform rows do better.
NO_CHOICE = 2 / 3
DRAWS_PER_ROW = 25
CONFIDENCE_BINS = 6
TEACHER_RATE = 0.25
TEACHER_ROWS = 60_000
STUDENT_RATE = 0.3
BINS = 64
# For 0, 2 and more classes: how far a new row is taken to move the student, and the student's part in the curvature.
STEP = {0: 1.2, 2: 0.7, 3: 0.7}
STUDENT_PART = {0: 0.0, 2: 0.5, 3: 1.0}
# How fast a chosen row gains or loses weight, as it proves to pull towards the teacher or away.
REWEIGHT = 0.1


class Guided(Method):
    sample_rows = TEACHER_ROWS
    sample_rows_per_row = 10

    def select(self, k: int) -> Selection:
        first = k if k > NO_CHOICE * len(self.rows) else max(int(FIRST_SHARE * k), self.rows.classes, 1)
        chosen = first_of_each_class(self.rows, first)
        trust = np.ones(len(self.rows))
        sizes = np.unique(np.linspace(len(chosen), min(k, len(self.rows)), ROUNDS + 1).astype(int))
        for batch in np.diff(sizes):
            self.problem.progress("Choosing rows", len(chosen), k)
            coreset = replace(self.rows.take(chosen), weight=self._weights(chosen, trust))
            student = self._student.fit(coreset)
            free = np.delete(np.arange(len(self.rows)), chosen)
            drawn = self.rng.choice(free, min(len(free), DRAWS_PER_ROW * batch), replace=False)
            gain = self._gain(drawn, _columns(student.predict(self.rows.take(drawn))))
            pull = self._pull(chosen, _columns(student.predict(coreset))).sum(axis=1)
            trust[chosen] *= np.exp(REWEIGHT * np.clip(pull / (pull.std() or 1), -2, 2))
            trust[chosen] /= trust[chosen].mean()
            chosen = np.concatenate([chosen, drawn[np.argsort(-gain, kind="stable")[:batch]]])
        return self.sampled(chosen, self._weights(chosen, trust))

    def _pull(self, index: Array, predicted: Array) -> Array:
        """Positive where a row's label lies on the same side of the student as the teacher does."""
        return (self._taught[index] - predicted) * (self._labels(index) - predicted)

    def _gain(self, index: Array, predicted: Array) -> Array:
        """How much nearer to the teacher a step towards each row's label would bring the student."""
        kind = min(self.rows.classes, 3)
        between = STUDENT_PART[kind] * predicted + (1 - STUDENT_PART[kind]) * self._taught[index]
        curvature = 4 * between * (1 - between) if self.rows.classes else 1.0
        overshoot = STEP[kind] * curvature * (self._labels(index) - predicted) ** 2
        return ((2 * self._pull(index, predicted) - overshoot) / np.sqrt(curvature + 0.1)).sum(axis=1)

    def _labels(self, index: Array) -> Array:
        y = self.rows.y[index]
        return y[:, None] == np.arange(self.rows.classes) if self.rows.classes else y[:, None]

    def _weights(self, chosen: Array, trust: Array) -> Array:
        """Hard rows are chosen more often than easy ones. These weights restore the join's mix, and its classes."""
        weight = trust[chosen]
        for group in (self._confidence_bin, class_of(self.rows)):
            weight = rescale_groups(weight, group[chosen], np.bincount(group, self.rows.weights))
        return weight / weight.mean()

    @cached_property
    def _taught(self) -> Array:
        self.problem.progress("Fitting a teacher", 0, 1)
        rows = self.rows.take(np.arange(min(len(self.rows), 2 * TEACHER_ROWS)))
        return _columns(self._teacher.fit(replace(rows, weight=rows.weights / rows.weights.mean())).predict(self.rows))

    @cached_property
    def _confidence_bin(self) -> Array:
        confidence = self._taught.max(axis=1) if self.rows.classes > 2 else self._taught[:, 0]
        return quantile_bins(confidence, self.rows.weights, CONFIDENCE_BINS)

    @cached_property
    def _teacher(self) -> Trees:
        """No shallower than the user's model, and boosted half as far again."""
        own = self._settings
        trees = max(60, round(1.5 * own["learning_rate"] * own["n_estimators"] / TEACHER_RATE))
        size = {"n_estimators": trees, "learning_rate": TEACHER_RATE, "max_depth": max(6, own["max_depth"])}
        return self._trees(size | {"min_child_weight": 5, "max_bin": BINS, "objective": own["objective"]})

    @cached_property
    def _student(self) -> Trees:
        """The user's model, with fewer and longer steps."""
        rate, trees = self._settings["learning_rate"], self._settings["n_estimators"]
        fewer = max(1, round(trees * min(1, rate / STUDENT_RATE)))
        quick = {"n_estimators": fewer, "learning_rate": rate * trees / fewer, "max_bin": BINS}
        return self._trees({**self._settings, **quick})

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return cast(Trees, self.problem.estimator).settings(self.rows.classes)

    def _trees(self, settings: dict[str, Any]) -> Trees:
        params = {name: value for name, value in settings.items() if name != "num_class"}
        return Trees(params, self.problem.estimator.seed, self.problem.estimator.device)


def _columns(predicted: Array) -> Array:
    return predicted.reshape(len(predicted), -1).astype(float)
