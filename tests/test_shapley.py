from itertools import permutations

import numpy as np
import pytest

from daml_sql.acquisition.shapley import along_one_order, shapley


def random_game(players):
    table = np.random.default_rng(players).normal(size=2**players)
    return lambda coalitions: table[coalitions @ 2 ** np.arange(players)] + coalitions @ np.arange(players)


def by_definition(utility, players):
    """The mean marginal contribution over every order of arrival."""
    places = np.array(list(permutations(range(players))))
    return np.array(
        [(utility(places <= places[:, [i]]) - utility(places < places[:, [i]])).mean() for i in range(players)]
    )


@pytest.mark.parametrize("players", [1, 2, 3, 5])
def test_small_games_are_exact(players):
    estimate = shapley(random_game(players), players, np.random.default_rng(0), sweeps=4)
    np.testing.assert_allclose(estimate.values, by_definition(random_game(players), players))
    assert not estimate.errors.any()


def test_sampling_centres_on_the_exact_values_with_honest_errors():
    game, rng = random_game(8), np.random.default_rng(0)
    estimates = [shapley(game, 8, rng, sweeps=5) for _ in range(200)]
    values, errors = np.array([e.values for e in estimates]), np.array([e.errors for e in estimates])
    assert errors.min() > 0
    np.testing.assert_allclose(
        values.mean(axis=0), by_definition(game, 8), atol=4 * values.std(axis=0).max() / 200**0.5
    )
    np.testing.assert_allclose(np.sqrt((errors**2).mean(axis=0)), values.std(axis=0), rtol=0.2)


def test_one_order_centres_on_the_exact_values_and_shares_out_the_whole_gain():
    game, rng = random_game(6), np.random.default_rng(0)
    values, exact = np.array([along_one_order(game, 6, rng) for _ in range(1000)]), by_definition(game, 6)
    np.testing.assert_allclose(values.mean(axis=0), exact, atol=4 * values.std(axis=0).max() / 1000**0.5)
    np.testing.assert_allclose(values.sum(axis=1), exact.sum())


def test_one_sweep_of_a_large_game_asks_for_few_coalitions_in_one_batch():
    asked = []

    def additive(coalitions):
        asked.append(len(coalitions))
        return coalitions @ np.linspace(-1, 1, 40)

    values = shapley(additive, 40, np.random.default_rng(0)).values
    assert len(asked) == 1 and asked[0] < 40 * 10
    np.testing.assert_allclose(values, np.linspace(-1, 1, 40))
