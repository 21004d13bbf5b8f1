"""Repeat the experiment of Wang et al., "Optimizing Data Acquisition to Enhance Machine Learning Performance".

1% of each set trains, 10% validates, 10% tests and the rest is the pool. A method has 20 rounds, each of 20% of the
training rows. Each finished run is appended to the results file, and runs already there are not repeated.
docs/paper.md describes the files that the data folder must hold.
"""

import argparse
import json
import statistics
import sys
import time
import warnings
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import daml_sql

ROUNDS = 20
BATCH_SHARE = 0.2
# Cheapest first, so that a run that is cut short has the most to show.
METHODS = ("random", "nn", "ias", "is", "ias_ams", "is_ams", "all", "mab", "dqn", "as", "as_ams", "s_ams", "auto")
REGIONS = (45, 46, 47, 48, 49, 58, 59, 60, 61, 62)
# A step for each region. The last region's outflow is not in the file.
STEPS = ", ".join([*(f"[demand_{r}, inflow_{r}, outflow_{r}]" for r in REGIONS), "[demand_71, inflow_71, NULL]"])

Run = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """`select` gives the features and the label `y`. Rows that agree on `unit` fall in the same part."""

    file: str
    estimator: str
    metric: str
    select: str
    unit: str | None = "file_row_number"  # None keeps the file's own `split`
    params: dict[str, Any] | None = None


HOUSE = "price AS y, strptime(date, '%Y%m%dT%H%M%S') AS sold, * EXCLUDE (price, date)"
SPORTS = "activity AS y, * EXCLUDE (activity, subject, segment)"
# A round grows a tree for each of 19 classes, and `as_ams` refits 400 times a run.
QUICK_TREES = {"n_estimators": 30, "learning_rate": 0.3, "max_bin": 32}
CASES = {
    "hr": Case("hr", "mlp", "auc", "target AS y, * EXCLUDE (target)"),
    "traffic": Case("traffic", "lstm", "rmse", f"target AS y, [{STEPS}] AS flows", None),
    "house_svm": Case("house_kc", "svm", "rmse", HOUSE),
    "house_xgboost": Case("house_kc", "xgboost", "rmse", HOUSE),
    "fashion": Case("fashion_mnist", "cnn", "auc", "label AS y, pixels"),
    "sports": Case("sports_activities", "xgboost", "auc", SPORTS, "activity, subject, segment", QUICK_TREES),
}


def load(con: daml_sql.Connection, folder: Path, case: Case, seed: int) -> int:
    """Create `train`, `val`, `test` and `pool`, and return the batch size."""
    place = f"percent_rank() OVER (ORDER BY md5(concat_ws(' ', {seed}, {case.unit})))"
    part = f"CASE WHEN {place} < 0.01 THEN 'train' WHEN {place} < 0.11 THEN 'val' WHEN {place} < 0.21 THEN 'test' END"
    con.execute(
        f"CREATE TABLE everything AS SELECT *, coalesce({part if case.unit else 'split'}, 'pool') AS part"
        " FROM read_parquet(?)",
        [str(folder / f"{case.file}.parquet")],
    )
    for name in ("train", "val", "test", "pool"):
        rows = f"SELECT * EXCLUDE (part) FROM everything WHERE part = '{name}'"
        con.execute(f"CREATE TABLE {name} AS SELECT {case.select} FROM ({rows})")
    return round(BATCH_SHARE * len(con.table("train")))


def measure(folder: Path, case: Case, method: str, seed: int, rounds: int = ROUNDS) -> Run:
    """On a database of its own, so that no method finds another's clustering ready."""
    with daml_sql.connect() as con:
        batch = load(con, folder, case, seed)
        tables = {"train": "train", "validation": "val", "test": "test", "label": "y", "metric": case.metric}
        # `auto` gets the same number of rows, and sets its own pace.
        pace = {} if method == "auto" else {"rounds": rounds, "batch_size": batch}
        options: Any = tables | pace | {"methods": [method], "seed": seed, "seeds": 1, "workers": 1}
        options |= {"params": case.params} if case.params else {}
        began = time.process_time()
        compared = con.daml_compare("pool", case.estimator, rounds * batch, **options)
        [(rows, score, before)] = compared.select("rows, score, score_before").fetchall()
        return {"rows": rows, "score": score, "before": before, "cpu_seconds": time.process_time() - began}


