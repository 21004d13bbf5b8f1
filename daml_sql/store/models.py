"""Stored models. They are data only: JSON, NumPy arrays without pickle, and Arrow streams."""

from __future__ import annotations

import hashlib
import io
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from daml_sql.data.columns import Columns
from daml_sql.errors import DamlError
from daml_sql.quoting import identifier
from daml_sql.rows import Array
from daml_sql.session import Relation, Session
from daml_sql.store.append import append_one

PARTS = ("settings", "encoding", "weights", "train", "validation")


@dataclass(frozen=True)
class StoredModel:
    """The latest version of a named model. Each part is read, and checked, when it is asked for."""

    session: Session
    model_id: int
    name: str
    version: int

    def settings(self) -> dict[str, Any]:
        return json.loads(self._read("settings"))

    def encoding(self) -> str:
        return self._read("encoding").decode()

    def weights(self) -> dict[str, Array]:
        return dict(np.load(io.BytesIO(self._read("weights")), allow_pickle=False))

    def rows(self, part: str) -> Relation | None:
        """The model's copy of its `train` or `validation` rows, in their own types."""
        if not (stream := self._read(part)):
            return None
        table = pa.ipc.open_stream(stream).read_all()
        types = json.loads(table.schema.metadata[b"types"])
        casts = ", ".join(
            f"{identifier(name)}::{self.session.con.sqltype(type)} AS {identifier(name)}"
            for name, type in types.items()
        )
        return Relation(f"SELECT {casts} FROM {self.session.temp_view(table)}", part)

    def _read(self, part: str) -> bytes:
        table = self.session.state.readable("model_data")
        found = self.session.con.sql(f"SELECT {part}, checksum FROM {table} WHERE model_id = {self.model_id:d}")
        for value, checksums in found.fetchall():
            content = value.encode() if isinstance(value, str) else value or b""
            if f"{part}:{_checksum(content)}" in (checksums or "").split():
                return content
        raise DamlError(
            f"model {self.name!r} version {self.version} is corrupt: its stored {part} is missing or was changed. "
            "Create it again with daml_create_model"
        )


def find_model(session: Session, name: str) -> StoredModel | None:
    found = session.con.execute(
        f"SELECT model_id, name, version FROM {session.state.readable('models')}"
        " WHERE lower(name) = lower(?) ORDER BY version DESC, model_id DESC LIMIT 1",
        [name],
    ).fetchall()
    return StoredModel(session, *found[0]) if found else None


def model_names(session: Session) -> list[str]:
    query = f"SELECT DISTINCT name FROM {session.state.readable('models')} ORDER BY name LIMIT 20"
    return [name for (name,) in session.con.sql(query).fetchall()]


def save_model(
    session: Session,
    summary: dict[str, Any],
    settings: dict[str, Any],
    encoding: str,
    weights: dict[str, Array],
    train: Columns,
    validation: Columns | None,
) -> int:
    """Store the next version of the model that `summary` names, and return its number."""
    latest = find_model(session, summary["name"])
    version, model_id = latest.version + 1 if latest else 1, session.state.next_id("model")
    arrays = io.BytesIO()
    np.savez_compressed(arrays, allow_pickle=False, **weights)
    contents = (json.dumps(settings), encoding, arrays.getvalue(), _copy(session, train), _copy(session, validation))
    data: dict[str, Any] = dict(zip(PARTS, contents, strict=True))
    checksum = " ".join(
        f"{part}:{_checksum(content.encode() if isinstance(content, str) else content)}"
        for part, content in data.items()
    )
    append_one(session, "models", summary | {"model_id": model_id, "version": version, "created_at": datetime.now(UTC)})
    append_one(session, "model_data", data | {"model_id": model_id, "checksum": checksum})
    return version


def drop_model(session: Session, name: str) -> int:
    """Delete every version, and return how many there were."""
    models, data = (session.state.writable(table) for table in ("models", "model_data"))
    named = "WHERE lower(name) = lower(?)"
    session.con.execute(f"DELETE FROM {data} WHERE model_id IN (SELECT model_id FROM {models} {named})", [name])
    [(versions,)] = session.con.execute(f"DELETE FROM {models} {named}", [name]).fetchall()
    return versions


def _copy(session: Session, table: Columns | None) -> bytes:
    """Every column that a later call could use as a feature, label or key."""
    if table is None:
        return b""
    kept = [column for column in table if column.kind not in ("other", "null")]
    # Arrow has no type that holds these whole.
    as_text = {"hugeint", "uhugeint", "bignum", "bit", "enum", "time with time zone"}
    select = ", ".join(
        f"{column.sql}::VARCHAR AS {column.sql}" if column.element.id in as_text else column.sql for column in kept
    )
    rows = session.con.sql(f"SELECT {select} FROM {table.relation}").to_arrow_table()
    rows = rows.replace_schema_metadata({"types": json.dumps({column.name: str(column.type) for column in kept})})
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
        stream.write_table(rows)
    return sink.getvalue()


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
