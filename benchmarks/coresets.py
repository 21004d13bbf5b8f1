"""Coresets beside the RECON paper's baselines on the flights tables, and their speed on synthetic joins.

Run it from the repository's root, with the `demo` extra: python -m benchmarks.coresets quality (or speed)
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy.sparse.linalg import LinearOperator, lsqr

import daml_sql
from examples.flights_coreset import Line, compare, flights, show

# Each table's key in `flights`, its own key, and its features.
DIMENSIONS = {
    "planes": ("f.tailnum", "planes.tailnum", ["year", "seats"]),
    "weather": (
        "f.origin, f.time_hour",
        "weather.origin, weather.time_hour",
        ["temp", "dewp", "humid", "precip", "pressure", "visib"],
    ),
    "airports": ("dest", "faa", ["lat", "lon", "alt"]),
}
OWN_FEATURES = ["month", "day", "sched_dep_time", "distance", "origin", "carrier"]

# The rows of four tables, the keys that the first three share, k, and the method.
JOINS = {
    "25,000 rows": ((25_000, 3000, 3000, 1000), 3000, 250, "recon"),
    "34M rows": ((150_000, 150_000, 150_000, 1000), 10_000, 5000, "auto"),
    "34M rows, RECON": ((150_000, 150_000, 150_000, 1000), 10_000, 5000, "recon"),
    "1.1 billion rows": ((1_000_000, 1_000_000, 1_000_000, 1000), 30_000, 5000, "auto"),
}
JOIN = """SELECT t0.a, t0.b, t1.a AS c, t1.b AS d, t2.a AS e, t2.b AS f, t3.a AS g, t0.y
    FROM t0 JOIN t1 USING (key) JOIN t2 USING (key) JOIN t3 ON t3.id = t1.id % 1000"""


def factorised_ridge(con: daml_sql.Connection) -> Line:
    """The paper's FML: ridge regression on the whole join, with every product computed table by table."""
    began = time.perf_counter()
    joins = " ".join(f"JOIN {name} ON ({ours}) = ({theirs})" for name, (ours, theirs, _) in DIMENSIONS.items())
    facts = con.sql(
        f"SELECT {', '.join(f'f.{name}' for name in OWN_FEATURES)}, arr_delay, flight % 5 = 0 AS held_out,"
        f" {', '.join(f'{name}.rowid AS {name}' for name in DIMENSIONS)} FROM flights f {joins}"
        " WHERE arr_delay IS NOT NULL"
    ).df()
    blocks = [np.column_stack([_encoded(facts[OWN_FEATURES]), np.ones(len(facts))])]
    for name, (_, _, features) in DIMENSIONS.items():
        blocks.append(_encoded(con.sql(f"SELECT {', '.join(features)} FROM {name} ORDER BY rowid").df()))
    ends = np.cumsum([block.shape[1] for block in blocks])

    def join_of(rows: pd.DataFrame) -> LinearOperator:
        tables = list(
            zip(blocks, [rows.index.to_numpy(), *(rows[name].to_numpy() for name in DIMENSIONS)], strict=True)
        )
        return LinearOperator(
            (len(rows), ends[-1]),
            lambda w: sum((x @ part)[keys] for (x, keys), part in zip(tables, np.split(w, ends[:-1]), strict=True)),
            lambda r: np.concatenate([np.bincount(keys, r, len(x)) @ x for x, keys in tables]),
            dtype=float,
        )

    train, test = facts[~facts.held_out], facts[facts.held_out]
    weights = lsqr(join_of(train), train.arr_delay.to_numpy(float), damp=1)[0]
    seconds = time.perf_counter() - began
    return "Factorised ridge", len(train), np.sqrt(np.mean((join_of(test) @ weights - test.arr_delay) ** 2)), seconds


def _encoded(table: pd.DataFrame) -> np.ndarray:
    numbers = table.select_dtypes("number").astype(float)
    standardised = ((numbers - numbers.median()) / numbers.std()).fillna(0).clip(-5, 5)
    return pd.get_dummies(table.assign(**standardised), dtype=float).to_numpy()


def quality(seeds: int) -> None:
    con = flights()
    for estimator in ("xgboost", "linear"):
        runs = pd.DataFrame(line for seed in range(seeds) for line in compare(con, estimator, seed))
        means = runs.groupby(0, sort=False).mean()
        lines = [(name, round(rows), rmse, seconds) for name, rows, rmse, seconds in means.itertuples()]
        show(estimator, [*lines, factorised_ridge(con)] if estimator == "linear" else lines)


def time_join(name: str) -> str:
    sizes, keys, k, method = JOINS[name]
    con = daml_sql.connect()
    con.execute("CREATE MACRO uniform(i, salt) AS hash(i * 101 + salt) % 100000 / 50000 - 1")
    for table, rows in enumerate(sizes):
        con.execute(
            f"CREATE TABLE t{table} AS SELECT id, 'key ' || id % {keys} AS key, uniform(id, {table}) AS a,"
            f" uniform(id, {table + 4}) AS b, a * b + uniform(id, 8) > 0.3 AS y FROM range({rows}) t(id)"
        )
    began, used = time.perf_counter(), time.process_time()
    con.execute(f"CREATE TABLE chosen AS FROM coreset(({JOIN}), 'xgboost', {k}, label := 'y', method := '{method}')")
    seconds, used = time.perf_counter() - began, time.process_time() - used
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"{name}: {method}, k = {k}: {seconds:.1f} s, {used:.1f} s of CPU, {peak:.2f} GB"


def speed() -> None:
    """Each join gets a fresh process, so its time includes the imports of a first call."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for line in processes.map(time_join, JOINS):
            print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["quality", "speed"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.part == "quality":
        quality(options.seeds)
    else:
        speed()
