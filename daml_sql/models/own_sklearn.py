"""The user's own scikit-learn estimator or pipeline. Every fit is of a fresh clone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import sklearn
from scipy.special import softmax
from sklearn import preprocessing
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from daml_sql.errors import DamlError
from daml_sql.models.base import Estimator, Model
from daml_sql.reading import Reading
from daml_sql.rows import Array, Rows
from daml_sql.workers import openmp_within_budget

# These undo our standardising, so a pipeline that starts with one loses nothing by taking encoded features.
SCALERS = (preprocessing.StandardScaler, preprocessing.MinMaxScaler, preprocessing.RobustScaler)
UNSEEN_PROBABILITY = 1e-6


@dataclass(frozen=True)
class FittedModel(Model):
    """A fitted object cannot be stored as data, so its rows are, and loading fits it again."""

    estimator: OwnSklearn
    rows: Rows
    fitted: Any  # None where the rows hold one class

    def predict(self, rows: Rows) -> Array:
        if not rows.classes and not self.rows.classes:
            return self._call("predict", rows).reshape(len(rows)) if len(rows) else np.zeros(0)
        probabilities = np.full((len(rows), self.rows.classes), UNSEEN_PROBABILITY)
        probabilities[:, self.fitted.classes_ if self.fitted is not None else self.rows.y[:1]] = self._seen(rows)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def _seen(self, rows: Rows) -> Array | float:
        if self.fitted is None or not len(rows):
            return 1.0
        if hasattr(self.fitted, "predict_proba"):
            return self._call("predict_proba", rows)
        if hasattr(self.fitted, "decision_function"):
            margins = self._call("decision_function", rows)
            return softmax(margins if margins.ndim > 1 else margins[:, None] * [0, 1], axis=1)
        return self._call("predict", rows)[:, None] == self.fitted.classes_

    def _call(self, method: str, rows: Rows) -> Array:
        try:
            with self.estimator.running():
                result = np.asarray(getattr(self.fitted, method)(self.estimator.inputs(rows, self.rows)), float)
        except Exception as error:
            raise DamlError(f"the {self.estimator.name} estimator failed to predict: {error}") from error
        if not np.isfinite(result).all():
            raise DamlError(f"the {self.estimator.name} estimator predicted a value that is not finite")
        return result

    def dump(self) -> dict[str, Array]:
        rows = self.rows
        arrays = {"x": rows.x, "y": rows.y, "classes": np.array(rows.classes), "seed": np.array(self.estimator.seed)}
        if rows.raw is not None:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, rows.raw.schema) as writer:
                writer.write_table(rows.raw)
            arrays["raw"] = np.frombuffer(sink.getvalue(), np.uint8)
        return arrays | ({} if rows.weight is None else {"weight": rows.weight})


@dataclass(frozen=True)
class OwnSklearn(Estimator):
    template: Any = field(kw_only=True)
    name: str = field(kw_only=True)  # type: ignore[misc]
    # scikit-learn keeps its configuration by thread, and the estimator may run on any.
    config: dict[str, Any] = field(kw_only=True, default_factory=sklearn.get_config)

    @property
    def reading(self) -> Reading:
        task = (
            "classification" if is_classifier(self.template) else "regression" if is_regressor(self.template) else None
        )
        return Reading(raw=self.needs_raw, task=task)

    @property
    def needs_raw(self) -> bool:  # type: ignore[override]
        parts = [self.template, *self.template.get_params().values()]
        return any(isinstance(part, Pipeline) and not isinstance(part.steps[0][1], SCALERS) for part in parts)

    def _fit(self, rows: Rows) -> FittedModel:
        if self.reading.task == ("regression" if rows.classes else "classification"):
            raise DamlError(f"the {self.name} estimator is for {self.reading.task}, so task cannot be another")
        estimator, taken = self._configured(), rows
        last, weight_name = estimator, "sample_weight"
        if isinstance(estimator, Pipeline):
            last, weight_name = estimator[-1], f"{estimator.steps[-1][0]}__sample_weight"
        options = {} if rows.weight is None else {weight_name: rows.weight}
        if options and not has_fit_parameter(last, "sample_weight"):
            taken, options = rows.take(_in_proportion(rows.weights)), {}
        if rows.classes and len(np.unique(taken.y)) < 2:
            return FittedModel(self, taken, None)
        with self.running():
            estimator.fit(self.inputs(taken, rows), taken.y, **options)
        return FittedModel(self, rows, estimator)

    @contextmanager
    def running(self) -> Iterator[None]:
        with sklearn.config_context(**self.config), openmp_within_budget(sklearn):
            yield

    def _configured(self) -> Any:
        """Seeded, and without parallel jobs, which would sum in any order and crowd our own threads."""
        estimator = clone(self.template)
        settings = estimator.get_params()
        self.check_params(settings)
        ours = {name: self.seed for name, value in settings.items() if name.endswith("random_state") and value is None}
        ours |= {name: 1 for name, value in settings.items() if name.endswith("n_jobs") and value is not None}
        return estimator.set_params(**{**ours, **self.params})

    def inputs(self, rows: Rows, trained_on: Rows) -> Any:
        if not self.needs_raw:
            takes_nan = not isinstance(self.template, Pipeline) and get_tags(self.template).input_tags.allow_nan
            return rows.x.astype(float) if takes_nan else np.nan_to_num(rows.x.astype(float))
        assert rows.raw is not None and trained_on.raw is not None
        return as_frame(rows.raw, trained_on.raw.schema)

    def load(self, arrays: Mapping[str, Array]) -> Model:
        if "x" not in arrays or ("raw" in arrays) != self.needs_raw:
            raise DamlError(f"the stored model was made by another kind of estimator than the registered {self.name}")
        raw = pa.ipc.open_stream(pa.py_buffer(arrays["raw"])).read_all() if "raw" in arrays else None
        rows = Rows(arrays["x"], arrays["y"], int(arrays["classes"]), weight=arrays.get("weight"), raw=raw)
        return replace(self, seed=int(arrays["seed"])).fit(rows)


def as_frame(raw: pa.Table, trained: pa.Schema) -> Any:
    """A column that is all NULL takes its type in training, and booleans with a NULL become numbers with a NaN."""
    for index, column in enumerate(raw.columns):
        if pa.types.is_null(column.type):
            column = column.cast(trained[index].type)
        if pa.types.is_null(column.type) or (pa.types.is_boolean(column.type) and column.null_count):
            column = column.cast(pa.float64())
        raw = raw.set_column(index, raw.column_names[index], column)
    return raw.to_pandas(date_as_object=False, use_threads=False)


def _in_proportion(weights: Array) -> Array:
    """As many positions as there are weights, each repeated in proportion to its weight."""
    return np.searchsorted(np.cumsum(weights / weights.mean()), np.arange(len(weights)) + 0.5)
