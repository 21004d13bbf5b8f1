"""Choose training data in DuckDB."""

from daml_sql.errors import DamlError, DamlWarning

__all__ = ["DamlError", "DamlWarning"]
