"""What `acquire` promises about its rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import column, create, frame, make_tables, one

import daml_sql
from daml_sql import DamlError, DamlWarning
from daml_sql.data import candidates

METHODS = ["auto", "ias", "ias_ams", "mab", "dqn", "nn", "random"]
pytestmark = pytest.mark.filterwarnings("ignore:acquire returned")


def ids(con, options="", pool="pool", k=40):
    return column(con, f"SELECT id FROM acquire({pool}, 'm', {k}{options})")


@pytest.fixture(params=["whole", "sampled"])
def any_size(request, monkeypatch):
    """A pool that fits in the candidate sample, and one that does not."""
    if request.param == "sampled":
        monkeypatch.setattr(candidates, "CANDIDATES", 100)


@pytest.mark.parametrize("method", METHODS)
def test_returns_distinct_pool_rows_with_the_pools_columns(shop, method):
    shop.execute(f"CREATE TABLE got AS FROM acquire(pool, 'm', 40, method := '{method}')")
    assert shop.sql("DESCRIBE got").fetchall() == shop.sql("DESCRIBE pool").fetchall()
    assert one(shop, "SELECT count(*) FROM (FROM got EXCEPT ALL FROM pool)") == 0
    acquired, reason = one(shop, "SELECT acquired, stop_reason FROM daml.runs")
    assert 0 < acquired == one(shop, "SELECT count(DISTINCT id) FROM got")
    assert reason == ("reached k" if acquired == 40 else "more rows would hurt")


@pytest.mark.parametrize("method", ["auto", "ias", "ias_ams"])
def test_rows_depend_on_data_and_seed_alone(shop, method, any_size):
    options = f", method := '{method}'"
    expected = ids(shop, options + ", workers := 1")
    assert ids(shop, options + ", seed := 1") != expected
    shop.execute("SET threads = 1")
    shop.execute("CREATE TABLE other AS SELECT y, id, colour AS COLOUR, c, b AS B, a FROM pool ORDER BY b")
    assert ids(shop, options + ", workers := 2", "other") == expected
    reordered = ", train := (SELECT y, c, b, a AS A, colour FROM train ORDER BY c), validation := (FROM val ORDER BY a)"
    assert ids(shop, options + reordered) == expected


def test_pool_only_columns_are_not_features(shop):
    assert ids(shop, pool="(SELECT *, y AS leak, 'x' AS note FROM pool)") == ids(shop)


def test_key_and_source_are_not_features(con):
    make_tables(con)
    con.execute("CREATE VIEW keyed AS SELECT *, -1 - row_number() OVER () AS n FROM train")
    con.execute("CALL daml_create_model('m', train := keyed, label := 'y', estimator := 'linear')")
    ids(con, ", key := 'n', source := 'colour', method := 'ias_ams', save_as := 'm'", "(SELECT *, id AS n FROM pool)")
    features = column(con, "SELECT features FROM daml.models ORDER BY version")
    assert features == [["a", "b", "c", "colour", "n"], ["a", "b", "c"]]


@pytest.mark.parametrize("method", ["random", "all"])
def test_held_and_unlabelled_rows_are_never_acquired(shop, method, any_size):
    shop.execute("CREATE TABLE mine AS FROM pool WHERE id < 100")
    shop.execute("INSERT INTO pool SELECT *, -1 FROM train UNION ALL SELECT *, -2 FROM val")
    shop.execute("UPDATE pool SET y = NULL WHERE id >= 900")
    assert sorted(ids(shop, f", method := '{method}', owned := mine", k=5000)) == list(range(100, 900))
    assert one(shop, "SELECT pool_rows, unlabelled_rows, stop_reason FROM daml.runs") == (1260, 100, "the pool ran out")


def test_a_key_cancels_by_identity_and_not_by_content(shop):
    shop.execute("CREATE TABLE mine AS SELECT * REPLACE (a + 1 AS a, id::INTEGER AS id) FROM pool WHERE id % 2 = 0")
    assert sorted(ids(shop, ", method := 'all', owned := mine, key := 'id'")) == list(range(1, 1000, 2))


def test_held_rows_cancel_across_compatible_types(shop):
    shop.execute("CREATE TABLE mine AS SELECT a::FLOAT AS A, b, c, colour, y::DOUBLE AS y FROM pool WHERE id < 10")
    assert sorted(ids(shop, ", method := 'all', owned := mine")) == list(range(10, 1000))


def test_buying_in_a_loop_never_repeats_a_row_even_among_twins(shop):
    shop.execute("CREATE TABLE twins AS SELECT p.* REPLACE (id * 4 + range AS id) FROM pool p, range(4) WHERE id < 10")
    shop.execute("CREATE TABLE bought AS FROM twins LIMIT 0")
    for _ in range(5):
        shop.execute("INSERT INTO bought BY NAME FROM acquire(twins, 'm', 9, owned := bought, method := 'random')")
    assert sorted(column(shop, "SELECT id FROM bought")) == list(range(40))


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    copies=st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=12),
    k=st.integers(0, 30),
    method=st.sampled_from(["random", "nn", "all", "ias_ams"]),
)
def test_each_held_row_cancels_exactly_one_copy(copies, k, method):
    rows, (in_pool, held) = frame(len(copies), 9), np.array(copies).T
    with daml_sql.connect() as con:
        create(
            con, train=frame(30, 1), pool=rows.loc[rows.index.repeat(in_pool)], mine=rows.loc[rows.index.repeat(held)]
        )
        con.execute("ALTER TABLE pool ALTER colour TYPE VARCHAR; ALTER TABLE mine ALTER colour TYPE VARCHAR")
        got = con.acquire("pool", "linear", k, train="train", label="y", owned="mine", method=method).df()
    returned, left = np.array([(got.a == a).sum() for a in rows.a]), np.maximum(in_pool - held, 0)
    assert (returned <= left).all() and returned.sum() == len(got)
    if method != "ias_ams":
        assert len(got) == (left.sum() if method == "all" else min(k, left.sum()))


def test_heavy_duplication_does_not_thin_the_sample(shop, monkeypatch):
    monkeypatch.setattr(candidates, "CANDIDATES", 100)
    pool = "(SELECT pool.* FROM pool, range(300) WHERE id < 700)"
    assert len(set(ids(shop, ", method := 'random'", pool, k=50))) == 50
    assert len(ids(shop, ", method := 'random'", "(SELECT pool.* FROM pool, range(9000) WHERE id < 3)", k=50)) == 50


def test_a_non_deterministic_pool_gives_the_rows_that_were_scored(shop, any_size):
    pool = "(SELECT * REPLACE (a + random() AS a, (random() * 1e15)::BIGINT AS id) FROM pool)"
    got = ids(shop, ", method := 'ias_ams', key := 'id'", pool)
    assert got and sorted(got) == column(shop, "SELECT row_key FROM daml.samples WHERE accepted ORDER BY 1")


def test_an_empty_pool_comes_before_every_other_check(shop):
    got = shop.sql("FROM acquire((FROM pool LIMIT 0), 'no such model', 5, details := true)")
    assert got.fetchall() == []
    assert got.columns == [*shop.sql("FROM pool").columns, "daml_rank", "daml_round", "daml_cluster"]
    assert one(shop, "SELECT count(*) FROM daml.runs") == 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rows", [1, 3])
def test_fewer_rows_than_clusters(shop, method, rows):
    with pytest.warns(DamlWarning, match="acquire returned"):
        got = ids(shop, f", method := '{method}'", f"(FROM pool WHERE id < {rows})")
    assert len(got) == len(set(got)) and set(got) <= set(range(rows))


def test_k_may_be_zero_and_a_pool_may_have_no_labels(shop):
    assert ids(shop, k=0) == []
    assert ids(shop, pool="(SELECT * REPLACE (NULL::INTEGER AS y) FROM pool)") == []
    assert column(shop, "SELECT stop_reason FROM daml.runs ORDER BY run_id") == ["reached k", "the pool ran out"]


def test_rounds_can_run_out(shop):
    with pytest.warns(DamlWarning, match="returned 15 of 40 rows: rounds ran out"):
        assert len(ids(shop, ", method := 'random', batch_size := 5, rounds := 3")) == 15


def test_a_pool_may_lack_features(shop):
    with pytest.warns(DamlWarning, match="pool lacks the features c, colour"):
        assert ids(shop, pool="(SELECT * EXCLUDE (c, colour) FROM pool)")


def test_a_class_that_only_the_pool_has_can_be_acquired(shop):
    shop.execute("UPDATE pool SET y = 7 WHERE id < 300")
    with pytest.warns(DamlWarning, match="classes in the pool that train and validation lack: '7'"):
        labels = column(shop, "SELECT y FROM acquire(pool, 'm', 60, method := 'random', save_as := 'wider')")
    assert 7 in labels
    assert one(shop, "SELECT metric FROM daml.models WHERE name = 'wider'") == "log_loss"


def test_every_type_passes_through_unchanged(shop):
    shop.execute("CREATE TABLE wide AS SELECT pool.*, t.* FROM pool, (SELECT * FROM test_all_types()) t WHERE id < 5")
    for method in ("random", "all"):
        shop.execute(f"CREATE OR REPLACE TABLE got AS FROM acquire(wide, 'm', 15, method := '{method}')")
        assert shop.sql("DESCRIBE got").fetchall() == shop.sql("DESCRIBE wide").fetchall()
        texts = [sorted(column(shop, f"SELECT t::VARCHAR FROM {name} t")) for name in ("got", "wide")]
        assert texts[0] == texts[1]


def test_rows_that_a_collation_calls_equal_stay_apart(shop):
    shop.execute("CREATE TABLE cased AS FROM pool LIMIT 0; ALTER TABLE cased ADD note VARCHAR COLLATE nocase")
    shop.execute("INSERT INTO cased SELECT *, unnest(['a', 'A']) FROM pool WHERE id = 0")
    assert sorted(column(shop, "SELECT note FROM acquire(cased, 'm', 2, method := 'random')")) == ["A", "a"]


def test_awkward_names_and_values_stay_text(con):
    names = {"a": 'a"; DROP TABLE pool; --', "b": "select", "c": "c c", "colour": "<b>'", "y": "y'; --"}
    colours = {"red": "it's", "green": '";--', "blue": "<script>\\"}
    train, pool = (frame(n, n).replace({"colour": colours, "y": {0: "n'o", 1: '"yes"'}}) for n in (60, 300))
    train, pool = train.rename(columns=names), pool.rename(columns=names)
    options = {"train": train, "label": names["y"], "save_as": "o'clock; --", "method": "ias_ams"}
    got = con.acquire(pool, "linear", 20, source=names["colour"], **options).df()
    assert list(got) == list(pool) and len(got.merge(pool)) == len(got) > 0
    assert set(column(con, "SELECT source FROM daml.clusters")) == set(colours.values())
    assert set(con.predict("o'clock; --", pool).df().daml_prediction) == {"n'o", '"yes"'}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("pool, 'nope', 5", r"'nope' is neither a stored model \(m\) nor an estimator \(xgboost, linear"),
        ("pool, 'm', 5, method := 'best'", "method must be one of auto, ias"),
        ("pool, 'm', 5, clusterer := 'ward'", "clusterer must be one of gmm"),
        ("pool, 'm', 5, key := 'ids'", "key: pool has no column 'ids'; its columns are 'a', 'b'"),
        ("pool, 'm', 5, key := 'colour'", "key 'colour' must be unique and never NULL"),
        ("(SELECT * REPLACE (nullif(id, 3) AS id) FROM pool), 'm', 5, key := 'id'", "is NULL in 1 pool rows"),
        ("(SELECT * EXCLUDE y FROM pool), 'm', 5", "label: pool has no column 'y'"),
        ("(SELECT y FROM pool), 'm', 5", "pool has none of the model's features"),
        ("(SELECT * REPLACE (a::VARCHAR AS a) FROM pool), 'm', 5", "'a' is VARCHAR in pool but DOUBLE in train"),
        ("(SELECT * REPLACE (y + 5 AS y) FROM pool), 'm', 5", "shares no class"),
        ("(FROM pool, range(2)), 'm', 5, source := 'a', source := 'b'", "source"),
        ("(SELECT *, id * 2 + range AS s FROM pool, range(2)), 'm', 5, source := 's'", "more than 1,000 values"),
        ("pool, 'm', 5, resume := 9", "no run 9"),
        ("pool, 'm', 5, save_as := 'Linear'", "cannot be named 'Linear'"),
        ("pool, 'm', 5, metric := 'rmse'", "use one of auc, log_loss"),
        ("pool, 'linear', 5, train := train", "label is missing"),
        ("pool, 'linear', 5, label := 'y'", "train is missing"),
        ("pool, 'm', 5, params := {'depth': 3}", "linear has no setting 'depth'"),
        ("pool, 'm', 5, params := {'C': -1}", "failed to fit"),
    ],
)
def test_a_mistake_is_named_and_stores_nothing(shop, call, message):
    with pytest.raises(DamlError, match=message):
        shop.execute(f"FROM acquire({call})")
    assert one(shop, "SELECT (SELECT count(*) FROM daml.runs), (SELECT count(*) FROM daml.assignments)") == (0, 0)
    assert len(ids(shop, ", method := 'random'")) == 40


def test_an_error_in_the_middle_of_the_stream_leaves_the_connection_usable(con, monkeypatch):
    monkeypatch.setattr(candidates, "CANDIDATES", 50)
    vectors = pd.DataFrame({"v": list(np.random.default_rng(0).normal(size=(200_000, 2))), "y": [0, 1] * 100_000})
    create(con, pool=vectors, train=vectors[:20])
    con.execute("INSERT INTO pool VALUES ([1, 2, 3], 0); INSERT INTO pool FROM pool LIMIT 200000")
    with pytest.raises(DamlError, match="'v' has 2 values a row in train, but 3 here"):
        con.execute("FROM acquire(pool, 'linear', 5, train := train, label := 'y', method := 'ias')")
    assert one(con, "SELECT count(*) FROM duckdb_tables() WHERE temporary") == 0
