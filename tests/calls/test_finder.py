"""Properties of the call finder, on seeded random SQL."""

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daml_sql.calls.find import find_calls
from daml_sql.calls.tokens import Tokens
from daml_sql.connection import Connection

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

PIECES = [*"'\"$?;,.:()[]{}\\\n\0é😀\u00a0 ", "--", "/*", "*/", ":=", "1", "FROM ", "SELECT ", "JOIN ", "WITH ", "AS "]
soup = st.lists(st.sampled_from([*PIECES, " FROM acquire(a, 'm', 1)", "daml_score(", "daml.runs"])).map("".join)
harmless = st.lists(st.sampled_from([*PIECES, "acquired(", "my_coreset(", "daml_x(", "daml.other"])).map("".join)


@st.composite
def hidden(draw):
    """A select item that hides any text in a string, a comment or a quoted name."""
    text = draw(soup).replace("\0", "")
    return draw(
        st.sampled_from(
            [
                "'" + text.replace("'", "''") + "'",
                "e'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'",
                f"$tag${text}$tag$",
                '1 AS "x' + text.replace('"', '""') + '"',
                f"1 /* {text.replace('*', '')} */",
                "1 -- " + text.replace("\n", " ") + "\n",
            ]
        )
    )


class Recorder:
    def execute(self, query, parameters):
        self.received = query


@seeded
@given(st.one_of(harmless, hidden().map("SELECT {}".format)))
def test_sql_without_a_call_reaches_duckdb_byte_for_byte(sql):
    assert Connection(Recorder()).execute(sql).received == sql


@seeded
@given(soup)
def test_any_text_is_read_without_loss(sql):
    tokens = Tokens(sql)
    assert str(tokens) == sql
    assert all(0 <= call.start < call.stop <= len(tokens) for call in find_calls(tokens))


@seeded
@given(hidden(), hidden())
def test_text_around_and_inside_a_call_does_not_hide_it(before, inside):
    tokens = Tokens(f"SELECT {before} FROM acquire((SELECT {inside}), 'm', k := 1)")
    [call] = find_calls(tokens)
    assert ([argument.name for argument in call.arguments], call.stop) == ([None, None, "k"], len(tokens))


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE acquire(a INT); INSERT INTO acquire(a) VALUES (1); FROM acquire",
        "WITH a AS (FROM range(1)), acquire(x) AS (SELECT 1) FROM acquire",
        "FROM range(1) acquire(a), range(1) AS daml_predict(b), range(1) daml_score(c)",
        "FROM (DESCRIBE WITH a AS (SELECT 1), acquire(x) AS (SELECT 1) FROM acquire)",
        "WITH daml_score(a) AS (SELECT 1) FROM daml_score",
        "CREATE MACRO acquire(a) AS TABLE SELECT a; FROM main.acquire(1)",
        "CREATE MACRO acquire(a) AS a; FROM range(1) SELECT 1, acquire(1) ORDER BY 1, acquire(range)",
        "CREATE MACRO acquire(a) AS a; SELECT 1 IS DISTINCT FROM acquire(1), substring('ab' FROM acquire(2))",
        "CREATE MACRO acquire(a) AS a; FROM VALUES (1), (acquire(2)) v",
    ],
)
def test_other_things_may_have_our_names(con, script):
    assert con.execute(script).fetchall() == duckdb.connect().execute(script).fetchall()


@pytest.mark.parametrize(
    "sql",
    [
        "FROM\u00a0acquire(1)",
        "FROM a JOIN b ON CASE WHEN NOT c THEN 1 END, acquire(1)",
        "UNPIVOT a: acquire(1) ON b",
        "FROM a JOIN b ON (SELECT 1) = mode() WITHIN GROUP (ORDER BY c), acquire(1)",
        "SELECT a AS where, b.limit FROM c AS d, acquire(1)",
    ],
)
def test_calls_in_awkward_places_are_found(sql):
    assert len(find_calls(Tokens(sql))) == 1
