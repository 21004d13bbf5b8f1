"""What the policy asks of a way to choose rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

from daml_sql.rows import Array, Rows


class Predictor(Protocol):
    def predict(self, rows: Rows) -> Array: ...


class Student(Protocol):
    """The user's estimator, or a quicker stand-in for it."""

    def fit(self, rows: Rows) -> Predictor: ...


@dataclass(frozen=True)
class Picks:
    """Candidates, and each one's Shapley value in the game of closing the student's gap to the teacher.

    The gap is quadratic in the rows added, so a row's value is exactly what it gains alone less half of what it
    overlaps with the others, and a cluster's value is the sum over its rows. Only a linear model's overlaps are known.
    """

    rows: Array
    values: Array


class Selector(ABC):
    # Fitted after each round.
    student: Student
    rounds: int
    # How many candidates it wants to see for each one that it picks.
    choice: int
    # From 0 to 1, how gladly it would see each candidate, going by its population alone.
    welcome: Array

    @abstractmethod
    def pick(self, shortlist: Array, size: int, model: Predictor, kept: Array) -> Picks:
        """`size` of the `shortlist`. `model` is the student, fitted to the training rows and the `kept` candidates."""
