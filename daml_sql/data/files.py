"""Reads paths, globs and folders so that no file's column is dropped, rounded or taken for another."""

import glob
import os
import re
from dataclasses import replace
from itertools import compress, groupby

from duckdb import DuckDBPyConnection

from daml_sql.errors import DamlError
from daml_sql.quoting import identifier, literal
from daml_sql.session import Relation

_READERS = {"parquet": "parquet", "csv": "csv", "tsv": "csv", "json": "json", "jsonl": "json", "ndjson": "json"}
_SUFFIX = re.compile(rf"\.({'|'.join(_READERS)})(\.gz|\.zst)?$", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?\[]")
_REPLACE = r' REPLACE \((?:"[^"]*"|(?!FROM\b)[^"])*\)'
_SCAN = re.compile(
    rf"((?:^|UNION ALL BY NAME\s+)SELECT \*(?:{_REPLACE})?) FROM (?=read_(?:parquet|csv|json)\b)", re.IGNORECASE
)
_BOOLEANS = "('true', 'false', 't', 'f', 'yes', 'no', '')"


def read_files(con: DuckDBPyConnection, paths: list[str]) -> str:
    """A query for the rows of all the files, with their columns matched by name."""
    patterns = [os.path.join(glob.escape(path), "**") if os.path.isdir(path) else path for path in paths]
    if len(patterns) == 1 and not (_WILDCARD.search(patterns[0]) or _reader(patterns[0])):
        return f"SELECT * FROM {literal(patterns[0])}"  # DuckDB may know what it is
    files = [file for pattern in patterns for file in _matches(con, pattern)]
    readers = {_reader(file) for file in files}
    if len(readers) > 1 or not (reader := readers.pop()):
        examples = {os.path.splitext(file)[1]: file for file in files}
        raise DamlError(
            f"the files must all be Parquet, all CSV or all JSON, but there are {', '.join(examples.values())}. "
            "Name one kind, as in 'lake/**/*.parquet', or use a table function such as read_parquet"
        )
    # DuckDB drops every partition column unless all the files of a scan have the same ones.
    groups = [list(group) for _, group in groupby(sorted(files, key=_partition_columns), _partition_columns)]
    if len(groups) == 1 and all(map(_reader, patterns)):
        groups = [patterns]
    query = " UNION ALL BY NAME ".join(_scan(con, reader, group) for group in groups)
    if reader == "csv" and any(type.id in ("date", "timestamp") for type in con.sql(query).types):
        _refuse_short_years(con, files)
    return query


def _refuse_short_years(con: DuckDBPyConnection, files: list[str]) -> None:
    """DuckDB reads 18.06.24 as the year 2018 without a word, though it is as likely a day in 2024."""
    for file in files:
        sniffed = f"SELECT concat_ws(' ', DateFormat, TimestampFormat) FROM sniff_csv({literal(file)}, comment := '')"
        if "%y" in con.sql(sniffed).fetchall()[0][0]:
            raise DamlError(
                f"{file} has dates with a two-digit year, so the order of day, month and year is unknown. "
                "Say which it is, as in read_csv(..., dateformat := '%d.%m.%y')"
            )


def with_filename(con: DuckDBPyConnection, query: str) -> str:
    """Add that column to a scan of files, unless they have one of their own. Any other query stays as it is."""
    if not _SCAN.match(query) or "filename" in map(str.lower, con.sql(query).columns):
        return query
    return _SCAN.sub(r"\1, filename FROM ", query)


def named_by_file(con: DuckDBPyConnection, pool: Relation, source: str | None) -> Relation:
    """The pool, with `filename` if that is its source."""
    return replace(pool, sql=with_filename(con, pool.sql)) if str(source).lower() == "filename" else pool


def _matches(con: DuckDBPyConnection, pattern: str) -> list[str]:
    """Without a suffix to go by, markers such as `_SUCCESS` and hidden files are not data."""
    if not _WILDCARD.search(pattern):
        return [pattern]
    found = [file for (file,) in con.sql(f"FROM glob({literal(pattern)})").fetchall()]
    files = [file for file in found if _reader(pattern) or not os.path.basename(file).startswith(("_", "."))]
    if not files:
        raise DamlError(f"no file matches {pattern!r}")
    return [glob.escape(file) for file in files]


def _reader(path: str) -> str | None:
    suffix = _SUFFIX.search(path)
    return _READERS[suffix[1].lower()] if suffix else None


def _partition_columns(file: str) -> list[str]:
    return [folder.partition("=")[0] for folder in re.split(r"[/\\]", file)[:-1] if "=" in folder]


def _scan(con: DuckDBPyConnection, reader: str, paths: list[str]) -> str:
    # DuckDB would take a row that starts with '#N/A' for a comment, and drop it.
    options = "union_by_name := true" + (", comment := ''" if reader == "csv" else "")
    quick = f"SELECT * FROM read_{reader}([{', '.join(map(literal, paths))}], {options})"
    if reader == "parquet":
        return quick
    # Types are guessed from the first rows, so a later 1.6 would be rounded and a later JSON key dropped. Guessing
    # from every row is repeated at each scan, so it is kept only where it makes a difference.
    thorough = f"{quick.removesuffix(')')}, sample_size := -1)"
    guessed, known = con.sql(quick), con.sql(thorough)
    scan = quick if (guessed.columns, guessed.types) == (known.columns, known.types) else thorough
    texts = [identifier(name) for name, type in zip(known.columns, known.types, strict=True) if type.id == "varchar"]
    return _with_padded_booleans(con, scan, texts) if reader == "csv" else scan


def _with_padded_booleans(con: DuckDBPyConnection, scan: str, texts: list[str]) -> str:
    """DuckDB ignores spaces around a number or a date, but takes ' true' for text."""
    truth = f"bool_and(lower(trim({{0}})) IN {_BOOLEANS})"
    # The first rows rule out most text, which spares a pass over the files.
    for rows, test in (
        (f"{scan} LIMIT 1000", f"{truth} IS NOT false"),
        (scan, f"{truth} AND bool_or(trim({{0}}) NOT IN ({{0}}, ''))"),
    ):
        if texts:
            passed = con.sql(f"SELECT {', '.join(map(test.format, texts))} FROM ({rows})").fetchall()[0]
            texts = list(compress(texts, passed))
    casts = ", ".join(f"TRY_CAST(trim({name}) AS BOOLEAN) AS {name}" for name in texts)
    return scan.replace("*", f"* REPLACE ({casts})", 1) if texts else scan
