"""Streams rows out of DuckDB and back in fixed memory."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from daml_sql.session import Session


def read_batches(session: Session, query: str, rows: int) -> pa.RecordBatchReader:
    """The connection can do nothing else until the batches are read, or the call ends."""
    return session.cleanup.enter_context(session.con.sql(query).to_arrow_reader(rows))


def spool(session: Session, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> str:
    """A view of the batches that can be read once, in order."""
    return session.temp_view(set_aside(session.cleanup, schema, batches))


def set_aside(cleanup: ExitStack, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatchReader:
    """A connection cannot write while it streams a result, so the batches wait in a temporary file."""
    path = str(Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="daml-"))) / "spool.arrows")
    with pa.OSFile(path, "wb") as sink, pa.ipc.new_stream(sink, schema) as stream:
        for batch in batches:
            stream.write_batch(batch)
    return pa.ipc.open_stream(cleanup.enter_context(pa.OSFile(path)))
