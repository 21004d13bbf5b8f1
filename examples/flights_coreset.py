"""How late will a flight be? A coreset of four joined tables, beside the baselines of the RECON paper.

Run it with the `demo` extra installed: python examples/flights_coreset.py
"""

import time
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table

import daml_sql
from daml_sql.demo import load_flights

K = 2000
VIEWS = """
    CREATE VIEW joined AS
    SELECT f.flight % 5 = 0 AS held_out, f.arr_delay AS delay,
        f.month, f.day, f.sched_dep_time, f.distance, f.origin, f.carrier,
        p.year AS built, p.seats, w.temp, w.dewp, w.humid, w.precip, w.pressure, w.visib, a.lat, a.lon, a.alt
    FROM flights f
    JOIN planes p USING (tailnum)
    JOIN weather w USING (origin, time_hour)
    JOIN airports a ON a.faa = f.dest
    WHERE f.arr_delay IS NOT NULL;

    CREATE VIEW train AS SELECT * EXCLUDE (held_out) FROM joined WHERE NOT held_out;
    CREATE TABLE test AS FROM joined WHERE held_out;
"""
METHODS = {
    "Sample-Join": "sample_join",
    "Coreset-Join": "coreset_join",
    "Join-Coreset": "join_coreset",
    "RECON": "recon",
    "auto": "auto",
}
Line = tuple[str, int, float, float]


def compare(con: daml_sql.Connection, estimator: str, seed: int = 0) -> Iterator[Line]:
    """For each way to get training rows: their number, the test RMSE, and the seconds to get them and train."""
    ways = {
        "Base": "SELECT delay, month, day, sched_dep_time, distance, origin, carrier FROM train",
        "Full": "FROM train",
    }
    for name, method in METHODS.items():
        ways[name] = f"FROM coreset(train, '{estimator}', {K}, label := 'delay', method := '{method}', seed := {seed})"
    for name, query in ways.items():
        began = time.perf_counter()
        con.execute(f"CREATE OR REPLACE TABLE chosen AS {query}")
        con.create_model("delay", train="chosen", label="delay", estimator=estimator)
        seconds = time.perf_counter() - began
        [(rows, rmse)] = con.execute(
            "SELECT (SELECT count(*) FROM chosen), value FROM daml_evaluate('delay', test) WHERE metric = 'rmse'"
        ).fetchall()
        yield name, rows, rmse, seconds


def show(title: str, lines: list[Line]) -> None:
    table = Table("Training rows", "How many", "Test RMSE, minutes", "Seconds", title=title)
    for name, rows, rmse, seconds in lines:
        table.add_row(name, f"{rows:,}", f"{rmse:.2f}", f"{seconds:.1f}")
    Console().print(table)


def flights() -> daml_sql.Connection:
    con = daml_sql.connect()
    load_flights(con)
    con.execute(VIEWS)
    return con


if __name__ == "__main__":
    show("XGBoost", list(compare(flights(), "xgboost")))
