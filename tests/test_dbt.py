"""Real dbt commands on the example project."""

import shutil
import threading
from pathlib import Path

import pytest
from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.cli.main import dbtRunner

import daml_sql
from daml_sql.session import Session

pytestmark = pytest.mark.filterwarnings("ignore::daml_sql.DamlWarning")

INLINE = "acquire({{ ref('pool') }}, 'linear', 9, train := {{ ref('train') }}, label := 'churned', method := 'random')"
EXTRA_MODELS = {
    "fails_late": f"{{{{ config(post_hook=\"select error('late')\") }}}} select * from {INLINE}",
    "as_a_view": f"{{{{ config(materialized='view') }}}} select * from {INLINE}",
    "scored": "-- depends_on: {{ ref('bought') }}\nselect daml_score('churn', c) from {{ ref('customers') }} c",
    "cancelled": f"select * from {INLINE}",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dbt") / "churn"
    leftovers = shutil.ignore_patterns("*.duckdb*", "target", "logs")
    shutil.copytree(Path(__file__).parent.parent / "examples" / "dbt", folder, ignore=leftovers)
    (folder / "models" / "extra").mkdir()
    for name, sql in EXTRA_MODELS.items():
        (folder / "models" / "extra" / f"{name}.sql").write_text(sql)
    with (folder / "profiles.yml").open("a") as profile:
        profile.write("      settings: {autoinstall_known_extensions: false}\n")
    return folder


@pytest.fixture
def dbt(project, monkeypatch):
    """Runs a command, starting from no database, and returns the message of each node that failed."""
    monkeypatch.chdir(project)
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    (project / "churn.duckdb").unlink(missing_ok=True)

    def run(*command):
        selection = [] if "--select" in command else ["--exclude", "extra"]
        outcome = dbtRunner().invoke([*command, *selection, "--no-version-check", "--quiet"])
        DuckDBConnectionManager.close_all_connections()
        assert outcome.exception is None
        return {} if outcome.success else {r.node.name: r.message for r in outcome.result if r.status != "success"}

    return run


def counts(*tables):
    with daml_sql.connect("churn.duckdb") as con:
        return [len(con.table(table)) for table in tables]


def test_builds_store_runs_and_other_commands_do_not(dbt):
    assert dbt("compile") == dbt("build", "--empty", "--select", "staging", "marts", "scored") == {}
    assert counts("daml.runs", "daml.models", "best_rows", "predictions") == [0, 0, 0, 0]

    assert dbt("build") == dbt("build", "--select", "bought") == {}
    assert counts("daml.runs", "daml.models", "best_rows", "bought", "predictions") == [4, 2, 200, 200, 4000]
    assert 0 < counts("stand_ins")[0] <= 100

    assert dbt("docs", "generate") == dbt("build", "--empty") == {}
    assert counts("daml.runs", "daml.models", "bought") == [4, 2, 200]


def test_a_model_that_fails_or_is_cancelled_leaves_no_state(dbt, monkeypatch):
    failures = dbt("run", "--select", "+fails_late", "as_a_view")
    assert set(failures) == {"fails_late", "as_a_view"}
    assert "late" in failures["fails_late"] and "materialized='table'" in failures["as_a_view"]

    report_progress = Session.progress

    def cancel_as_dbt_does(session, *arguments):
        from dbt.adapters.factory import get_adapter_by_type

        canceller = threading.Thread(target=get_adapter_by_type("duckdb").cancel_open_connections)
        canceller.start()
        canceller.join()
        report_progress(session, *arguments)

    monkeypatch.setattr(Session, "progress", cancel_as_dbt_does)
    assert "interrupted" in dbt("run", "--select", "cancelled")["cancelled"]
    assert counts("daml.runs") == [0]
