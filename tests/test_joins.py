"""The join tree, its counts and its sampler, against DuckDB's own joins."""

import random
from collections import Counter

import duckdb
import numpy as np
import pytest
from scipy import stats

from daml_sql.data.columns import Columns
from daml_sql.joins import inputs
from daml_sql.joins.join import POSITION
from daml_sql.joins.opening import open_join
from daml_sql.session import Relation, Session
from daml_sql.store.state import State

TABLES = """
CREATE TABLE a AS SELECT i AS id, i % 7 AS k, i * 1.5 AS x, {f: i % 2} AS s, i % 3 AS y FROM range(30) t(i);
CREATE TABLE b AS SELECT i % 9 AS k, i % 4 AS m, i * 2 AS lo, i * 2 + 3 AS hi FROM range(25) t(i);
CREATE TABLE c AS SELECT i % 5 AS m, i % 6 AS k2, 'w' || i AS word FROM range(12) t(i);
CREATE VIEW ab AS SELECT * FROM a JOIN b USING (k) WHERE lo > 4;
CREATE VIEW renamed (p, y) AS SELECT lo + x, y FROM ab;
CREATE MACRO total(v) AS sum(v);
CREATE MACRO twice(v) AS 2 * v;
CREATE VIEW noisy AS SELECT *, random() < 2 AS always FROM b;
"""


@pytest.fixture
def con():
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute(TABLES)
        yield connection


def opened(con, query, size=100_000, seed=0):
    session = Session(con, State(con, "memory"), {})
    columns = Columns(session, Relation(query, "rows"))
    return open_join(session, columns, columns["y"], size, seed)


def as_text(con, query):
    return [row for (row,) in con.execute(f"SELECT t::VARCHAR FROM ({query}) t").fetchall()]


def sampled(join, size, seed=0, by_class=False):
    rows = join.fetch((join.sample_by_class if by_class else join.sample)(size, np.random.default_rng(seed)).joined)
    return f"SELECT * EXCLUDE ({POSITION}) FROM ({rows}) ORDER BY {POSITION}"


def check_against_duckdb(con, query):
    join = opened(con, query)
    expected = as_text(con, f"WITH j AS MATERIALIZED ({query}) FROM j WHERE y IS NOT NULL")
    assert join.rows == len(expected), query
    assert join.rows + join.unlabelled == len(as_text(con, query)), query
    if expected:
        everything = sampled(join, join.rows)
        assert Counter(as_text(con, everything)) == Counter(expected), query
        assert con.sql(everything).types == con.sql(query).types, query
    join.session.cleanup.close()
    return join.scan


KEY_FAMILIES = [
    [
        ("INTEGER", [0, 1, 2]),
        ("BIGINT", [0, 1, 3]),
        ("DOUBLE", ["-0.0", 0, 1, 1.5, "nan"]),
        ("DECIMAL(4, 1)", [1, 1.5]),
    ],
    [("VARCHAR", ["a", "A", "b", ""]), ("VARCHAR COLLATE nocase", ["a", "A", "B"])],
]


def random_join(con, rng):
    """Up to five tables, or one joined to itself, with NULLs, mixed key types and every kind of condition."""
    tables = rng.randint(2, 5)
    for table in range(tables):
        (number, numbers), (text, texts) = (rng.choice(family) for family in KEY_FAMILIES)
        con.execute(f"CREATE OR REPLACE TABLE r{table} (n {number}, t {text}, v INTEGER)")
        rows = [
            [rng.choice([*map(str, values), None]) for values in (numbers, texts, range(4))]
            for _ in range(rng.choice([0, *[3, 6, 9] * 6]))
        ]
        if rows:
            con.executemany(f"INSERT INTO r{table} VALUES (?, ?, ?)", rows)
    source, filters = "r0 t0", []
    for table in range(1, tables):
        own, other = f"t{table}", f"t{rng.randrange(table)}"
        conditions = [
            f"{own}.n = {other}.n",
            f"{other}.t = {own}.t",
            f"{own}.n = {other}.n AND {own}.t = {other}.t",
            f"{own}.t COLLATE nocase = {other}.t",
            f"{own}.n IS NOT DISTINCT FROM {other}.n",
            f"{own}.v % 2 = coalesce({other}.v, 0) % 2",
            f"{own}.v BETWEEN {other}.v - 1 AND {other}.v",
            f"{own}.v < {other}.n AND {other}.v > 0",
            f"({own}.v = {other}.v OR {own}.t = {other}.t) AND {own}.v <> 1",
            f"{own}.n::VARCHAR || ascii({other}.t) < {other}.n::VARCHAR || ascii({own}.t)",
            f"{own}.v > 2",
        ]
        on = f"USING ({rng.choice(['n', 't', 'n, t'])})" if table == 1 and rng.random() < 0.4 else None
        kind = rng.choice(["JOIN", "LEFT JOIN"])
        source += f" {kind} r{rng.choice([0, table, table])} {own} {on or 'ON ' + rng.choice(conditions)}"
        if rng.random() < 0.3:
            filters.append(rng.choice([f"{own}.v IS NULL", f"{own}.v < 3", f"coalesce({other}.t, 'a') <> 'b'"]))
    first, second = (f"t{rng.randrange(tables)}" for _ in range(2))
    label = rng.choice([f"{first}.v", f"coalesce({first}.v, 9) > 1", f"{first}.t"])
    select = rng.choice(["*", f"{second}.*", f"{first}.v + {second}.n AS mixed"])
    return f"SELECT {select}, {label} AS y FROM {source} WHERE {' AND '.join(filters) or 'true'}"


