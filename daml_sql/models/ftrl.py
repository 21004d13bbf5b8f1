"""FTRL-Proximal (McMahan et al., 2013; Algorithm 1 of the IAS paper) on the linear head of any model.

It learns an offset from the trained head, so an update with no rows changes no prediction.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numba
import numpy as np

from daml_sql.models.base import Embedding, Link
from daml_sql.rows import Array


@dataclass(frozen=True)
class Ftrl:
    """The state of one or more heads, a row of `z` and `n` each. Updates return a new state, so undoing is free."""

    link: Link
    z: Array
    n: Array
    alpha: float
    beta: float
    l1: float

    @classmethod
    def start(cls, link: Link, train: Embedding, y: Array, alpha: float, beta: float, l1: float) -> Ftrl:
        """`n` starts at the training rows' squared gradients, so that well-known weights move slowly."""
        size = train.leaf_count if train.features is None else train.features.shape[1] * link.outputs
        # An endless L1 penalty holds every offset at zero, which leaves just the sums of squares.
        frozen = cls(link, np.zeros((1, size)), np.zeros((1, size)), alpha, beta, np.inf).updated(train, y)
        return replace(frozen, z=np.zeros((1, size)), l1=l1)

    def updated(self, batch: Embedding, y: Array, members: Array | None = None) -> Ftrl:
        """The head after one pass over the batch, or one head for each row of the (heads, rows) mask `members`."""
        members = np.ones((1, len(batch)), bool) if members is None else np.ascontiguousarray(members)
        z, n = (np.repeat(part, len(members), axis=0) for part in (self.z, self.n))
        margins, targets = batch.margins.astype(float), self.link.targets(y)
        settings = (float(self.alpha), float(self.beta), float(self.l1))
        _update(z, n, members, *_terms(batch), margins, targets, self.link.classes, *settings)
        return replace(self, z=z, n=n)

    @property
    def offsets(self) -> Array:
        """Equation 3."""
        shrunk = self.z - np.clip(self.z, -self.l1, self.l1)
        return -self.alpha * shrunk / (self.beta + np.sqrt(self.n))

    def predict(self, rows: Embedding) -> Array:
        """Predictions with a leading axis over the heads."""
        offsets = self.offsets.astype(np.float32)
        if rows.features is not None:
            shifts = rows.features @ offsets.reshape(len(offsets), -1, self.link.outputs)
        else:
            assert rows.leaves is not None
            sums = np.zeros((len(rows), self.link.outputs, len(offsets)), np.float32)
            _add_leaves(sums, rows.leaves, np.ascontiguousarray(offsets.T) * leaf_value(rows))
            shifts = np.ascontiguousarray(sums.transpose(2, 0, 1))
        return self.link.predictions(rows.margins + shifts)


def leaf_value(rows: Embedding) -> np.float32:
    """Gives each row a squared norm of 10 per output, so that a step does not depend on the number of trees."""
    assert rows.leaves is not None
    return np.float32((10 * rows.margins.shape[1] / rows.leaves.shape[1]) ** 0.5)


def _terms(rows: Embedding) -> tuple[Array, Array, int]:
    """One form for both embeddings: term t has weight slots[t], value values[t // span] and output t % outputs."""
    if rows.features is None:
        assert rows.leaves is not None
        return np.ascontiguousarray(rows.leaves), np.full((len(rows), 1), leaf_value(rows)), rows.leaves.shape[1]
    outputs = rows.margins.shape[1]
    slots = np.arange(rows.features.shape[1] * outputs, dtype=np.int32)[None]
    return slots, np.ascontiguousarray(rows.features, np.float32), outputs


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _update(
    z: Array,
    n: Array,
    members: Array,
    slots: Array,
    values: Array,
    span: int,
    margins: Array,
    targets: Array,
    classes: int,
    alpha: float,
    beta: float,
    l1: float,
) -> None:
    terms, outputs = slots.shape[1], margins.shape[1]
    column, output = np.empty(terms, np.int64), np.empty(terms, np.int64)
    for t in range(terms):
        column[t], output[t] = t // span, t % outputs
    weight, root, residual = np.empty(terms), np.empty(terms), np.empty(outputs)
    for head in range(len(members)):
        head_z, head_n = z[head], n[head]
        for row in range(len(targets)):
            if not members[head, row]:
                continue
            slot, value = slots[row % len(slots)], values[row]
            for k in range(outputs):
                residual[k] = margins[row, k]
            for t in range(terms):
                root[t] = np.sqrt(head_n[slot[t]])
                weight[t] = -alpha * (head_z[slot[t]] - min(max(head_z[slot[t]], -l1), l1)) / (beta + root[t])
                residual[output[t]] += weight[t] * value[column[t]]
            _to_residual(residual, targets[row], classes)
            for t in range(terms):
                gradient = residual[output[t]] * value[column[t]]
                head_n[slot[t]] += gradient * gradient
                head_z[slot[t]] += gradient - (np.sqrt(head_n[slot[t]]) - root[t]) / alpha * weight[t]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _to_residual(margin: Array, target: float, classes: int) -> None:
    """Replace a row's margins by the gradient of its squared, logistic or softmax loss."""
    if classes <= 2:
        margin[0] = (1 / (1 + np.exp(-margin[0])) if classes else margin[0]) - target
        return
    largest, total = -np.inf, 0.0
    for k in range(classes):
        largest = max(largest, margin[k])
    for k in range(classes):
        margin[k] = np.exp(margin[k] - largest)
        total += margin[k]
    for k in range(classes):
        margin[k] = margin[k] / total - (k == target)


@numba.njit(cache=True, nogil=True)
def _add_leaves(sums: Array, leaves: Array, offsets: Array) -> None:
    """Heads are the innermost axis, so one walk over the leaves serves every coalition."""
    outputs, heads = sums.shape[1], sums.shape[2]
    for row in range(len(leaves)):
        for k in range(outputs):
            if heads == 1:
                total = np.float32(0)
                for tree in range(k, leaves.shape[1], outputs):
                    total += offsets[leaves[row, tree], 0]
                sums[row, k, 0] = total
                continue
            for tree in range(k, leaves.shape[1], outputs):
                leaf = leaves[row, tree]
                for head in range(heads):
                    sums[row, k, head] += offsets[leaf, head]
