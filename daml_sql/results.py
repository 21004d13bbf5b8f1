"""Results with fixed columns, as queries."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from daml_sql.session import Session


def no_rows(columns: Mapping[str, str]) -> str:
    """`columns` maps each name to its SQL type."""
    return "SELECT " + ", ".join(f'NULL::{type} AS "{name}"' for name, type in columns.items()) + " WHERE false"


def result(session: Session, columns: Mapping[str, str], rows: Sequence[Mapping[str, Any]]) -> str:
    view = session.temp_view(pa.table({name: [row[name] for row in rows] for name in columns}))
    return "SELECT " + ", ".join(f'"{name}"::{type} AS "{name}"' for name, type in columns.items()) + f" FROM {view}"
