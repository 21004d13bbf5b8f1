"""A model's predictions for rows that arrive in Arrow batches."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daml_sql.data.encoder import Encoder
from daml_sql.models.base import Model
from daml_sql.rows import Array

BATCH_CELLS = 2_000_000


def batch_rows(encoder: Encoder) -> int:
    """How many rows to encode at a time."""
    return int(np.clip(BATCH_CELLS // encoder.width, 16, 65_536))


@dataclass(frozen=True)
class Predictor:
    encoder: Encoder
    model: Model

    def predict(self, batch: pa.Table | pa.RecordBatch) -> tuple[Array, Array]:
        """Values or class numbers, and the probability of the positive class or, past two classes, of that one."""
        predicted = self.model.predict(self.encoder.encode(batch)).astype(float)
        if predicted.ndim == 1:
            return predicted, predicted
        return predicted.argmax(axis=1).astype(float), predicted[:, 1] if predicted.shape[1] == 2 else predicted.max(
            axis=1
        )