def test_random_schemas_enumerate_exactly_duckdbs_join(con):
    rng = random.Random(0)
    assert {check_against_duckdb(con, random_join(con, rng)) for _ in range(30)} == {"factorised"}


@pytest.mark.parametrize(
    "query",
    [
        "FROM a JOIN b USING (k) JOIN c USING (m)",
        "FROM a NATURAL JOIN b",
        "SELECT * EXCLUDE (k) REPLACE (x + lo AS x) FROM a LEFT JOIN b USING (k)",
        "SELECT y, word FROM a, b, c WHERE a.k = b.k AND b.m = c.m",
        "SELECT y, word FROM a CROSS JOIN c",
        "SELECT y, word, lo FROM a JOIN (b LEFT JOIN c ON c.k2 = b.k) ON a.k = b.k",
        "FROM renamed WHERE y > 0",
        "FROM ab JOIN c USING (m)",
        "WITH a AS (SELECT k + 1 AS k, y FROM a), j AS (FROM a JOIN b USING (k)) FROM j LEFT JOIN ab USING (lo)",
        "WITH b AS (SELECT 1 AS k) FROM ab",
        "SELECT y, n FROM a JOIN (SELECT k, count(*) AS n FROM b JOIN c USING (m) GROUP BY k) USING (k)",
        "SELECT s.f, a.s.f + 1 AS g, twice(lo) AS d, d + 1 AS e, y FROM a JOIN b USING (k) WHERE d > 8 ORDER BY x",
        "WITH few AS (SELECT 1 UNION SELECT 2) FROM a JOIN b USING (k) WHERE m IN (FROM few)",
        "SELECT y, list_transform([lo], lambda x: x + hi) AS l FROM a JOIN b USING (k)",
        "SELECT y, lo FROM a JOIN b ON x BETWEEN lo AND hi",
        "SELECT y, word FROM a JOIN c ON jaro_winkler_similarity(word, 'w' || id) > 0.9",
        "SELECT y, id, lo FROM a ASOF JOIN b ON a.k = b.k AND x >= lo WHERE m > 0",
        "SELECT y, id, lo FROM a ASOF LEFT JOIN b ON a.k = b.k AND x < lo",
        "FROM a ASOF JOIN (SELECT k, lo AS id FROM b) USING (k, id)",
        """SELECT y, "it's ""x"" é" FROM (SELECT k, y, x AS "it's ""x"" é" FROM a) JOIN range(5) r(k) USING (k)""",
    ],
)
def test_joins_that_factorise(con, query):
    assert check_against_duckdb(con, query) == "factorised"


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("FROM a", "single table"),
        ("FROM a JOIN b USING (k) JOIN c ON c.m = b.m AND c.k2 = a.k", "cycle"),
        ("FROM a JOIN b USING (k) JOIN c USING (m) WHERE x + lo > k2", "three tables"),
        ("FROM a LEFT JOIN b USING (k) WHERE x > lo OR lo IS NULL", "across a left"),
        ("SELECT y, m, sum(x) FROM a JOIN b USING (k) GROUP BY y, m", "GROUP"),
        ("SELECT total(lo) AS t, 1 AS y FROM a JOIN b USING (k)", "total()"),
        ("SELECT DISTINCT y, m FROM a JOIN b USING (k)", "DISTINCT"),
        ("SELECT y, unnest([lo, hi]) FROM a JOIN b USING (k)", "unnest()"),
        ("SELECT y, count(*) OVER (PARTITION BY m) FROM a JOIN b USING (k)", "row by row"),
        ("SELECT y, hash(*COLUMNS(*)) FROM a JOIN b USING (k)", ""),
        ("SELECT y, b FROM a JOIN b USING (k)", "not a column"),
        ("FROM a FULL JOIN b USING (k)", "FULL"),
        ("FROM a SEMI JOIN b USING (k)", "SEMI"),
        ("FROM a JOIN noisy USING (k) WHERE always", "volatile"),
        ("FROM a JOIN b USING (k) WHERE EXISTS (FROM c WHERE c.k2 = a.k)", "on its own"),
        ("FROM a, range(a.k)", "on its own"),
        ("SELECT x > lo AS y, m FROM a JOIN b USING (k)", "label"),
        ("SELECT y, b.k FROM a ASOF JOIN b ON a.id >= b.k", "tied"),
    ],
)
def test_other_queries_are_streamed(con, query, reason):
    con.begin()
    scan = check_against_duckdb(con, query)
    assert scan.startswith("streamed: ")
    assert reason in scan


