"""Where the state tables are, and their creation."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from string import Template

import duckdb

from daml_sql.errors import DamlError
from daml_sql.quoting import identifier, literal
from daml_sql.store.transaction import atomic

FORMAT = 1

_MODEL_TABLES = ("models", "model_data")
_SEQUENCES = ("model", "run", "clustering")

# Two transactions that create one schema conflict, so threads take turns.
_creating = threading.RLock()


class CreatedElsewhere(DamlError):
    """Two transactions found no state, and this one came second."""


@dataclass
class State:
    con: duckdb.DuckDBPyConnection
    catalog: str
    schema: str = "daml"  # where new rows go; on a read-only database, `daml` holds views over the old and the new
    model_catalog: str | None = None  # the current database, when the statement writes to another
    written: bool = False
    beneath: str | None = None  # the read-only database that holds the old rows

    @property
    def homes(self) -> list[tuple[str, str]]:
        """The catalog and schema of each set of tables, the writable one first."""
        return [(self.catalog, self.schema), *([(self.beneath, "daml")] if self.beneath else [])]

    def create(self) -> None:
        self.con.execute(_script("schema.sql", self.catalog, self.schema) + _views(self.con, self.catalog))

    def alter(self, script: str, **parts: str) -> None:
        """Run a script that changes tables or views. Unlike rows, two transactions cannot both change those."""
        self.written = True
        try:
            self.con.execute(_views(self.con, self.catalog, script, self.schema, **parts))
        except duckdb.TransactionException as error:
            raise DamlError(
                f"another transaction has changed the state's views since this one began; run this again ({error})"
            ) from error

    def readable(self, table: str) -> str:
        """What to put after FROM to read a state table."""
        own = identifier(self.catalog, "daml", table)
        if self.model_catalog is None or table not in _MODEL_TABLES:
            return own
        # The other database's ids are negated, so that they match no row here.
        return f"""(
            FROM {own} UNION ALL
            SELECT * REPLACE (-model_id AS model_id) FROM {identifier(self.model_catalog, "daml", table)}
            WHERE model_id IN (
                SELECT model_id FROM {identifier(self.model_catalog, "daml", "models")}
                WHERE lower(name) NOT IN (SELECT lower(name) FROM {identifier(self.catalog, "daml", "models")})
            )
        )"""

    def writable(self, table: str) -> str:
        """The table that takes new rows and deletions."""
        self.written = True
        return identifier(self.catalog, self.schema, table)

    def next_id(self, sequence: str) -> int:
        """A number no other call gets, for `model`, `run` or `clustering`."""
        name = identifier(self.catalog, self.schema, f"{sequence}_ids")
        return self.con.execute(f"SELECT nextval({literal(name)})").fetchall()[0][0]


@dataclass(frozen=True)
class _Database:
    name: str
    oid: int
    writable: bool
    has_schema: bool
    has_state: bool

    @property
    def overlay(self) -> str:
        return f"daml_state_{self.oid}"


def open_state(con: duckdb.DuckDBPyConnection, table: Sequence[str] = (), stores: bool = True) -> State:
    """The state for a statement that writes to a table: a transaction can write to only one database."""
    with _creating:
        current = _find(con, None)
        assert current is not None
        written = _find(con, table[0]) if len(table) > 1 else None
        if written is None or written == current:
            return _open(con, current, stores)
        state = _open(con, written, stores)
        if current.has_state:
            state.model_catalog = _open(con, current, False).catalog
        return state


def create_ahead(con: duckdb.DuckDBPyConnection) -> None:
    """Open transactions that each had to create the state would conflict, so it is made before the first begins."""
    with _creating, con.cursor() as side, suppress(CreatedElsewhere):
        database = _find(side, None)
        if database is not None and database.writable and not database.has_schema:
            _open(side, database, True)


def catalog_to_read(con: duckdb.DuckDBPyConnection, name: str | None) -> str | None:
    """Make a database's state readable, and return the catalog to name for it if the usual name would not do."""
    with _creating:
        database = _find(con, name)
        if database is None or (database.has_schema and not database.has_state):
            return None
        if not database.writable:
            return _open(con, database, False).catalog
        try:
            if not database.has_state:
                _open(con, database, True)
        except CreatedElsewhere:  # and not committed, so there is none to see
            return _open(con, database, False).catalog
        return database.name if name is None and _find(con, "daml") else None


@cache
def state_tables() -> frozenset[str]:
    script = _script("schema.sql", "", "") + _script("views.sql", "", "")
    return frozenset(re.findall(r'CREATE (?:TABLE|VIEW|MACRO) ""\.""\.(\w+)', script))


