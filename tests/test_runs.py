"""What a run stores, and what can be done with it."""

import numpy as np
import pandas as pd
import pytest
from planted import column, create, make_tables, one

import daml_sql
from daml_sql import DamlError, DamlWarning
from daml_sql.data import candidates

pytestmark = pytest.mark.filterwarnings("ignore:acquire returned")


@pytest.mark.parametrize("method", ["auto", "ias", "ias_ams", "mab", "dqn"])
def test_a_run_fills_every_table_consistently(shop, method):
    shop.execute(f"CREATE TABLE got AS FROM acquire(pool, 'm', 60, method := '{method}', key := 'id', details := true)")
    rounds, got = one(shop, "SELECT count(*) FROM daml.rounds"), one(shop, "SELECT count(*) FROM got")
    assert column(shop, "SELECT daml_rank FROM got") == list(range(1, got + 1))
    assert column(shop, "SELECT daml_round FROM got") == sorted(column(shop, "SELECT daml_round FROM got"))
    accepted = "SELECT row_key, round, cluster FROM daml.samples WHERE accepted ORDER BY 1"
    assert (
        shop.sql(accepted).fetchall() == shop.sql("SELECT id, daml_round, daml_cluster FROM got ORDER BY 1").fetchall()
    )
    assert column(shop, "SELECT row_key FROM daml.assignments ORDER BY 1") == list(range(1000))
    assert one(shop, "SELECT count(*) FROM daml.samples ANTI JOIN daml.assignments USING (row_key, cluster)") == 0
    sizes = "SELECT cluster, count(*) FROM daml.assignments GROUP BY ALL ORDER BY 1"
    assert shop.sql("SELECT cluster, rows FROM daml.clusters ORDER BY 1").fetchall() == shop.sql(sizes).fetchall()
    assert one(shop, "SELECT count(*), max(abs(exploitation + exploration - score)) FROM daml.scores") == (
        10 * rounds,
        0,
    )
    assert one(shop, "SELECT count(*) FROM daml.lambdas WHERE forgetting_factor BETWEEN 0 AND 1") == 10 * rounds
    shares = "SELECT sum(pool_share), sum(acquired_share) FROM daml.profiles GROUP BY column_name"
    np.testing.assert_allclose(shop.sql(shares).fetchall(), np.ones((5, 2)))
    assert all(0.5 < score <= 1 for score in one(shop, "SELECT score_before, score_after, score_random FROM daml.runs"))


@pytest.mark.parametrize("online", [True, False])
def test_a_rejected_batch_leaves_the_score_where_it_was(shop, online):
    shop.execute(f"FROM acquire(pool, 'm', 100, method := 'ias', online := {online}, rounds := 25)")
    best, rejected = one(shop, "SELECT score_before FROM daml.runs"), 0
    assert best == pytest.approx(one(shop, "SELECT score FROM daml.models"))
    for score, accepted in shop.sql("SELECT score, accepted FROM daml.rounds ORDER BY round").fetchall():
        assert accepted == (score >= best)
        best, rejected = max(best, score), rejected + (not accepted)
    assert rejected and one(shop, "SELECT score_after FROM daml.runs") == best


def test_a_clustering_is_reused_only_where_it_would_be_the_same(shop, monkeypatch):
    monkeypatch.setattr(candidates, "CANDIDATES", 100)

    def clustering(options="", k=10):
        shop.execute(f"FROM acquire(pool, 'm', {k}, method := 'ias', rounds := 1{options})")
        return one(shop, "SELECT arg_max(clustering_id, run_id) FROM daml.runs")

    first = clustering()
    assert clustering(", owned := (FROM pool LIMIT 50)", k=200) == first
    assert one(shop, "SELECT count(*) FROM daml.assignments") == 1000
    others = [clustering(option) for option in (", seed := 1", ", clusters := 4", ", exclude := 'c'", ", key := 'id'")]
    for row in range(3):
        shop.execute(f"UPDATE pool SET a = a + 1 WHERE id = {row}")
        others += [clustering(), clustering(", key := 'id'")]
    assert len({first, *others}) == 11


