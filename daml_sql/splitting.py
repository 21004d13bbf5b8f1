"""Tells rows apart by their content, and splits them so that no row is on both sides."""

import numpy as np

from daml_sql.errors import DamlError, warn
from daml_sql.rows import Array, Rows

HELD_OUT_ONE_IN = 4


def row_hashes(rows: Rows, seed: int = 0) -> Array:
    """A 64-bit hash of each row's encoded features and label."""
    factors = _mix(np.arange(1, rows.x.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    sums = np.zeros(len(rows), np.uint64)
    step = max(1, 2**18 // rows.x.shape[1])
    for start in range(0, len(rows), step):
        x = rows.x[start : start + step]
        # Adding zero joins -0.0 with 0.0, and NaN has many spellings.
        sums[start : start + step] = np.where(np.isnan(x), np.float32(np.inf), x + 0).view(np.uint32) @ factors
    return _mix(_mix(sums + np.uint64(seed)) ^ (rows.y + 0.0).view(np.uint64))


def _mix(values: Array) -> Array:
    """SplitMix64."""
    values = values * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def hold_out(rows: Rows, seed: int, one_in: int = HELD_OUT_ONE_IN) -> tuple[Rows, Rows]:
    """Split off a share of each class. Copies of a row stay together, and every class keeps a row on the first side."""
    hashes = row_hashes(rows, seed)
    held = np.zeros(len(rows), bool)
    for group in range(rows.classes or 1):
        members = np.flatnonzero(rows.y == group) if rows.classes else np.arange(len(rows))
        members = members[np.argsort(hashes[members], kind="stable")]
        if _repeats_by_nature(hashes[members]):
            held[members[1::one_in]] = True
        elif len(distinct := np.unique(hashes[members])) > 1:
            held[members] = hashes[members] < distinct[max(1, len(distinct) // one_in)]
        else:
            held[members[1:2]] = True
    if not held.any():
        raise DamlError(
            "no rows can be held out, since every class has just one; pass validation, and test to daml_compare"
        )
    return rows.take(~held), rows.take(held)


def drop_overlap(train: Rows, validation: Rows, argument: str = "validation") -> Rows:
    """Validation rows that are not training rows too, since those would inflate the score.

    Each training row cancels one, so a row that is common by nature, such as all zeros, stays common.
    """
    unseen = not_among(validation, train)
    if len(unseen) == len(validation) or _repeats_by_nature(row_hashes(validation)):
        return validation
    shared = len(validation) - len(unseen)
    warn(f"{argument}: left out {shared:,} of {len(validation):,} rows that the model also learns from")
    return unseen


def not_among(rows: Rows, others: Rows) -> Rows:
    """The rows that are left when each of the others cancels one that equals it."""
    hashes, known = row_hashes(rows), np.sort(row_hashes(others))
    order = np.argsort(hashes, kind="stable")
    copy = np.empty(len(rows), int)
    copy[order] = np.arange(len(rows)) - np.searchsorted(hashes[order], hashes[order])
    return rows.take(copy >= np.searchsorted(known, hashes, "right") - np.searchsorted(known, hashes))


def _repeats_by_nature(hashes: Array) -> bool:
    """With a few coarse features, equal rows are separate observations and not copies."""
    return 4 * len(np.unique(hashes)) < len(hashes)
