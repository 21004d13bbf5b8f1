"""Shapley values by complementary contributions (Zhang et al., 2023), as Equation 13 of the IAS paper uses them.

A coalition S earns u(S) - u(rest) for its members and the negative for the rest. A player's value is the mean, over
coalition sizes, of its mean earning at that size.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daml_sql.rows import Array

# From a (coalitions, players) mask to each coalition's worth. It is called once, so it can work in a batch.
Utility = Callable[[Array], Array]


@dataclass(frozen=True)
class Estimate:
    """`errors` are standard errors of the sampling: zero when exact, NaN after a single sweep."""

    values: Array
    errors: Array


def shapley(utility: Utility, players: int, rng: np.random.Generator, sweeps: int = 1) -> Estimate:
    """Each sweep gives an estimate from about 2 n ln n coalitions. Small games are enumerated instead."""
    drawn = [_sweep(players, rng) for _ in range(sweeps)]
    exact = players < 30 and 2**players <= sum(map(len, drawn))
    if exact:
        drawn = [np.arange(2**players)[:, None] >> np.arange(players) & 1 == 1]
    estimates = _values(drawn, np.split(utility(np.concatenate(drawn)), len(drawn)))
    spread = estimates.std(axis=0, ddof=1) if len(drawn) > 1 else np.full(players, 0.0 if exact else np.nan)
    return Estimate(estimates.mean(axis=0), spread / len(drawn) ** 0.5)


def along_one_order(utility: Utility, players: int, rng: np.random.Generator) -> Array:
    """A rougher estimate from only 2 n coalitions: the players join in one random order, and in its reverse."""
    places = rng.permutation(players)
    joined = places < np.arange(players)[:, None]
    worth, rest = np.split(utility(np.concatenate([joined, ~joined])), 2)
    return np.diff(np.append(worth - rest, rest[0] - worth[0]))[places] / 2


def _sweep(players: int, rng: np.random.Generator) -> Array:
    """Coalitions that hold every player at every size. Read backwards, they are their own complements."""
    blocks = [np.zeros((1, players), bool)]
    for size in range(1, players // 2 + 1):
        starts = np.arange(0, players, size)[:, None]
        blocks.append((rng.permutation(players) - starts) % players < size)
    half = np.concatenate(blocks)
    return np.concatenate([half, ~half[::-1]])


def _values(drawn: list[Array], worths: list[Array]) -> Array:
    """One estimate per sweep.

    The additive part of a game is its own Shapley value and most of the sampling noise, so it is fitted and set
    aside. Fitting it on the other sweeps keeps an estimate unbiased; a lone sweep has to use its own.
    """
    players = drawn[0].shape[1]
    sides, earnings = [np.where(each, 1.0, -1.0) for each in drawn], [worth - worth[::-1] for worth in worths]
    grams = np.array([side.T @ side for side in sides])
    moments = np.array([side.T @ earned for side, earned in zip(sides, earnings, strict=True)])
    if len(drawn) > 1:
        grams, moments = grams.sum(axis=0) - grams, moments.sum(axis=0) - moments
    values = np.linalg.solve(grams, moments[..., None])[..., 0]
    for value, coalitions, side, earned in zip(values, drawn, sides, earnings, strict=True):
        rest, sizes = earned - side @ value, coalitions.sum(axis=1)
        by_size = (sizes == size for size in range(1, players + 1))
        value += sum(rest[at] @ coalitions[at] / coalitions[at].sum(axis=0) for at in by_size) / players
    return values
