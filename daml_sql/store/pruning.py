"""Deletes old runs, and the clusterings that no run uses."""

import re
from importlib.resources import files

from daml_sql.errors import DamlError
from daml_sql.session import Session
from daml_sql.store.assignments import delete_assignments


def prune(session: Session, keep: int, days: float) -> dict[str, int]:
    """Keep the `keep` latest runs, those of the last `days`, and all that they resumed. Counts what was deleted."""
    con, state = session.con, session.state
    runs = state.readable("runs")
    old_runs = session.temp_table(f"""
        WITH RECURSIVE kept(run_id) AS (
            SELECT run_id FROM {runs}
            QUALIFY row_number() OVER (ORDER BY run_id DESC) <= {keep:d}
                OR ({days} > 0 AND epoch(now()) - epoch(started_at) < {days}::DOUBLE * 86400)
            UNION SELECT resumed_from FROM {runs} SEMI JOIN kept USING (run_id)
        )
        SELECT run_id FROM {runs} ANTI JOIN kept USING (run_id)
    """)
    deleted = {"runs": _delete(session, "run", old_runs)}
    unused = f"SELECT clustering_id FROM {state.readable('clusterings')} ANTI JOIN {runs} USING (clustering_id)"
    deleted["clusterings"] = _delete(session, "clustering", session.temp_table(unused))
    if con.sql(f"FROM {runs} SEMI JOIN {old_runs} USING (run_id) LIMIT 1").fetchall():
        raise DamlError("the runs are stored in a read-only database, so they cannot be deleted")
    return deleted


def tables_of(owner: str) -> list[str]:
    """The tables of a `run` or a `clustering`: those whose first column is its id, so a new one needs no entry here."""
    schema = (files("daml_sql.sql") / "schema.sql").read_text()
    return re.findall(rf"CREATE TABLE \S+\.(\w+) \(\s*{owner}_id\b", schema)


def _delete(session: Session, owner: str, ids: str) -> int:
    for table in tables_of(owner):
        session.progress(f"Deleting from {table}")
        if table == "assignments":
            delete_assignments(session, f"FROM {ids}")
        else:
            session.con.execute(f"DELETE FROM {session.state.writable(table)} WHERE {owner}_id IN (FROM {ids})")
    return session.con.sql(f"SELECT count(*) FROM {ids}").fetchall()[0][0]
