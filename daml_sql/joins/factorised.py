"""Counts a join from its input tables alone."""

from __future__ import annotations

import numpy as np

from daml_sql.data.columns import Column, Columns
from daml_sql.data.labels import MAX_CLASSES, is_labelled
from daml_sql.joins.counts import Counts, Groups
from daml_sql.joins.flatten import flatten
from daml_sql.joins.inputs import bridge, content_hash, copy_input, read_arrays
from daml_sql.joins.join import Join
from daml_sql.joins.parsing import Unfactorisable
from daml_sql.joins.tree import join_tree
from daml_sql.session import Session


def factorise(session: Session, columns: Columns, label: Column) -> Join:
    """Raises `Unfactorisable` unless the relation is a tree of joins whose label comes from one table."""
    flat = flatten(session.con, f"SELECT * FROM {columns.relation}")
    nodes, edges = join_tree(flat)
    label_term = flat.columns[[column.name for column in columns].index(label.name)]
    if len(label_term.tables) > 1:
        raise Unfactorisable("a label computed from several tables")
    root = min(label_term.tables, default=0)
    copied = [copy_input(session, table, node) for table, node in enumerate(nodes)]
    inputs = [table for table, _ in copied]
    counts = Counts([passed for _, passed in copied], [bridge(session, edge, inputs) for edge in edges], root)

    labels = inputs[root].select(session, np.flatnonzero(counts.weight != 0), {label.sql: label_term})
    query = f"SELECT daml_row, {content_hash([label])} FROM ({labels}) WHERE {is_labelled(label)}"
    labelled, values = read_arrays(session, query)
    distinct, numbers = np.unique(values, return_inverse=True)
    stratum, weight = np.zeros(len(counts.weight), np.int64), np.zeros_like(counts.weight)
    weight[labelled] = counts.weight[labelled]
    if len(distinct) <= MAX_CLASSES:
        stratum[labelled] = numbers
    stratum_rows = [int(rows) for rows in Groups(stratum, weight, 1).totals if rows]
    unlabelled = sum(counts.weight[weight == 0].tolist())
    return Join(session, columns, flat.columns, inputs, counts, weight, stratum, stratum_rows, unlabelled, "factorised")
