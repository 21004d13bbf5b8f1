"""Keeps rows that the user already has from being acquired."""

from daml_sql.data.columns import Column, Columns
from daml_sql.data.encoder import Encoder
from daml_sql.data.pool import COPIES, KEY, Pool, hash_of, row_key

AVAILABLE = "daml__available"


def available(pool: Pool, distinct: str, held: list[Columns], encoder: Encoder) -> str:
    """A query that adds to distinct pool rows how many copies of each may still be acquired.

    A held row with the pool's key cancels that row. Any other cancels one pool row with the same features and
    label: its very twin if it has all the pool's columns, so that a row acquired before never comes back.
    """
    keyed = [table for table in held if pool.key and pool.key.name in table]
    others = [table for table in held if table not in keyed]
    copies, joins = f"CASE WHEN {pool.labelled} THEN {COPIES} ELSE 0 END", ""
    if keyed:
        copies = f"CASE WHEN {KEY} IN ({_keys(pool, keyed)}) THEN 0 ELSE {copies} END"
    if others:
        copies = f"greatest({copies} - coalesce(daml__cancelled, 0), 0)"
        joins = f"LEFT JOIN ({_cancelled(pool, distinct, others, encoder)}) USING ({KEY})"
    return f"(SELECT daml__rows.*, ({copies})::BIGINT AS {AVAILABLE} FROM {distinct} AS daml__rows {joins})"


def _keys(pool: Pool, tables: list[Columns]) -> str:
    """The key that each held row would have in the pool."""
    needed = [pool.key] if pool.key else list(pool.columns)
    cast = {column.name.lower(): f"TRY_CAST({column.sql} AS {column.type})" for column in needed}
    keys = [
        f"SELECT {row_key(pool.columns, pool.key, cast)} AS {KEY} FROM {table.relation}"
        for table in tables
        if all(column.name in table for column in needed)
    ]
    return " UNION ALL ".join(keys) or f"SELECT NULL::BIGINT AS {KEY} WHERE false"


def _cancelled(pool: Pool, distinct: str, tables: list[Columns], encoder: Encoder) -> str:
    everywhere = [pool.columns, *tables]
    shared = [
        pool.columns[name]
        for name in (*encoder.columns, encoder.label.column)
        if all(name in table and table[name].kind == pool.columns[name].kind for table in everywhere)
    ]

    def content(table: Columns) -> str:
        return hash_of((column, _comparable(table[column.name], everywhere)) for column in shared)

    held = " UNION ALL ".join(f"SELECT {content(table)} AS content FROM {table.relation}" for table in tables)
    return f"""
        WITH daml__matches AS (
            SELECT {KEY}, content, held, least(copies, coalesce(twins, 0)) AS exact, copies - exact AS rest
            FROM (SELECT {KEY}, {COPIES} AS copies, {content(pool.columns)} AS content FROM {distinct})
            JOIN (SELECT content, count(*) AS held FROM ({held}) GROUP BY content) USING (content)
            LEFT JOIN (SELECT {KEY}, count(*) AS twins FROM ({_keys(pool, tables)}) GROUP BY {KEY}) USING ({KEY})
        )
        SELECT {KEY}, exact + least(rest, greatest(0,
            held - sum(exact) OVER (PARTITION BY content) - sum(rest) OVER (PARTITION BY content ORDER BY {KEY}) + rest
        )) AS daml__cancelled
        FROM daml__matches"""


def _comparable(column: Column, tables: list[Columns]) -> str:
    """SQL for a column's values in a type that every table's copy of it can take."""
    types = [table[column.name] for table in tables]
    if all(other.type == column.type for other in types):
        return column.sql
    if all(other.is_integer for other in types):
        return f"TRY_CAST({column.sql} AS HUGEINT)"
    return column.plain(single=any(other.element.id == "float" for other in types))
