"""Tells a real fall in the score from the noise of a small validation set."""

import numpy as np

from daml_sql.acquisition.auto.selector import Predictor
from daml_sql.acquisition.auto.study import Study
from daml_sql.acquisition.auto.teacher import Teacher
from daml_sql.acquisition.problem import Problem
from daml_sql.rows import Array, Rows

RESAMPLES = 24
RESAMPLED_ROWS = 5000
STANDARD_ERRORS = 2.5
# A share of the error too small to stop for, however sure it is.
NEGLIGIBLE = 0.02
WITNESSES = 20_000


class Guard:
    def __init__(self, problem: Problem, study: Study, teacher: Teacher, aims: Array, steering: Rows) -> None:
        self._problem, self._study, self._steering = problem, study, steering
        self._aims, self._weights = aims[:WITNESSES], teacher.resemblance[:WITNESSES]
        self._teacher = study.predictions(teacher.on_own[len(problem.train) :])

    def is_harmed(self, model: Predictor, standard: Predictor) -> bool:
        """Whether `model` is clearly worse than `standard` on the steering rows, with no excuse.

        The excuse is that it is nearer to a teacher that beats `standard` on those rows. Where rare rows decide the
        score, a small validation set holds none of them, and sees only the price of learning them.
        """
        if not len(self._steering):
            return False
        predictions = [model.predict(self._steering), standard.predict(self._steering), self._teacher]
        error, least, teachers = self._errors(predictions, np.arange(len(self._steering)))
        if error <= least * (1 + NEGLIGIBLE) or error - least <= STANDARD_ERRORS * self._noise(predictions[:2]):
            return False
        return teachers > least or self._gap(model) >= self._gap(standard)

    def _errors(self, predictions: list[Array], index: Array) -> Array:
        metric, rows = self._problem.metric, self._steering
        labels = Rows(np.empty((len(index), 0)), rows.y[index], rows.classes, weight=rows.weights[index])
        return np.array([metric.error(metric.score(each[index], labels)) for each in predictions])

    def _noise(self, pair: list[Array]) -> float:
        """The standard error of the difference between two errors, by a paired bootstrap."""
        rows = len(self._steering)
        resamples = np.random.default_rng(0).integers(rows, size=(RESAMPLES, min(rows, RESAMPLED_ROWS)))
        return np.std([np.diff(self._errors(pair, index)) for index in resamples]) * np.sqrt(len(resamples.T) / rows)

    def _gap(self, model: Predictor) -> float:
        predicted = model.predict(self._problem.candidates.take(np.arange(len(self._aims))))
        return self._weights @ np.square(self._study.expectations(predicted) - self._aims).sum(axis=1)
