"""The cluster of every pool row: in a table, or in Parquet files behind a view of the same name."""

import duckdb
import pyarrow as pa

from daml_sql.data.assignment_files import fault_in, scan_of
from daml_sql.errors import DamlError
from daml_sql.quoting import identifier
from daml_sql.session import Session
from daml_sql.store.append import append
from daml_sql.store.state import State

# A relation of `row_key` and `cluster`, or the Parquet files that hold one.
Assignments = str | list[str]


def save_assignments(session: Session, clustering_id: int, assignments: Assignments) -> None:
    state = session.state
    if isinstance(assignments, str):
        target = state.writable(_rows_table(state, state.homes[0]))
        session.con.execute(f"INSERT INTO {target} SELECT {clustering_id:d}, row_key, cluster FROM {assignments}")
        return
    if not _lists_files(state, state.homes[0]):
        state.alter("assignment_files.sql")
    append(session, "assignment_files", pa.table({"path": assignments}), clustering_id=clustering_id)
    _replace_view(state)


def delete_assignments(session: Session, ids: str) -> None:
    """Files are only struck from the list: a rollback, or a copy of the database, may need them yet."""
    state, chosen = session.state, f"WHERE clustering_id IN ({ids})"
    session.con.execute(f"DELETE FROM {state.writable(_rows_table(state, state.homes[0]))} {chosen}")
    if _lists_files(state, state.homes[0]):
        [(struck,)] = session.con.execute(f"DELETE FROM {state.writable('assignment_files')} {chosen}").fetchall()
        if struck:
            _replace_view(state)


def read_assignments(state: State, clustering_id: int | None) -> str:
    """A relation of `row_key` and `cluster`. It avoids the view, which fails if any clustering's files are gone."""
    if fault := lost_files(state, clustering_id):
        raise DamlError(
            f"the assignments of clustering {clustering_id} are in files that cannot be read: {fault}. "
            "Put them back, or repeat the call that made them"
        )
    if files := files_of(state, clustering_id):
        return f"({scan_of(files)})"
    tables = " UNION ALL ".join(f"FROM {identifier(*home, _rows_table(state, home))}" for home in state.homes)
    return f"(SELECT row_key, cluster FROM ({tables}) WHERE clustering_id = {clustering_id or 'NULL'})"


def lost_files(state: State, clustering_id: int | None) -> str | None:
    """What is wrong with the clustering's files, if it has any."""
    if not (files := files_of(state, clustering_id)):
        return None
    rows = f"SELECT sum(rows) FROM {state.readable('clusters')} WHERE clustering_id = {clustering_id:d}"
    return fault_in(state.con, files, state.con.sql(rows).fetchall()[0][0])


def files_of(state: State, clustering_id: int | None) -> list[str]:
    return [path for home in state.homes for path in _listed(state, home).get(clustering_id or 0, [])]


def _listed(state: State, home: tuple[str, str]) -> dict[int, list[str]]:
    if not _lists_files(state, home):
        return {}
    query = f"SELECT clustering_id, list(path ORDER BY path) FROM {identifier(*home, 'assignment_files')} GROUP BY ALL"
    return dict(sorted(state.con.sql(query).fetchall()))


def _lists_files(state: State, home: tuple[str, str]) -> bool:
    try:
        state.con.sql(f"FROM {identifier(*home, 'assignment_files')}")
    except duckdb.CatalogException:
        return False
    return True


def _rows_table(state: State, home: tuple[str, str]) -> str:
    return "assignment_rows" if _lists_files(state, home) else "assignments"


def _replace_view(state: State) -> None:
    """DuckDB takes only constants for paths, so the view names every file. With no glob, it reads no leftover."""
    parts = [
        f" UNION ALL SELECT {clustering_id:d}::BIGINT, * FROM ({scan_of(files)})"
        for clustering_id, files in _listed(state, state.homes[0]).items()
    ]
    state.alter("assignment_view.sql", files="".join(parts))
