"""`daml_trace(pool)`: the pool's rows, each with its cluster and what a run did with it."""

from daml_sql.data.columns import Columns, is_empty
from daml_sql.data.files import named_by_file
from daml_sql.data.pool import KEY, row_key
from daml_sql.errors import DamlError
from daml_sql.session import Arguments, Session
from daml_sql.store.assignments import read_assignments
from daml_sql.store.history import find_run

ADDED = {"row_key": "BIGINT", "cluster": "INTEGER", "round": "INTEGER", "acquired": "BOOLEAN"}


def describe(session: Session, arguments: Arguments) -> str:
    added = ", ".join(f"NULL::{type} AS daml_{name}" for name, type in ADDED.items())
    return f"SELECT {_own(session, arguments)}, {added} FROM {arguments['pool']} LIMIT 0"


def run(session: Session, arguments: Arguments) -> str:
    pool, state = arguments["pool"], session.state
    if is_empty(session, pool):
        return describe(session, arguments)
    found = find_run(state, arguments["run"])
    run_id, options = found["run_id"], found["options"]
    if found["function"] == "coreset":
        raise DamlError(f"run {run_id} made a coreset, whose rows are in daml.weights. Name a run of acquire in run")
    pool = named_by_file(session.con, pool, options.get("source"))  # the name was part of each row's key
    columns = Columns(session, pool)
    key = columns.require(options["key"], f"the key of run {run_id}") if "key" in options else None
    keyed = f"(SELECT *, {row_key(columns, key)} AS {KEY} FROM {pool})"
    drawn = session.temp_table(
        f"SELECT row_key AS {KEY}, max(round) FILTER (NOT accepted) AS daml__rejected,"
        " list(round ORDER BY round) FILTER (accepted) AS daml__kept"
        f" FROM {state.readable('samples')} WHERE run_id = {run_id} GROUP BY row_key"
    )
    clusters = (
        f"(SELECT row_key AS {KEY}, min(cluster) AS daml__cluster"
        f" FROM {read_assignments(state, found['clustering_id'])} GROUP BY row_key)"
    )
    known = f"(SELECT {KEY} FROM {drawn} UNION ALL SELECT {KEY} FROM {clusters})"
    if not session.con.sql(f"SELECT 1 FROM {keyed} SEMI JOIN {known} USING ({KEY}) LIMIT 1").fetchall():
        raise DamlError(
            f"run {run_id} stored nothing about these rows. Pass the pool as that run had it, "
            "with the same columns and types. A run with method 'all' stores no rows"
        )
    # Identical rows share a key, and a run may have acquired only some of them.
    rows = f"""(
        SELECT *, daml__kept[row_number() OVER (PARTITION BY {KEY})] AS daml__round
        FROM {keyed} JOIN {drawn} USING ({KEY})
        UNION ALL BY NAME SELECT * FROM {keyed} ANTI JOIN {drawn} USING ({KEY})
    )"""
    return (
        f"SELECT {_own(session, arguments)}, {KEY} AS daml_row_key, daml__cluster AS daml_cluster,"
        " coalesce(daml__round, daml__rejected) AS daml_round, daml__round IS NOT NULL AS daml_acquired"
        f" FROM {rows} LEFT JOIN {clusters} USING ({KEY})"
    )


def _own(session: Session, arguments: Arguments) -> str:
    return Columns(session, arguments["pool"]).without(*(f"daml_{name}" for name in ADDED))
