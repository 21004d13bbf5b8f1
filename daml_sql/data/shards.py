"""Splits a scan of Parquet files into parts that other machines can read for themselves."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import sqlglot
from sqlglot import exp

from daml_sql.errors import DamlError
from daml_sql.session import Relation, Session


@dataclass(frozen=True)
class Shard:
    """`rows` can follow FROM, and is part of a scan of `paths`.

    The rest is what a reader needs to see those rows as the caller would.
    """

    rows: str
    paths: tuple[str, ...]
    version: str
    settings: dict[str, str]
    folder: Path

    @contextmanager
    def connect(self) -> Iterator[duckdb.DuckDBPyConnection]:
        if duckdb.__version__ != self.version:
            raise DamlError(f"a worker has DuckDB {duckdb.__version__} and the caller {self.version}; they must agree")
        config: dict[str, Any] = {"threads": 1, "arrow_lossless_conversion": True}
        # Relative paths must mean the same files, and give the same `filename`.
        with chdir(self.folder if self.folder.is_dir() else "."), duckdb.connect(config=config) as con:
            for name, value in self.settings.items():
                con.execute(f"SET {name} = ?", [value])
            yield con


def split_scan(session: Session, relation: Relation, parts: int) -> list[Shard]:
    """Up to `parts` shards for each scan, or none unless the relation is just columns of Parquet files."""
    try:
        scans = _scans(sqlglot.parse_one(relation.sql, "duckdb"))
    except sqlglot.errors.SqlglotError:
        return []
    if not scans or not all(map(_is_plain_scan, scans)):
        return []
    names = "'TimeZone', 'binary_as_string', 'file_search_path', 'autoinstall_known_extensions'"
    settings = dict(session.con.sql(f"SELECT name, value FROM duckdb_settings() WHERE name IN ({names})").fetchall())
    shards = []
    for scan in scans:
        paths = scan.args["from_"].this.this.expressions[0]
        count = min(parts, session.con.sql(f"SELECT count(*) FROM glob({paths.sql('duckdb')})").fetchall()[0][0])
        patterns = tuple(path.name for path in paths.find_all(exp.Literal))
        for part in range(count):
            # Every scan stays in the query, so that each shard has the columns and types of the whole.
            kept = [each.where(f"file_index % {count} = {part}" if each is scan else "false") for each in scans]
            rows = " UNION ALL BY NAME ".join(each.sql("duckdb") for each in kept)
            shards.append(Shard(f"({rows})", patterns, duckdb.__version__, settings, Path.cwd()))
    return shards


def _scans(query: exp.Expr) -> list[exp.Select]:
    if isinstance(query, exp.Union) and _clauses(query) == {"this", "expression", "by_name"}:
        left, right = _scans(query.this), _scans(query.expression)
        return left + right if left and right else []
    return [query] if isinstance(query, exp.Select) else []


def _is_plain_scan(scan: exp.Select) -> bool:
    """With a function or a subquery, a row could depend on other rows or on the caller's own catalog."""
    if not {"expressions", "from_"} <= _clauses(scan) <= {"expressions", "from_", "where"}:
        return False
    table = scan.args["from_"].this
    if not isinstance(table.this, exp.ReadParquet) or _clauses(table) != {"this"}:
        return False
    plain = (exp.ReadParquet, exp.Array, exp.Connector)
    return all(node is scan or isinstance(node, plain) for node in scan.find_all(exp.Func, exp.Query))


def _clauses(node: exp.Expr) -> set[str]:
    return {name for name, value in node.args.items() if value}
