"""Copies a join's input tables and has DuckDB say which of their rows match.

DuckDB evaluates the user's own conditions on each table's distinct keys. So NULLs, coercion and collations mean what
they mean in SQL, and an equi-join is just a fuzzy join with few pairs.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daml_sql.data.columns import Column, Columns
from daml_sql.data.pool import hash_of
from daml_sql.joins.counts import Bridge
from daml_sql.joins.parsing import Unfactorisable
from daml_sql.joins.terms import Term, column_name
from daml_sql.joins.tree import Edge, Node
from daml_sql.rows import Array
from daml_sql.session import Relation, Session

MAX_TABLE_ROWS = 20_000_000
MAX_EXTRA_PAIRS = 5_000_000

# Values of other types can be equal and yet differ, as 'a' and 'A' do under a collation, or 0.0 and -0.0.
EQUAL_MEANS_SAME = ("BOOLEAN", "INTEGER", "INT", "DATE", "TIMESTAMP", "UUID", "BLOB")


@dataclass(frozen=True)
class Input:
    """A temporary table with a `daml_id` column. Row numbers follow the rows' content, not their physical order."""

    name: str
    ids: Array

    def __len__(self) -> int:
        return len(self.ids)

    def row_numbers(self) -> Array:
        """The row number of each id."""
        numbers = np.empty_like(self.ids)
        numbers[self.ids] = np.arange(len(self))
        return numbers

    def select(self, session: Session, rows: Array, columns: dict[str, Term]) -> str:
        """A query for expressions, by SQL name, over the given rows alone, with each row's number as `daml_row`."""
        wanted = session.temp_view(pa.table({"daml_id": self.ids[rows], "daml_row": rows}))
        select = "".join(f", {term.sql} AS {name}" for name, term in columns.items())
        # The offset keeps a filter from being pushed to rows outside the join, where an expression might fail.
        return f"SELECT daml_row{select} FROM {wanted} JOIN {self.name} USING (daml_id) OFFSET 0"


def content_hash(columns: Iterable[Column]) -> str:
    return hash_of((column, column.sql) for column in columns)


def copy_input(session: Session, table: int, node: Node) -> tuple[Input, Array]:
    """The columns that the join needs, and which rows pass the table's filters."""
    con, columns = session.con, [column_name(table, position) for position in node.columns]
    passes = " AND ".join(term.sql for term in node.filters) or "true"
    early, late = ("true", passes) if node.late else (passes, "true")
    rows = f"(SELECT {', '.join(columns) or '0 AS daml_nothing'} FROM {node.source} WHERE {early})"
    if _count(session, f"(FROM {rows} LIMIT {MAX_TABLE_ROWS + 1})") > MAX_TABLE_ROWS:
        raise Unfactorisable(f"an input of more than {MAX_TABLE_ROWS:,} rows")
    name = session.temp_table(f"SELECT row_number() OVER () - 1 AS daml_id, * FROM {rows}")
    size = _count(session, name)
    if node.padded:
        con.execute(f"INSERT INTO {name} (daml_id) VALUES ({size})")
    _, *copied = Columns(session, Relation(f"FROM {name}", "rows"))
    query = f"SELECT daml_id, {content_hash(copied)}, CASE WHEN {late} THEN 1 ELSE 0 END FROM {name}"
    ids, hashes, passed = read_arrays(session, query)
    real = np.flatnonzero(ids < size)
    order = np.concatenate([real[np.argsort(hashes[real])], np.flatnonzero(ids == size)])
    return Input(name, ids[order]), passed[order]


