"""Makes several statements one unit, whether or not the caller has a transaction open."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import duckdb


def in_transaction(con: duckdb.DuckDBPyConnection) -> bool:
    """Trying BEGIN would tell too, but it aborts a transaction that is open."""
    first, second = (con.sql("SELECT txid_current()").fetchall() for _ in range(2))
    return first == second


@contextmanager
def atomic(con: duckdb.DuckDBPyConnection, has_written: Callable[[], bool]) -> Iterator[None]:
    is_callers = in_transaction(con)
    try:
        if not is_callers:
            con.execute("BEGIN").fetchall()
        yield
        if not is_callers:
            con.sql("COMMIT")  # unlike execute(), this leaves the last statement's result to be fetched
    except BaseException:
        with suppress(duckdb.Error):
            if not is_callers:
                con.execute("ROLLBACK").fetchall()
            elif has_written():
                # DuckDB has no savepoints. As with any statement that fails midway, the transaction must not commit.
                con.execute("SELECT error('a call failed after storing state')")
        raise
