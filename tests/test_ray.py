"""A real two-node Ray cluster on loopback."""

import gzip
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pytest
from planted import column, make_tables, one

import daml_sql
from daml_sql import DamlError, DamlWarning
from daml_sql.data import candidates
from daml_sql.jobs.assigning import ByFeatures, Pass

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


ASSIGNED = "FROM daml.assignments ORDER BY ALL"
# A quote, a glob, a partition and a template's placeholder, all of which must stay text.
FOLDER = "it's [a] $daml/cluster=7"


@pytest.fixture
def reopen(lake, tmp_path):
    """Opens a database file that has the model `m`."""

    def reopen(read_only=False):
        return daml_sql.connect(tmp_path / "state.duckdb", read_only, {"autoinstall_known_extensions": False})

    with reopen() as con:
        make_tables(con)
        con.create_model("m", train="train", validation="val", label="y", estimator="linear")
    return reopen


@pytest.fixture
def leave(cluster, lake, tmp_path):
    """A call that leaves its assignments in `FOLDER`."""
    (tmp_path / FOLDER).parent.mkdir()

    def leave(con, pool=lake, **options):
        defaults = {"workers": cluster.address, "assignments_folder": FOLDER, "method": "ias", "rounds": 1}
        return acquired(con, pool, clusters=3, **defaults | options)

    return leave


def written():
    return {file: file.stat().st_mtime_ns for file in Path(FOLDER).resolve().glob("*")}


def stay(leave, con, **options):
    return leave(con, workers=1, assignments_folder=None, **options)


def test_assignments_left_in_parquet_read_as_stored_ones(shop, reopen, lake, leave):
    def seen(con, **options):
        rows = leave(con, **options)
        traced = con.trace(lake).project("COLUMNS('daml_')").order("ALL").fetchall()
        queries = (ASSIGNED, f"DESCRIBE {ASSIGNED}", "FROM daml.clusters", "FROM daml.clusterings")
        return rows, traced, [con.sql(query).fetchall() for query in queries], leave(con, resume=1, **options)

    with reopen() as local:
        assert seen(shop) == seen(local, workers=1, assignments_folder=None)
    assert one(shop, "SELECT count(*) FROM daml.assignment_rows") == 0
    files = written()
    assert sorted(map(str, files)) == sorted(column(shop, "SELECT path FROM daml.assignment_files"))
    leave(shop)
    stay(leave, shop)
    assert written() == files and column(shop, "SELECT DISTINCT clustering_id FROM daml.runs") == [1]
    assert one(shop, "SELECT count(*) FROM daml.assignments") == 1250


