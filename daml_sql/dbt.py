"""The dbt-duckdb plugin. In a profile: `plugins: [{module: daml_sql.dbt}]`."""

from __future__ import annotations

from typing import Any

from dbt.adapters.duckdb.plugins import BasePlugin
from dbt.flags import get_flags
from duckdb import DuckDBPyConnection

from daml_sql.calls.dry_run import DryRun
from daml_sql.connection import Connection
from daml_sql.store.state import create_ahead


class Plugin(BasePlugin):
    def initialize(self, plugin_config: dict[str, Any]) -> None:
        self._dry_run = DryRun()

    def configure_connection(self, conn: DuckDBPyConnection) -> None:
        create_ahead(conn)

    def modify_cursor(self, cursor: Any) -> Connection:
        # `--empty` empties only what `ref` and `source` name. A call that reads files must not run either.
        return Connection(cursor, self._dry_run if getattr(get_flags(), "EMPTY", False) else None)
