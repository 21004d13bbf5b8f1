"""From a counted join to the arrays that a coreset method works on, and from its choice back to rows."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from daml_sql.coresets.base import Method, Problem, Selection, Tables, class_of, rescale_groups
from daml_sql.coresets.growth import Growth, grow
from daml_sql.data.columns import Columns
from daml_sql.data.encoder import Encoder, select_list
from daml_sql.errors import DamlError
from daml_sql.joins.join import POSITION, Join
from daml_sql.rows import Array, Rows
from daml_sql.session import Arguments, Relation
from daml_sql.training import Training

ENCODER_ROWS = 10_000
HELD_OUT_ONE_IN = 5


class Summary:
    """The encoding is fitted to a small sample that has every class. The method then gets a sample of its own."""

    def __init__(self, join: Join, arguments: Arguments, sample_size: int, seed: int) -> None:
        self.join, self.session, self.rng = join, join.session, np.random.default_rng(seed)
        self.session.progress("Sampling the join")
        first = join.relation(join.sample_by_class(min(ENCODER_ROWS, sample_size), self.rng).joined)
        self.training = Training(self.session, {**arguments, "train": first})
        self.encoder = self.training.encoder
        sample = (join.sample_by_class if self.encoder.label.classes else join.sample)(sample_size, self.rng)
        self.joined, self.rows = sample.joined, replace(self._read(sample.joined), weight=sample.represents)
        self.class_rows = np.bincount(class_of(self.rows), sample.represents)

    def choose(self, method: type[Method], k: int) -> Selection:
        if k < self.rows.classes:
            raise DamlError(f"k must be at least {self.rows.classes}, so that each class of the label has a row")
        return self._counted(method(self._problem(np.arange(len(self.rows)))).select(k))[0]

    def grow(self, method: type[Method]) -> Growth:
        """Without `validation`, each size is scored on a part of the sample that the method is not shown."""
        training, held = self.training, np.zeros(len(self.rows), bool)
        if not training.validation_table:
            classes = class_of(self.rows)
            for number in np.unique(classes):
                held[np.flatnonzero(classes == number)[1::HELD_OUT_ONE_IN]] = True
        validation = self.rows.take(held) if held.any() else training.split[1]

        def attempt(selection: Selection) -> tuple[Selection, float]:
            counted, rows = self._counted(selection)
            model = training.estimator.fit(replace(rows, weight=counted.weight / counted.weight.mean()))
            return counted, training.metric.score(model.predict(validation), validation)

        return grow(method(self._problem(np.flatnonzero(~held))), attempt, training.metric)

    def _problem(self, shown: Array) -> Problem:
        rows = self.rows if len(shown) == len(self.rows) else self.rows.take(shown)
        estimator, progress = self.training.estimator, self.session.progress
        return Problem(rows, self.joined[shown], lambda: self._tables, estimator, self.rng, progress)

    def _counted(self, selection: Selection) -> tuple[Selection, Rows]:
        """The selection in random order, weighted so that each class adds up to its rows in the join, and its rows."""
        order = self.rng.permutation(len(selection.joined))
        rows = self._read(selection.joined[order])
        weight = rescale_groups(selection.weight[order], class_of(rows), self.class_rows)
        return Selection(selection.joined[order], weight), rows

    def _read(self, joined: Array) -> Rows:
        return self.encoder.encode(self._batch(self.encoder, self.join.fetch(joined), POSITION))

    def _batch(self, encoder: Encoder, query: str, order: str) -> pa.Table:
        """What the encoder needs of a query's rows, with the label if it is there, sorted by the column `order`."""
        columns = Columns(self.session, Relation(query, "rows"))
        select = encoder.select(columns) | {order: order}
        if encoder.label.column in columns:
            select["label"] = encoder.label.select(columns)
        return self.session.con.sql(f"SELECT {select_list(select)} FROM ({query})").to_arrow_table().sort_by(order)

    @cached_property
    def _tables(self) -> Tables | None:
        join, root = self.join, self.join.counts.root
        terms = {column.name: term for column, term in zip(join.columns, join.terms, strict=True)}
        owners = [terms[feature.column].tables or {root} for feature in self.encoder.features]
        if len(join.inputs) == 1 or any(len(tables) > 1 for tables in owners):
            return None
        label, x = join.columns[self.encoder.label.column].name, []
        y = np.zeros(len(join.weight), self.rows.y.dtype)
        for table, reached in enumerate(join.counts.reached(np.flatnonzero(join.weight != 0))):
            own = [feature for feature, tables in zip(self.encoder.features, owners, strict=True) if table in tables]
            names = [feature.column for feature in own] + [label] * (table == root)
            query = join.inputs[table].select(self.session, reached, {join.columns[n].sql: terms[n] for n in names})
            encoder = replace(self.encoder, features=own, keeps_raw=False)
            batch = self._batch(encoder, query, "daml_row")
            numbers = batch["daml_row"].to_numpy()
            x.append(np.zeros((len(join.inputs[table]), encoder.width if own else 0), np.float32))
            if own:
                x[table][numbers] = encoder.matrix(batch)
            if table == root:
                y[numbers] = encoder.label.encode(batch["label"].combine_chunks())
        return Tables(join.counts, x, y, join.weight)
