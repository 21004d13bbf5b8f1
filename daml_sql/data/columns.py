"""A relation's columns, found by name in any letter case, and the kind of value each holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from duckdb.sqltypes import BOOLEAN, VARCHAR, DuckDBPyType

from daml_sql.data.files import with_filename
from daml_sql.errors import DamlError
from daml_sql.quoting import identifier, literal
from daml_sql.session import Relation, Session

Kind = Literal["number", "text", "time", "duration", "numbers", "texts", "blob", "null", "other"]

INTEGERS = {"tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger"}
TRUTH = dict.fromkeys(("yes", "y", "true", "t"), True) | dict.fromkeys(("no", "n", "false", "f"), False)
WIDE_INTEGERS = {"ubigint", "hugeint", "uhugeint", "bignum"}


@dataclass(frozen=True)
class Column:
    name: str
    type: DuckDBPyType
    sql: str

    @property
    def is_integer(self) -> bool:
        return self.type.id in INTEGERS | WIDE_INTEGERS

    @property
    def depth(self) -> int:
        """How many lists deep the values lie."""
        return str(self.type).rpartition(")")[2].count("[")

    @property
    def element(self) -> DuckDBPyType:
        element = self.type
        while element.id in ("list", "array"):
            element = dict(element.children)["child"]  # type: ignore[assignment]
        return element

    @property
    def kind(self) -> Kind:
        """Columns of one kind can stand in for each other."""
        kind = _scalar_kind(self.element.id)
        if not self.depth:
            return kind
        return "numbers" if kind == "number" else "texts" if kind == "text" and self.depth == 1 else "other"

    def plain(self, single: bool = False) -> str:
        """SQL for the values in the one type that their kind shares. `single` rounds numbers to FLOAT."""
        number = "FLOAT" if single else "DOUBLE"
        if self.kind == "number":
            return f"TRY_CAST({self.sql} AS {number})"
        if self.kind == "numbers":
            nested = f"TRY_CAST({self.sql} AS {number}{'[]' * self.depth})"
            return "flatten(" * (self.depth - 1) + nested + ")" * (self.depth - 1)
        if self.kind in ("time", "duration"):
            return f"epoch({self.sql})"
        return self.sql if self.kind == "blob" else f"{self.sql}::VARCHAR{'[]' if self.kind == 'texts' else ''}"


def _scalar_kind(type_id: str) -> Kind:
    if type_id in INTEGERS | WIDE_INTEGERS | {"float", "double", "decimal", "boolean"}:
        return "number"
    if type_id in ("varchar", "enum", "uuid", "bit"):
        return "text"
    if type_id == "date" or type_id.startswith("timestamp"):
        return "time"
    if type_id == "interval" or type_id.startswith("time"):
        return "duration"
    return "blob" if type_id == "blob" else "null" if type_id == "null" else "other"


class Columns:
    def __init__(self, session: Session, relation: Relation) -> None:
        bound = session.con.sql(f"SELECT * FROM {relation}")
        self.relation, self._con = relation, session.con
        named = zip(bound.columns, bound.types, strict=True)
        self._by_name = {name.lower(): Column(name, type, identifier(name)) for name, type in named}

    def __iter__(self) -> Iterator[Column]:
        return iter(self._by_name.values())

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._by_name

    def __getitem__(self, name: str) -> Column:
        return self._by_name[name.lower()]

    def require(self, name: str, role: str) -> Column:
        if name not in self:
            raise DamlError(f"{role}: {self.relation.argument} has no column {name!r}; {self.listing()}")
        return self[name]

    def listing(self) -> str:
        """For an error message."""
        names = [repr(column.name) for column in self]
        shown = ", ".join(names[:30]) + (f" and {len(names) - 30} more" if len(names) > 30 else "")
        misread = "read_csv" in self.relation.sql and (len(names) == 1 or "column1" in self or "column01" in self)
        advice = (
            ". The file has a title above its header, or lines of uneven length: see read_csv's skip and null_padding"
        )
        return f"its columns are {shown}{advice if misread else ''}"

    def matching(self, name: str, kind: str, trained_type: str, levels: Sequence[str | None] = ()) -> Column | None:
        """The column that stands for a training column, or None where it is absent or holds only NULLs of another type.

        Readers differ on whether yes and no are text or booleans, so each stands for the other. `levels` are the
        training column's spellings.
        """
        if name not in self or self[name].kind == "null":
            return None
        column = self[name]
        if column.kind == kind:
            return column
        spelt = {TRUTH.get(level.strip().lower()): literal(level) for level in levels if level is not None}
        if column.type.id == "boolean" and set(spelt) == {True, False}:
            return Column(
                column.name,
                VARCHAR,
                f"CASE {column.sql} WHEN true THEN {spelt[True]} WHEN false THEN {spelt[False]} END",
            )
        as_truth = trained_type == "BOOLEAN" and column.kind == "text"
        truth = f"TRY_CAST(trim({column.sql}::VARCHAR) AS BOOLEAN)" if as_truth else "NULL"
        odd = f"SELECT 1 FROM {self.relation} WHERE {column.sql} IS NOT NULL AND {truth} IS NULL LIMIT 1"
        if not self._con.sql(odd).fetchall():
            return Column(column.name, BOOLEAN, truth) if as_truth else None
        hint = ""
        if "text" in (kind, column.kind):
            hint = " If it comes from a CSV file, set read_csv's decimal_separator, nullstr, dateformat or types."
        elif {kind, column.kind} == {"time", "number"}:
            hint = " A spreadsheet's serial number n is the date DATE '1899-12-30' + n::INTEGER."
        raise DamlError(
            f"column {name!r} is {column.type} in {self.relation.argument} but {trained_type} in train; "
            f"cast one to the other.{self._file_at_fault(column, trained_type)}{hint}"
        )

    def _file_at_fault(self, column: Column, trained_type: str) -> str:
        """For an error message. One odd value in one file makes the column text in all of them."""
        query = with_filename(self._con, self.relation.sql)
        if column.kind != "text" or (query == self.relation.sql and "filename" not in self):
            return ""
        unfit = f"{column.sql} IS NOT NULL AND TRY_CAST({column.sql} AS {self._con.sqltype(trained_type)}) IS NULL"
        found = self._con.sql(f"SELECT filename, {column.sql} FROM ({query}\n) WHERE {unfit} LIMIT 1").fetchall()
        return "".join(f" In {file} it holds {value!r:.80}." for file, value in found)

    def without(self, *names: str) -> str:
        """A select list of all columns but the named ones, which a result is about to add."""
        return ", ".join(column.sql for column in self if column.name.lower() not in names)


def is_empty(session: Session, relation: Relation) -> bool:
    return not session.con.sql(f"SELECT 1 FROM {relation} LIMIT 1").fetchall()
