"""The ready-made views, `daml_trace` and `daml_prune`."""

import pytest
from planted import column, one

from daml_sql import DamlError
from daml_sql.models.metrics import METRICS


def acquire(con, k=10, **options):
    return con.acquire("pool", "m", k, **{"method": "ias_ams", "clusters": 3} | options)


@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
def test_a_gain_is_positive_for_an_improvement(con, metric):
    con.execute("FROM daml.runs")
    con.execute(
        "INSERT INTO daml.runs (metric, score_before, score_after, score_random) VALUES (?, 0.25, 1, 0.5)",
        [metric.name],
    )
    sign = 1 if metric.higher_is_better else -1
    assert one(con, "SELECT gain, gain_over_random FROM daml.run_gains") == (sign * 0.75, sign * 0.5)


def test_views_show_the_latest_and_each_clusters_yield(shop):
    acquire(shop)
    rows = acquire(shop, 60, details=True, save_as="m").df()
    assert one(shop, "SELECT run_id, acquired FROM daml.latest_run") == (2, len(rows))
    assert one(shop, "SELECT name, version FROM daml.latest_models") == ("m", 2)
    found = shop.sql("FROM daml.cluster_yield WHERE run_id = 2").df().set_index("cluster")
    assert found.acquired[found.acquired > 0].to_dict() == rows.daml_cluster.value_counts().to_dict()
    assert found.pool_rows.sum() == 1000 and found.drawn.sum() == one(
        shop, "SELECT sum(rows) FROM daml.rounds WHERE run_id = 2"
    )
    assert found.acquired_share.sum() == pytest.approx(1) and found.pool_share.sum() == pytest.approx(1)
    assert list(found["yield"]) == pytest.approx(list(found.acquired / found.drawn))


@pytest.mark.parametrize("key", [None, "id"])
def test_trace_agrees_with_the_details(shop, key):
    details = acquire(shop, 60, details=True, key=key).select("id, daml_cluster, daml_round").fetchall()
    acquire(shop, seed=1)
    traced = shop.daml_trace("SELECT y, * EXCLUDE y FROM pool", run=1)
    assert (
        traced.columns
        == shop.sql("DESCRIBE FROM daml_trace((SELECT y, * EXCLUDE y FROM pool))").df().column_name.tolist()
    )
    assert sorted(traced.filter("daml_acquired").select("id, daml_cluster, daml_round").fetchall()) == sorted(details)
    rows = traced.df()
    sizes = column(shop, "SELECT rows FROM daml.clusters WHERE clustering_id = 1 ORDER BY cluster")
    assert rows.groupby("daml_cluster").size().tolist() == sizes
    drawn = column(shop, "SELECT DISTINCT row_key FROM daml.samples WHERE run_id = 1")
    assert sorted(rows.daml_row_key[rows.daml_round.notna()]) == sorted(drawn)


def test_trace_marks_only_the_copies_that_were_acquired(shop):
    shop.execute("CREATE OR REPLACE TABLE pool AS SELECT pool.* FROM pool, range(5) WHERE id < 8")
    acquired = acquire(shop, 12, method="random").order("id").fetchall()
    traced = shop.trace("pool")
    assert len(traced.fetchall()) == 40
    assert traced.filter("daml_acquired").select("a, b, c, colour, y, id").order("id").fetchall() == acquired


def test_trace_refuses_other_rows_and_unknown_runs(shop):
    with pytest.raises(DamlError, match="no run yet"):
        shop.trace("pool")
    acquire(shop)
    with pytest.raises(DamlError, match="no run 9"):
        shop.trace("pool", run=9)
    with pytest.raises(DamlError, match="stored nothing about these rows"):
        shop.trace("SELECT a, b FROM pool")


def ids_in_every_table(con, name):
    tables = column(
        con,
        "SELECT table_name FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid)"
        f" WHERE schema_name = 'daml' AND column_name = '{name}'",
    )
    return {value for table in tables for value in column(con, f"SELECT DISTINCT {name} FROM daml.{table}")}


def test_prune_keeps_what_a_resume_needs_and_nothing_else(shop):
    first = acquire(shop).fetchall()
    acquire(shop, seed=1)
    first += acquire(shop, resume=1).fetchall()
    acquire(shop, seed=2)
    first += acquire(shop, resume=3).fetchall()
    shop.execute("BEGIN")
    expected = acquire(shop, resume=5).fetchall()
    assert shop.prune(0).fetchall() == [(6, 3)]
    shop.execute("ROLLBACK")
    assert shop.sql("CALL daml_prune(0, days := 1)").fetchall() == [(0, 0)]
    assert shop.sql("CALL daml_prune(1)").fetchall() == [(2, 2)]
    assert ids_in_every_table(shop, "run_id") == {1, 3, 5} and ids_in_every_table(shop, "clustering_id") == {1}
    assert acquire(shop, resume=5).fetchall() == expected and not set(expected) & set(first)
    shop.execute("EXPLAIN FROM daml_prune(0)")
    assert shop.daml_prune(0).fetchall() == [(4, 1)]
    assert ids_in_every_table(shop, "run_id") == ids_in_every_table(shop, "clustering_id") == set()
    assert column(shop, "SELECT name FROM daml.models") == ["m"]


def test_every_table_with_a_run_or_clustering_id_is_pruned(con):
    from daml_sql.store.pruning import tables_of

    con.execute("FROM daml.runs")
    tables = column(
        con,
        "SELECT table_name FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid)"
        " WHERE column_name IN ('run_id', 'clustering_id')",
    )
    assert set(tables) == {*tables_of("run"), *tables_of("clustering")}
