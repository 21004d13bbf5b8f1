"""The user's own trained XGBoost model. It is the starting model, and refits start afresh with its settings."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xgboost

from daml_sql.errors import DamlError
from daml_sql.models.base import Embedding, HeadedModel, Link
from daml_sql.models.device import choose_device
from daml_sql.models.trees import FOR_PREDICTING, NATIVE_NAMES, TreeModel, Trees
from daml_sql.reading import Reading
from daml_sql.rows import Array, Rows
from daml_sql.workers import threads_per_fit

CLASSIFIERS = ("binary:logistic", "binary:logitraw", "multi:softprob", "multi:softmax")
REGRESSORS = ("reg:", "count:")


class AnyTreeModel(TreeModel):
    def _leaves(self, rows: Rows) -> Array:
        """A user's trees may split on categories, which only XGBoost itself follows."""
        return self.nodes(rows) + self._forest.roots.astype(np.int32)


@dataclass(frozen=True)
class OwnTreeModel(HeadedModel):
    """Its trees read the user's columns and predict in the label's units."""

    link: Link
    estimator: OwnTrees
    trees: TreeModel

    def margins(self, rows: Rows) -> Array:
        return self._margins(self.estimator.inputs(rows))

    def embed(self, rows: Rows) -> Embedding:
        inputs = self.estimator.inputs(rows)
        return replace(self.trees.embed(inputs), margins=self._margins(inputs))

    def _margins(self, inputs: Rows) -> Array:
        if self.link.classes or not len(inputs):
            return self.trees.margins(inputs)
        return self.link.targets(self.trees.outputs(inputs, "value").astype(float))

    def dump(self) -> dict[str, Array]:
        return self.trees.dump() | {"columns": np.array(self.estimator.columns_signature)}


