"""Each expected value is worked from the IAS paper's equations."""

from math import log, nan, sqrt

import numpy as np
import pytest
from pytest import approx

from daml_sql.acquisition.drawing import apportion
from daml_sql.acquisition.geometry import Distances
from daml_sql.acquisition.scores import Bandit, adaptive_exploration, share_exploration, ucb_exploration

VISITS = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [1, 0, 0]], bool)


def played(*rounds, eta=0.1):
    bandit = Bandit(len(rounds[0]), eta)
    for rewards in rounds:
        bandit.record(np.array(rewards))
    return bandit


def test_equation_4_is_the_mean_plus_ucb():
    assert played([0.2, nan], [nan, 1.0], [0.4, nan], [0.9, nan], eta=0).mean == approx([0.5, 1.0])
    expected = [0.05 * sqrt(2 * log(4) / visits) for visits in (4, 2, 1)]
    assert ucb_exploration(VISITS, 0.05) == approx(expected)


def test_a_first_visit_keeps_the_forgetting_factor_at_one():
    bandit = played([0.22, nan])
    assert bandit.forgetting.tolist() == [1, 1]
    assert bandit.mean.tolist() == [0.22, 0]


def test_equations_6_and_7():
    # After rewards 1 and 0: m = 1, w = 2, dm = 1, dw = 1. A third reward of -1 has slope 2 (1/2 + 1) (1 - 1/2) / 2.
    bandit = played([1.0], [0.0], [-1.0])
    assert bandit.forgetting == approx([1 - 0.1 * 0.75])
    assert bandit.mean == approx([0])
    # Now m = 0, w = 3, dm = 2, dw = 3, so a reward of -2 has slope 2 (0 + 2) (2 - 0) / 3.
    bandit.record(np.array([-2.0]))
    assert bandit.forgetting == approx([0.925 - 0.1 * 8 / 3])
    assert bandit.mean == approx([-2 / (0.925 * 3 + 1)])


def test_equation_6_equals_the_weighted_sum_of_equation_5():
    rewards, bandit, factors = [1.0, 0.5, -1.0, -2.0, 0.3], Bandit(1, 0.1), []
    for reward in rewards:
        bandit.record(np.array([reward]))
        factors.append(bandit.forgetting[0])
    weights = [np.prod(factors[s:-1]) for s in range(len(rewards))]
    assert min(factors) < 0.9
    assert bandit.mean == approx([np.average(rewards, weights=weights)])


@pytest.mark.parametrize(("third", "expected"), [(-100.0, 0), (100.0, 1)])
def test_the_forgetting_factor_stays_between_zero_and_one(third, expected):
    assert played([1.0], [0.0], [third]).forgetting.tolist() == [expected]


def test_equation_8_changes_only_the_weight_of_the_past():
    idle = [nan, 0.0, nan, nan]
    bandit = played([0.8, nan, nan, nan], idle, idle)
    assert bandit.mean[0] == approx(0.8)
    # Two idle rounds of four clusters halve m and w.
    bandit.record(np.array([0.2, nan, nan, nan]))
    assert bandit.mean[0] == approx((0.4 + 0.2) / (0.5 + 1))


def test_equations_9_and_10():
    weighted = [(4 + 3 + 1) / 4, 2 / 4, 0]
    bonus = [0.05, 0.05 + 1 / 4, 0.05 + 1]
    expected = [b * sqrt(2 * log(4) / (w + 1)) for b, w in zip(bonus, weighted, strict=True)]
    assert adaptive_exploration(VISITS, np.array([0.0, 1.0, 4.0]), 0.05) == approx(expected)


def test_equations_11_and_12_add_the_mean():
    standings = played([0.3, nan]).standings(np.array([0.3, nan]), np.array([0.1, 0.7]))
    assert standings.score == approx([0.4, 0.7])


def test_equation_14():
    expected = [0.05 * sqrt(2 * log(0.1 + 0.5 + 1) / (share + 1)) for share in (0.1, 0.5, 0)]
    assert share_exploration(np.array([10, 20, 0]), np.array([100, 40, 0]), 0.05) == approx(expected)


def test_a_restored_bandit_goes_on_as_the_original():
    first, second = played([1.0, nan], [0.0, 0.2], [-1.0, nan], [nan, 0.1]), Bandit(2, 0.1)
    second.restore(first.dump())
    for bandit in (first, second):
        bandit.record(np.array([0.5, nan]))
    assert first.dump() == second.dump()


@pytest.mark.parametrize(
    ("weights", "supply", "expected"),
    [
        ([0.041, 0.071, 0.061], [99, 99, 99], [7, 12, 11]),
        ([1, 1, 1], [2, 99, 99], [2, 14, 14]),
        ([1, 5, 1], [3, 4, 0], [3, 4, 0]),
    ],
)
def test_shares_round_by_largest_remainder_and_pass_on_a_shortfall(weights, supply, expected):
    assert apportion(np.array(weights), 30, np.array(supply)).tolist() == expected


def test_cluster_distance_is_the_wasserstein_distance_between_gaussians():
    square = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]], np.float32)
    candidates = np.concatenate([square, 2 * square + [3, 0]]).astype(np.float32)
    distances = Distances(candidates, np.repeat([0, 2], 4), 3, square)
    between, from_train = [distances.from_cluster(cluster) for cluster in range(3)], distances.from_train
    distance = sqrt(3**2 + 2 * (2 - 1) ** 2)
    np.testing.assert_allclose(between, [[0, 0, distance], [0, 0, 0], [distance, 0, 0]], atol=1e-3)
    np.testing.assert_allclose(from_train, [0, 0, distance], atol=1e-3)
