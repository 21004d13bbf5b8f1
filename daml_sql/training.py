"""Resolves a call's `model` argument and model options to a fitted model and its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from daml_sql.data.columns import Columns, is_empty
from daml_sql.data.encoder import Encoder, choose_columns
from daml_sql.data.labelled import read_labelled
from daml_sql.data.labels import Label, is_labelled
from daml_sql.errors import DamlError, warn
from daml_sql.models.base import Estimator, Model
from daml_sql.models.estimators import BUILT_IN, is_estimator, make_estimator
from daml_sql.models.metrics import METRICS, Metric
from daml_sql.rows import Rows
from daml_sql.session import Arguments, Relation, Session
from daml_sql.splitting import drop_overlap, hold_out
from daml_sql.store.models import StoredModel, find_model, model_names, save_model

MIN_TRAIN_ROWS = 4


@dataclass(frozen=True)
class Recipe:
    """The model options that are stored with a model."""

    label: str | None = None
    estimator: str = "xgboost"
    task: str | None = None
    features: list[str] | None = None
    exclude: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    metric: str | None = None
    seed: int = 0
    # Set by `save_as`: the rows are then more than a registered, trained model has seen.
    enriched: bool = False

    def overridden(self, arguments: Arguments) -> Recipe:
        given = {f.name: arguments[f.name] for f in fields(self) if arguments.get(f.name) is not None}
        if given.get("estimator", self.estimator).lower() != self.estimator.lower():
            given.setdefault("params", {})
        return replace(self, **given)


def resolve_recipe(session: Session, arguments: Arguments) -> tuple[Recipe, StoredModel | None]:
    """The options in force, and the stored model that they build on, if any."""
    name = arguments.get("model")
    if name is None:
        return Recipe().overridden(arguments), None
    if is_estimator(name, session.estimators):
        if (arguments.get("estimator") or name).lower() != name.lower():
            raise DamlError(f"model is the estimator {name!r}, so estimator cannot be {arguments['estimator']!r}")
        return Recipe(estimator=name.lower()).overridden(arguments), None
    if stored := find_model(session, name):
        return Recipe(**stored.settings()).overridden(arguments), stored
    raise DamlError(
        f"model {name!r} is neither a stored model ({', '.join(model_names(session)) or 'there are none'}) "
        f"nor an estimator ({', '.join([*BUILT_IN, *session.estimators])})"
    )


def check_model_name(session: Session, argument: str, name: str) -> None:
    if not name.strip() or is_estimator(name, session.estimators):
        raise DamlError(f"{argument}: a stored model cannot be named {name!r}, which is empty or an estimator's name")


class Training:
    """A model and its rows. Each part is read or fitted when first asked for, and a stored part is used if it holds."""

    def __init__(self, session: Session, arguments: Arguments, ignore: Sequence[str | None] = ()) -> None:
        """`ignore` names columns that must not be features."""
        self.session, self.arguments = session, arguments
        self.recipe, self.stored = resolve_recipe(session, arguments)
        self.ignore = [name for name in ignore if name]
        if self.recipe.label is None:
            raise DamlError("label is missing: name the column to predict, as in label := 'churned'")
        self.label_name: str = self.recipe.label
        if not self.stored and arguments["train"] is None:
            raise DamlError("train is missing: give the labelled rows to train on, as in train := my_table")
        recipe = self.recipe
        self.estimator: Estimator = make_estimator(
            recipe.estimator, recipe.params, recipe.seed, arguments["device"], session.estimators
        )

    @cached_property
    def train_table(self) -> Columns:
        table = self._table("train")
        assert table is not None
        return table

    @cached_property
    def validation_table(self) -> Columns | None:
        return self._table("validation")

    @property
    def tables(self) -> list[Columns]:
        return [table for table in (self.train_table, self.validation_table) if table]

    def _table(self, part: str) -> Columns | None:
        if (given := self.arguments[part]) is not None:
            return snapshot(self.session, given)
        relation = self.stored.rows(part) if self.stored else None
        return Columns(self.session, relation) if relation else None

    @cached_property
    def _stored_encoder(self) -> Encoder | None:
        """The stored encoding, unless this call changes what the model is trained on or how."""
        if not self.stored or self.arguments["train"] is not None or self.arguments["validation"] is not None:
            return None
        stored = Recipe(**self.stored.settings())
        if replace(self.recipe, metric=stored.metric, seed=stored.seed) != stored:
            return None
        encoder = Encoder.from_json(self.stored.encoding())
        return None if {name.lower() for name in self.ignore} & {name.lower() for name in encoder.used} else encoder

    @cached_property
    def encoder(self) -> Encoder:
        if self._stored_encoder:
            return self._stored_encoder
        recipe, train = self.recipe, self.train_table
        reading = self.estimator.reading
        features = reading.columns if recipe.features is None else recipe.features
        # Only this call's `exclude` must name real columns: a stored one may outlive them.
        exclude, ignore = self.arguments["exclude"] or [], [*self.ignore, *recipe.exclude]
        columns = choose_columns(train, self.label_name, features, exclude, ignore, reading)
        counted = f"SELECT count(*) FROM {train.relation} WHERE {is_labelled(train[self.label_name])}"
        if (rows := self.session.con.sql(counted).fetchall()[0][0]) < MIN_TRAIN_ROWS:
            raise DamlError(f"train has {rows} labelled rows; at least {MIN_TRAIN_ROWS} are needed")
        label = Label.fit(self.session, self.tables, self.label_name, self._task)
        return Encoder.fit(self.session, self.tables, label, columns, reading)

    @property
    def _task(self) -> str | None:
        return self.recipe.task or self.estimator.reading.task

    def label_outline(self) -> Label:
        """The label's type and task without fitting anything, even where `train` is empty, as dbt makes it."""
        if self._stored_encoder:
            return self._stored_encoder.label
        if not is_empty(self.session, self.train_table.relation):
            return Label.fit(self.session, self.tables, self.label_name, self._task)
        column = self.train_table.require(self.label_name, "label")
        task = self._task or ("regression" if column.type.id in ("float", "double", "decimal") else None)
        return Label(column.name, column.kind, str(column.type), [] if task == "regression" else ["0", "1"])

    @cached_property
    def all_train(self) -> Rows:
        return read_labelled(self.session, self.train_table, self.encoder)

    @cached_property
    def split(self) -> tuple[Rows, Rows]:
        """Rows to fit on, and rows to score on that the fit never sees."""
        if self.validation_table:
            validation = read_labelled(self.session, self.validation_table, self.encoder)
            if not len(validation):
                raise DamlError("validation has no labelled rows; leave it out to hold rows out of train")
            if len(validation := drop_overlap(self.all_train, validation)):
                return self.all_train, validation
        return hold_out(self.all_train, self.recipe.seed)

    @cached_property
    def metric(self) -> Metric:
        label, chosen = self.encoder.label, self.recipe.metric
        if chosen and METRICS[chosen].task != label.task:
            valid = ", ".join(name for name, metric in METRICS.items() if metric.task == label.task)
            raise DamlError(f"metric {chosen!r} does not fit the {label.task} task; use one of {valid}")
        name = chosen or {0: "rmse", 2: "auc"}.get(len(label.classes), "log_loss")
        if not METRICS[name].is_defined(self.split[1].y):
            if chosen:
                raise DamlError(f"metric {name!r} needs validation rows with more than one value of the label")
            warn("the validation rows hold one class, so the metric is log_loss and not auc")
            name = "log_loss"
        return METRICS[name]

    @cached_property
    def model(self) -> Model:
        """Fitted on every training row."""
        if self.stored and self._stored_encoder:
            return self.estimator.load(self.stored.weights())
        return (self.estimator.fit if self.recipe.enriched else self.estimator.start)(self.all_train)

    @cached_property
    def scored_model(self) -> Model:
        """Fitted on the first part of `split`."""
        return self.model if self.split[0] is self.all_train else self.estimator.fit(self.split[0])

    def save(self, name: str) -> dict[str, Any]:
        """Store the model as the next version of `name`, and return its row of `daml.models`."""
        label, validation = self.encoder.label, self.split[1]
        summary = {
            "name": name,
            "estimator": self.recipe.estimator.lower(),
            "task": label.task,
            "label": label.column,
            "metric": self.metric.name,
            "score": self.metric.score(self.scored_model.predict(validation), validation),
            "features": self.encoder.used,
            "train_rows": len(self.all_train),
            "validation_rows": len(validation),
        }
        ignored = [column for column in self.ignore if column in self.train_table]
        settings = asdict(replace(self.recipe, exclude=[*self.recipe.exclude, *ignored]))
        parts = (settings, self.encoder.to_json(), self.model.dump(), self.train_table, self.validation_table)
        return summary | {"version": save_model(self.session, summary, *parts)}


def snapshot(session: Session, relation: Relation) -> Columns:
    """A copy of a small relation, so that every later read of it gives the same rows."""
    table = session.temp_table(f"SELECT * FROM {relation}")
    return Columns(session, Relation(f"SELECT * FROM {table}", relation.argument))
