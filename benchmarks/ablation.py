"""What each part of `auto` earns: the test error without it, over the test error with as many random rows.

The folder holds Parquet files with a label column `y`. Each gives three pools: `iid` is like the user's rows; in
`shift` the user has only the top quarter of the file's first numeric column; in `dirty` 30% of the labels are
shuffled and 10% of the rows have every other number tripled.
"""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import daml_sql

TRAIN, VALIDATION, TEST, POOL, K = 200, 600, 3000, 12_000, 800
TREES = [("xgboost", pool) for pool in ("iid", "shift", "dirty")]
LINEAR = [("linear", pool) for pool in ("iid", "shift", "dirty")]


def ones(study: Any) -> np.ndarray:
    return np.ones(len(study.rows) - study.own)


# For each part: what stands in for it, and the cases in which it is active.
WITHOUT: dict[str, tuple[dict[str, Any], list[tuple[str, str]]]] = {
    "nothing": ({}, TREES + LINEAR),
    "resemblance": ({"teacher.resemblance": lambda _, study: ones(study)}, TREES[1:] + LINEAR[1:]),
    "trust": ({"teacher.trust": lambda study, *_: ones(study)}, TREES[2:] + LINEAR[2:]),
    "calibration": ({"teacher.calibrate": lambda _, margins, __: margins}, TREES[2:] + LINEAR[2:]),
    "ridge in the teacher": ({"teacher.RIDGE_PENALTY": 1e12}, TREES[:1]),
    "aiming at the metric": ({"aims.SHARPNESS": {}}, TREES[:1]),
    "spreading a batch": ({"distilling.REACH": 0}, TREES[:1]),
    "averaging two fits": ({"distilling.MEMORY": (1,)}, TREES[:1]),
    "tilting the shares": ({"shares.TILT": (1, 1)}, TREES[:1]),
    "gradient matching": ({"policy.can_match": lambda *_: False}, LINEAR[:1]),
}


def make_tables(rows: pd.DataFrame, kind: str, seed: int) -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(seed)
    rows = rows.sample(frac=1, random_state=seed, ignore_index=True)
    numbers = rows.drop(columns="y").select_dtypes("number").columns
    own = rows[rows[numbers[0]] >= rows[numbers[0]].quantile(0.75)] if kind == "shift" else rows
    own = own[: TRAIN + VALIDATION + min(TEST, len(own) // 3)]
    pool = rows.drop(own.index).sample(frac=1, random_state=seed)[:POOL].astype(dict.fromkeys(numbers, float))
    if kind == "dirty":
        fate = rng.random(len(pool))
        pool.loc[fate < 0.3, "y"] = rng.permutation(pool.y[fate < 0.3])
        pool.loc[fate > 0.9, numbers[::2]] *= 3
    return {
        "train": own[:TRAIN],
        "validation": own[TRAIN:][:VALIDATION],
        "test": own[TRAIN + VALIDATION :],
        "pool": pool,
    }


def error(tables: dict[str, pd.DataFrame], estimator: str, method: str, seed: int) -> float:
    """1 - AUC, log loss or RMSE of the model retrained with the acquired rows."""
    own = {"train": tables["train"], "validation": tables["validation"], "label": "y"}
    with daml_sql.connect() as con:
        con.acquire(tables["pool"], estimator, K, method=method, seed=seed, save_as="enriched", **own).fetchall()
        [(metric,)] = con.sql("SELECT metric FROM daml.models").fetchall()
        value = dict(con.evaluate("enriched", tables["test"]).fetchall())[metric]
    return 1 - value if metric == "auc" else value


def measure(rows: pd.DataFrame, seed: int) -> Iterator[dict[str, Any]]:
    for estimator, kind in TREES + LINEAR:
        tables = make_tables(rows, kind, seed)
        random = error(tables, estimator, "random", seed)
        for part, (stand_ins, cases) in WITHOUT.items():
            if (estimator, kind) in cases:
                with ExitStack() as stack:
                    for name, stand_in in stand_ins.items():
                        stack.enter_context(patch(f"daml_sql.acquisition.auto.{name}", stand_in))
                    ratio = error(tables, estimator, "auto", seed) / random
                yield {"without": part, "case": f"{estimator} {kind}", "ratio": ratio}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob("*.parquet"))
    table = pd.DataFrame(
        row for file in files for seed in range(arguments.seeds) for row in measure(pd.read_parquet(file), seed)
    )
    means = table.pivot_table("ratio", "without", "case", lambda ratios: np.exp(np.log(ratios).mean()), sort=False)
    print(means.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
