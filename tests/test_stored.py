"""A database in any format that was ever released opens whole."""

import gzip
from pathlib import Path

import pytest
from planted import column, one

import daml_sql
from daml_sql.store.state import FORMAT


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    packed = Path(__file__).parent / "stored" / f"format-{request.param}.duckdb.gz"
    (tmp_path / "old.duckdb").write_bytes(gzip.decompress(packed.read_bytes()))
    with daml_sql.connect(tmp_path / "old.duckdb", config={"autoinstall_known_extensions": False}) as con:
        yield con


def test_every_row_is_there_and_no_table_has_changed_unannounced(stored, con):
    for name, rows in stored.sql("FROM counts").fetchall():
        assert one(stored, f"SELECT count(*) FROM daml.{name}") == rows > 0
        assert stored.sql(f"DESCRIBE daml.{name}").fetchall() == con.sql(f"DESCRIBE daml.{name}").fetchall()


def test_models_give_the_same_predictions(stored):
    models = column(stored, "SELECT name FROM daml.models")
    assert len(models) == 6
    for model in models:
        query = "SELECT daml_score($1, pool), score FROM pool JOIN expected USING (id) WHERE model = $1"
        now, then = zip(*stored.execute(query, [model]).fetchall(), strict=True)
        assert now == (then if isinstance(now[0], str) else pytest.approx(list(map(float, then)), abs=1e-4))


@pytest.mark.filterwarnings("ignore:acquire returned")
def test_runs_can_be_resumed(stored):
    for run in column(stored, "SELECT run_id FROM daml.runs WHERE function = 'acquire'"):
        earlier = set(column(stored, f"SELECT id FROM daml_trace(pool, run := {run}) WHERE daml_acquired"))
        later = set(column(stored, f"SELECT id FROM acquire(pool, 'linear model', 10, resume := {run})"))
        assert not earlier & later and min(earlier | later, default=60) >= 60
        assert one(stored, "SELECT count(*) > 0 FROM daml.rounds SEMI JOIN daml.latest_run USING (run_id)")
