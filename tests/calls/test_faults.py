"""After any fault, a statement and its run are both there or both absent."""

import gc
import random
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from daml_sql import DamlError

BUY = "INSERT INTO bought FROM acquire(pool, 'm', 1)"
LONG_QUERY = "SELECT count(*) FROM range(5_000_000_000) WHERE hash(range) = 0"


@pytest.fixture
def shop(open_database, tmp_path):
    return open_database(tmp_path / "shop.duckdb").execute("CREATE TABLE bought AS FROM pool LIMIT 0")


def counts(con):
    return len(con.table("bought")), len(con.table("daml.runs"))


def scratch(con):
    return con.sql("FROM (SHOW ALL TABLES) WHERE temporary").fetchall()


def raising(error):
    def fail(session):
        raise error

    return fail


@pytest.mark.parametrize(
    ("fault", "raised", "message"),
    [
        (raising(ValueError("bad fit")), DamlError, "acquire: ValueError: bad fit"),
        (raising(KeyboardInterrupt()), KeyboardInterrupt, None),
        (lambda session: session.con.execute("SELECT error('no room')"), DamlError, "acquire: .*no room"),
    ],
)
@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_failure_after_storing_cannot_be_committed(shop, stub, fault, raised, message, in_transaction):
    stub.after_storing = fault
    if in_transaction:
        shop.begin()
    with pytest.raises(raised, match=message):
        shop.execute(BUY)
    if in_transaction:
        shop.commit()
    assert (counts(shop), scratch(shop)) == ((0, 0), [])


@pytest.mark.parametrize("method", ["execute", "sql"])
@pytest.mark.parametrize("columns", ["missing", "error('late')"])
def test_a_run_cannot_be_committed_without_its_statement(shop, method, columns):
    shop.begin()
    with pytest.raises(duckdb.Error):
        getattr(shop, method)(f"SELECT {columns} FROM acquire(pool, 'm', 1)")
    shop.commit()
    assert counts(shop) == (0, 0)


@pytest.fixture
def keyboard():
    """A test run that was started in the background inherits an ignored SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def wait_in_python(session):
    while True:
        session.progress("waiting")
        time.sleep(0.005)


@pytest.mark.parametrize("work", [wait_in_python, lambda session: session.con.execute(LONG_QUERY).fetchall()])
@pytest.mark.parametrize("by_keyboard", [False, True])
def test_an_interrupt_stops_a_call_and_rolls_it_back(shop, stub, keyboard, work, by_keyboard):
    def start(session):
        threading.Timer(0.1, press_ctrl_c if by_keyboard else shop.interrupt).start()
        work(session)

    stub.after_storing = start
    with pytest.raises(KeyboardInterrupt if by_keyboard else DamlError, match=None if by_keyboard else "interrupted"):
        shop.execute(BUY)
    stub.after_storing = lambda session: session.progress("no longer interrupted")
    assert counts(shop.execute(BUY)) == (1, 1)


@pytest.mark.parametrize("script", [BUY, f"BEGIN; {BUY}; COMMIT"])
def test_threads_do_not_conflict_on_a_new_database(shop, script):
    together = threading.Barrier(4)

    def buy(cursor):
        together.wait()
        for _ in range(3):
            for statement in script.split(";"):
                cursor.execute(statement)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(buy, [shop.cursor() for _ in range(4)]))
    assert counts(shop) == (12, 12)
    assert len(shop.sql("SELECT DISTINCT run_id FROM daml.runs")) == 12


def test_a_thread_that_shares_the_connection_does_not_share_a_calls_rollback(shop, stub):
    writer = threading.Thread(target=shop.execute, args=["INSERT INTO bought VALUES (0, 0)"])

    def fail_meanwhile(session):
        writer.start()
        writer.join(0.05)
        raise ValueError

    stub.after_storing = fail_meanwhile
    with pytest.raises(DamlError):
        shop.execute(BUY)
    writer.join()
    assert counts(shop) == (1, 0)


def test_two_connections_to_one_file_see_only_what_is_committed(shop, open_database, tmp_path):
    other = open_database(tmp_path / "shop.duckdb")
    shop.execute(f"{BUY}; BEGIN; {BUY}")
    assert counts(other.execute(BUY)) == (2, 2)
    shop.commit()
    assert counts(other) == (3, 3)


def test_a_dropped_cursor_takes_its_open_transaction_with_it(shop):
    shop.cursor().execute(BUY).execute(f"BEGIN; {BUY}")
    gc.collect()
    assert counts(shop.execute(BUY)) == (2, 2)


def test_many_calls_leave_nothing_behind(shop, stub):
    def held_after(calls):
        for _ in range(calls):
            shop.execute("FROM acquire(?, 'm', 10_000)", [pa.table({"a": pa.repeat(1, 10_000)})]).fetchone()
        stub.calls.clear()
        gc.collect()
        in_duckdb = shop.sql("SELECT sum(memory_usage_bytes) FROM duckdb_memory()").fetchall()[0][0]
        return tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() + in_duckdb

    tracemalloc.start()
    try:
        before = held_after(5)
        assert held_after(50) - before < 500_000  # the rows of one call take 80,000
    finally:
        tracemalloc.stop()
    assert scratch(shop) == []


BUYER = """
import resource, signal, sys
import daml_sql
from conftest import FirstRows
from daml_sql.functions import Function

Function.load = lambda function: FirstRows()
con = daml_sql.connect(sys.argv[1])
if sys.argv[3:]:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]), int(sys.argv[3])))
print("ready", flush=True)
while True:
    con.execute(sys.argv[2])
    print("committed", flush=True)
"""


def start_buyer(path, *limit):
    command = [sys.executable, "-c", BUYER, path, BUY, *limit]
    return subprocess.Popen(
        command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_a_killed_process_loses_nothing_that_committed(shop, open_database, tmp_path):
    shop.close()
    rng, committed = random.Random(0), 0
    for lines in (1, 2, 4):  # the first dies while it creates the state
        with start_buyer(tmp_path / "shop.duckdb") as buyer:
            seen = [buyer.stdout.readline() for _ in range(lines)]
            time.sleep(rng.uniform(0, 0.03))
            buyer.kill()
            committed += [*seen, *buyer.stdout].count("committed\n")
        with open_database(tmp_path / "shop.duckdb") as con:
            bought, runs = counts(con)
        assert bought == runs >= committed
    assert committed >= 4


@pytest.mark.parametrize("room", ["1000", "12000"])
def test_a_full_disk_loses_nothing_that_committed(shop, open_database, tmp_path, room):
    shop.close()
    output, errors = start_buyer(tmp_path / "shop.duckdb", room).communicate()
    assert "File too large" in errors
    committed = output.count("committed")
    assert counts(open_database(tmp_path / "shop.duckdb")) == (committed, committed)