@dataclass(frozen=True)
class OwnTrees(Trees):
    trained: xgboost.Booster | xgboost.XGBModel = field(kw_only=True)
    name: str = field(kw_only=True)  # type: ignore[misc]

    needs_raw = True

    @property
    def reading(self) -> Reading:
        task = "classification" if self._classes else "regression"
        return Reading(raw=True, columns=list(self._booster.feature_names or []) or None, task=task)

    @cached_property
    def _booster(self) -> xgboost.Booster:
        return self.trained if isinstance(self.trained, xgboost.Booster) else self.trained.get_booster()

    @cached_property
    def _config(self) -> dict[str, Any]:
        config = json.loads(self._booster.save_config())["learner"]
        trees, objective = config["gradient_booster"], config["objective"]["name"]
        plain = trees["name"] == "gbtree" and trees["gbtree_model_param"]["num_parallel_tree"] == "1"
        plain &= config["learner_model_param"]["num_target"] == "1"
        plain &= config["learner_train_param"]["multi_strategy"] == "one_output_per_tree"
        if not plain or not objective.startswith(CLASSIFIERS + REGRESSORS):
            raise DamlError(
                f"the {self.name} model must be a gbtree classifier or regressor with one target and one tree per "
                "round and class. Register any other XGBoost estimator before it is fitted"
            )
        return config

    @property
    def _classes(self) -> int:
        is_classifier = self._config["objective"]["name"] in CLASSIFIERS
        return max(2, int(self._config["learner_model_param"]["num_class"])) if is_classifier else 0

    @cached_property
    def _levels(self) -> dict[int, pa.Array]:
        """The categories of each categorical feature, in the order of their codes."""
        if "c" not in (self._booster.feature_types or ()):
            return {}
        categories = self._booster.get_categories(export_to_arrow=True)
        named = [] if categories.empty() else categories.to_arrow() or []
        return {index: levels for index, (_, levels) in enumerate(named) if levels is not None}

    @property
    def columns_signature(self) -> str:
        return json.dumps([self._booster.feature_names, [levels.to_pylist() for levels in self._levels.values()]])

    def inputs(self, rows: Rows) -> Rows:
        """By name or, where the model knows none, in the order of `train`."""
        assert rows.raw is not None
        columns = {name.lower(): column for name, column in zip(rows.raw.column_names, rows.raw.columns, strict=True)}
        names = self._booster.feature_names or rows.raw.column_names
        if len(names) != self._booster.num_features() or any(name.lower() not in columns for name in names):
            wanted = ", ".join(self._booster.feature_names or [f"{self._booster.num_features()} unnamed columns"])
            raise DamlError(f"the {self.name} model reads {wanted}, but the features are {', '.join(columns)}")
        x = np.empty((len(rows), len(names)), np.float32)
        for index, name in enumerate(names):
            column, levels = columns[name.lower()], self._levels.get(index)
            try:
                numbers = column if levels is None else pc.index_in(column.cast(levels.type), levels)
                x[:, index] = numbers.cast(pa.float64(), safe=False).to_numpy()
            except pa.ArrowException as error:
                wanted = "a number" if levels is None else f"a category of type {levels.type}"
                raise DamlError(f"the {self.name} model reads column {name!r} as {wanted}: {error}") from error
        x[np.isinf(x) | (x == getattr(self.trained, "missing", np.nan))] = np.nan
        return replace(rows, x=x, raw=None)

    def start(self, rows: Rows) -> OwnTreeModel:
        self._check(rows)
        booster = self._booster[: self._rounds]
        booster.feature_names = None
        booster.set_param(FOR_PREDICTING)
        return self._model(Link.fit(rows), booster)

    def _fit(self, rows: Rows) -> OwnTreeModel:  # type: ignore[override]
        self._check(rows)
        params, x = self.settings(rows.classes), self.inputs(rows).x
        rounds = params.pop("n_estimators")
        params |= {"device": choose_device(self.device, "xgboost", x.size), "n_jobs": threads_per_fit()}
        types = {"feature_types": self._booster.feature_types, "enable_categorical": True}
        data = xgboost.DMatrix(x, rows.y, weight=rows.weight, nthread=threads_per_fit(), **types)
        booster = xgboost.train(params | {"verbosity": 0}, data, rounds)
        booster.set_param(FOR_PREDICTING)
        return self._model(Link.fit(rows), booster)

    def settings(self, classes: int) -> dict[str, Any]:
        """The user's `params` over the model's own settings, which XGBoost keeps as text."""
        super().settings(classes)
        objective, trees = self._config["objective"], self._config["gradient_booster"]["tree_train_param"]
        settings = {"objective": objective["name"], "n_estimators": self._rounds, "random_state": self.seed}
        for group in (trees, *(group for group in objective.values() if isinstance(group, dict))):
            settings |= {NATIVE_NAMES.get(name, str(name)): _parsed(text) for name, text in group.items()}
        return settings | {NATIVE_NAMES.get(name, name): value for name, value in self.params.items()}

    @property
    def _rounds(self) -> int:
        """A model that stopped early predicts with the trees up to its best round."""
        return int(self._booster.attr("best_iteration") or self._booster.num_boosted_rounds() - 1) + 1

    def _check(self, rows: Rows) -> None:
        self.settings(rows.classes)
        self.inputs(rows.take(np.arange(1)))
        if rows.classes != self._classes:
            has, needs = (f"{count} classes" if count else "a value" for count in (self._classes, rows.classes))
            raise DamlError(f"the {self.name} model predicts {has}, but the label has {needs}")

    def _model(self, link: Link, booster: xgboost.Booster) -> OwnTreeModel:
        return OwnTreeModel(link, self, AnyTreeModel(link, booster))

    def load(self, arrays: Mapping[str, Array]) -> OwnTreeModel:  # type: ignore[override]
        if str(arrays.get("columns")) != self.columns_signature:
            raise DamlError(f"the stored model was made from another XGBoost model than the registered {self.name}")
        trees = super().load(arrays)
        return self._model(trees.link, trees.booster)


def _parsed(text: str) -> Any:
    return json.loads(text) if re.fullmatch(r"-?\d[\d.eE+-]*", text) else text
