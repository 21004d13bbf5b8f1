"""Chooses how a relation is counted: table by table where that is exact, and otherwise by reading it."""

from daml_sql.data.columns import Column, Columns
from daml_sql.joins.factorised import factorise
from daml_sql.joins.join import Join
from daml_sql.joins.parsing import Unfactorisable
from daml_sql.joins.streamed import stream
from daml_sql.session import Session


def open_join(session: Session, columns: Columns, label: Column, sample_size: int, seed: int) -> Join:
    try:
        return factorise(session, columns, label)
    except Unfactorisable as obstacle:
        scan = f"streamed: {obstacle}"
    return stream(session, columns, label, sample_size, seed, scan)
