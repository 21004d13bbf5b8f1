"""Keeps rows that the user already has from being acquired."""

from collections import defaultdict

from daml_sql.data.columns import Column, Columns
from daml_sql.data.encoder import Encoder
from daml_sql.data.pool import COPIES, KEY, Pool, hash_of, row_key

AVAILABLE = "daml__available"
# Columns identify a row if at least this share of the pool's distinct rows differ in them.
IDENTIFYING = 0.9


def available(pool: Pool, distinct: str, held: list[Columns], encoder: Encoder) -> str:
    """A query that adds to distinct pool rows how many copies of each may still be acquired.

    A held row with the pool's key cancels that row. Any other cancels one pool row with the same features and
    label: its very twin if it has all the pool's columns, so that a row acquired before never comes back.
    """
    keyed = [table for table in held if pool.has_key(table)]
    copies, joins = f"CASE WHEN {pool.labelled} THEN {COPIES} ELSE 0 END", ""
    if keyed:
        copies = f"CASE WHEN {KEY} IN ({_keys(pool, keyed)}) THEN 0 ELSE {copies} END"
    if groups := _by_shared_columns(pool, distinct, [table for table in held if table not in keyed], encoder):
        each = " UNION ALL ".join(f"({_cancelled(pool, distinct, tables, names)})" for names, tables in groups.items())
        copies = f"greatest({copies} - coalesce(daml__cancelled, 0), 0)"
        joins = f"LEFT JOIN (SELECT {KEY}, sum(cancelled) AS daml__cancelled FROM ({each}) GROUP BY 1) USING ({KEY})"
    return f"(SELECT daml__rows.*, ({copies})::BIGINT AS {AVAILABLE} FROM {distinct} AS daml__rows {joins})"


def _by_shared_columns(
    pool: Pool, distinct: str, tables: list[Columns], encoder: Encoder
) -> dict[tuple[str, ...], list[Columns]]:
    """The tables, by the columns on which their rows can be matched with the pool's.

    Where only one side has a feature, the rest must identify a row, or unrelated rows would match.
    """
    own, names, groups = pool.columns, (*encoder.columns, encoder.label.column), defaultdict(list)
    for table in tables:
        shared = tuple(name for name in names if name in table and name in own and table[name].kind == own[name].kind)
        needed = (name for name in (*encoder.used, encoder.label.column) if name in table or name in own)
        if all(name in shared for name in needed) or (shared and _identify(pool, distinct, shared)):
            groups[shared].append(table)
    return groups


def _identify(pool: Pool, distinct: str, names: tuple[str, ...]) -> bool:
    content = hash_of((pool.columns[name], pool.columns[name].sql) for name in names)
    query = f"SELECT count(DISTINCT {content}) >= {IDENTIFYING} * count(*) FROM {distinct}"
    return pool.session.con.sql(query).fetchall()[0][0]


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


def _cancelled(pool: Pool, distinct: str, tables: list[Columns], names: tuple[str, ...]) -> str:
    everywhere = [pool.columns, *tables]
    shared = [pool.columns[name] for name in names]

    def content(table: Columns) -> str:
        return hash_of((column, comparable(table[column.name], everywhere)) for column in shared)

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
        )) AS cancelled
        FROM daml__matches"""


def comparable(column: Column, tables: list[Columns]) -> str:
    """SQL for a column's values in a type that every table's copy of it can take."""
    types = [table[column.name] for table in tables]
    if all(other.type == column.type for other in types):
        return column.sql
    if all(other.is_integer for other in types):
        return f"TRY_CAST({column.sql} AS HUGEINT)"
    return column.plain(single=any(other.element.id == "float" for other in types))
