"""A stand-in for `acquire`, so that these tests see the SQL layer alone."""

from types import SimpleNamespace

import pytest

import daml_sql
from daml_sql.functions import Function

OFFLINE = {"autoinstall_known_extensions": False}


class FirstRows:
    """Returns the pool's first k rows and stores one run."""

    def __init__(self):
        self.calls = []
        self.after_storing = lambda session: None

    def run(self, session, arguments):
        self.calls.append(SimpleNamespace(**arguments))
        pool = session.temp_table(f"FROM {arguments['pool']}")
        session.con.execute(f"FROM {arguments['pool']}").fetchall()
        run_id = session.state.next_id("run")
        runs = session.state.writable("runs")
        session.con.execute(f"INSERT INTO {runs} (run_id, k) VALUES (?, ?)", [run_id, arguments["k"]])
        self.after_storing(session)
        return f"FROM {pool} LIMIT {arguments['k']}"

    def describe(self, session, arguments):
        session.con.sql(f"FROM {session.state.readable('models')}")
        return f"FROM {arguments['pool']} LIMIT 0"


@pytest.fixture
def stub(monkeypatch):
    module, load = FirstRows(), Function.load
    monkeypatch.setattr(Function, "load", lambda function: module if function.name == "acquire" else load(function))
    return module


@pytest.fixture
def open_database(stub):
    opened = []

    def connect(path=":memory:", read_only=False):
        opened.append(daml_sql.connect(path, read_only, OFFLINE))
        if not read_only:
            opened[-1].execute("CREATE TABLE IF NOT EXISTS pool AS SELECT range AS id, range % 2 AS y FROM range(10)")
        return opened[-1]

    yield connect
    for connection in opened:
        connection.close()


@pytest.fixture
def con(open_database):
    return open_database()
