"""Compiled steps on one-byte features: bin rows, grow a tree, find leaves.

A tree is complete, with its nodes in heap order. A node that is not split has the cut `NEVER`, and sends all rows left.
Indices are unsigned, which spares a test for negative ones in each inner loop.
"""

import numba
import numpy as np

from daml_sql.rows import Array

NEVER = 255
# Rows that go through a step side by side, so that the processor need not wait for one row's result.
BLOCK = 256

compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
inlined = numba.njit(inline="always")


@compiled
def find_bins(x: Array, edges: Array, codes: Array) -> None:
    """How many of its column's edges each value reaches. Comparing with them all is quicker than a search."""
    values, counts = np.empty(BLOCK, np.float32), np.empty(BLOCK, np.int32)
    for start in range(0, len(x), BLOCK):
        block, found = x[start : start + BLOCK], codes[start : start + BLOCK]
        for column in range(x.shape[1]):
            for row in range(len(block)):
                values[row], counts[row] = block[row, column], 0
            for edge in edges[column]:
                if edge == edge:
                    for row in range(BLOCK):
                        counts[row] += values[row] >= edge
            for row in range(len(block)):
                found[row, column] = counts[row]


@compiled
def find_leaves(codes: Array, features: Array, cuts: Array, leaves: Array) -> None:
    """`leaves` is (trees, rows)."""
    width = features.shape[1]
    for start in range(0, len(codes), BLOCK):
        block = codes[start : start + BLOCK]
        for tree in range(len(features)):
            nodes, feature, cut = leaves[tree, start : start + BLOCK], features[tree], cuts[tree]
            for row in range(len(block)):
                nodes[row] = 1
            while nodes[0] < width:
                for row in range(len(block)):
                    node = nodes[row]
                    nodes[row] = 2 * node + (block[row, feature[node]] > cut[node])
            for row in range(len(block)):
                nodes[row] -= width


@compiled
def grow(
    codes: Array,
    gradients: Array,
    curvatures: Array,
    columns: Array,
    bins: int,
    penalty: float,
    least: float,
    features: Array,
    cuts: Array,
) -> None:
    """Fill `features` and `cuts` from some of the columns. `least` is the curvature that a leaf must have."""
    slopes, scale = _packed(gradients, curvatures)
    damping, lightest = np.float32(penalty * scale + 1), np.float32(least * scale + 1)
    rows = np.empty(len(codes), np.uint32)
    for row in range(len(rows)):
        rows[row] = row
    sums = np.empty((int(np.log2(len(features))), bins, len(columns)), np.int64)
    waiting, spare = np.empty((len(sums), 3), np.int64), np.empty(len(rows), np.uint32)
    scratch = np.empty((4, len(columns)), np.float32)
    _count(codes, slopes, rows, columns, sums[0])
    top, node, start, stop = 0, 1, 0, len(rows)
    while top >= 0:
        column, cut = _best_split(sums[top], damping, lightest, scratch)
        if cut != NEVER:
            features[node], cuts[node] = columns[column], cut
        if cut == NEVER or 2 * node >= len(features):
            top -= 1
            node, start, stop = waiting[top, 0], waiting[top, 1], waiting[top, 2]
            continue
        middle = start + _partition(codes, rows[start:stop], columns[column], cut, spare)
        # Only the smaller child is counted. The larger waits, with what is left of its parent's histogram.
        if middle - start < stop - middle:
            waiting[top, 0], waiting[top, 1], waiting[top, 2] = 2 * node + 1, middle, stop
            node, stop = 2 * node, middle
        else:
            waiting[top, 0], waiting[top, 1], waiting[top, 2] = 2 * node, start, middle
            node, start = 2 * node + 1, middle
        top += 1
        _count(codes, slopes, rows[start:stop], columns, sums[top])
        larger, smaller = sums[top - 1].reshape(-1), sums[top].reshape(-1)
        for cell in range(len(larger)):
            larger[cell] -= smaller[cell]


