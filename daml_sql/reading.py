"""What an estimator asks of the encoding."""

from dataclasses import dataclass
from typing import Literal

IMAGE_SIZE = 32
IMAGE_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Reading:
    """`lists` says what list columns are: more columns of the table, sequences, images, or either by their nesting.

    Encoded images become squares of `image_size` pixels. `columns` and `task` stand in for options left out.
    """

    raw: bool = False
    lists: Literal["columns", "sequences", "images", "nested"] = "columns"
    image_size: int = IMAGE_SIZE
    columns: list[str] | None = None
    task: str | None = None

    @property
    def images(self) -> bool:
        return self.lists in ("images", "nested")
