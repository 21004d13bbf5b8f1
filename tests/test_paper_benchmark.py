"""The paper's benchmark, on a small stand-in for one of its files."""

import json
import runpy
import sys
from pathlib import Path

from planted import frame

SCRIPT = str(Path(__file__).parents[1] / "benchmarks" / "paper.py")


def test_it_resumes_from_its_results_and_prints_the_tables(tmp_path, monkeypatch, capsys):
    houses = frame(3000, 0, classes=0).rename(columns={"y": "price"}).assign(date="20141013T000000")
    houses.to_parquet(tmp_path / "house_kc.parquet")
    results = tmp_path / "results.jsonl"

    def run(*methods):
        options = ["--results", str(results), "--only", "house_svm", "--seeds", "1", "--methods", *methods]
        monkeypatch.setattr(sys, "argv", [SCRIPT, str(tmp_path), *options])
        runpy.run_path(SCRIPT, run_name="__main__")
        return [json.loads(line) for line in results.read_text().splitlines()]

    [random] = run("random")
    kept, ablation = run("random", "is")
    assert kept == random
    assert random["rows"] == 120
    assert random["score"] < random["before"] == ablation["before"]
    assert f"| `is` | {100 * (ablation['score'] / random['score'] - 1):+.0f} |" in capsys.readouterr().out