def _find(con: duckdb.DuckDBPyConnection, name: str | None) -> _Database | None:
    found = con.sql(f"""
        SELECT database_name, database_oid, NOT readonly AND type = 'duckdb' FROM duckdb_databases()
        WHERE lower(database_name) = lower({"current_database()" if name is None else literal(name)})
            {"" if name is None else "AND NOT internal"}
    """).fetchall()
    if not found:
        return None
    name, oid, writable = found[0]
    if _has_format(con, name):
        return _Database(name, oid, writable, True, True)
    schemas = f"FROM duckdb_schemas() WHERE database_oid = {oid} AND lower(schema_name) = 'daml'"
    return _Database(name, oid, writable, bool(con.sql(schemas).fetchall()), False)


def _has_format(con: duckdb.DuckDBPyConnection, catalog: str) -> bool:
    try:
        return con.sql(f"FROM {identifier(catalog, 'daml', 'format')}").columns == ["version"]
    except (duckdb.CatalogException, duckdb.BinderException):
        return False


def _open(con: duckdb.DuckDBPyConnection, database: _Database, stores: bool) -> State:
    if database.has_state:
        versions = con.sql(f"FROM {identifier(database.name, 'daml', 'format')}").fetchall()
        if versions != [(FORMAT,)]:
            raise DamlError(
                f"the state in {database.name} has format {', '.join(str(row[0]) for row in versions) or 'unknown'},"
                f" and this version of daml-sql reads format {FORMAT}. Upgrade daml-sql"
            )
    if not database.writable or not (stores or database.has_state):
        if not _has_format(con, database.overlay):
            _create_overlay(con, database)
        return State(con, database.overlay, "new", beneath=database.name if database.has_state else None)
    state = State(con, database.name)
    if database.has_state:
        return state
    if database.has_schema:
        raise DamlError(
            f"{database.name} already has a schema named daml that daml-sql did not make, and the state needs that"
            " name. Move its tables to another schema and drop it, or ATTACH this database from another one"
        )
    try:
        with atomic(con, lambda: True):
            state.create()
    except duckdb.TransactionException as error:
        if "conflict" not in str(error):
            raise
        raise CreatedElsewhere(
            f"another transaction is creating the state in {database.name}, or did so after this one began."
            " Roll back, and run this again once the other has ended"
        ) from error
    return state


def _create_overlay(con: duckdb.DuckDBPyConnection, database: _Database) -> None:
    """State in memory, over whatever a database that cannot be written to already holds."""
    overlay = database.overlay
    with con.cursor() as side:  # so that it outlasts the caller's transaction
        side.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {overlay} (READ_WRITE, HIDDEN true)")
        schema = _script("schema.sql", overlay, "new")
        views = [f"CREATE SCHEMA {overlay}.daml;"]
        for table in re.findall(r"CREATE TABLE \S+\.(\w+)", schema):
            old = database.has_state and table != "format"
            stored = f"FROM {identifier(database.name, 'daml', table)} UNION ALL" if old else ""
            # Not bound now, as stored assignments may be in files that are gone.
            view = f"CREATE VIEW {overlay}.daml.{table} WITH (defer_binding)"
            views.append(f"{view} AS {stored} FROM {overlay}.new.{table};")
        for sequence in _SEQUENCES if database.has_state else ():
            stored = identifier(database.name, "daml", f"{sequence}s")
            start = side.execute(f"SELECT coalesce(max({sequence}_id), 0) + 1 FROM {stored}").fetchall()[0][0]
            schema = schema.replace(f".{sequence}_ids;", f".{sequence}_ids START {start};")
        side.execute(f"BEGIN; {schema} {' '.join(views)} {_views(side, overlay)}; COMMIT")


def _views(
    con: duckdb.DuckDBPyConnection, catalog: str, name: str = "views.sql", schema: str = "daml", **parts: str
) -> str:
    text = _text(name)
    if _find(con, "daml") is not None:
        # DuckDB drops the catalog from the names in a view, and `daml.runs` is ambiguous beside a database named daml.
        text = re.sub(r"(FROM|JOIN) \$\{daml\}\.", r"\1 ", text)
    return Template(text).substitute(parts, daml=identifier(catalog, schema))


def _script(name: str, catalog: str, schema: str) -> str:
    return Template(_text(name)).substitute(daml=identifier(catalog, schema))


def _text(name: str) -> str:
    return (files("daml_sql.sql") / name).read_text(encoding="utf-8")
