"""Real columns, with no preparation."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import column, create, frame, one

from daml_sql import DamlError, DamlWarning
from daml_sql.data.columns import Column
from daml_sql.data.encoder import Encoder
from daml_sql.data.features import Category, Number
from daml_sql.data.fitting import fit_features
from daml_sql.data.labels import Label

ROWS = "SELECT {} AS x, range % 2 AS y FROM (SELECT range, range % 2 AS y, hash(range) % 100 AS noise FROM range(200))"


@pytest.mark.parametrize(
    "feature",
    [
        "y = 1",
        "(y + noise / 200)::DECIMAL(30, 10)",
        "(y * 1000 + noise)::UHUGEINT",
        "1e15 + y + noise / 200",
        "(y + noise / 200) * 1e300",
        "CASE WHEN range = 0 THEN 1e30 ELSE y + noise / 200 END",
        "CASE range % 50 WHEN 0 THEN 'inf'::DOUBLE WHEN 1 THEN 'nan'::DOUBLE ELSE y END",
        "CASE WHEN y = 1 THEN 5 END",
        "CASE WHEN y = 1 THEN 'yes' END",
        "['1', '2'][y + 1]::ENUM('1', '2')",
        "DATE '2024-01-01' + (7 * noise + 5 * y)::INTEGER",
        "TIMESTAMPTZ '2024-01-01 00:00:00+00' + to_days(noise::INTEGER) + to_hours(9 * y)",
        "(TIMESTAMP '2024-01-01' + to_days((noise + 200 * y)::INTEGER))::TIMESTAMP_NS",
        "TIME '08:00' + to_hours(y)",
        "to_minutes(y)",
        "[noise, y]::FLOAT[2]",
        "[[noise, 0], [NULL, y]]",
        "CASE WHEN range % 50 > 0 THEN range(1, 3 + y) END",
        "['tag' || noise % 3, 'is' || y]",
    ],
)
@pytest.mark.filterwarnings("ignore::daml_sql.DamlWarning")
def test_a_model_learns_from_each_kind_of_column(con, feature):
    con.execute(f"CREATE TABLE t AS {ROWS.format(feature)}")
    con.create_model("m", train="t", label="y", params={"n_estimators": 10})
    con.execute("CREATE TABLE predicted AS FROM daml_predict('m', t)")
    assert one(con, "SELECT avg((daml_prediction = y)::INTEGER) FROM predicted") > 0.95
    assert one(con, "SELECT max(abs(daml_score('m', predicted) - daml_probability)) FROM predicted") < 1e-6
    assert one(con, "SELECT count(*) FROM acquire((FROM t UNION ALL FROM t), 'm', 1, method := 'all')") == 200


def test_columns_that_say_nothing_or_name_the_row_are_not_used(shop):
    extras = "1 AS constant, NULL AS nothing, NULL::DATE AS never, uuid() AS token, 'note ' || a AS remark"
    with pytest.warns(DamlWarning, match="is not used as a feature") as caught:
        shop.create_model("n", train=f"SELECT *, {extras} FROM pool", label="y", estimator="linear")
    assert [str(each.message).split("'")[1] for each in caught] == ["id", "remark", "token"]
    assert one(shop, "SELECT features FROM daml.models WHERE name = 'n'") == ["a", "b", "c", "colour"]


def test_a_category_first_seen_later_is_no_other_category(shop):
    rows = "SELECT 0 AS a, 0 AS b, 0 AS c, unnest(['red', 'green', 'blue', 'mauve', 'teal']) AS colour"
    red, green, blue, mauve, teal = column(shop, f"SELECT daml_probability FROM daml_predict('m', ({rows}))")
    assert mauve == teal not in (red, green, blue)


def test_compatible_types_give_the_same_predictions(shop):
    typed = "SELECT a::DECIMAL(20, 15) AS A, b::FLOAT AS b, c, colour::ENUM('blue', 'green', 'red') AS Colour FROM test"
    np.testing.assert_allclose(*(shop.predict("m", rows).df().daml_probability for rows in (typed, "test")), atol=1e-6)


@pytest.mark.parametrize("spelling", ["replace(n::VARCHAR, '.', ',')", "format('{:,.2f}', n)", "'$' || n", "n || ' %'"])
@pytest.mark.parametrize("role", ["x", "y"])
def test_formatted_numbers_never_become_a_category(shop, spelling, role):
    numbers = "(SELECT b, round(abs(a) * 3000, 2) AS n FROM test)"
    rows = f"SELECT {spelling} AS {role}, b AS {'y' if role == 'x' else 'x'} FROM {numbers}"
    with pytest.raises(DamlError, match=f"column '{role}' holds numbers as text, such as"):
        shop.create_model("n", train=rows, label="y")


def test_plain_numbers_as_text_give_the_result_of_the_numbers(shop):
    shop.execute("CREATE TABLE clean AS SELECT * REPLACE (CASE WHEN b < 1.5 THEN a END AS a) FROM test")
    shop.execute("CREATE TABLE text AS SELECT * REPLACE (coalesce(a::VARCHAR, 'NA') AS a) FROM clean")
    with pytest.warns(DamlWarning, match="column 'a' is text, but holds numbers"):
        from_text = shop.predict("linear", "text", train="text", label="y").df()
    expected = shop.predict("linear", "clean", train="clean", label="y").df()
    np.testing.assert_allclose(from_text.daml_probability, expected.daml_probability)


def test_dates_as_text_are_pointed_out(shop):
    with pytest.warns(DamlWarning, match="'day' holds dates as text, such as '0. Jan 2024'"):
        shop.create_model("n", train="SELECT a, y, '0' || 1 + id % 9 || ' Jan 2024' AS day FROM pool", label="y")


def test_too_wide_a_row_is_refused(con):
    with pytest.raises(DamlError, match="the limit is 200,000"):
        con.create_model("m", train="SELECT range(200001) AS x, range % 2 AS y FROM range(4)", label="y")
    with pytest.raises(DamlError, match="10,001 feature columns is past the limit of 10,000"):
        con.create_model("m", train=pa.table({str(i): [0, 1, 0, 1] for i in range(10_002)}), label="0")


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";"},
        {"sep": "\t"},
        {"encoding": "utf-8-sig"},
        {"lineterminator": "\r\n"},
        {"lineterminator": "\n\n"},
        {"quoting": 1},
    ],
)
def test_csv_files_as_people_save_them_give_the_clean_result(con, tmp_path, options):
    def acquired(name, **options):
        for part, rows in (("train", frame(60, 1)), ("pool", frame(300, 2))):
            rows.to_csv(tmp_path / f"{name}-{part}.csv", index=False, **options)
        train, pool = (str(tmp_path / f"{name}-{part}.csv") for part in ("train", "pool"))
        return con.acquire(pool, "linear", 20, train=train, label="y", method="nn").fetchall()

    assert acquired("saved", **options) == acquired("clean")


def test_a_csv_file_with_decimal_commas_gets_a_message_with_the_fix(con, tmp_path):
    frame(60, 1).to_csv(tmp_path / "train.csv", index=False, sep=";", decimal=",")
    create(con, pool=frame(100, 2))
    with pytest.raises(DamlError, match="decimal_separator"):
        con.acquire("pool", "linear", 5, train=str(tmp_path / "train.csv"), label="y")


def test_a_title_above_the_header_gets_a_message_with_the_fix(shop, tmp_path):
    (tmp_path / "pool.csv").write_text("Report,,,,\n,,,,\n" + frame(60, 1).to_csv(index=False))
    with pytest.raises(DamlError, match="title above its header"):
        shop.acquire(str(tmp_path / "pool.csv"), "m", 5)


def test_a_row_that_starts_with_a_spreadsheet_error_is_not_a_comment(con, tmp_path):
    rows = frame(60, 1).astype({"a": object})
    rows.loc[0, "a"] = "#DIV/0!"
    rows.to_csv(path := str(tmp_path / "train.csv"), index=False)
    with pytest.warns(DamlWarning, match="'a' is text, but holds numbers"):
        assert len(con.predict("linear", path, train=path, label="y").fetchall()) == 60


def test_spaces_and_accent_encodings_do_not_make_other_categories(con):
    rows = frame(100, 1).replace({"colour": {"red": "ros\u00e9"}})
    con.create_model("m", train=rows, label="y", estimator="linear")
    retyped = rows.replace({"colour": {"ros\u00e9": "rose\u0301", "blue": " blue "}})
    np.testing.assert_array_equal(*(con.predict("m", each).df().daml_probability for each in (rows, retyped)))
    with pytest.raises(DamlError, match="differ only in spaces"):
        con.create_model("n", train=rows.assign(y=["no", "yes", "yes ", "no"] * 25), label="y")


VALUES = {
    "DOUBLE": (pa.float64(), st.floats()),
    "VARCHAR": (pa.string(), st.text("abc'\" \0é", max_size=2)),
    "DOUBLE[]": (pa.list_(pa.float64()), st.lists(st.floats(width=32) | st.none(), max_size=3)),
}


@pytest.mark.parametrize("rows", [0, 1, 30_000, 70_000])
def test_numbers_encode_alike_whether_together_or_alone(rows):
    values = np.resize([1.5, np.nan, np.inf, -3, 2**24], rows)
    numbers = [pa.array(values, type, from_pandas=True) for type in (pa.float32(), pa.float64(), pa.float32())]
    columns = [*numbers[:2], pa.array(["a"] * rows, pa.string()), *numbers]
    features = [Number(f"x{i}", "number", "DOUBLE", [i], [i + 1]) for i in range(6)]
    features[2] = Category("x2", "text", "VARCHAR", ["a"], False)
    encoder = Encoder(Label("y", "number", "DOUBLE", []), [feature.column for feature in features], features)
    expected = (np.where(np.isinf(values), np.nan, values)[:, None] - np.arange(6)) / np.arange(1, 7)
    expected[:, 2] = 1
    batch = pa.table({f"f{i}": column for i, column in enumerate(columns)})
    np.testing.assert_allclose(encoder.matrix(batch), expected, rtol=1e-6)


@pytest.mark.parametrize("sql_type", VALUES)
@pytest.mark.filterwarnings("ignore::daml_sql.DamlWarning")
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_an_encoding_ignores_row_order_and_batching_and_survives_storage(sql_type, data):
    arrow_type, strategy = VALUES[sql_type]
    values = pa.array(data.draw(st.lists(strategy | st.none(), min_size=1, max_size=20)), arrow_type)
    about = Column("x", duckdb.sqltype(sql_type), "x")
    features = fit_features(about, values)
    assert features == fit_features(about, values[::-1])
    if features:
        encoder, batch = Encoder(Label("y", "number", "DOUBLE", []), ["x"], features), pa.table({"f0": values})
        x = encoder.matrix(batch)
        assert x.dtype == np.float32 and not np.isinf(x).any()
        stored = Encoder.from_json(encoder.to_json())
        np.testing.assert_array_equal(np.concatenate([stored.matrix(batch[i : i + 1]) for i in range(len(x))]), x)
