import subprocess
import sys
import weakref

import duckdb
import pandas as pd
import pytest

import daml_sql
from daml_sql import DamlError
from daml_sql.functions import FUNCTIONS


def test_duckdbs_methods_chain_on_the_wrapper(con):
    frame = pd.DataFrame({"a": [1, 2]})
    assert con.register("f", frame) is con.begin() is con.commit() is con.execute("FROM frame") is con
    assert (con.fetchone(), con.description[0][0], con.fetchall()) == ((1,), "a", [(2,)])
    assert con.table("frame").fetchall() == con.view("f").fetchall() == con.query("FROM f").fetchall()
    assert con.executemany("INSERT INTO pool VALUES (?, 0)", [[10], [11]]).rowcount == 2
    assert con.execute(con.extract_statements("FROM acquire(f, 'm', 1)")[0]).df().equals(frame[:1])
    assert {name for name in dir(con.duckdb) if not name.startswith("_")} <= set(dir(con))


@pytest.mark.parametrize("method", ["execute", "sql"])
def test_plain_sql_finds_a_local_frame_before_a_global_one(con, method):
    outer, inner = pd.DataFrame({"a": [1]}), pd.DataFrame({"a": [2]})
    statement = f"con.{method}('FROM rows').fetchall()"
    variables = {"con": con, "rows": outer, "inner": inner}
    assert eval(statement, variables) == eval(f"(lambda: {statement})()", variables) == [(1,)]
    assert (
        eval(f"(lambda rows: {statement})(inner)", variables) == eval(statement, variables, {"rows": inner}) == [(2,)]
    )


def test_plain_sql_keeps_no_deleted_variable_alive(con):
    frame = pd.DataFrame({"a": [1]})
    alive = weakref.ref(frame)
    con.execute("FROM pool").fetchall()
    con.sql("FROM pool").fetchall()
    del frame
    assert alive() is None


def test_with_closes(con):
    with con.cursor() as cursor:
        assert len(cursor.acquire("pool", "m", 2)) == 2
    with pytest.raises(duckdb.ConnectionException):
        cursor.execute("SELECT 1")


def test_wrap_shares_the_transaction_and_temp_tables(stub):
    raw = duckdb.connect()
    raw.execute("BEGIN; CREATE TEMP TABLE t AS SELECT 1 AS a")
    con = daml_sql.wrap(raw)
    assert daml_sql.wrap(con) is con
    assert con.acquire("t", "m", 1).fetchall() == [(1,)]
    raw.rollback()
    assert raw.sql("SHOW ALL TABLES").fetchall() == []
    with pytest.raises(DamlError, match="DuckDB connection, not str"):
        daml_sql.wrap("shop.duckdb")


def test_every_function_is_a_method():
    for name in FUNCTIONS:
        assert getattr(daml_sql.Connection, name) is getattr(daml_sql.Connection, name.removeprefix("daml_"))


def test_estimators_are_shared_with_cursors(con, stub):
    seen, cursor = [], con.cursor()
    stub.after_storing = lambda session: seen.append(dict(session.estimators))
    con.register_estimator("Forest", estimator := object())
    cursor.acquire("pool", "forest", 1)
    assert seen == [{"forest": estimator}]
    with pytest.raises(DamlError, match="built-in"):
        con.register_estimator("XGBoost", estimator)


def test_a_partly_read_result_is_handled_as_duckdb_does(con):
    con.execute("FROM range(100_000)").fetchone()
    with pytest.raises(DamlError, match="unfinished result"):
        con.acquire("pool", "m", 1)
    assert con.fetchone() == (1,)
    assert con.execute("FROM acquire(pool, 'm', 1)").fetchall() == [(0, 0)]


def test_importing_and_plain_sql_load_no_heavy_library():
    program = """
import sys, daml_sql
daml_sql.connect().execute("SELECT 1 AS acquired_at").fetchall()
print(sorted({"numpy", "pandas", "pyarrow", "sqlglot", "sklearn", "xgboost", "rich"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
