import html
import json
import os
import re
import shutil
import subprocess

import pytest
from planted import make_tables, one

import daml_sql
from daml_sql import DamlError
from daml_sql.cli import main
from daml_sql.report import write_report

MARKUP = "<img src=x>$\\frac{$東京"
SECTIONS = ["rounds", "origins", "bandit", "profiles", "settings"]


@pytest.fixture(autouse=True)
def few_histograms(monkeypatch):
    monkeypatch.setattr("daml_sql.report.page.CHARTED_COLUMNS", 2)


def sections(report):
    return re.findall(r'<section id="(\w+)"', report.html)


def test_it_leads_with_the_scores_and_says_what_they_are_of(shop):
    shop.acquire("pool", "m", 60, method="ias_ams")
    before, after, random = one(shop, "SELECT score_before, score_after, score_random FROM daml.runs")
    report = shop.report()
    assert report.headline == f"AUC improved from {before:.4f} to {after:.4f} with 60 rows"
    assert f"{abs(after - random):.4f} {'better' if after > random else 'worse'} than as many random" in report.html
    assert "updated online, on the validation rows that steered" in report.html
    assert sections(report) == SECTIONS
    assert not re.search(r"https?:|<script", report.html)
    assert html.unescape(re.search(r'srcdoc="([^"]*)"', report._repr_html_())[1]) == report.html


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("metric = 'rmse', score_before = 52000, score_after = 41000.4", "RMSE improved from 52,000 to 41,000"),
        ("metric = 'r2', score_before = 0.5, score_after = -0.25", "R² got worse, from 0.5000 to \N{MINUS SIGN}0.2500"),
        ("score_after = score_before", "AUC stayed at"),
        ("score_after = NULL, score_random = NULL", "there is no score"),
        ("method = 'auto'", "retrained model, on rows that did not steer"),
        ("method = 'mab'", "retrained model, on the validation rows that steered"),
        ("k = 5000", "short of the 5,000 rows asked for: the pool ran out"),
    ],
)
def test_the_answer_follows_the_run(shop, change, words):
    shop.acquire("pool", "m", 0, method="all")
    shop.execute("UPDATE daml.runs SET method = 'ias', score_random = 0.1")
    shop.execute(f"UPDATE daml.runs SET {change}")
    assert words in shop.report().html


@pytest.mark.filterwarnings("ignore::daml_sql.DamlWarning")
@pytest.mark.parametrize(
    ("method", "k", "expected"),
    [
        ("all", 0, ["settings"]),
        ("random", 20, ["rounds", "profiles", "settings"]),
        ("ias", 0, ["origins", "settings"]),
    ],
)
def test_sections_without_data_are_left_out(shop, method, k, expected):
    shop.acquire("pool", "m", k, method=method)
    assert sections(shop.report()) == expected


def test_a_resumed_run_with_hundreds_of_sources(shop):
    pool = "SELECT *, 'lake/vendor=' || id % 300 || '/data.parquet' AS path FROM pool"
    shop.acquire(pool, "m", 9, method="ias", source="path")
    shop.acquire(pool, "m", 9, resume=1)
    page = shop.report(2).html
    assert "continues run 1" in page and "292 others" in page
    assert page.count("/data.parquet") == 300 and re.search(r">vendor=\d+</text>", page)


@pytest.mark.parametrize(("k", "expected"), [(40, ["weights", "settings"]), ("auto", ["sizes", "weights", "settings"])])
def test_a_coreset(con, k, expected):
    make_tables(con, pool_rows=3000)
    rows = con.coreset("pool", "linear", k, label="y", exclude=["id"]).fetchall()
    report = con.report()
    assert report.headline == f"A coreset of {len(rows):,} rows stands for 3,000 rows"
    assert sections(report) == expected
    with pytest.raises(DamlError, match="made a coreset"):
        con.trace("pool")


def test_a_run_of_a_comparison(shop):
    shop.compare("pool", "m", 20, methods=["is_ams"], seeds=1)
    assert "retrained model, on test rows" in shop.report().html


def test_the_command_writes_it_from_a_read_only_database(tmp_path):
    with daml_sql.connect(tmp_path / "daml.duckdb") as con:
        with pytest.raises(DamlError, match="no run yet"):
            write_report(con, None, tmp_path / "r.html")
        make_tables(con, classes=0)
        con.acquire("pool", "linear", 20, method="random", train="train", label="y")
        for run_id, message in ((2, "no run 2"), ("1; --", "whole number")):
            with pytest.raises(DamlError, match=message):
                con.report(run_id)
        expected = con.report(1).html
    assert main(["report", str(tmp_path / "daml.duckdb"), "-o", str(tmp_path / "r.html")]) == 0
    assert (tmp_path / "r.html").read_text(encoding="utf-8") == expected


# Runs in a page around the report, which itself allows no script.
INSPECT = """<pre id="found"></pre><script>
addEventListener("load", () => {
    const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
    found.textContent = JSON.stringify({
        headline: page.querySelector("h1").textContent,
        charts: all("svg").map(chart => chart.getBoundingClientRect().height),
        labels: all("svg text").map(label => label.textContent),
        cells: all("td, figcaption bdi, .about bdi").map(cell => cell.textContent.trim()),
        loaders: all("img, script, image, [src]").length + frames[0].performance.getEntriesByType("resource").length,
        overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    });
});</script>"""
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --window-size=1000,800 --dump-dom"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.filterwarnings("error::UserWarning:matplotlib")
def test_in_a_browser_names_stay_text_and_nothing_is_loaded(con, tmp_path):
    make_tables(con)
    rows = {
        name: con.sql(f"SELECT a, b, if(y = 1, $1, 'no') AS \"{MARKUP}\", colour FROM {name}", params=[MARKUP]).df()
        for name in ("train", "val", "pool")
    }
    rows["pool"]["from"] = rows["pool"].colour.replace({"red": MARKUP, "blue": "</svg></style><script>x</script>"})
    con.create_model(MARKUP, train=rows["train"], validation=rows["val"], label=MARKUP, estimator="linear")
    con.acquire(rows["pool"], MARKUP, 30, method="ias_ams", source="from")
    report, page = con.report(), tmp_path / "notebook.html"
    frame = report._repr_html_().replace("<iframe sandbox", "<iframe")
    page.write_text(f'<meta charset="utf-8">{frame}{INSPECT}', encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *FLAGS.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    found = json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', dom, re.DOTALL)[1]))
    assert found["headline"] == report.headline
    assert len(found["charts"]) == 6 and min(found["charts"]) > 50
    assert {MARKUP, "</svg></style><script>x</script>"} <= set(found["labels"])
    assert found["cells"].count(MARKUP) == 4  # the model, the label twice, and a source
    assert found["loaders"] == 0 and found["overflow"] == 0
