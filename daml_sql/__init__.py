"""Choose training data in DuckDB."""

from daml_sql.connection import Connection, connect, wrap
from daml_sql.errors import DamlError, DamlWarning

__all__ = ["Connection", "DamlError", "DamlWarning", "connect", "wrap"]
