"""Reads small labelled tables into memory, in an order that depends on their content alone."""

from dataclasses import replace

import numpy as np

from daml_sql.data.columns import Columns
from daml_sql.data.encoder import WEIGHT, Encoder, select_list
from daml_sql.data.labels import is_labelled
from daml_sql.errors import DamlError, warn
from daml_sql.rows import Rows
from daml_sql.session import Session
from daml_sql.splitting import row_hashes


def labelled_query(session: Session, table: Columns, encoder: Encoder) -> str:
    """What `Encoder.encode` needs of the rows that have a label and, where the table has `daml_weight`, a weight."""
    argument, labelled = table.relation.argument, is_labelled(encoder.label.find(table))
    select = encoder.select(table) | {"label": encoder.label.select(table)}
    weight = f"coalesce({table[WEIGHT].sql}::DOUBLE, 1)" if WEIGHT in table else "1"
    [(unlabelled, bad_weights)] = session.con.sql(
        f"SELECT count(*) FILTER (NOT {labelled}), count(*) FILTER ({weight} < 0 OR NOT isfinite({weight}))"
        f" FROM {table.relation}"
    ).fetchall()
    if bad_weights:
        raise DamlError(f"{argument}: {WEIGHT} is negative or not finite in {bad_weights:,} rows")
    if unlabelled:
        warn(f"{argument}: left out {unlabelled:,} rows whose label {encoder.label.column!r} is NULL or NaN")
    if WEIGHT in table:
        select["weight"] = weight
    return f"SELECT {select_list(select)} FROM {table.relation} WHERE {labelled} AND {weight} > 0"


def read_labelled(session: Session, table: Columns, encoder: Encoder) -> Rows:
    """Weights are scaled to mean 1."""
    query = labelled_query(session, table, encoder)
    if WEIGHT in table or encoder.keeps_raw:  # rows that encode alike can then still differ
        query = f"SELECT * FROM ({query}) AS t ORDER BY hash(t)"
    rows = encoder.encode(session.con.sql(query).to_arrow_table())
    rows = rows.take(np.argsort(row_hashes(rows), kind="stable"))
    return rows if rows.weight is None or not len(rows) else replace(rows, weight=rows.weight / rows.weight.mean())
