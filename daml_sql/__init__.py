"""Choose training data in DuckDB."""

import os

from daml_sql.connection import Connection, connect, wrap
from daml_sql.errors import DamlError, DamlWarning

__all__ = ["Connection", "DamlError", "DamlWarning", "connect", "wrap"]

# Imported from a clone, `udfs` and `sql` lie beside the package and not inside it.
if not os.path.isdir(os.path.join(__path__[0], "udfs")):
    __path__.append(os.path.dirname(__path__[0]))
