from pathlib import Path

import pytest
from planted import column, make_tables, one

import daml_sql
from daml_sql import DamlError

LAKE = "'lake/**/*.parquet'"
BY_ID = "SELECT id, a, b, c, colour, y, region, note FROM {} ORDER BY id"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(con, query, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    con.execute(f"COPY ({query}) TO '{path}'")


@pytest.fixture
def lake(shop):
    """Three files whose columns differ in order, case and number. `truth` holds what they should read as."""
    write(shop, "SELECT id, a, b, c, colour, y FROM pool WHERE id % 3 = 0", "lake/region=eu/0.parquet")
    write(
        shop, "SELECT y, colour, c, b AS B, a, id, 'n' AS note FROM pool WHERE id % 3 = 1", "lake/region=us/0.parquet"
    )
    write(shop, "SELECT b, a, id, y, colour FROM pool WHERE id % 3 = 2", "lake/region=us/1.parquet")
    open("lake/_SUCCESS", "w").close()
    shop.execute("""
        CREATE TABLE truth AS SELECT * REPLACE (if(id % 3 = 2, NULL, c) AS c),
            if(id % 3 = 0, 'eu', 'us') AS region, if(id % 3 = 1, 'n', NULL) AS note
        FROM pool
    """)
    return shop


def everything(con, pool, select="SELECT * FROM {}"):
    return con.sql(select.format(f"acquire({pool}, 'm', 0, method := 'all')")).fetchall()


@pytest.mark.parametrize("pool", [LAKE, "'lake/'", "'lake/**'", "['lake/region=eu/0.parquet', 'lake/region=us']"])
def test_files_match_by_column_name(lake, pool):
    assert everything(lake, pool, BY_ID) == lake.sql(BY_ID.format("truth")).fetchall()


def test_a_folder_named_as_a_file_with_partitions_of_two_depths(shop):
    write(shop, "FROM pool WHERE id = 0", "t.parquet/region=eu/[0].parquet")
    write(shop, "SELECT *, 'n' AS note FROM pool WHERE id = 1", "t.parquet/region=us/year=2024/0.parquet")
    found = everything(shop, "'t.parquet'", "SELECT region, year, note FROM {} ORDER BY id")
    assert found == [("eu", None, None), ("us", 2024, "n")]
    assert (
        len(
            set(
                column(shop, "SELECT filename FROM acquire('t.parquet', 'm', 0, method := 'all', source := 'filename')")
            )
        )
        == 2
    )


def test_late_decimals_and_late_json_keys_survive(shop, tmp_path):
    (tmp_path / "1.csv").write_text("a,b,c,colour,y\n" + "1,1,1,red,0\n" * 30_000 + "1.6,1,1,red,0\n")
    (tmp_path / "2.csv").write_text("y;colour;c;b;a\n1;red;1;1;2\n")
    row = '{"a": 1, "b": 1, "c": 1, "colour": "red", "y": 0'
    (tmp_path / "1.jsonl").write_text(f"{row}}}\n" * 30_000 + f'{row}, "late": 7}}\n')
    assert everything(shop, "'*.csv'", "SELECT DISTINCT a FROM {} ORDER BY a") == [(1,), (1.6,), (2,)]
    assert everything(shop, "'1.jsonl'", "SELECT sum(late) FROM {}") == [(7,)]


def test_a_folder_needs_no_slash_but_a_table_or_variable_of_its_name_comes_first(lake):
    count = (
        "SELECT count(*), count(DISTINCT filename) FROM acquire('lake', 'm', 1, method := 'all', source := 'filename')"
    )
    assert one(lake, count) == (1000, 3)
    predict = "len(con.predict('m', 'lake'))"
    assert eval(predict, {"con": lake, "lake": "not rows"}) == 1000
    assert eval(predict, {"con": lake, "lake": lake.table("val").df()}) == 200
    lake.execute("CREATE TABLE lake AS FROM train")
    assert len(lake.predict("m", "lake")) == 60


def test_booleans_with_spaces_around_them_read_as_in_the_clean_file(shop):
    rows = 'SELECT a, if(b > 1, NULL, b > 0) AS "b (from) > 0", colour, y = 1 AS y FROM {}'
    results = []
    for pad in ("", " "):
        for name in ("train", "pool"):
            write(shop, rows.format(name), file := Path(f"{name}.csv"))
            file.write_text(file.read_text().replace(",true", f",{pad}true").replace(",false", f",{pad}false{pad}"))
        shop.create_model("n", train="train.csv", label="y", estimator="linear")
        acquired = shop.acquire("pool.csv", "n", 10, source="filename")
        results.append((acquired.types, acquired.fetchall(), shop.predict("n", "pool.csv").fetchall()))
    assert results[0] == results[1]


def test_text_that_is_only_at_first_like_booleans_stays_text(shop):
    rows = "SELECT * EXCLUDE id, if(range = 1 AND id = 999, 'maybe', ' true') AS note FROM range(2), pool ORDER BY note"
    write(shop, rows, "pool.csv")
    assert set(column(shop, "SELECT note FROM daml_predict('m', 'pool.csv')")) == {" true", "maybe"}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("options", ["", ", source := 'filename'"])
def test_the_file_that_makes_a_column_text_is_named(shop, suffix, options):
    write(shop, "FROM pool WHERE id < 500", f"lake/good.{suffix}")
    write(shop, "SELECT * REPLACE (if(id = 700, 'n/a', a::VARCHAR) AS a) FROM pool", f"lake/odd.{suffix}")
    with pytest.raises(DamlError, match=rf"'a' is VARCHAR in pool .* In lake/odd.{suffix} it holds 'n/a'"):
        shop.execute(f"FROM acquire('lake/*.{suffix}', 'm', 5{options})")


def test_paths_that_cannot_be_read_say_why(lake):
    with pytest.raises(DamlError, match="no file matches 'sea/"):
        everything(lake, "'sea/*.parquet'")
    write(lake, "FROM pool", "lake/extra.csv")
    with pytest.raises(DamlError, match=r"must all be Parquet.*extra\.csv"):
        everything(lake, "'lake/'")


@pytest.mark.parametrize("pool", [LAKE, f"read_parquet({LAKE}, union_by_name := true)"])
def test_filename_as_source_through_resume_trace_and_value(lake, pool):
    first = f"acquire({pool}, 'm', 30, method := 'ias_ams', source := 'filename')"
    lake.execute(f"CREATE TABLE got AS FROM {first}")
    files = ["lake/region=eu/0.parquet", "lake/region=us/0.parquet", "lake/region=us/1.parquet"]
    counts = lake.sql("SELECT filename, count(*) FROM got GROUP BY 1 ORDER BY 1").fetchall()
    assert (
        lake.sql("SELECT source, acquired FROM daml.cluster_yield WHERE acquired > 0 ORDER BY 1").fetchall() == counts
    )
    traced = column(lake, f"SELECT id FROM daml_trace({pool}) WHERE daml_acquired ORDER BY id")
    assert traced == column(lake, "SELECT id FROM got ORDER BY id")
    lake.execute(f"INSERT INTO got BY NAME FROM acquire({pool}, 'm', 5, resume := 1)")
    assert one(lake, "SELECT count(DISTINCT id), count(filename) FROM got") == (35, 35)
    assert column(lake, f"SELECT source FROM daml_value({pool}, 'm', source := 'filename') ORDER BY 1") == files


def test_copy_to_partitions_and_read_them_as_owned(lake):
    call = f"acquire({LAKE}, 'm', 40, method := 'ias_ams', source := 'region'"
    assert lake.execute(f"COPY (FROM {call})) TO 'out' (FORMAT parquet, PARTITION_BY region)").fetchall() == [(40,)]
    copied = lake.sql(BY_ID.format("'out/*/*.parquet'")).fetchall()
    assert len(copied) == 40 and set(copied) <= set(lake.sql(BY_ID.format("truth")).fetchall())
    assert column(lake, "SELECT source FROM daml.clusters ORDER BY 1") == ["eu", "us"]
    rest = column(lake, f"SELECT id FROM acquire({LAKE}, 'm', 0, method := 'all', owned := 'out/')")
    assert len(rest) == 960 and not set(rest) & {row[0] for row in copied}


def test_a_read_only_database_and_an_attached_one(con):
    with daml_sql.connect("shop.duckdb") as shop:
        make_tables(shop)
        shop.create_model("m", train="train", validation="val", label="y", estimator="linear")
        shop.acquire("pool", "m", 10, method="ias_ams")
    with daml_sql.connect("shop.duckdb", read_only=True) as shop:
        shop.execute("COPY (FROM acquire(pool, 'm', 5, resume := 1)) TO 'out' (FORMAT parquet, PARTITION_BY colour)")
        assert one(shop, "SELECT run_id, resumed_from FROM daml.latest_run") == (2, 1)
        assert column(shop, "SELECT sum(acquired) FROM daml.cluster_yield GROUP BY run_id ORDER BY run_id") == [10, 5]
        assert one(shop, "SELECT count(*) FROM daml_trace(pool, run := 1) WHERE daml_acquired") == 10
        with pytest.raises(DamlError, match="read-only"):
            shop.prune(0)
        assert column(shop, "SELECT run_id FROM daml.run_gains") == [1, 2]
    con.execute("ATTACH 'shop.duckdb' AS other (READ_ONLY); ATTACH 'curated.duckdb' AS curated")
    assert one(con, "SELECT sum(acquired) FROM other.daml.cluster_yield") == 10
    con.execute("""
        CREATE TABLE curated.rows AS
        FROM acquire(other.pool, 'linear', 7, method := 'random', train := other.train, label := 'y')
    """)
    assert one(con, "SELECT acquired FROM curated.daml.latest_run") == 7
    con.execute("USE curated")
    assert one(con, "SELECT count(*) FROM daml_trace(other.pool) WHERE daml_acquired") == 7
