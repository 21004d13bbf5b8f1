"""A model's predictions for rows that arrive in Arrow batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daml_sql.data.encoder import Encoder
from daml_sql.data.spool import read_batches
from daml_sql.models.base import Model
from daml_sql.rows import Array
from daml_sql.session import Session
from daml_sql.workers import Result, Workers, threads_per_fit

BATCH_CELLS = 2_000_000
# A batch has one core, so even a modest table must make several.
TASK_CELLS = 500_000


def batch_rows(encoder: Encoder, cells: int = BATCH_CELLS) -> int:
    """How many rows to encode at a time."""
    return int(np.clip(cells // encoder.width, 16, 65_536))


def map_batches(
    session: Session, query: str, encoder: Encoder, task: Callable[[pa.RecordBatch], Result]
) -> Iterator[Result]:
    """Runs a task that encodes and predicts on each batch of the query's rows, on every core and in order."""
    for result in Workers(threads_per_fit()).stream(
        task, read_batches(session, query, batch_rows(encoder, TASK_CELLS))
    ):
        session.progress("Predicting")
        yield result


@dataclass(frozen=True)
class Predictor:
    encoder: Encoder
    model: Model

    def predict(self, batch: pa.Table | pa.RecordBatch) -> tuple[Array, Array]:
        """Values or class numbers, and the probability of the positive class or, past two classes, of that one."""
        predicted = self.model.predict(self.encoder.encode(batch)).astype(float, copy=False)
        if predicted.ndim == 1:
            return predicted, predicted
        if predicted.shape[1] == 2:
            return (predicted[:, 1] > predicted[:, 0]).astype(float), predicted[:, 1]
        return predicted.argmax(axis=1).astype(float), predicted.max(axis=1)
