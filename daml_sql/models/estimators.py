"""Estimators by name."""

from collections.abc import Mapping
from typing import Any

from daml_sql.lookup import look_up
from daml_sql.models.base import Estimator

BUILT_IN = {
    "xgboost": "models.trees:Trees",
    "linear": "models.linear:Linear",
}


def is_estimator(name: str, registered: Mapping[str, object]) -> bool:
    return name.lower() in BUILT_IN or name.lower() in registered


def make_estimator(
    name: str, params: Mapping[str, Any], seed: int, device: str, registered: Mapping[str, object]
) -> Estimator:
    return look_up("estimator", name, BUILT_IN)(params, seed, device)
