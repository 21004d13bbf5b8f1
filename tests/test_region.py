"""The default method, where the user's rows lie in a small part of the pool."""

import pandas as pd
import pytest
from planted import column, create, frame, one

from daml_sql.data import candidates

CALL = "acquire(pool, 'linear', {k}, train := train, validation := val, label := 'y', key := 'id'{more})"


def acquire(con, k, more=""):
    return con.sql(f"FROM {CALL.format(k=k, more=more)}").df()


def plant(con, ours, theirs, own_rows=600, flip=True):
    """The other rows have the same features, but for one column, and the opposite rule."""
    own, other = frame(own_rows, 4, 0).assign(part=ours), frame(12_000 - own_rows, 5, 0).assign(part=theirs)
    pool = pd.concat([own, other.assign(y=-other.y if flip else other.y)], ignore_index=True)
    train, val = (frame(rows, rows, 0).assign(part=ours) for rows in (100, 200))
    create(con, train=train, val=val, pool=pool.assign(id=pool.index))


@pytest.fixture
def few_candidates(monkeypatch):
    monkeypatch.setattr(candidates, "CANDIDATES", 1000)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("d'Or", "other"), (7, 8), (0.1, None), (True, False), (pd.Timestamp("2024-05-01"), pd.Timestamp("2024-05-02"))],
)
def test_a_column_with_one_value_names_the_users_population(con, ours, theirs):
    plant(con, ours, theirs)
    rows = acquire(con, 100)
    assert len(rows) == 100
    assert (rows.part == ours).all()


def test_a_constant_that_makes_no_difference_is_ignored(con):
    plant(con, "ours", "theirs", flip=False)
    assert (acquire(con, 200).part == "ours").mean() < 0.3


def test_a_constant_that_the_pool_lacks_is_ignored(con):
    plant(con, "seed", "bought", own_rows=5, flip=False)
    assert len(acquire(con, 200)) == 200


def test_it_finds_more_rows_like_the_users_than_a_uniform_sample_holds(con, few_candidates):
    plant(con, "ours", "theirs")
    rows = acquire(con, 150)
    assert (rows.part == "ours").sum() == 150  # the sample has about 50
    before, random = one(con, "SELECT score_before, score_random FROM daml.runs")
    assert random > 1.5 * before


@pytest.mark.parametrize(("ours", "theirs"), [("sin(a)", "3 + sin(a)"), ("if(b > 0, 'x', 'y')", "'z'")])
def test_ranges_and_levels_mark_a_region_too(con, few_candidates, ours, theirs):
    plant(con, 1, 0)
    for table in ("train", "val", "pool"):
        con.execute(
            f"CREATE OR REPLACE TABLE {table} AS SELECT * REPLACE (if(part, {ours}, {theirs}) AS part) FROM {table}"
        )
    assert (acquire(con, 150).id < 600).sum() >= 140


def test_a_resumed_run_finds_its_rows_after_the_region_has_moved(con, few_candidates):
    plant(con, "ours", "theirs")
    acquire(con, 100)
    con.execute("ALTER TABLE train DROP part")
    with pytest.warns(UserWarning, match="more rows would hurt"):
        acquire(con, 10, ", resume := 1")
    [(_, reached), (resumed, _)] = con.sql("SELECT score_before, score_after FROM daml.runs ORDER BY run_id").fetchall()
    assert resumed == pytest.approx(reached, rel=1e-4)


def test_other_methods_keep_their_uniform_sample(con, few_candidates):
    plant(con, "ours", "theirs")
    call = "daml_compare(pool, 'linear', 150, train := train, validation := val, label := 'y', key := 'id', seeds := 1"
    auto, random = column(con, f"SELECT score FROM {call}, methods := ['auto', 'random'])")
    assert [random] == column(con, f"SELECT score FROM {call}, methods := ['random'])")
    assert auto < 0.7 * random


def test_the_source_column_can_name_the_population(con, few_candidates):
    plant(con, "ours", "theirs")
    con.execute("UPDATE pool SET part = part || chr(9)")
    assert (acquire(con, 150, ", source := 'part'").id < 600).sum() == 150


@pytest.mark.parametrize("fault", ["y = 3 * sin(id)", "a = a + 4, y = y + 8"])
def test_a_constant_shared_with_odd_rows_does_not_shut_out_the_rest(con, fault):
    plant(con, "today", "old", flip=False)
    con.execute(f"UPDATE pool SET {fault} WHERE part = 'today'")
    assert (acquire(con, 200).part == "old").sum() > 180


def test_copies_do_not_make_a_constant_matter(con):
    plant(con, "today", "old", own_rows=300, flip=False)
    con.execute("INSERT INTO pool SELECT pool.* REPLACE (id + 12000 * i AS id) FROM pool, range(1, 3) t(i)")
    assert (acquire(con, 200).part == "today").mean() < 0.2


def test_no_rows_are_asked_of_a_pool_outside_the_region(con, few_candidates):
    plant(con, "ours", "theirs", own_rows=0)
    assert acquire(con, 0).empty
