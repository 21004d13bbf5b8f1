"""Tables that do not quite fit each other give the right result, or a message that names the cause."""

import pandas as pd
import pytest
from planted import column, create, frame, one

from daml_sql import DamlError, DamlWarning

pytestmark = pytest.mark.filterwarnings("ignore::daml_sql.DamlWarning")


def everything(con, pool="pool", options=""):
    return one(con, f"SELECT count(*) FROM acquire({pool}, 'm', 1, method := 'all'{options})")


def test_a_narrow_pool_is_matched_with_held_rows_only_on_columns_that_identify_a_row(shop):
    assert everything(shop, "(SELECT id, colour, y FROM pool)") == 1000
    assert everything(shop, "(SELECT a, y FROM pool UNION ALL SELECT a, y FROM val)") == 1000
    shop.execute("CREATE TABLE narrow AS SELECT id, colour, y FROM pool")
    assert everything(shop, "narrow", ", owned := (FROM narrow WHERE id < 7)") == 993


def test_owned_may_be_keys_alone_but_not_anything_else(shop):
    with pytest.warns(DamlWarning, match="skipped but not trained on"):
        assert everything(shop, options=", key := 'id', owned := (FROM range(10) t(id)), save_as := 'n'") == 990
    assert one(shop, "SELECT train_rows FROM daml.models WHERE name = 'n'") == 60 + 990
    with pytest.raises(DamlError, match="owned lacks the columns a, b, c"):
        everything(shop, options=", owned := (SELECT colour, y FROM pool)")
    with pytest.raises(DamlError, match="key 'id' is VARCHAR in owned but BIGINT in pool"):
        everything(shop, options=", key := 'id', owned := (SELECT * REPLACE ('k' || id AS id) FROM pool)")


def test_owned_rows_that_the_model_has_already_count_once(shop):
    shop.execute("CREATE TABLE bought AS FROM pool LIMIT 0")
    for _ in range(3):
        shop.execute("INSERT INTO bought FROM acquire(pool, 'm', 10, owned := bought, save_as := 'm', method := 'nn')")
    assert column(shop, "SELECT train_rows FROM daml.models ORDER BY version") == [60, 70, 80, 90]
    saved = column(shop, "SELECT score FROM daml.models ORDER BY version")
    assert column(shop, "SELECT score_before FROM daml.runs ORDER BY run_id") == pytest.approx(saved[:3])


@pytest.mark.parametrize("text_in", ["train", "pool"])
def test_yes_and_no_may_be_text_in_one_table_and_boolean_in_another(con, text_in):
    for name, rows in (("train", frame(60, 1)), ("pool", frame(100, 2))):
        rows = rows.assign(y=rows.y == 1, c=rows.c > 0)
        spelt = {flag: rows[flag].map({True: "Yes", False: " No"}) for flag in ("y", "c")}
        create(con, **{name: rows.assign(**spelt) if name == text_in else rows})
    con.create_model("m", train="train", label="y", estimator="linear")
    assert dict(con.evaluate("m", "pool").fetchall())["auc"] > 0.85
    assert everything(con, options=", save_as := 'n'") == 100
    assert one(con, "SELECT train_rows FROM daml.models WHERE name = 'n'") == 160
    assert con.predict("n", "train").types[-2] == con.table("train").types[-1]


def test_a_column_of_nulls_may_have_any_type(shop):
    rows = ("SELECT 1 AS a, 1 AS b, 1 AS c, NULL::DOUBLE AS colour", "SELECT 1 a, 1 b, 1 c, NULL::VARCHAR colour")
    assert shop.predict("m", rows[0]).fetchall() == shop.predict("m", rows[1]).fetchall()


def test_numbers_as_text_stay_numbers_among_many_markers_and_refuse_other_spellings(shop):
    rows = "SELECT if(id % 2 = 0, 'NA', round(a, 1)::VARCHAR) AS a, y FROM pool"
    with pytest.warns(DamlWarning, match="'a' is text, but holds numbers"):
        shop.create_model("t", train=rows, label="y", estimator="linear")
    text, clean = (shop.predict("t", f"SELECT {a} AS a").fetchall()[0][1:] for a in ("'1.25'", "1.25"))
    assert text == clean and text[1] > 0.8
    for query in ("FROM daml_predict('t', (SELECT '1,25' AS a))", "SELECT daml_score('t', {'a': '$1.25'})"):
        with pytest.raises(DamlError, match="'a' holds a number in another spelling"):
            shop.execute(query)


