"""Where the state tables are, and their creation."""

from dataclasses import dataclass
from importlib.resources import files
from string import Template

import duckdb

from daml_sql.quoting import identifier


@dataclass(frozen=True)
class State:
    con: duckdb.DuckDBPyConnection
    catalog: str

    def create(self) -> None:
        script = Template((files("daml_sql.sql") / "schema.sql").read_text())
        self.con.execute(script.substitute(daml=identifier(self.catalog, "daml")))

    def readable(self, table: str) -> str:
        """What to put after FROM to read a state table."""
        return identifier(self.catalog, "daml", table)

    def writable(self, table: str) -> str:
        """The table that takes new rows and deletions."""
        return identifier(self.catalog, "daml", table)

    def next_id(self, sequence: str) -> int:
        """A number no other call gets, for `model`, `run` or `clustering`."""
        name = identifier(self.catalog, "daml", f"{sequence}_ids")
        return self.con.execute("SELECT nextval(?)", [name]).fetchall()[0][0]
