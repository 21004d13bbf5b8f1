"""Writes the database that pins the current state format. Run it once for each new format, and keep the old files."""

import gzip
import sys
import tempfile
from pathlib import Path

import duckdb

import daml_sql
from daml_sql.store.state import FORMAT, state_tables

ROWS = """
    SELECT i AS id, sin(i) AS a, ['red', 'green', NULL][1 + i % 3] AS colour, DATE '2024-01-01' + i::INTEGER AS day,
        [cos(i * p) FOR p IN range(16)] AS pixels, ['tag ' || i % 2] AS tags,
        a + sin(7 * i) AS value, value > 0 AS positive, 'class ' || round(value)::INTEGER % 2 AS class
    FROM range(400) t(i)"""
LABELS = {"xgboost": "class", "linear": "positive", "svm": "value", "mlp": "class", "lstm": "value", "cnn": "positive"}
METHODS = ("auto", "ias", "ias_ams", "mab", "dqn", "nn", "random")


def fill(con: daml_sql.Connection) -> None:
    con.execute(f"CREATE TABLE pool AS {ROWS}; CREATE TABLE expected (model VARCHAR, id BIGINT, score VARCHAR)")
    for estimator, label in LABELS.items():
        model, features = f"{estimator} model", ["a", "colour", "day", "pixels", "tags"]
        params = {"n_estimators": 5} if estimator == "xgboost" else {}
        train = "FROM pool WHERE id < 60"
        con.create_model(model, estimator=estimator, params=params, train=train, label=label, features=features)
        con.execute("INSERT INTO expected SELECT $1, id, daml_score($1, pool) FROM pool WHERE id % 20 = 0", [model])
    for method in METHODS:
        con.acquire("pool", "linear model", 20, method=method, clusters=3, key="id" if method == "ias" else None)
    con.coreset("pool", "linear model", 20)
    counts = [f"SELECT '{table}' AS name, count(*) AS rows FROM daml.{table}" for table in sorted(state_tables())]
    con.execute(f"CREATE TABLE counts AS {' UNION ALL '.join(counts)}")


if __name__ == "__main__":
    target = Path(__file__).with_name(f"format-{FORMAT}.duckdb.gz")
    if target.exists():
        sys.exit(f"{target.name} exists already")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "stored.duckdb"
        with daml_sql.wrap(duckdb.connect(file, config={"default_block_size": 16384})) as connection:
            fill(connection)
        target.write_bytes(gzip.compress(file.read_bytes(), mtime=0))
