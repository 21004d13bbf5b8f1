"""Every SQL and Python example runs, and the reference pages are complete."""

import re
import runpy
from pathlib import Path

import pytest

from daml_sql.functions import FUNCTIONS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sql|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("ignore::daml_sql.DamlWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_from_top_to_bottom(page, con, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"con": con}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        else:
            names["con"].execute(code).fetchall()
    assert names["con"].sql(
        "SELECT count(*) FROM duckdb_tables() WHERE table_name LIKE 'daml_scratch%'"
    ).fetchall() == [(0,)]
    names["con"].close()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_options_page_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "write_options.py"))
    assert script["PAGE"].read_text() == script["render"](), "run docs/write_options.py"


def test_every_function_table_and_column_is_documented(con):
    assert [name for name in FUNCTIONS if f"`{name}(" not in (ROOT / "docs" / "functions.md").read_text()] == []
    con.execute("FROM daml.runs").fetchall()
    lines = (ROOT / "docs" / "tables.md").read_text().splitlines()
    columns = "SELECT table_name, column_name FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid)"
    for table, column in con.sql(columns).fetchall():
        assert any(line.startswith(f"| `daml.{table}`") and f"`{column}`" in line for line in lines), (table, column)