def error(run: Run) -> float:
    return 1 - run["score"] if CASES[run["case"]].metric == "auc" else run["score"]


def tables(runs: list[Run], cases: list[str], methods: list[str]) -> str:
    def table(title: str, cell: Any, methods: list[str]) -> list[str]:
        lines = [f"| {title} | {' | '.join(cases)} |", "|---" * (len(cases) + 1) + "|"]
        for method in methods:
            groups = ([run for run in runs if (run["case"], run["method"]) == (case, method)] for case in cases)
            lines.append(f"| `{method}` | {' | '.join(cell(group) if group else 'not run' for group in groups)} |")
        return [*lines, ""]

    def score(group: list[Run]) -> str:
        scores = [run["score"] for run in group]
        style = ".4f" if scores[0] <= 1 else ",.1f" if scores[0] < 1000 else ",.0f"
        spread = f" ± {statistics.stdev(scores):{style}}" if len(scores) > 1 else ""
        return f"{statistics.fmean(scores):{style}}{spread} ({len(scores)})"

    def against_random(group: list[Run]) -> str:
        """Seeds differ more than methods do, so each run is compared with `random` on the same split."""
        random = {run["seed"]: run for run in runs if (run["case"], run["method"]) == (group[0]["case"], "random")}
        changes = [100 * (error(run) / error(random[run["seed"]]) - 1) for run in group if run["seed"] in random]
        spread = f" ± {statistics.stdev(changes) / len(changes) ** 0.5:.0f}" if len(changes) > 1 else ""
        return f"{statistics.fmean(changes):+.0f}{spread}" if changes else "not run"

    def cost(group: list[Run]) -> str:
        seconds, rows = (statistics.fmean(run[name] for run in group) for name in ("cpu_seconds", "rows"))
        return f"{seconds:.1f} s, {rows:,.0f}"

    starts = {(run["case"], run["seed"]): run | {"method": "none", "score": run["before"]} for run in runs}
    runs = [*runs, *starts.values()]
    scores = table("Test score ± s.d. (seeds)", score, ["none", *methods])
    changes = table("Error against `random`, % ± s.e.", against_random, [each for each in methods if each != "random"])
    return "\n".join([*scores, *changes, *table("CPU time, rows kept", cost, methods)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of Parquet files")
    parser.add_argument("--results", type=Path, default=Path("paper-results.jsonl"))
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, metavar="METHOD", help="%(choices)s")
    parser.add_argument("--seeds", type=int, default=5, help="0 runs nothing, and prints the results so far")
    args = parser.parse_args()
    files = sorted({f"{CASES[name].file}.parquet" for name in args.only})
    if args.seeds and (missing := [file for file in files if not (args.data / file).exists()]):
        parser.error(f"{args.data} lacks {', '.join(missing)}")
    warnings.filterwarnings("ignore", "test: left out", daml_sql.DamlWarning)
    runs = [json.loads(line) for line in args.results.read_text().splitlines()] if args.results.exists() else []
    done, warm = {(run["method"], run["case"], run["seed"]) for run in runs}, set()
    for method, name, seed in product(args.methods, args.only, range(args.seeds)):
        if (method, name, seed) in done:
            continue
        if (case := CASES[name]).estimator not in warm:  # imports and compilation stay off the clock
            measure(args.data, case, "ias", seed, rounds=1)
            warm.add(case.estimator)
        runs.append({"case": name, "method": method, "seed": seed} | measure(args.data, case, method, seed))
        with args.results.open("a") as results:
            print(json.dumps(runs[-1]), file=results)
        print(json.dumps(runs[-1]), file=sys.stderr)
    print(tables(runs, args.only, list(args.methods)))


if __name__ == "__main__":
    main()
