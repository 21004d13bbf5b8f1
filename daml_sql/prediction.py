"""A model's predictions for rows that arrive in Arrow batches."""

import threading
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from daml_sql.data.encoder import Encoder, whole
from daml_sql.errors import DamlError
from daml_sql.models.base import Model
from daml_sql.rows import Array
from daml_sql.training import Training
from daml_sql.workers import CORES, thread_budget


@dataclass(frozen=True)
class Predictor:
    """The body of a UDF. DuckDB calls it on any of its threads, and it never touches the connection."""

    encoder: Encoder
    model: Model
    interrupted: threading.Event
    # The threads that have called so far. They share the cores, or the model's own threads would crowd them.
    _callers: set[int] = field(default_factory=set)

    @classmethod
    def open(cls, training: Training) -> "Predictor":
        session = training.session
        session.cleanup.enter_context(thread_budget(CORES))  # held throughout, so that no batch sets BLAS's threads
        return cls(training.encoder, training.model, session.interrupted)

    def predict(self, rows: pa.Array | pa.ChunkedArray) -> tuple[Array, Array]:
        """Values or class numbers, and the probability of the positive class or, past two classes, of that one.

        `rows` are structs of what the encoder selects.
        """
        self._callers.add(threading.get_ident())
        batch, step = pa.RecordBatch.from_struct_array(whole(rows)), self.encoder.batch_rows()
        with thread_budget(max(1, CORES // len(self._callers))):
            parts = [batch] if len(batch) <= step else [batch.slice(i, step) for i in range(0, len(batch), step)]
            predicted = np.concatenate(list(map(self._predict, parts)), dtype=float)
        if predicted.ndim == 1:
            return predicted, predicted
        if predicted.shape[1] == 2:
            return (predicted[:, 1] > predicted[:, 0]).astype(float), predicted[:, 1]
        return predicted.argmax(axis=1).astype(float), predicted.max(axis=1)

    def _predict(self, batch: pa.RecordBatch) -> Array:
        if self.interrupted.is_set():
            raise DamlError("interrupted")
        return self.model.predict(self.encoder.encode(batch))


def packed(select: dict[str, str]) -> str:
    """SQL for the struct that `Predictor.predict` takes."""
    return f"struct_pack({', '.join(f'{name} := {expression}' for name, expression in select.items())})"
