"""`save_as`: stores the model retrained with the acquired rows."""

import pyarrow as pa

from daml_sql.data.columns import Column, Columns
from daml_sql.data.pool import KEY
from daml_sql.jobs.setup import Setup
from daml_sql.session import Relation
from daml_sql.training import Training


def save_enriched(setup: Setup, rows: str, name: str) -> None:
    """Train on the training rows, those owned, those that a resumed run had acquired, and `rows`."""
    training, train = setup.training, setup.training.train_table
    keys = setup.session.temp_view(pa.table({KEY: setup.candidates.keys[setup.earlier]}))
    earlier = f"(SELECT * FROM {setup.candidates.sample.table} JOIN {keys} USING ({KEY}))"
    parts = [f"SELECT * FROM {train.relation}"]
    parts += [f"SELECT {_select(_shared(setup, setup.pool.columns))} FROM {added}" for added in (earlier, rows)]
    if setup.owned:  # some may be training rows already, from an earlier `save_as`
        shared = _shared(setup, setup.owned)
        known = _select({own: own.sql for own in shared})
        parts.append(
            f"(SELECT {_select(shared)} FROM {setup.owned.relation} EXCEPT ALL SELECT {known} FROM {train.relation})"
        )
    enriched = {"train": Relation(" UNION ALL BY NAME ".join(parts), "train"), "task": setup.encoder.label.task}
    Training(setup.session, {**setup.arguments, **enriched, "enriched": True}, training.ignore).save(name)


def _shared(setup: Setup, table: Columns) -> dict[Column, str]:
    """SQL on the table for each training column that it has."""
    encoder, train = setup.encoder, setup.training.train_table
    shared = {own: table[own.name].sql for own in train if own.name in table and table[own.name].kind == own.kind}
    for feature in encoder.features:
        if (column := feature.find(table)) and train[feature.column] not in shared:
            shared[train[feature.column]] = f"{column.sql}::{train[feature.column].type}"
    label = train[encoder.label.column]
    keeps_type = encoder.label.classes and not setup.candidates.unknown_classes
    return shared | {label: encoder.label.find(table).sql + (f"::{label.type}" if keeps_type else "")}


def _select(columns: dict[Column, str]) -> str:
    return ", ".join(f"{sql} AS {column.sql}" for column, sql in columns.items())
