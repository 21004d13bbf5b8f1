"""Parquet files of assignments, in a folder that the workers and the caller share."""

import glob
import os
import uuid
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

import duckdb
import pyarrow as pa

from daml_sql.errors import DamlError
from daml_sql.quoting import literal

# Should the folder be in a lake, `*.parquet` misses this suffix, and readers of whole folders pass over an underscore.
NAME = "_daml_assignments_{}.pq"


def open_folder(con: duckdb.DuckDBPyConnection, folder: str, pool_paths: Iterable[str]) -> str:
    """The folder, made if need be, under a name that means the same from any working directory."""
    if not folder:
        raise DamlError("assignments_folder is empty: give a path or a URL, or leave it out")
    folder = folder.rstrip("/") if _is_url(folder) else os.path.abspath(os.path.expanduser(folder))
    for pattern in pool_paths:
        if fnmatchcase(_place(f"{folder}/{NAME.format(0)}"), _place(pattern).replace("**/", "*")):
            raise DamlError(
                f"the pool {pattern!r} would take in the files of assignments_folder {folder!r}. Choose another folder"
            )
    try:
        con.sql(f"FROM glob({literal(glob.escape(folder) + '/' + NAME.format('*'))}) LIMIT 1").fetchall()
        if not _is_url(folder):
            Path(folder).mkdir(exist_ok=True)  # not its parents, which may be a share that is not mounted
    except (OSError, duckdb.IOException, duckdb.PermissionException) as error:
        raise DamlError(f"assignments_folder {folder!r} cannot be reached from the caller: {_cause(error)}") from error
    return folder


def write_file(con: duckdb.DuckDBPyConnection, folder: str, assignments: pa.RecordBatchReader) -> str:
    """Each attempt takes a new name, so one that is cut short spoils no file that is ever read."""
    path = f"{folder}/{NAME.format(uuid.uuid4().hex)}"
    con.register("assignments", assignments)
    try:
        con.execute(f"COPY assignments TO {literal(path)} (FORMAT parquet)")
    except duckdb.IOException as error:
        raise DamlError(f"a worker cannot write to assignments_folder {folder!r}: {_cause(error)}") from error
    return path


def scan_of(files: Iterable[str]) -> str:
    paths = ", ".join(literal(glob.escape(file)) for file in files)
    # A folder named `cluster=1` would otherwise replace that column.
    return f"SELECT row_key, cluster::INTEGER AS cluster FROM read_parquet([{paths}], hive_partitioning := false)"


def fault_in(con: duckdb.DuckDBPyConnection, files: list[str], rows: int) -> str | None:
    """Why the files do not give that many rows, if they do not. Only their footers are read."""
    with con.cursor() as side:  # an error there cannot abort the caller's transaction
        try:
            [(found,)] = side.sql(f"SELECT count(*) FROM ({scan_of(files)})").fetchall()
        except duckdb.Error as error:
            return _cause(error)
    return None if found == rows else f"the files in {os.path.dirname(files[0])} have {found:,} rows, not {rows:,}"


def _is_url(path: str) -> bool:
    return "://" in path


def _place(path: str) -> str:
    """The same text for any two names of one file."""
    path = path.removeprefix("file://")
    return path if _is_url(path) else Path(path).expanduser().resolve().as_posix()


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0]
