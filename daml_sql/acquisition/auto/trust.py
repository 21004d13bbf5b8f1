"""How likely each candidate's label is to be sound.

A cluster's labels are a mixture: sound ones follow the teacher, and the rest have nothing to do with their rows.
"""

import numpy as np
from scipy.special import ndtri, stdtr

from daml_sql.acquisition.auto.study import Study
from daml_sql.rows import Array

LABEL_BINS = 40
# Student's t with 4 degrees of freedom, and the median of its absolute value.
FREEDOM, MEDIAN_DEVIATION = 4, 0.741
# A cluster's share of bad labels is shrunk to the pool's as if by this many rows.
PRIOR_ROWS = 30
STEPS = 60
# A teacher that is slightly too sure makes a small share of sound labels look bad.
NEGLIGIBLE = 0.05
SIGNIFICANT = 6
HOPELESS = 0.85


def trust(study: Study, expected: Array, weights: Array, clusters: Array) -> Array:
    """`expected` is the teacher's answer for every row of the study, and `weights` each candidate's say."""
    if not weights.any():
        return np.ones(len(weights))
    fit = _likelihood_ratios(study, expected, weights)
    mass = np.bincount(clusters, weights)
    shares = np.full(len(mass), 0.3)
    for _ in range(STEPS):
        share = shares[clusters]
        bad = np.bincount(clusters, weights * share / (share + (1 - share) * fit))
        shares = (bad + PRIOR_ROWS * bad.sum() / mass.sum()) / (mass + PRIOR_ROWS)
    share = np.where(shares > NEGLIGIBLE, shares, 0)[clusters]
    likelihood = share + (1 - share) * fit
    if weights @ np.log(likelihood / fit) < SIGNIFICANT + len(mass) / 2:
        return np.ones(len(weights))
    return np.where(share > HOPELESS, 0, 1 - share / likelihood)


def _likelihood_ratios(study: Study, expected: Array, weights: Array) -> Array:
    """How much likelier each candidate's label is given its features than as a random label of the pool."""
    if study.link.classes:
        labels = study.rows.y
        chance = study.predictions(expected)[np.arange(len(labels)), labels]
    else:
        labels, chance = _bin_chances(study.rows.y, expected[:, 0], study.own)
    labels, chance = labels[study.own :], chance[study.own :]
    return np.maximum(chance, 1e-9) / np.maximum(np.bincount(labels, weights)[labels] / weights.sum(), 1e-6)


def _bin_chances(y: Array, expected: Array, own: int) -> tuple[Array, Array]:
    """Each label's quantile bin and that bin's chance. It works on ranks, so heavy tails and ties are no trouble."""
    # Ranks among few rows are coarse, and bins or a spread finer than they are would make sound labels look bad.
    count = int(np.clip(min(own, len(y) - own) // 4, 2, LABEL_BINS))
    bins = np.searchsorted(np.unique(np.quantile(y, np.linspace(0, 1, count + 1)[1:-1])), y)
    counts = np.bincount(bins[:own], minlength=bins.max() + 1) + 0.1
    edges = ndtri(np.r_[0, np.cumsum(counts)[:-1] / counts.sum(), 1])
    guess, actual = _normal_scores(expected, expected[:own]), _normal_scores(y[:own], y[:own])
    guess *= guess[:own] @ actual / (guess[:own] @ guess[:own] + 1e-9)
    scale = np.median(np.abs(actual - guess[:own])) / MEDIAN_DEVIATION + max(0.02, 4 / own)
    return bins, stdtr(FREEDOM, (edges[bins + 1] - guess) / scale) - stdtr(FREEDOM, (edges[bins] - guess) / scale)


def _normal_scores(values: Array, among: Array) -> Array:
    among = np.sort(among)
    ranks = np.searchsorted(among, values, "left") + np.searchsorted(among, values, "right") + 1
    return ndtri(ranks / (2 * len(among) + 2))
