"""Time every function, method, estimator and interface beside what one would do instead.

Each measurement is a fresh process on a fresh database file. Run it on an idle Linux machine.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median
from timeit import timeit
from typing import Any

import duckdb
from inputs import WIDTHS, parquet

BIN = Path(sys.executable).parent
SMALL = 20_000
TREES = {"max_depth": 6, "learning_rate": 0.1, "objective": "binary:logistic"}
BLOCKS, BLOCK = 200, 50
DBT_PROFILE = "bench: {target: t, outputs: {t: {type: duckdb, path: b.duckdb, plugins: [{module: daml_sql.dbt}]}}}"

Work = Callable[[], object]


@dataclass(frozen=True)
class Data:
    folder: Path
    shape: str = "narrow"
    rows: int = SMALL

    @property
    def k(self) -> int:
        return 500 if self.rows <= SMALL else 2000

    def file(self, part: str) -> str:
        return parquet(self.folder, self.shape, {"pool": self.rows, "train": self.k // 4, "val": 1000}[part], part)

    def fill(self, sql: str) -> str:
        model = f"train := '{self.file('train')}', validation := '{self.file('val')}', label := 'y'"
        return sql.format(pool=f"'{self.file('pool')}'", k=self.k, model=model)


def connected(data: Data, estimator: str = "xgboost") -> Any:
    import daml_sql

    con = daml_sql.connect("bench.duckdb")
    con.execute("SET enable_progress_bar = false")
    con.execute(data.fill(f"CALL daml_create_model('m', {{model}}, estimator := '{estimator}')"))
    return con


def in_sql(data: Data, sql: str, estimator: str = "xgboost") -> Work:
    """Warm: the statement has run once on a small pool, so imports are not counted."""
    con = connected(data, estimator)
    con.execute(data.fill(sql.replace("{pool}", "(FROM {pool} LIMIT 300)").replace("{k}", "20")))
    return lambda: con.execute(data.fill(f"CREATE TABLE result AS {sql}"))


def again(data: Data, sql: str) -> Work:
    con = connected(data)
    con.execute(data.fill(sql))
    return lambda: con.execute(data.fill(sql))


def in_python(data: Data) -> Work:
    con = connected(data)
    frame = con.sql(data.fill("FROM {pool}")).df()
    con.acquire(frame[:300], "m", 20)
    return lambda: con.acquire(frame, "m", data.k).df()


def command(*words: str) -> Work:
    environment = os.environ | {"DO_NOT_TRACK": "1", "DBT_VERSION_CHECK": "false"}
    return lambda: subprocess.run([BIN / words[0], *words[1:]], check=True, capture_output=True, env=environment)


def in_dbt(sql: str) -> Work:
    Path("models").mkdir()
    Path("models/chosen.sql").write_text("{{ config(materialized='table') }} " + sql)
    Path("dbt_project.yml").write_text("{name: bench, profile: bench}")
    Path("profiles.yml").write_text(DBT_PROFILE)
    return command("dbt", "run")


def statement_overhead() -> str:
    """Two processes differ by more than the overhead, so one process alternates between the two connections."""
    import daml_sql

    def microseconds(con: Any) -> float:
        return timeit(lambda: con.execute("SELECT 1 + 1").fetchall(), number=BLOCK) / BLOCK * 1e6

    ours = daml_sql.connect()
    pairs = [(microseconds(ours), microseconds(ours.duckdb)) for _ in range(BLOCKS)]
    more, plain = median(first - second for first, second in pairs), median(second for _, second in pairs)
    return f"A plain statement takes {more:.0f} µs more than DuckDB's {plain:.0f} µs."


def read_matrix(file: str) -> tuple[Any, Any]:
    import numpy as np

    table = duckdb.connect().execute("SET enable_progress_bar = false").sql(f"FROM '{file}'").to_arrow_table()
    features = table.drop_columns({"y", "vendor"} & set(table.column_names))
    if "embedding" in features.column_names:
        return np.asarray(features[0].combine_chunks().flatten()).reshape(len(table), -1), table["y"].to_numpy()
    return features.to_pandas(strings_to_categorical=True), table["y"].to_numpy()


def fit(file: str) -> Work:
    import xgboost

    return lambda: xgboost.train(TREES, xgboost.QuantileDMatrix(*read_matrix(file), enable_categorical=True), 100)


def predict(data: Data) -> Work:
    booster: Any = fit(data.file("train"))()
    return lambda: booster.inplace_predict(read_matrix(data.file("pool"))[0])


def cases(folder: Path, large: int) -> Iterator[tuple[str, str, tuple[Any, ...], str, tuple[Any, ...]]]:
    """Group, name, the step and its arguments, then the baseline's name, step and arguments."""
    small, big, acquire = Data(folder), Data(folder, rows=large), "FROM acquire({pool}, 'm', {k})"

    def fit_all(data: Data) -> tuple[str, tuple[Any, ...]]:
        return "XGBoost on the whole pool", (fit, data.file("pool"))

    for shape, width in WIDTHS.items():
        for rows in (SMALL, large if width < 100 else large // 5):
            data = Data(folder, shape, rows)
            yield "inputs", f"`acquire`, {shape}, {rows:,} rows", (in_sql, data, acquire), *fit_all(data)
    yield "inputs", f"the same call again, narrow, {large:,} rows", (again, big, acquire), *fit_all(big)
    for method in ("ias", "ias_ams", "mab", "dqn", "nn", "random", "all"):
        yield "methods", f"`{method}`", (in_sql, big, f"{acquire[:-1]}, method := '{method}')"), *fit_all(big)
    for estimator in ("linear", "svm", "mlp", "lstm", "cnn"):
        data = Data(folder, "embeddings") if estimator in ("lstm", "cnn") else small
        image = ", params := {{'shape': [8, 16]}}" if estimator == "cnn" else ""
        options = f"{{model}}, estimator := '{estimator}'{image}"
        whole = f"FROM daml_create_model('all', train := {{pool}}, label := 'y', estimator := '{estimator}'{image})"
        step = (in_sql, data, f"FROM acquire({{pool}}, '{estimator}', {{k}}, {options})")
        yield "estimators", f"`{estimator}`", step, "creating it from the whole pool", (in_sql, data, whole)
    for name, sql in {
        "daml_predict": "SELECT daml_prediction, daml_probability FROM daml_predict('m', {pool})",
        "daml_score": "SELECT daml_score('m', t) FROM {pool} t",
        "daml_evaluate": "FROM daml_evaluate('m', {pool})",
    }.items():
        for shape in WIDTHS if name != "daml_evaluate" else ["narrow"]:
            data, against = Data(folder, shape, large), "a scan and XGBoost's predict"
            yield "predictions", f"`{name}`, {shape}", (in_sql, data, sql), against, (predict, data)
    for name, sql in {
        "daml_value": "FROM daml_value({pool}, 'm', source := 'vendor')",
        "daml_compare": "FROM daml_compare({pool}, 'm', {k}, seeds := 1)",
        "coreset": "FROM coreset({pool}, 'xgboost', {k}, label := 'y')",
    }.items():
        yield "functions", f"`{name}`", (in_sql, big, sql), *fit_all(big)
    create = "FROM daml_create_model('n', train := {pool}, label := 'y', exclude := ['vendor'])"
    yield "functions", f"`daml_create_model`, {SMALL:,} rows", (in_sql, small, create), *fit_all(small)
    inline = small.fill("SELECT * FROM acquire({pool}, 'xgboost', {k}, {model})")
    sample = small.fill("SELECT * FROM {pool} USING SAMPLE {k}")
    yield "interfaces", "Python, from a DataFrame", (in_python, small), "SQL", (in_sql, small, acquire)
    yield "interfaces", "`daml -c`", (command, "daml", "-c", inline), "`USING SAMPLE`", (command, "daml", "-c", sample)
    yield "interfaces", "`dbt run`", (in_dbt, inline), "`USING SAMPLE`", (in_dbt, sample)
    ours, theirs = ((command, "python", "-c", f"import {name}; {name}.connect()") for name in ("daml_sql", "duckdb"))
    yield "overheads", "import and connect", ours, "DuckDB", theirs


def measure(prepare: Callable[..., Work], *arguments: Any) -> tuple[float, float]:
    """Seconds, and the peak memory in GB of this process or its child."""
    import resource

    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        work = prepare(*arguments)
        began = time.perf_counter()
        work()
        seconds = time.perf_counter() - began
    own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return seconds, max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1e6


@cache
def in_fresh_process(step: tuple[Any, ...], run: int = 0) -> tuple[float, float]:
    """Cases with the same baseline share its measurement within a run."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *step).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of a large pool; a fifth for a wide acquire")
    parser.add_argument("--runs", type=int, default=1, help="of each case; the one with the median ratio is shown")
    parser.add_argument("--only", nargs="+", help="groups, such as functions, or parts of case names")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "daml-speed", help="for inputs")
    args = parser.parse_args()
    args.folder.mkdir(exist_ok=True)
    print("| Group | Case | Seconds | GB | Baseline | Seconds | GB | Time ratio |\n|---|---|--:|--:|---|--:|--:|--:|")
    for group, name, step, against, baseline in cases(args.folder.resolve(), args.rows):
        if not args.only or any(part == group or part in name for part in args.only):
            runs = [(*in_fresh_process(step, run), *in_fresh_process(baseline, run)) for run in range(args.runs)]
            seconds, memory, base, base_memory = sorted(runs, key=lambda run: run[0] / run[2])[args.runs // 2]
            figures = (
                f"{seconds:.2f} | {memory:.2f} | {against} | {base:.2f} | {base_memory:.2f} | {seconds / base:.2f}"
            )
            print(f"| {group} | {name} | {figures} |", flush=True)
    if not args.only or "overheads" in args.only:
        print(f"\n{statement_overhead()}")


if __name__ == "__main__":
    main()
