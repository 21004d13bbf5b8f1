"""`k := 'auto'`: double the coreset until the validation score levels off."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from daml_sql.coresets.base import Method, Selection
from daml_sql.models.metrics import Metric

FIRST_SIZE = 250
LARGEST_SIZE = 16_000
# A size is enough when its error is within this share of the lowest, with two larger sizes tried.
TOLERANCE = 0.01
PATIENCE = 2

LEVELLED_OFF = "the score levelled off"
STILL_IMPROVING = "the score was still improving at the largest size"


@dataclass(frozen=True)
class Trial:
    selection: Selection
    score: float

    @property
    def size(self) -> int:
        return len(self.selection.joined)


@dataclass(frozen=True)
class Growth:
    trials: list[Trial]
    kept: int

    @property
    def stop_reason(self) -> str:
        return STILL_IMPROVING if self.kept == len(self.trials) - 1 else LEVELLED_OFF


def grow(method: Method, attempt: Callable[[Selection], tuple[Selection, float]], metric: Metric) -> Growth:
    """`attempt` gives a selection its final weights, and scores a model trained on it."""
    largest = min(LARGEST_SIZE, len(method.rows))
    size = min(max(FIRST_SIZE, 10 * method.rows.classes), largest)
    trials: list[Trial] = []
    while True:
        trials.append(Trial(*attempt(method.select(size))))
        errors = [metric.error(trial.score) for trial in trials]
        kept = next(number for number, error in enumerate(errors) if error <= min(errors) * (1 + TOLERANCE))
        if len(trials) - kept > PATIENCE or size == largest:
            return Growth(trials, kept)
        size = min(2 * size, largest)
