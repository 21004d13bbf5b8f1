"""Finds each row's leaves in an XGBoost model, several times faster than XGBoost's own `pred_leaf`."""

import json

import numba
import numpy as np
import xgboost

from daml_sql.rows import Array

# Rows that walk a tree side by side, so that the processor need not wait for one row's next step.
BLOCK = 64


class Forest:
    """All trees' nodes in one numbering. `leaves` follows numeric splits only."""

    def __init__(self, booster: xgboost.Booster) -> None:
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        sizes = [len(tree["left_children"]) for tree in trees]
        self.size, self.roots = sum(sizes), (np.cumsum(sizes) - sizes).astype(np.uint32)

        def joined(name: str) -> Array:
            return np.concatenate([tree[name] for tree in trees])

        left, right, first = joined("left_children"), joined("right_children"), np.repeat(self.roots, sizes)
        # Where a row goes if its value is below the threshold, not below it, or missing. A leaf leads to itself.
        steps = np.column_stack([left, right, np.where(joined("default_left"), left, right)]) + first[:, None]
        self._steps = np.where(left[:, None] < 0, np.arange(self.size)[:, None], steps).astype(np.uint32)
        self._features = np.where(left < 0, 0, joined("split_indices")).astype(np.uint32)
        self._thresholds = joined("split_conditions").astype(np.float32)

    def leaves(self, x: Array) -> Array:
        """(rows, trees)"""
        leaves = np.empty((len(x), len(self.roots)), np.int32)
        _walk(leaves, np.ascontiguousarray(x, np.float32), self.roots, self._features, self._thresholds, self._steps)
        return leaves


@numba.njit(cache=True, nogil=True)
def _walk(leaves: Array, x: Array, roots: Array, features: Array, thresholds: Array, steps: Array) -> None:
    nodes = np.empty(BLOCK, np.uint32)
    for start in range(0, len(x), BLOCK):
        block, found = x[start : start + BLOCK], leaves[start : start + BLOCK]
        for tree in range(len(roots)):
            for row in range(len(block)):
                nodes[row] = roots[tree]
            moved = 1
            while moved:
                moved = 0
                for row in range(len(block)):
                    node = nodes[row]
                    value = block[row, features[node]]
                    nodes[row] = steps[node, np.uint32(value >= thresholds[node]) + 2 * np.uint32(value != value)]
                    moved |= nodes[row] ^ node
            for row in range(len(block)):
                found[row, tree] = nodes[row]
