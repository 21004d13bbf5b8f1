"""Data with a known truth."""

import numpy as np
import pandas as pd


def frame(rows, seed, classes=2):
    """Three numbers and a colour that decide a noisy label. No classes means regression."""
    rng = np.random.default_rng(seed)
    x, colour = rng.normal(size=(rows, 3)), rng.choice(["red", "green", "blue"], rows)
    signal = x @ [2.0, -1.0, 0.5] + (colour == "red") + rng.normal(size=rows)
    y = np.digitize(signal, np.linspace(-3, 3, classes + 1)[1:-1]) if classes else signal
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "colour": colour, "y": y})


def create(con, **frames):
    for name, rows in frames.items():
        con.register("incoming", rows)
        con.execute(f"CREATE OR REPLACE TABLE {name} AS FROM incoming")
    con.unregister("incoming")


def make_tables(con, classes=2, pool_rows=1000):
    pool = frame(pool_rows, 4, classes).assign(id=np.arange(pool_rows))
    create(con, train=frame(60, 1, classes), val=frame(200, 2, classes), test=frame(500, 3, classes), pool=pool)


def one(con, query):
    [row] = con.sql(query).fetchall()
    return row[0] if len(row) == 1 else row


def column(con, query):
    return [value for (value,) in con.sql(query).fetchall()]
