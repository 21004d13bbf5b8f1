from pathlib import Path

import pytest
from planted import one

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(con, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: con.sql((EXAMPLES / name).read_text()).df()


def test_the_vendor_who_uses_miles_comes_last_and_sells_nothing(run):
    vendors = run("vendors.sql")
    assert vendors[["vendor", "bought"]].iloc[-1].tolist() == ["7", 0]
    assert vendors.bought.sum() > 0


def test_the_curated_files_hold_what_the_trace_shows(run, con):
    partitions = run("lake.sql")
    assert partitions.trips.sum() == 6000
    assert one(con, "SELECT count(*) FROM 'curated/*/*.parquet'") == partitions.acquired.sum() > 0
