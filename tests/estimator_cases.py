"""One small instance of every kind of estimator, and tables that all of them can learn from."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from planted import create

CASES = ["xgboost", "linear", "svm", "mlp", "lstm", "cnn", "backbone", "bare", "pipeline", "booster", "module"]
ON_TORCH = {"mlp", "lstm", "cnn", "backbone", "module"}
SIDE = 4


def frame(rows, seed, classes):
    """`x` decides the label. It is there as columns, and in every value of a list that is also a 4 x 4 image."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, rows)
    values = x[:, None] + rng.normal(0, 0.1, (rows, SIDE * SIDE))
    signal = x + rng.normal(0, 0.1, rows)
    y = np.digitize(signal, np.linspace(-1, 1, classes + 1)[1:-1]) if classes else 1000 + 100 * signal
    colour = rng.choice(np.array(["red", "green", None]), rows)
    noise = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows))
    return pd.DataFrame({"x": x, "noise": noise, "colour": colour, "values": list(values), "y": y})


def make_tables(con, classes):
    sizes = {"train": 90, "val": 60, "pool": 120}
    create(con, **{name: frame(rows, seed, classes) for seed, (name, rows) in enumerate(sizes.items())})


def options(con, case, classes, folder, quick=False):
    """The model options for a case. `quick` is for checks that need no good fit."""
    if case in ON_TORCH:
        pytest.importorskip("torch")
    if case == "backbone":
        return {"estimator": "cnn", "params": {"backbone": tiny_backbone(folder)}, "features": ["values"]}
    if case in OWN:
        con.register_estimator(case, OWN[case](classes))
    params = {"epochs": 1 if quick else 10} if case in ON_TORCH else {"n_estimators": 2 if quick else 30}
    features = {"lstm": ["values", "noise"], "cnn": ["values", "noise"]}.get(case, ["x", "noise", "colour"])
    chosen = {"estimator": case} | ({} if case == "booster" else {"features": features})
    return chosen | ({"params": params} if case in {"xgboost", *ON_TORCH} else {})


@cache
def tiny_backbone(folder):
    import torch

    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(folder / "backbone")
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 8}).save_pretrained(folder / "backbone")
    return str(folder / "backbone")


def _bare(classes):
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    return (ExtraTreesClassifier if classes else ExtraTreesRegressor)(4, min_samples_leaf=2, max_features=None)


def _pipeline(classes):
    from sklearn.compose import make_column_transformer
    from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    columns = make_column_transformer((OneHotEncoder(), ["colour"]), ("passthrough", ["x"]))
    return make_pipeline(columns, (KNeighborsClassifier if classes else KNeighborsRegressor)())


def _booster(classes):
    from xgboost import XGBClassifier, XGBRegressor

    rows = frame(90, 0, classes).astype({"colour": "category"})
    model = (XGBClassifier if classes else XGBRegressor)(n_estimators=8, enable_categorical=True, n_jobs=1)
    return model.fit(rows[["colour", "x", "noise"]], rows["y"])


def _module(classes):
    from torch import nn

    return nn.Sequential(nn.LazyLinear(128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, classes or 1))


OWN = {"bare": _bare, "pipeline": _pipeline, "booster": _booster, "module": _module}
