"""`save_as`: stores the model retrained with the acquired rows."""

import pyarrow as pa

from daml_sql.data.pool import KEY
from daml_sql.jobs.setup import Setup
from daml_sql.session import Relation
from daml_sql.training import Training


def save_enriched(setup: Setup, rows: str, name: str) -> None:
    """Train on the training rows, those owned, those that a resumed run had acquired, and `rows`."""
    training, train = setup.training, setup.training.train_table
    keys = setup.session.temp_view(pa.table({KEY: setup.candidates.keys[setup.earlier]}))
    earlier = f"(SELECT * FROM {setup.candidates.sample.table} JOIN {keys} USING ({KEY}))"
    added = [(setup.pool.columns, earlier), (setup.pool.columns, rows)]
    added += [(setup.owned, str(setup.owned.relation))] if setup.owned else []
    parts = [f"SELECT * FROM {train.relation}"]
    for columns, relation in added:
        shared = [column for column in train if column.name in columns and columns[column.name].kind == column.kind]
        parts.append(f"SELECT {', '.join(column.sql for column in shared)} FROM {relation}")
    enriched = {"train": Relation(" UNION ALL BY NAME ".join(parts), "train"), "task": setup.encoder.label.task}
    Training(setup.session, {**setup.arguments, **enriched, "enriched": True}, training.ignore).save(name)