@inlined
def _packed(gradients: Array, curvatures: Array) -> tuple[Array, float]:
    """Both as the halves of one integer, so that one exact addition counts them, and the curvatures' scale."""
    steepness = mass = 1e-30
    for row in range(len(gradients)):
        steepness, mass = steepness + abs(gradients[row]), mass + curvatures[row]
    slopes = np.empty(len(gradients), np.int64)
    high, low = 2**30 / steepness, 2**30 / mass
    for row in range(len(gradients)):
        slopes[row] = (np.int64(np.int32(gradients[row] * high)) << 32) + np.int32(curvatures[row] * low)
    return slopes, low


@inlined
def _count(codes: Array, slopes: Array, rows: Array, columns: Array, sums: Array) -> None:
    cells = sums.reshape(-1)
    for cell in range(len(cells)):
        cells[cell] = 0
    for pair in range(len(rows) // 2):
        first, second = rows[2 * pair], rows[2 * pair + 1]
        slope, code, other_slope, other_code = slopes[first], codes[first], slopes[second], codes[second]
        for column in range(len(columns)):
            feature = columns[column]
            sums[code[feature], column] += slope
            sums[other_code[feature], column] += other_slope
    if len(rows) % 2:
        for column in range(len(columns)):
            sums[codes[rows[-1], columns[column]], column] += slopes[rows[-1]]


@inlined
def _best_split(sums: Array, penalty: np.float32, least: np.float32, scratch: Array) -> tuple[int, int]:
    """All columns advance through the bins together, which lets the inner loop use vector instructions."""
    gradients, curvatures, gains, cuts = scratch[0], scratch[1], scratch[2], scratch[3]
    total = 0
    for cut in range(len(sums)):
        total += sums[cut, 0]
    gradient, curvature = np.float32(total >> 32), np.float32(np.int32(total))
    if curvature < 2 * least:
        return 0, NEVER
    unsplit = np.float32(1.0001) * gradient * gradient / (curvature + penalty)
    for column in range(len(gains)):
        gradients[column], curvatures[column], gains[column], cuts[column] = 0, 0, unsplit, NEVER
    for cut in range(len(sums) - 1):
        level, here = sums[cut], np.float32(cut)
        for column in range(len(gains)):
            left = gradients[column] + np.float32(np.int32(level[column] >> 32))
            weight = curvatures[column] + np.float32(np.int32(level[column]))
            right, rest = gradient - left, curvature - weight
            gain = left * left / (weight + penalty) + right * right / (rest + penalty)
            best, best_cut = gains[column], cuts[column]
            is_better = (gain > best) & (weight >= least) & (rest >= least)
            gradients[column], curvatures[column] = left, weight
            gains[column], cuts[column] = gain if is_better else best, here if is_better else best_cut
    best = 0
    for column in range(len(gains)):
        if gains[column] > gains[best]:
            best = column
    return best, int(cuts[best])


@inlined
def _partition(codes: Array, rows: Array, column: int, cut: int, spare: Array) -> int:
    """Move the rows that go left to the front, without branching, and count them."""
    left = right = 0
    for row in rows:
        goes_right = codes[row, column] > cut
        rows[np.uint32(left)] = spare[np.uint32(right)] = row
        left, right = left + 1 - goes_right, right + goes_right
    for moved in range(right):
        rows[np.uint32(left + moved)] = spare[moved]
    return left


@compiled
def set_leaves(
    leaves: Array, gradients: Array, curvatures: Array, penalty: float, rate: float, values: Array, margins: Array
) -> None:
    """Give each leaf its Newton step in `values`, and move the rows' margins by it."""
    sums = np.zeros((len(values), 2))
    for row in range(len(leaves)):
        sums[leaves[row], 0] += gradients[row]
        sums[leaves[row], 1] += curvatures[row]
    for leaf in range(len(values)):
        values[leaf] = -rate * sums[leaf, 0] / (sums[leaf, 1] + penalty + 1e-9)
    for row in range(len(leaves)):
        margins[row] += values[leaves[row]]


@compiled
def add_leaves(leaves: Array, values: Array, margins: Array) -> None:
    """Tree t adds to output t modulo the number of outputs. `margins` is (outputs, rows)."""
    for tree in range(len(leaves)):
        reached, value, margin = leaves[tree], values[tree], margins[tree % len(margins)]
        for row in range(len(reached)):
            margin[row] += value[reached[row]]