@pytest.mark.parametrize("method", ["auto", "ias", "ias_ams", "dqn", "random"])
def test_resume_continues_after_the_database_was_closed(tmp_path, method):
    with daml_sql.connect(tmp_path / "shop.duckdb") as con:
        make_tables(con)
        con.execute(
            "CALL daml_create_model('m', train := train, validation := val, label := 'y', estimator := 'linear')"
        )
        got = column(con, f"SELECT id FROM acquire(pool, 'm', 30, method := '{method}', seed := 5, clusters := 4)")
    with daml_sql.connect(tmp_path / "shop.duckdb") as con:
        for run in (1, 2):
            more = column(con, f"SELECT id FROM acquire(pool, 'm', 30, resume := {run}, save_as := 'more')")
            assert more and not set(more) & set(got)
            got += more
        rounds = column(con, "SELECT round FROM daml.rounds ORDER BY run_id, round")
        assert rounds == list(range(1, len(rounds) + 1))
        assert column(con, "SELECT DISTINCT (method, options.seed::INTEGER) FROM daml.runs") == [(method, 5)]
        assert one(con, "SELECT train_rows FROM daml.models WHERE name = 'more' AND version = 2") == 60 + len(got)
        with pytest.raises(DamlError, match="has seed 5, which cannot change to 6"):
            con.execute("FROM acquire(pool, 'm', 30, resume := 1, seed := 6)")


def test_resume_keeps_the_bandits_means(shop):
    shop.execute("FROM acquire(pool, 'm', 50, method := 'ias'); FROM acquire(pool, 'm', 5, resume := 1, rounds := 1)")
    idle = """
        SELECT a.exploitation, b.exploitation FROM daml.scores a JOIN daml.scores b USING (cluster)
        WHERE a.run_id = 1 AND b.run_id = 2 AND b.round = a.round + 1 AND b.reward IS NULL"""
    before, after = np.array(shop.sql(idle).fetchall()).T
    assert len(before) == 9 and before.any() and (before == after).all()


def test_resume_on_a_changed_pool_takes_only_rows_that_were_clustered(shop):
    shop.execute("FROM acquire(pool, 'm', 20, method := 'ias_ams'); UPDATE pool SET a = a + 1 WHERE id >= 500")
    with pytest.warns(DamlWarning, match="50.0% of the pool is new or changed since run 1"):
        assert max(column(shop, "SELECT id FROM acquire(pool, 'm', 20, resume := 1)")) < 500
    with pytest.raises(DamlError, match="shares no row with that of run 1"):
        shop.execute("FROM acquire((FROM pool WHERE id >= 500), 'm', 20, resume := 1)")


def test_save_as_stores_a_retrained_model_and_leaves_the_first_alone(shop):
    before = shop.sql("FROM daml_evaluate('m', test)").fetchall()
    shop.execute("CREATE TABLE got AS FROM acquire(pool, 'm', 200, method := 'random', save_as := 'better')")
    assert shop.sql("FROM daml_evaluate('m', test)").fetchall() == before
    by_hand = "FROM daml_evaluate('m', test, train := (FROM train UNION ALL SELECT * EXCLUDE id FROM got))"
    assert shop.sql("FROM daml_evaluate('better', test)").fetchall() == shop.sql(by_hand).fetchall() != before


def blobs(rows, seed, harmful=()):
    """Six far-apart groups with one rule between them, which the harmful groups turn round."""
    rng = np.random.default_rng(seed)
    group, x = rng.integers(6, size=rows), rng.normal(size=(rows, 8))
    y = (x @ np.linspace(1, 2, 8) + rng.normal(size=rows) > 0) ^ np.isin(group, harmful)
    places = {f"place{i}": (group == i) + rng.normal(scale=0.01, size=rows) for i in range(6)}
    return pd.DataFrame({f"x{i}": x[:, i] for i in range(8)} | places | {"y": y, "grp": group})


