"""What each part of `auto` earns: how much the test error rises without it.

The folder holds Parquet files with a label column `y`. Each gives these pools:
  iid     is like the user's rows
  shift   the user has only the top quarter of the file's first numeric column
  scarce  the same, and the pool has only k such rows
  group   the user has one value of the first text column, and a uniform sample holds a third of the pool
  dirty   30% of the labels are shuffled, and 10% of the rows have every other number tripled
  biased  values are half a standard deviation too high, or a fifth of the labels are set to the rarest class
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
AUTO = "acquisition.auto."


def ones(study: Any) -> np.ndarray:
    return np.ones(len(study.rows) - study.own)


# For each part: what stands in for it, and the cases in which it is meant to act.
WITHOUT: dict[str, tuple[dict[str, Any], list[str]]] = {
    "Constant columns": ({AUTO + "teacher._teach_better": lambda *_: False}, ["xgboost group", "linear group"]),
    "The second draw": ({"jobs.setup.SMALL_REGION": 0}, ["xgboost group"]),
    "Resemblance": ({AUTO + "teacher.resemblance": lambda _, study: ones(study)}, ["xgboost shift", "linear shift"]),
    "Other populations' rows": ({AUTO + "teacher.WORTHWHILE": 1}, ["xgboost shift", "xgboost scarce"]),
    "Trust": ({AUTO + "teacher.trust": lambda study, *_: ones(study)}, ["xgboost dirty"]),
    "Rescaling": ({AUTO + "teacher.calibrate": lambda _, margins, __: margins}, ["xgboost biased", "linear biased"]),
    "Kernel": ({AUTO + "ensemble.kernel_margins": lambda study, *_: 0 * study.targets}, ["xgboost iid"]),
    "Stacking": ({AUTO + "ensemble.STACKING_PENALTY": 1e9}, ["xgboost iid"]),
    "Aiming at the metric": ({AUTO + "aims.SHARPNESS": {}}, ["xgboost iid"]),
    "Averaging recent fits": ({AUTO + "distilling.MEMORY": (1,)}, ["xgboost iid"]),
    "Tilting the shares": ({AUTO + "shares.TILT": (1, 1)}, ["xgboost iid"]),
    "Gradient matching": ({AUTO + "policy.can_match": lambda *_: False}, ["linear iid"]),
}


def users_rows(rows: pd.DataFrame, kind: str) -> pd.Series:
    features = rows.drop(columns="y")
    if kind in ("shift", "scarce"):
        column = features.select_dtypes("number").iloc[:, 0]
        return column >= column.quantile(0.75)
    if kind == "group":
        column = features.select_dtypes(exclude="number").iloc[:, 0]
        return column == (column.value_counts(normalize=True) - 0.25).abs().idxmin()
    return pd.Series(True, rows.index)


def make_tables(rows: pd.DataFrame, kind: str, seed: int) -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(seed)
    rows = rows.sample(frac=1, random_state=seed, ignore_index=True)
    numbers, is_own = rows.drop(columns="y").select_dtypes("number").columns, users_rows(rows, kind)
    own = rows[is_own][: TRAIN + VALIDATION + min(TEST, is_own.sum() // 3)]
    pool = rows.drop(own.index).sample(frac=1, random_state=seed)[:POOL].astype(dict.fromkeys(numbers, float))
    fate = rng.random(len(pool))
    if kind == "scarce":
        pool = pool.drop(pool.index[is_own[pool.index]][K:])
    elif kind == "dirty":
        pool.loc[fate < 0.3, "y"] = rng.permutation(pool.y[fate < 0.3])
        pool.loc[fate > 0.9, numbers[::2]] *= 3
    elif kind == "biased" and pool.y.nunique() > 20:
        pool["y"] += pool.y.std() / 2
    elif kind == "biased":
        pool.loc[fate < 0.2, "y"] = pool.y.value_counts().idxmin()
    train, validation, test = own[:TRAIN], own[TRAIN:][:VALIDATION], own[TRAIN + VALIDATION :]
    return {"train": train, "validation": validation, "test": test, "pool": pool}


def error(rows: pd.DataFrame, case: str, seed: int, stand_ins: dict[str, Any]) -> float:
    """1 - AUC, log loss or RMSE of the model retrained with the acquired rows."""
    estimator, kind = case.split()
    tables, smaller = (
        make_tables(rows, kind, seed),
        {"data.candidates.CANDIDATES": POOL // 3} if kind == "group" else {},
    )
    own = {"train": tables["train"], "validation": tables["validation"], "label": "y"}
    with daml_sql.connect() as con, ExitStack() as stack:
        for name, stand_in in (smaller | stand_ins).items():
            stack.enter_context(patch(f"daml_sql.{name}", stand_in))
        con.acquire(tables["pool"], estimator, K, seed=seed, save_as="enriched", **own).fetchall()
        [(metric,)] = con.sql("SELECT metric FROM daml.models").fetchall()
        value = dict(con.evaluate("enriched", tables["test"]).fetchall())[metric]
    return 1 - value if metric == "auc" else value


def measure(rows: pd.DataFrame, seed: int, parts: list[str]) -> Iterator[dict[str, Any]]:
    whole: dict[str, float] = {}
    for part in parts:
        stand_ins, cases = WITHOUT[part]
        for case in cases:
            whole[case] = whole.get(case) or error(rows, case, seed, {})
            yield {"part": part, "case": case, "rise": 100 * np.log(error(rows, case, seed, stand_ins) / whole[case])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--only", nargs="+", choices=WITHOUT, default=list(WITHOUT), metavar="PART")
    args = parser.parse_args()
    sets = [pd.read_parquet(file) for file in sorted(args.folder.glob("*.parquet"))]
    table = pd.DataFrame(row for rows in sets for seed in range(args.seeds) for row in measure(rows, seed, args.only))
    print("| Without | Case | Rise in error, % ± s.e. |\n|---|---|--:|")
    for (part, case), rises in table.groupby(["part", "case"], sort=False).rise:
        print(f"| {part} | {case} | {rises.mean():+.1f} ± {rises.sem():.1f} |")


if __name__ == "__main__":
    main()