def bridge(session: Session, edge: Edge, inputs: list[Input]) -> Bridge:
    keys: dict[int, dict[str, str]] = {edge.left: {}, edge.right: {}}
    condition = " AND ".join(_over_keys(term, edge, keys) for term in edge.conditions) or "true"
    left, right = inputs[edge.left], inputs[edge.right]
    left_keys, left_key = _distinct_keys(session, left, keys[edge.left], without_padding=False)
    right_keys, right_key = _distinct_keys(session, right, keys[edge.right], without_padding=edge.outer)
    if edge.asof:
        _refuse_ties(session, right_keys, list(keys[edge.right].values()))
    limit = len(left) + len(right) + MAX_EXTRA_PAIRS
    left_ids, right_ids = read_arrays(
        session,
        f"SELECT l.daml_id, r.daml_id FROM {left_keys} l {'ASOF' * edge.asof} JOIN {right_keys} r"
        f" ON {condition} LIMIT {limit + 1}",
    )
    if len(left_ids) > limit:
        raise Unfactorisable(f"a condition that matches more than {limit:,} pairs of keys")
    first, second = left_key[left_ids], right_key[right_ids]
    if edge.outer:
        alone = np.flatnonzero(np.bincount(first, minlength=left_key.max(initial=-1) + 1) == 0)
        first, second = np.concatenate([first, alone]), np.concatenate([second, np.full(len(alone), right_key[-1])])
    order = np.argsort(first * len(right) + second)
    return Bridge((edge.left, edge.right), (left_key[left.ids], right_key[right.ids]), (first[order], second[order]))


def _over_keys(term: Term, edge: Edge, keys: dict[int, dict[str, str]]) -> str:
    """A condition over key columns, which it adds to `keys`. Computing what it can per table leaves fewer keys."""

    def key(part: Term) -> str:
        (table,) = part.tables
        return keys[table].setdefault(part.sql, f"daml_t{table}_k{len(keys[table])}")

    if term.comparison and len(term.tables) == 2:
        left, operator, right = term.comparison
        if len(left.tables) == len(right.tables) == 1:
            return f"{key(left)} {operator} {key(right)}"
    if edge.asof:
        raise Unfactorisable("an as-of join with a condition that does not compare the two tables")
    if len(term.tables) == 1:
        return key(term)
    for table, position in sorted(term.columns):
        keys[table][f"({column_name(table, position)})"] = column_name(table, position)
    return term.sql


def _distinct_keys(session: Session, table: Input, keys: dict[str, str], without_padding: bool) -> tuple[str, Array]:
    """A table of the distinct keys, each with the id of one of its rows, and the key number of every id."""
    selected = "".join(f", {sql} AS {name}" for sql, name in keys.items())
    rows = f"SELECT daml_id{selected} FROM {table.name} WHERE daml_id < {len(table) - without_padding}"
    types = [str(kind) for kind in session.con.sql(rows).types[1:]]
    names = list(keys.values())
    exact = [
        f"encode({name}::VARCHAR)"
        for name, kind in zip(names, types, strict=True)
        if not kind.endswith(EQUAL_MEANS_SAME)
    ]
    distinct = session.temp_table(
        f"SELECT {', '.join(['min(daml_id) AS daml_id, list(daml_id) AS daml_ids', *names])} FROM ({rows})"
        f" GROUP BY {', '.join(names + exact) or '()'} HAVING count(*) > 0"
    )
    groups, members = read_arrays(session, f"SELECT daml_id, unnest(daml_ids) FROM {distinct}")
    group = np.arange(len(table))
    group[members] = groups
    # Keys are numbered in the order of their first rows, which does not depend on physical order either.
    first_row = np.full(len(table), len(table))
    np.minimum.at(first_row, group, table.row_numbers())
    is_first = np.bincount(first_row[group], minlength=len(table)) > 0
    return distinct, (np.cumsum(is_first) - 1)[first_row[group]]


def _refuse_ties(session: Session, distinct: str, names: list[str]) -> None:
    known = " AND ".join(f"{name} IS NOT NULL" for name in names)
    tied = f"(SELECT 1 FROM {distinct} WHERE {known} GROUP BY {', '.join(names)} HAVING sum(len(daml_ids)) > 1)"
    if _count(session, tied):
        raise Unfactorisable("an as-of join with tied rows")


def _count(session: Session, table: str) -> int:
    return session.con.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0]


def read_arrays(session: Session, query: str) -> list[Array]:
    session.progress("Reading the join's tables")
    table: pa.Table = session.con.sql(query).to_arrow_table()
    return [column.to_numpy() for column in table.columns]