@pytest.mark.parametrize("estimator", ["linear", "xgboost"])
def test_both_methods_avoid_harmful_clusters_and_beat_random_rows(con, estimator):
    create(con, train=blobs(100, 1), val=blobs(600, 2), test=blobs(2000, 3), pool=blobs(4000, 4, harmful=[0, 1, 2]))
    model = {"train": "train", "validation": "val", "label": "y", "exclude": ["grp"], "estimator": estimator}
    con.create_model("m", **model)
    error = {}
    for method in ("ias", "ias_ams", "random"):
        harmful = (con.acquire("pool", "m", 300, method=method, save_as=method).df().grp < 3).mean()
        assert harmful > 0.4 if method == "random" else harmful < 0.25
        error[method] = 1 - one(con, f"SELECT value FROM daml_evaluate('{method}', test) WHERE metric = 'auc'")
    assert max(error["ias"], error["ias_ams"]) < 0.7 * error["random"]


@pytest.mark.parametrize("clusterer", ["gmm", "kmeans", "dbscan", "meanshift"])
def test_each_clusterer_keeps_planted_groups_apart(con, clusterer):
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=900)
    x = np.array([[0, 0], [12, 0], [0, 12]])[group] + rng.normal(size=(900, 2))
    rows = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": rng.integers(2, size=900)})
    create(con, train=rows[:60], pool=rows.assign(id=np.arange(900), grp=group)[60:])
    options = {"train": "train", "label": "y", "method": "ias", "key": "id", "rounds": 1}
    con.acquire("pool", "linear", 5, clusterer=clusterer, clusters="auto", **options)
    groups = "SELECT count(DISTINCT grp) FROM daml.assignments JOIN pool ON id = row_key GROUP BY cluster"
    assert column(con, groups) == [1, 1, 1]


def test_a_source_column_or_none_replaces_clustering(shop):
    pool = "(SELECT *, nullif(id % 3, 0) AS vendor FROM pool)"
    shop.execute(f"FROM acquire({pool}, 'm', 20, method := 'ias', source := 'VENDOR')")
    shop.execute("FROM acquire(pool, 'm', 20, method := 'ias_ams', clusterer := 'none')")
    stored = shop.sql("SELECT source, rows FROM daml.clusters ORDER BY clustering_id, cluster").fetchall()
    assert stored == [("1", 333), ("2", 333), (None, 334), (None, 1000)]


def test_compare_scores_retrained_models_on_test_rows(shop):
    methods = ["random", "IS", "s_ams", "all"]
    table = shop.compare("pool", "m", 30, methods=methods, test="test", seeds=2, rounds=2, clusters=3).df()
    assert table.method.tolist() == ["random", "is", "s_ams", "all"]
    assert table.rows.iloc[[0, 3]].tolist() == [30, 1000] and (table.seconds > 0).all()
    scores = []
    for seed in (0, 1):
        shop.acquire("pool", "m", 30, method="random", seed=seed, save_as="by_hand")
        scores.append(one(shop, "SELECT value FROM daml_evaluate('by_hand', test) WHERE metric = 'auc'"))
    assert (table.score[0], table.score_sd[0]) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)), abs=5e-4)
    by_round = "SELECT count(*) FROM daml.rounds JOIN daml.runs USING (run_id) WHERE function = 'daml_compare'"
    assert one(shop, by_round) == 3 * 2 * 2


def test_compare_without_test_holds_back_rows_that_do_not_steer(shop):
    shop.compare("pool", "m", 40, methods=["mab"], seeds=1)
    steered = one(shop, "SELECT max(score) FROM daml.rounds")
    assert one(shop, "SELECT score_after FROM daml.runs") != pytest.approx(steered, abs=1e-4)
    with pytest.raises(DamlError, match="methods must be some of auto"):
        shop.compare("pool", "m", 40, methods=["best"])
