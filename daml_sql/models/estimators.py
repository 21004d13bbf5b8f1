"""Estimators by name."""

import sys
from collections.abc import Mapping
from typing import Any

from daml_sql.errors import DamlError
from daml_sql.lookup import import_extra, look_up
from daml_sql.models.base import Estimator
from daml_sql.models.device import require_gpu

BUILT_IN = {
    "xgboost": "models.trees:Trees",
    "linear": "models.linear:Linear",
    "svm": "models.svm:Svm",
    "mlp": "models.mlp:Mlp",
    "lstm": "models.lstm:Lstm",
    "cnn": "models.cnn:Cnn",
}
ON_TORCH = ("mlp", "lstm", "cnn")


def is_estimator(name: str, registered: Mapping[str, object]) -> bool:
    return name.lower() in BUILT_IN or name.lower() in registered


def make_estimator(
    name: str, params: Mapping[str, Any], seed: int, device: str | None, registered: Mapping[str, object]
) -> Estimator:
    name, settings = name.lower(), (params, seed, device or "auto")
    if name in ON_TORCH:
        import_extra("torch", "torch", f"the {name} estimator")
    if name in registered:
        estimator = _adapt(name, registered[name], settings)
    elif name == "cnn" and params.get("backbone") is not None:
        from daml_sql.models.backbone import Backbone

        estimator = Backbone(*settings)
    elif name in BUILT_IN:
        estimator = look_up("estimator", name, BUILT_IN)(*settings)
    else:
        raise DamlError(
            f"estimator must be one of {', '.join([*BUILT_IN, *registered])}, not {name!r}. If it is your own, "
            f"call con.register_estimator({name!r}, ...) first: a database holds no code, so each connection must"
        )
    if device == "cuda":
        require_gpu(estimator.gpu_library)
    return estimator


def _adapt(name: str, own: Any, settings: tuple[Mapping[str, Any], int, str]) -> Estimator:
    if _is_a(own, "torch.nn", "Module"):
        from daml_sql.models.own_module import OwnModule

        return OwnModule(*settings, module=own, name=name)
    if _is_a(own, "xgboost", "Booster") or (_is_a(own, "xgboost", "XGBModel") and own.__sklearn_is_fitted__()):
        from daml_sql.models.own_trees import OwnTrees

        return OwnTrees(*settings, trained=own, name=name)
    if not isinstance(own, type) and all(hasattr(own, method) for method in ("fit", "predict", "get_params")):
        from daml_sql.models.own_sklearn import OwnSklearn

        return OwnSklearn(*settings, template=own, name=name)
    raise DamlError(
        f"the estimator registered as {name!r} must be an instance of a scikit-learn estimator or pipeline that "
        f"predicts, a trained XGBoost model or a torch module, not {own if isinstance(own, type) else type(own)}"
    )


def _is_a(value: object, module: str, name: str) -> bool:
    """Nothing is an instance of a class that was never imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
