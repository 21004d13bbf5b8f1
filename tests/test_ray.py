"""A real two-node Ray cluster on loopback."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from planted import column, make_tables, one

from daml_sql import DamlError
from daml_sql.data import candidates
from daml_sql.jobs.assigning import ByFeatures

pytestmark = pytest.mark.filterwarnings("ignore:acquire returned")


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, keeps every node on loopback
        patch.setenv("PYTHONPATH", str(Path(__file__).parent))
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        # With the dashboard and usage reports both off, this process still probes cloud metadata addresses and
        # reports that reports are off.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        node = {"num_cpus": 1, "object_store_memory": 100_000_000, "include_dashboard": False}
        nodes = Cluster(initialize_head=True, head_node_args=node)
        nodes.add_node(**node)
        assert nodes.address.startswith("127.0.0.1:")
        yield nodes
        ray.shutdown()
        nodes.shutdown()


@pytest.fixture
def lake(shop, tmp_path, monkeypatch):
    """Partitions of unlike files, with copies of rows across them, and more rows than the candidate sample."""
    monkeypatch.setattr(candidates, "CANDIDATES", 300)
    monkeypatch.chdir(tmp_path)
    extras = "md5(id::VARCHAR)::UUID AS token, TIMESTAMPTZ '2024-01-01' AS seen, [id] AS list"
    shop.execute(f"COPY (SELECT *, {extras}, id % 3 AS part FROM pool) TO 'lake' (FORMAT parquet, PARTITION_BY part)")
    shop.execute("COPY (FROM 'lake/part=0/*.parquet' LIMIT 50) TO 'lake/part=0/again.parquet'")
    shop.execute("COPY (SELECT y, id + 5000 AS id, b, a + 1 AS a FROM pool LIMIT 200) TO 'lake/loose.parquet'")
    return "lake/**/*.parquet"


def acquired(con, pool, **options):
    rows = con.acquire(pool, "m", 40, details=True, **options)
    return rows.types, rows.project("COLUMNS(*)::VARCHAR").fetchall()


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "ias_ams", "rounds": 2}, {"method": "ias", "source": "filename"}, {"method": "all"}],
    ids=["auto", "ias_ams", "source", "all"],
)
def test_rows_and_assignments_equal_a_local_runs(cluster, shop, lake, options):
    assignments = "SELECT row_key, cluster FROM daml.assignments ORDER BY ALL"
    shop.begin()
    local = acquired(shop, lake, **options), shop.sql(assignments).fetchall()
    shop.rollback()
    assert (acquired(shop, lake, workers=cluster.address, **options), shop.sql(assignments).fetchall()) == local
    assert one(shop, "SELECT scan, pool_rows FROM daml.runs") == ("ray", 1250)


def test_a_clustering_is_shared_with_local_runs(cluster, shop, lake):
    for workers in (cluster.address, 1, "ray"):
        acquired(shop, lake, method="ias", rounds=1, workers=workers)
    assert column(shop, "SELECT DISTINCT clustering_id FROM daml.runs") == [1]


@pytest.mark.parametrize(
    ("pool", "scan"),
    [
        ("pool", "streamed"),
        ("FROM read_parquet('lake/part=*/d*.parquet') ORDER BY id LIMIT 700", "streamed"),
        ("FROM read_parquet('lake/part=*/d*.parquet') WHERE id > (SELECT count(*) FROM train)", "streamed"),
        ("SELECT * FROM read_parquet('lake/part=*/d*.parquet') WHERE part > 0 OR id < 100", "ray"),
    ],
)
def test_only_a_plain_scan_of_files_is_split(cluster, shop, lake, pool, scan):
    options = {"method": "ias_ams", "online": False, "rounds": 1, "clusters": 2}
    assert acquired(shop, pool, workers=cluster.address, **options) == acquired(shop, pool, **options)
    assert one(shop, "SELECT scan FROM daml.runs WHERE run_id = 1") == scan


def test_sources_have_the_same_values(cluster, shop, lake):
    values = [shop.value(lake, "m", source="part", workers=workers).fetchall() for workers in (cluster.address, 1)]
    assert values[0] == values[1]


@dataclass(frozen=True)
class DiesOnce(ByFeatures):
    marker: Path = None
    caller: int = None

    def __call__(self, batch):
        if os.getpid() != self.caller and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(batch)


def test_a_worker_killed_mid_run_changes_nothing(cluster, shop, lake, tmp_path, monkeypatch):
    marker, caller = tmp_path / "killed", os.getpid()
    monkeypatch.setattr("daml_sql.jobs.clustering.ByFeatures", lambda *parts: DiesOnce(*parts, marker, caller))
    remote = acquired(shop, lake, method="ias", workers=cluster.address)
    assert marker.exists() and one(shop, "SELECT count(*) FROM daml.assignments") == 1250
    assert remote == acquired(shop, lake, method="ias")


class Fails(ByFeatures):
    def __call__(self, batch):
        raise ValueError("no such luck")


def test_a_failed_task_is_an_error_and_stores_nothing(cluster, shop, lake, monkeypatch):
    monkeypatch.setattr("daml_sql.jobs.clustering.ByFeatures", Fails)
    with pytest.raises(DamlError, match="a Ray task failed: no such luck"):
        acquired(shop, lake, method="ias", workers=cluster.address)
    assert one(shop, "SELECT count(*) FROM daml.runs") == 0


def test_a_wrong_workers_value_is_named(con):
    make_tables(con)
    with pytest.raises(DamlError, match="a number of threads, 'ray' or a Ray address"):
        con.acquire("pool", "linear", 5, train="train", label="y", workers="many")