def test_the_label_is_not_computed_for_rows_outside_the_join(con):
    join = opened(con, "SELECT k, (CASE WHEN k < 7 THEN '1' ELSE 'no number' END)::INT AS y FROM b JOIN a USING (k)")
    assert join.rows == len(as_text(con, "FROM b JOIN a USING (k)"))


def test_a_view_is_not_read_through_a_name_that_means_two_tables(con):
    con.execute("CREATE SCHEMA other; CREATE TABLE other.b AS FROM b LIMIT 3")
    con.execute("CREATE VIEW other.v AS SELECT y, lo FROM main.a JOIN b USING (k)")
    assert "not unique" in check_against_duckdb(con, "FROM other.v")


def test_a_fuzzy_join_with_too_many_pairs_is_streamed(con, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_EXTRA_PAIRS", 10)
    assert "pairs" in check_against_duckdb(con, "FROM a JOIN b ON x > lo")


def test_streaming_keeps_every_type_and_value(con):
    check_against_duckdb(con, "SELECT *, 1 AS y FROM test_all_types()")


def test_counts_and_samples_are_exact_past_64_bits(con):
    con.execute("CREATE TABLE wide AS SELECT i % 2 AS k, i AS v FROM range(4000) t(i) WHERE i % 2 = 0 OR i > 1000")
    joins = " ".join(f"JOIN wide t{table} USING (k)" for table in range(1, 7))
    join = opened(con, f"SELECT k AS y, t0.v AS first, t6.v AS last FROM wide t0 {joins}")
    assert sorted(join.stratum_rows) == [1500**7, 2000**7]
    y, first, last = np.array(con.execute(sampled(join, 5000)).fetchall()).T
    assert (first % 2 == y).all()
    assert (last % 2 == y).all()
    assert stats.kstest(last[y == 0] / 4000, "uniform").pvalue > 0.001


@pytest.mark.parametrize("clause", ["", "LIMIT 1e9"])
def test_every_row_is_equally_likely(con, clause):
    query = f"SELECT id, lo, word, 1 AS y FROM a JOIN b USING (k) LEFT JOIN c ON k2 = lo % 8 WHERE id < 9 {clause}"
    seen, join = Counter(), opened(con, query)
    for seed in range(25):
        join = opened(con, query, size=20, seed=seed) if clause else join
        seen.update(as_text(con, sampled(join, 20, seed)))
    assert stats.chisquare([seen[row] for row in as_text(con, query)]).pvalue > 0.001


@pytest.mark.parametrize("clause", ["", "LIMIT 1e9"])
def test_samples_ignore_physical_order_and_threads(con, clause):
    query = f"FROM big JOIN b USING (k) JOIN c USING (m) {clause}"
    samples = []
    for threads, order in [(1, "i"), (4, "hash(i)")]:
        con.execute(f"SET threads = {threads}")
        columns = "i % 11 AS k, i % 500 AS v, ['a', 'A'][i % 2 + 1] COLLATE nocase AS t, i % 3 AS y"
        con.execute(f"CREATE OR REPLACE TABLE big AS SELECT {columns} FROM range(20000) t(i) ORDER BY {order}")
        samples.append(as_text(con, sampled(opened(con, query, size=3000), 300)))
    assert samples[0] == samples[1]


def test_streaming_keeps_a_rare_class_and_a_much_repeated_row(con):
    join = opened(con, "SELECT if(i % 2 = 0, -1, i) AS x, i = 7 AS y FROM range(200000) t(i)", size=2000)
    assert sorted(join.stratum_rows) == [1, 199_999]
    assert len(join.inputs[0]) <= 2501
    x, y = np.array(con.execute(sampled(join, 2000, by_class=True)).fetchall()).T
    assert x[y == 1].tolist() == [7]
    assert np.mean(x == -1) == pytest.approx(0.5, abs=0.05)
