import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_takes_every_package_under_one_import_name():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(file.parent.relative_to(ROOT).parts) for file in (ROOT / "daml_sql").rglob("*.py")}
    assert set(listed) == found | {"daml_sql.udfs", "daml_sql.sql"}
