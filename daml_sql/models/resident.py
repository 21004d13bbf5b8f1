"""An embedding that stays on a torch device, where many heads are applied to it at once."""

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from daml_sql.models.base import Embedding
from daml_sql.models.ftrl import Ftrl, leaf_value
from daml_sql.rows import Array


class Resident:
    """Each call sends the heads' weights to the device and brings their margins back."""

    def __init__(self, rows: Embedding, device: str) -> None:
        self._rows, self._device = rows, device
        self._margins = self._send(rows.margins)
        if rows.leaves is None:
            assert rows.features is not None
            self._terms = self._send(rows.features)
        else:  # a bag of leaves for each row and output
            by_output = rows.leaves.reshape(len(rows), -1, rows.margins.shape[1]).transpose(0, 2, 1)
            self._terms = torch.tensor(by_output.reshape(rows.margins.size, -1), device=device)

    def predict(self, heads: Ftrl) -> Array:
        """As `heads.predict(rows)`."""
        offsets, (rows, outputs) = self._send(heads.offsets), self._margins.shape
        if self._rows.leaves is None:
            shifts = self._terms @ offsets.reshape(len(offsets), -1, outputs)
        else:
            sums = embedding_bag(self._terms, offsets.T.contiguous(), mode="sum") * float(leaf_value(self._rows))
            shifts = sums.T.reshape(-1, rows, outputs)
        return heads.link.predictions((self._margins + shifts).contiguous().cpu().numpy())

    def _send(self, values: Array) -> torch.Tensor:
        return torch.tensor(values.astype(np.float32, copy=False), device=self._device)
