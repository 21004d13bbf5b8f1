import duckdb
import pytest

from daml_sql import DamlError

CALL = "FROM acquire(pool, 'm', 2)"


def run_ids(con, runs="daml.runs"):
    return [run_id for (run_id,) in con.sql(f"SELECT runs.run_id FROM {runs} ORDER BY 1").fetchall()]


def has_schema(con):
    return bool(con.sql("FROM duckdb_schemas() WHERE schema_name = 'daml'").fetchall())


def test_plain_statements_and_probes_create_no_state(con):
    con.execute(f"BEGIN TRANSACTION READ ONLY; COMMIT; EXPLAIN {CALL}; SELECT 'daml.runs' AS acquire").fetchall()
    assert not has_schema(con)
    assert con.sql("SHOW DATABASES").fetchall() == [("memory",)]
    assert con.table("daml.runs").fetchall() == []
    assert has_schema(con)


def test_a_transaction_that_began_before_the_state_can_use_it(con):
    con.duckdb.begin()
    con.execute(f"INSERT INTO pool VALUES (10, 0); DESCRIBE {CALL}; {CALL}")
    other = con.cursor().begin().commit()
    assert run_ids(other) == []
    with pytest.raises(DamlError, match="run this again"):
        other.execute(CALL)
    con.commit()
    assert run_ids(other.execute(CALL)) == [1, 2]


def test_an_open_transaction_on_a_new_database_blocks_no_other(con):
    con.execute(f"BEGIN; INSERT INTO pool VALUES (10, 0); {CALL}")
    assert run_ids(con.cursor().execute(CALL)) == [2]
    assert run_ids(con.commit()) == [1, 2]


def test_a_newer_format_is_refused_untouched(open_database, tmp_path):
    path = tmp_path / "new.duckdb"
    with open_database(path) as con:
        con.execute(f"{CALL}; UPDATE daml.format SET version = 2")
    before = path.read_bytes()
    for read_only in (False, True):
        with open_database(path, read_only) as con, pytest.raises(DamlError, match=r"format 2.*Upgrade"):
            con.execute(CALL)
    assert path.read_bytes() == before


def test_a_users_own_schema_is_left_alone(con):
    con.execute("CREATE SCHEMA daml; CREATE TABLE daml.runs AS SELECT 42 AS run_id")
    with pytest.raises(DamlError, match="did not make"):
        con.cursor().begin().execute(CALL)
    assert run_ids(con) == [42]
    assert con.sql("SELECT name FROM (SHOW ALL TABLES) WHERE schema = 'daml'").fetchall() == [("runs",)]


@pytest.mark.parametrize("name", ["daml", 'o"dd; name'])
def test_any_file_name_works(open_database, tmp_path, name):
    for read_only, expected in ((False, [1]), (True, [1, 2])):
        with open_database(tmp_path / f"{name}.duckdb", read_only) as con:
            con.execute(f"CREATE TEMP TABLE t AS {CALL}")
            assert run_ids(con) == expected
            assert run_ids(con, "daml.latest_run AS runs") == expected[-1:]


def test_state_goes_to_the_database_that_the_statement_writes(con, tmp_path):
    con.execute(f"ATTACH '{tmp_path}/other.duckdb'; CREATE SCHEMA s")
    con.execute(f"CREATE TABLE other.t AS {CALL}; INSERT INTO other.main.t {CALL}; CREATE TABLE s.t AS {CALL}")
    assert (run_ids(con, "other.daml.runs"), run_ids(con)) == ([1, 2], [1])
    con.execute("USE other; FROM acquire(memory.pool, 'm', 1)")
    assert (run_ids(con), run_ids(con, "memory.daml.runs")) == ([1, 2, 3], [1])


@pytest.mark.parametrize("stored", [[], [1]])
def test_new_state_on_a_read_only_database_lasts_as_long_as_the_connection(open_database, tmp_path, stored):
    path = tmp_path / "shop.duckdb"
    with open_database(path) as con:
        con.execute(CALL if stored else "SELECT 1")
    before = path.read_bytes()
    for _ in range(2):
        with open_database(path, read_only=True) as con:
            con.execute(f"BEGIN; FROM pool; {CALL}; COMMIT; BEGIN; {CALL}; ROLLBACK")
            assert run_ids(con) == run_ids(con.cursor(), "shop.daml.runs") == [*stored, len(stored) + 1]
            with pytest.raises(duckdb.InvalidInputException, match="read-only"):
                con.execute(f"INSERT INTO pool {CALL}")
    assert path.read_bytes() == before


def test_a_read_only_attachment_gives_a_pool_and_takes_no_state(con, open_database, tmp_path):
    open_database(tmp_path / "lake.duckdb").close()
    con.execute(f"ATTACH '{tmp_path}/lake.duckdb' (READ_ONLY); CREATE TABLE t AS FROM acquire(lake.pool, 'm', 1)")
    con.execute(f"USE lake; {CALL}; INSERT INTO memory.t {CALL}")
    assert (run_ids(con), run_ids(con, "memory.daml.runs")) == ([1], [1, 2])


def test_a_users_table_in_a_database_named_daml_keeps_its_name(con):
    con.execute("ATTACH ':memory:' AS daml; CREATE TABLE daml.main.runs AS SELECT 42 AS run_id")
    con.execute(CALL)
    assert (run_ids(con), run_ids(con, "memory.daml.runs")) == ([42], [1])
