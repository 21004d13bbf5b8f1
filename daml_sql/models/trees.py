"""XGBoost. Online updates keep the trees and move their leaf values."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xgboost

from daml_sql.errors import DamlError
from daml_sql.models.base import Embedding, Estimator, HeadedModel, Link
from daml_sql.models.device import choose_device
from daml_sql.rows import Array, Rows
from daml_sql.workers import openmp_within_budget, threads_per_fit

if TYPE_CHECKING:
    from daml_sql.models.forest import Forest

DEFAULTS = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1}
NATIVE_NAMES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "num_boost_round": "n_estimators",
    "seed": "random_state",
}
# These would change what a margin or a leaf means, or belong to the call rather than the model.
RESERVED = {"booster", "callbacks", "device", "early_stopping_rounds", "enable_categorical", "feature_types"}
RESERVED |= {"feature_weights", "importance_type", "missing", "multi_strategy", "num_parallel_tree"}
# Below this many cells, threads cost more than they save.
CELLS_PER_THREAD = 100_000
# With no thread count of its own, a booster takes that of the thread which asks it to predict.
FOR_PREDICTING = {"n_jobs": 0, "device": "cpu"}


@dataclass(frozen=True)
class TreeModel(HeadedModel):
    link: Link
    booster: xgboost.Booster

    def margins(self, rows: Rows) -> Array:
        if not len(rows):
            return np.zeros((0, self.link.outputs), np.float32)
        return self.outputs(rows, "margin")

    def outputs(self, rows: Rows, kind: Literal["margin", "value"]) -> Array:
        with openmp_within_budget(xgboost):
            return self.booster.inplace_predict(rows.x, predict_type=kind).reshape(len(rows), -1)

    def embed(self, rows: Rows) -> Embedding:
        return Embedding(self.margins(rows), leaves=self._leaves(rows), leaf_count=self._forest.size)

    def nodes(self, rows: Rows) -> Array:
        """(rows, trees), each tree numbering its own leaves."""
        with openmp_within_budget(xgboost):
            found = self.booster.predict(xgboost.DMatrix(rows.x, nthread=_threads(rows)), pred_leaf=True)
        return found.reshape(len(rows), -1).astype(np.int32)

    def _leaves(self, rows: Rows) -> Array:
        return self._forest.leaves(rows.x)

    @cached_property
    def _forest(self) -> "Forest":
        from daml_sql.models.forest import Forest

        return Forest(self.booster)

    def dump(self) -> dict[str, Array]:
        return {"link": self.link.dump(), "booster": np.frombuffer(self.booster.save_raw("ubj"), np.uint8)}


class Trees(Estimator):
    name = "xgboost"
    gpu_library = "xgboost"

    def _fit(self, rows: Rows) -> TreeModel:
        link, threads = Link.fit(rows), _threads(rows)
        params = self.settings(rows.classes) | {"n_jobs": threads}
        rounds = params.pop("n_estimators")
        data = xgboost.DMatrix(rows.x, link.targets(rows.y), weight=rows.weight, nthread=threads)
        booster = xgboost.train(params | {"device": choose_device(self.device, "xgboost", rows.x.size)}, data, rounds)
        booster.set_param(FOR_PREDICTING)
        return TreeModel(link, booster)

    def settings(self, classes: int) -> dict[str, Any]:
        """The user's `params` over the defaults, in the names of XGBoost's scikit-learn interface."""
        self.check_params(_setting_names())
        given = {NATIVE_NAMES.get(name, name): value for name, value in self.params.items()}
        if not (isinstance(trees := given.get("n_estimators", 1), int | np.integer) and trees >= 1):
            raise DamlError(f"params: n_estimators must be a whole number of at least 1, not {trees!r}")
        objectives = {0: ["reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror"], 2: ["binary:logistic"]}
        allowed = objectives.get(classes, ["multi:softprob"])
        if given.setdefault("objective", allowed[0]) not in allowed:
            raise DamlError(f"params: for this label, objective must be one of {', '.join(allowed)}")
        return DEFAULTS | {"random_state": self.seed} | ({"num_class": classes} if classes > 2 else {}) | given

    def load(self, arrays: Mapping[str, Array]) -> TreeModel:
        return TreeModel(Link.load(arrays["link"]), xgboost.Booster(model_file=bytearray(arrays["booster"])))


def _threads(rows: Rows) -> int:
    return max(1, min(threads_per_fit(), rows.x.size // CELLS_PER_THREAD))


@cache
def _setting_names() -> set[str]:
    return {*xgboost.XGBRegressor().get_params(), *NATIVE_NAMES} - RESERVED