@dataclass(frozen=True)
class DiesWriting(Pass):
    """The first two attempts die, one leaving a whole file and one half a file."""

    def written(self, folder, task):
        file, tally = super().written(folder, task)
        for name, share in (("whole", 1), ("half", 2)):
            if not Path(folder, name).exists():
                Path(folder, name).touch()
                os.truncate(file, os.path.getsize(file) // share)
                os.kill(os.getpid(), signal.SIGKILL)
        return file, tally


def test_what_a_killed_worker_wrote_is_never_read(shop, leave, monkeypatch):
    counts = "SELECT row_key, cluster FROM daml.assignments ORDER BY ALL"
    shop.begin()
    expected = stay(leave, shop), shop.sql(counts).fetchall()
    shop.rollback()
    monkeypatch.setattr("daml_sql.jobs.clustering.Pass", DiesWriting)
    assert (leave(shop), shop.sql(counts).fetchall()) == expected
    files = [file for file in written() if file.suffix == ".pq"]
    assert len(files) >= one(shop, "SELECT count(*) FROM daml.assignment_files") + 2


def test_a_failed_or_rolled_back_call_leaves_the_view_as_it_was(shop, leave, monkeypatch):
    stay(leave, shop)
    for seed in (1, 2):  # before there is a view, and after
        before = shop.sql(ASSIGNED).fetchall()
        shop.begin()
        leave(shop, seed=seed)
        assert shop.prune(0).fetchall() == [(seed + 1, seed + 1)]
        shop.rollback()
        with monkeypatch.context() as patch, pytest.raises(DamlError, match="division"):
            patch.setattr("daml_sql.jobs.choosing.save_run", lambda *_: 1 / 0)
            leave(shop, seed=seed)
        assert shop.sql(ASSIGNED).fetchall() == before
        leave(shop, seed=seed)
    assert column(shop, "SELECT count(*) FROM daml.assignments GROUP BY clustering_id") == [1250] * 3


def test_two_transactions_cannot_both_change_the_view(shop, leave):
    other = shop.cursor().begin()
    other.execute(ASSIGNED)
    leave(shop)
    with pytest.raises(DamlError, match=r"another transaction has changed .* run this again"):
        leave(other, seed=1)
    other.rollback()
    leave(other, seed=1)
    assert one(shop, "SELECT count(*) FROM daml.assignments") == 2500


@pytest.mark.parametrize("read_only", [False, True])
def test_lost_files_are_named_and_assigned_again(reopen, lake, leave, read_only):
    with reopen() as con:
        rows, before = leave(con), con.sql(ASSIGNED).fetchall()
    (lost := min(written())).unlink()
    with reopen(read_only) as con:
        with pytest.raises(duckdb.IOException, match=lost.name):
            con.sql(ASSIGNED).fetchall()
        for read in (lambda: con.trace(lake), lambda: stay(leave, con, resume=1)):
            with pytest.raises(DamlError, match=f"clustering 1 .*{lost.name}.* repeat the call"):
                read()
        assert one(con, "SELECT sum(pool_rows) FROM daml.cluster_yield") == 1250
        con.begin()
        leave(con, seed=1)
        assert len(con.trace(lake).filter("daml_cluster NOT NULL")) == 1250
        assert leave(con) == rows == leave(con)
        con.commit()
        assert column(con, "SELECT clustering_id FROM daml.runs") == ([1, 2, 3, 3] if read_only else [1, 2, 1, 1])
        assert len(con.trace(lake).filter("daml_cluster NOT NULL")) == 1250
        if not read_only:
            assert con.sql(ASSIGNED).fetchall()[:1250] == before


def test_a_local_call_mends_a_clustering_whose_file_has_other_rows(shop, leave):
    leave(shop)
    before = shop.sql(ASSIGNED).fetchall()
    smallest, *_, largest = sorted(written(), key=os.path.getsize)
    largest.write_bytes(smallest.read_bytes())
    stay(leave, shop)
    assert shop.sql(ASSIGNED).fetchall() == before and one(shop, "SELECT count(*) FROM daml.assignment_files") == 0


def test_the_view_reads_from_any_folder_any_client_and_read_only(reopen, leave, tmp_path, monkeypatch):
    with reopen() as con:
        leave(con)
        before = con.sql(ASSIGNED).fetchall()
    with reopen(read_only=True) as con:
        files = written()
        leave(con)
        assert written() == files
        leave(con, seed=1, assignments_folder=f"file://{tmp_path}/")
        stay(leave, con, seed=2)
        assert column(con, "SELECT count(*) FROM daml.assignments GROUP BY clustering_id") == [1250] * 3
    monkeypatch.chdir(tmp_path / "lake")
    with duckdb.connect(tmp_path / "state.duckdb") as plain:
        assert plain.sql(ASSIGNED).fetchall() == before


def test_prune_strikes_files_from_the_view_and_deletes_none(shop, leave):
    stay(leave, shop)
    leave(shop, seed=1)
    lost = min(written())
    leave(shop, seed=2)
    lost.unlink()
    Path(FOLDER, "mine.parquet").touch()
    files = written()
    assert shop.prune(1).fetchall() == [(2, 2)]
    assert one(shop, "SELECT clustering_id, count(*) FROM daml.assignments GROUP BY ALL") == (3, 1250)
    shop.prune(0)
    assert shop.sql(ASSIGNED).fetchall() == [] and written() == files


class WritesElsewhere(Pass):
    """As when the folder is on each machine's own disk."""

    def written(self, folder, task):
        file, tally = super().written(folder, task)
        os.remove(file)
        return file, tally


class LacksTheFolder(Pass):
    def written(self, folder, task):
        return super().written(f"{folder}/not/mounted", task)


@pytest.mark.parametrize(
    ("folder", "work", "message"),
    [
        ("not/mounted", Pass, "cannot be reached from the caller"),
        ("", Pass, "is empty"),
        (FOLDER, WritesElsewhere, "must be the same folder on every machine"),
        (FOLDER, LacksTheFolder, "a worker cannot write to assignments_folder"),
    ],
)
def test_a_folder_that_will_not_do_is_named(shop, leave, monkeypatch, folder, work, message):
    monkeypatch.setattr("daml_sql.jobs.clustering.Pass", work)
    with pytest.raises(DamlError, match=message):
        leave(shop, assignments_folder=folder)
    assert shop.sql(ASSIGNED).fetchall() == []


def test_the_files_never_become_part_of_the_pool(shop, leave):
    everything = "FROM read_parquet('lake/part=*/**', union_by_name := true)"
    with pytest.raises(DamlError, match="would take in the files of assignments_folder"):
        leave(shop, everything, assignments_folder="lake/part=0/../part=1/state")
    assert not Path("lake/part=1/state").exists()
    assert leave(shop, assignments_folder="lake") == stay(leave, shop) == stay(leave, shop, pool="lake")
    assert column(shop, "SELECT DISTINCT clustering_id FROM daml.runs") == [1]


def test_the_folder_is_not_used_without_ray(shop, lake):
    with pytest.warns(DamlWarning, match="assignments_folder is not used"):
        acquired(shop, lake, method="ias", rounds=1, assignments_folder="unused")
    assert one(shop, "SELECT count(*) FROM daml.assignments") == 1250 and not Path("unused").exists()


def test_a_stored_database_takes_files_even_if_it_is_named_daml(leave, tmp_path):
    packed = Path(__file__).parent / "stored" / "format-1.duckdb.gz"
    (tmp_path / "daml.duckdb").write_bytes(gzip.decompress(packed.read_bytes()))
    with daml_sql.connect(tmp_path / "daml.duckdb", config={"autoinstall_known_extensions": False}) as con:
        before = con.sql(ASSIGNED).fetchall()
        make_tables(con)
        con.create_model("m", train="train", validation="val", label="y", estimator="linear")
        leave(con)
        after = con.sql(ASSIGNED).fetchall()
        assert after[: len(before)] == before and len(after) == len(before) + 1250