DAYS = {
    "dates": "DATE '2024-01-01' + id::INTEGER",
    "serials": "45292 + id",
    "dates as text": "if(id = 5, 'NA', (DATE '2024-01-01' + id::INTEGER)::VARCHAR)",
    "serials as text": "if(id = 5, 'NA', (45292 + id)::VARCHAR)",
}


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        ("dates", "serials", "'day' is BIGINT in .* but DATE in train.*serial number"),
        ("serials", "dates", "'day' is DATE in .* but BIGINT in train.*serial number"),
        ("dates", "serials as text", "'day' is VARCHAR in .* but DATE in train"),
        ("serials as text", "dates", "'day' is DATE in .* but VARCHAR in train"),
        ("serials as text", "dates as text", "'day' holds the date 202.*, but is read as numbers in train"),
    ],
)
def test_dates_and_serial_numbers_do_not_pass_for_each_other(shop, trained, given, message):
    train, other = (f"SELECT {DAYS[kind]} AS day, a, y FROM pool" for kind in (trained, given))
    train, other = f"{train} WHERE id < 900", f"{other} WHERE id >= 900"
    shop.create_model("t", train=train, label="y", estimator="linear")
    for query in (
        f"FROM acquire(({other}), 't', 5)",
        f"FROM daml_create_model('u', train := ({train}), validation := ({other}), label := 'y')",
    ):
        with pytest.raises(DamlError, match=message):
            shop.execute(query)
    with pytest.raises(DamlError, match=r"daml_score: column 'day' .* in train"):
        shop.execute(f"SELECT daml_score('t', r) FROM ({other}) r")


def test_a_pandas_column_that_duckdb_cannot_read_is_named(shop):
    rows = frame(60, 1)
    for odd in (pd.cut(rows.a, 3), pd.period_range("2024-01", periods=60, freq="M")):
        mine = rows.assign(colour=rows.colour.astype("category"), band=odd)
        for train in (mine, "mine", "FROM mine"):
            with pytest.raises(DamlError, match=r"argument train: column 'band' has the pandas type (interval|period)"):
                shop.create_model("t", train=train, label="y")


@pytest.mark.parametrize("params", ["{'n_estimators': 0}", "{'num_boost_round': -1}", "{'n_estimators': 1.5}"])
def test_xgboost_needs_a_whole_number_of_trees(shop, params):
    with pytest.raises(DamlError, match="params: n_estimators must be a whole number of at least 1"):
        shop.execute(f"FROM acquire(pool, 'xgboost', 5, train := train, label := 'y', params := {params})")


def test_score_checks_types_as_predict_does(shop):
    for row, message in (
        ("1, 'colour': 7", "'colour' is INTEGER in row but VARCHAR"),
        ("'0,8', 'colour': 'red'", "'c' is VARCHAR in row"),
    ):
        with pytest.raises(DamlError, match=message):
            shop.execute(f"SELECT daml_score('m', {{'a': 1, 'b': 1, 'c': {row}}})")
    shop.create_model("t", train="SELECT DATE '2024-01-01' + id::INTEGER AS day, y FROM pool", label="y")
    assert 0 < one(shop, "SELECT daml_score('t', {'day': NULL})") < 1


def test_a_vendor_file_with_another_header_is_named(shop, tmp_path):
    for name, renamed in (("good", {}), ("label", {"y": "outcome"}), ("feature", {"a": "amount"})):
        frame(40, len(name)).rename(columns=renamed).to_csv(tmp_path / f"{name}.csv", index=False)
    with pytest.warns(DamlWarning) as caught:
        assert everything(shop, f"'{tmp_path}/*.csv'") == 80
    messages = "\n".join(str(each.message) for each in caught)
    assert "left out 40 rows" in messages and "good.csv" not in messages
    assert "label.csv has no value in y" in messages and "feature.csv has no value in a" in messages


def test_resume_refuses_a_pool_whose_keys_have_changed_and_notices_rows_that_left(shop):
    shop.execute("CREATE TABLE got AS FROM acquire(pool, 'm', 20, method := 'nn')")
    with pytest.raises(DamlError, match="columns differ from those of run 1 in note"):
        shop.execute("FROM acquire((SELECT *, 1 AS note FROM pool), 'm', 20, resume := 1)")
    with pytest.warns(DamlWarning, match="20 rows acquired earlier have left the pool"):
        shop.execute("FROM acquire((FROM pool EXCEPT FROM got), 'm', 20, resume := 1)")


def test_a_score_that_is_undefined_is_an_error(shop):
    with pytest.raises(DamlError, match="'auc' needs test rows with more than one value"):
        shop.compare("pool", "m", 5, test="FROM test WHERE y = 1")
    with pytest.raises(DamlError, match="pool has no labelled row that is not in"):
        shop.compare("pool", "m", 5, test="pool")


def test_any_k_is_allowed(shop):
    assert len(shop.acquire("FROM pool LIMIT 9", "m", 2**63 - 1, method="random").fetchall()) == 9


@pytest.mark.parametrize(("train", "pool"), [(8, 50), (8, 2000), (30, 50)])
def test_a_clean_pool_is_trusted_however_few_rows_there_are(con, train, pool):
    for seed in range(5):
        rows = frame(train + pool, seed, classes=0)
        assert len(con.acquire(rows[train:], "linear", 20, train=rows[:train], label="y").fetchall()) == 20


def test_dates_with_a_two_digit_year_are_not_guessed(shop, tmp_path):
    for name, day in (("clear", "18.06.2024"), ("short", "18.06.24")):
        frame(40, 5).assign(day=day).to_csv(tmp_path / f"{name}.csv", index=False)
    assert everything(shop, f"'{tmp_path}/clear.csv'") == 40
    with pytest.raises(DamlError, match=r"short\.csv has dates with a two-digit year"):
        everything(shop, f"'{tmp_path}/*.csv'")
