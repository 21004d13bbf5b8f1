"""RECON's dynamic programme and greedy step, against brute force."""

from itertools import product

import numpy as np
import pytest

from daml_sql.coresets.distances import Reach
from daml_sql.coresets.recon import greedy_steps
from daml_sql.joins.counts import Bridge, Counts


def random_tree(rng, sizes):
    """Bridges between tables whose three keys match at random, and every joined row, found the slow way."""
    bridges = []
    for table in range(1, len(sizes)):
        tables = (int(rng.integers(table)), table)
        keys = tuple(rng.permutation(np.arange(sizes[side]) % 3) for side in tables)
        bridges.append(Bridge(tables, keys, np.nonzero(rng.random((3, 3)) < 0.6)))

    def matches(bridge, row):
        keys = tuple(key[row[table]] for key, table in zip(bridge.keys, bridge.tables, strict=True))
        return keys in zip(*bridge.pairs, strict=True)

    rows = [row for row in product(*map(range, sizes)) if all(matches(bridge, row) for bridge in bridges)]
    return bridges, np.array(rows)


@pytest.mark.parametrize("seed", range(6))
def test_the_dynamic_programme_equals_brute_force(seed):
    rng, sizes, root = np.random.default_rng(seed), [6, 5, 4, 5], seed % 4
    bridges, joined = random_tree(rng, sizes)
    x = [rng.random((size, rng.integers(3)), np.float32) for size in sizes]
    counts = Counts([np.ones(size, int) for size in sizes], bridges, root)
    assert counts.weight.tolist() == np.bincount(joined[:, root], minlength=sizes[root]).tolist()

    built = np.hstack([features[joined[:, table]] for table, features in enumerate(x)])
    distances = np.sum((built[:, None] - built[None]) ** 2, axis=2)
    groups = np.flatnonzero(counts.weight)[1:]
    expected = np.column_stack([distances[:, joined[:, root] == group].max(axis=1) for group in groups])
    assert Reach.from_root(counts, x, groups).farthest(x, joined) == pytest.approx(expected, abs=1e-5)


def test_lazy_greedy_steps_equal_plain_ones():
    rng = np.random.default_rng(0)
    distances, share = rng.random((30, 200)), rng.random(200)
    nearest, expected = np.ones(200), []
    for _ in range(8):
        expected.append(int(np.argmin(np.minimum(distances, nearest) @ share)))
        nearest = np.minimum(nearest, distances[expected[-1]])
    updated = np.ones(200)
    assert greedy_steps(distances, updated, share, 8) == expected
    assert updated == pytest.approx(nearest)
