"""How the time and memory of `acquire` grow with the columns, classes, clusters and sources, tenfold at a step."""

import numpy as np
import pandas as pd
from speed import Work, in_fresh_process

USUAL = {"columns": 20, "classes": 2, "clusters": 10, "sources": 0}
STEPS = {"columns": (100, 1000), "classes": (10, 100), "clusters": (100, 1000), "sources": (100, 1000)}
ROWS, TRAIN_ROWS = 11_000, 1000


def acquiring(name: str, size: int) -> Work:
    import daml_sql

    sizes, rng = USUAL | {name: size}, np.random.default_rng(0)
    x = rng.normal(size=(ROWS, sizes["columns"])).astype(np.float32)
    signal = x[:, 0] + x[:, 1] + rng.normal(size=ROWS) / 4
    y = np.digitize(signal, np.quantile(signal, np.arange(1, sizes["classes"]) / sizes["classes"]))
    rows = pd.DataFrame(x).add_prefix("x").assign(y=y)
    pool = rows[TRAIN_ROWS:].assign(vendor=np.arange(ROWS - TRAIN_ROWS) % max(sizes["sources"], 1))
    con = daml_sql.connect()
    con.create_model("m", train=rows[:TRAIN_ROWS], label="y", task="classification", estimator="linear")
    options = {"source": "vendor"} if sizes["sources"] else {"clusters": sizes["clusters"]}
    con.acquire(pool[:100], "m", 10)
    return lambda: con.acquire(pool, "m", 500, **options)


if __name__ == "__main__":
    print("| With | Seconds | GB | Ten times as many | Seconds | GB |\n|---|--:|--:|---|--:|--:|")
    for name, steps in STEPS.items():
        cells = [(size, *in_fresh_process((acquiring, name, size))) for size in steps]
        print("|", " | ".join(f"{size:,} {name} | {seconds:.1f} | {gb:.2f}" for size, seconds, gb in cells), "|")
