import csv
import io
import json
import sys

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

import daml_sql
from daml_sql import progress
from daml_sql.cli import main
from daml_sql.shell import Shell, is_complete

TABLES = """
CREATE TABLE rows AS SELECT range AS id, sin(range) AS x, sin(range) > 0 AS y FROM range(300);
CREATE TABLE train AS FROM rows LIMIT 100;
"""


@pytest.fixture
def daml(capfd):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run


def test_a_script_keeps_its_state_and_prints_one_document(daml, tmp_path):
    script, database = tmp_path / "buy.sql", tmp_path / "shop.duckdb"
    script.write_text(
        f"""\ufeff{TABLES}
        CALL daml_create_model('m', train := train, label := 'y', estimator := 'linear');
        BEGIN; FROM acquire(rows, 'm', 5, method := 'random'); COMMIT"""
    )
    status, output, errors = daml(database, "-f", script, "--csv")
    assert (status, len(list(csv.DictReader(io.StringIO(output))))) == (0, 5)
    assert "classification" in errors
    _, output, errors = daml(
        database, "--read-only", "--json", "-c", "SELECT acquired, 'nan'::DOUBLE AS n FROM daml.runs"
    )
    assert (json.loads(output), errors) == ([{"acquired": 5, "n": None}], "")


def test_standard_input_prints_each_result_as_a_table(daml, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("CREATE TABLE t AS FROM range(100); FROM t; EXPLAIN FROM t"))
    status, output, _ = daml()
    assert status == 0
    assert all(f" {number} │" in output for number in range(100))
    assert "Scan" in output and "Count" not in output


def test_csv_keeps_text_from_becoming_a_formula(daml):
    query = """SELECT '=1+1' AS "@a", ' +cmd' AS b, '-5' AS c, -5 AS d, 'x,"y"\n' AS e, '-a'::ENUM('-a') AS f"""
    rows = list(csv.reader(io.StringIO(daml("--csv", "-c", query)[1])))
    assert rows == [["'@a", "b", "c", "d", "e", "f"], ["'=1+1", "' +cmd", "-5", "-5", 'x,"y"\n', "'-a"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-c", "FROM con"], "con does not exist"),
        (["-c", "SELEC 1"], "syntax error"),
        (["--csv", "-c", "SELECT error('stop'); SELECT 1"], "stop"),
        (["-c", "FROM acquire(missing, 'm', 1)"], "acquire: argument pool"),
        (["-f", "missing.sql"], "missing.sql"),
        (["report", "missing.duckdb", "-o", "r.html"], "missing.duckdb"),
        (["report", "a.duckdb", "-o", "./a.duckdb"], "overwrite the database"),
    ],
)
def test_errors_are_short_and_go_to_stderr(daml, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, output, errors = daml(*arguments)
    assert (status, output, list(tmp_path.iterdir())) == (1, "", [])
    assert errors.startswith("error: ") and message in errors and len(errors.splitlines()) < 8


def test_the_shell_takes_several_lines_survives_errors_and_remembers(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HOME", str(tmp_path))
    shell = Shell(daml_sql.connect(), "table")
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text(".mode csv\rCREATE TABLE vendors AS\rSELECT 'a;\rb' AS name;\rFROM nope;\r.help acquire\r")
        keys.send_text("FROM vendors;\r.quit\r")
        shell.run()
    output, errors = capfd.readouterr()
    assert "batch_size" in output and output.endswith('name\n"a;\nb"\n')
    assert "nope does not exist" in errors
    assert "FROM vendors;" in (tmp_path / ".daml_history").read_text()
    assert {"vendors", "name", "acquire", "batch_size", "SELECT"} <= set(shell.completions())


@pytest.mark.parametrize(
    ("text", "complete"), [("SELECT 1; -- a", True), ("SELECT 1 -- a;", False), ("SELECT ';", False)]
)
def test_enter_runs_only_a_finished_statement(text, complete):
    assert is_complete(text) == complete


@pytest.mark.parametrize("place", ["terminal", "notebook", "pipe"])
def test_progress_shows_only_where_someone_watches(monkeypatch, place):
    screen = io.StringIO()
    screen.isatty = lambda: place == "terminal"
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    with progress.Progress("acquire") as display:
        display.show("[red]Scanning", 1, 4)
    assert ("acquire: [red]Scanning" in screen.getvalue()) if place != "pipe" else screen.getvalue() == ""
