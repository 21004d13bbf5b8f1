"""Counts and samples any relation by reading it once, in bounded memory."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from daml_sql.data.columns import Column, Columns
from daml_sql.data.labels import is_labelled
from daml_sql.joins.counts import Counts
from daml_sql.joins.inputs import Input, content_hash
from daml_sql.joins.join import Join
from daml_sql.joins.reservoir import Reservoir
from daml_sql.joins.terms import Term, column_name
from daml_sql.rows import Array
from daml_sql.session import Session

# Arrow has no type that holds every value of these, so they travel as text.
LOSSY_IN_ARROW = re.compile(r"\b(U?HUGEINT|TIME WITH TIME ZONE|BIT|BIGNUM|INTERVAL|VARIANT)\b")


def stream(session: Session, columns: Columns, label: Column, size: int, seed: int, scan: str) -> Join:
    """Keeps enough rows for samples of up to `size`."""
    size += size // 4
    names = [column_name(0, position) for position, _ in enumerate(columns)]
    carried = [
        f"{column.sql}::VARCHAR" if LOSSY_IN_ARROW.search(str(column.type)) else column.sql for column in columns
    ]
    query = (
        f"SELECT {', '.join(f'{sql} AS {name}' for sql, name in zip(carried, names, strict=True))},"
        f" hash(xor({content_hash(columns)}, hash({seed} + 1))) AS daml_hash,"
        f" {content_hash([label])} AS daml_stratum, {is_labelled(label)} AS daml_labelled"
        f" FROM {columns.relation}"
    )
    kept, unlabelled = _read(session, query, names, size, None)
    if (boost := kept.needed_boost()) is not None:
        kept, unlabelled = _read(session, query, names, size, boost)

    ids = np.arange(len(kept.rows))
    view = session.temp_view(kept.rows.append_column("daml_id", pa.array(ids)))
    terms = [
        Term(f"CAST({name} AS {column.type})", Term.column(0, position).columns)
        for position, (name, column) in enumerate(zip(names, columns, strict=True))
    ]
    values, stratum = np.unique(kept.strata, return_inverse=True)
    stratum_rows = [kept.stratum_rows[value] for value in values.tolist()]
    counts = Counts([kept.weights()], [], 0)
    return Join(
        session, columns, terms, [Input(view, ids)], counts, counts.weight, stratum, stratum_rows, unlabelled, scan
    )


def _read(session: Session, query: str, names: list[str], size: int, boost: Array | None) -> tuple[Reservoir, int]:
    unlabelled = 0
    with session.con.sql(query).to_arrow_reader(size) as batches:
        kept = Reservoir(size, pa.schema([batches.schema.field(name) for name in names]), boost)
        for batch in batches:
            session.progress("Reading the rows", kept.stratum_rows.total() + unlabelled)
            unlabelled += batch["daml_labelled"].false_count
            rows = batch.filter(batch["daml_labelled"]) if batch["daml_labelled"].false_count else batch
            kept.add(rows.select(names), rows["daml_hash"].to_numpy(), rows["daml_stratum"].to_numpy())
    return kept, unlabelled
