"""What the names in a query stand for: views, macros, and functions that do not work row by row."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import duckdb
import sqlglot
from sqlglot import TokenType, exp

from daml_sql.joins.parsing import Scope, Unfactorisable, parse

WORD = re.compile(r"\w+")
CALL = re.compile(r'(\w+)"?\s*\(')
SAMPLE = re.compile(r"\b(using\s+sample|tablesample)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    database: str
    schema: str
    name: str
    view: str | None

    def answers_to(self, table: exp.Table) -> bool:
        catalog, schema = table.catalog.lower(), table.db.lower()
        if catalog:
            return (self.database, self.schema, self.name) == (catalog, schema, table.name.lower())
        return self.name == table.name.lower() and schema in ("", self.database, self.schema)


class Catalog:
    def __init__(self, con: duckdb.DuckDBPyConnection) -> None:
        self.con = con
        entries = con.execute(
            """SELECT lower(database_name), lower(schema_name), lower(view_name), sql
               FROM duckdb_views() WHERE NOT internal
               UNION ALL
               SELECT lower(database_name), lower(schema_name), lower(table_name), NULL FROM duckdb_tables()"""
        ).fetchall()
        self.entries = [Entry(*entry) for entry in entries]
        functions = con.execute(
            "SELECT DISTINCT lower(function_name), function_type, stability, macro_definition FROM duckdb_functions()"
            " WHERE function_type IN ('aggregate', 'macro', 'table_macro') OR stability = 'VOLATILE'"
        ).fetchall()
        self.macros = [(name, body) for name, _, _, body in functions if body]
        self.volatile = {name for name, _, stability, _ in functions if stability == "VOLATILE"} - {"error"}
        self.across_rows = {name for name, kind, _, _ in functions if kind == "aggregate"} | {"unnest", "unlist"}

    def is_repeatable(self, query: str) -> bool:
        """False if two readings may give different rows. Names are matched loosely, which errs towards False."""
        definitions = self.macros + [(entry.name, entry.view) for entry in self.entries if entry.view]
        return not any(SAMPLE.search(text) or _calls(text) & self.volatile for text in _reached(query, definitions))

    def works_row_by_row(self, function: str) -> bool:
        return not any(_calls(text) & self.across_rows for text in _reached(f"{function}(", self.macros))

    def view(self, table: exp.Table) -> tuple[exp.Expr, Scope] | None:
        """The query behind a name, if that is a view and no search path is needed to tell what it reads."""
        matches = self._matches(table)
        if len(matches) != 1 or not matches[0].view:
            return None
        definition = matches[0].view
        keyword = next(token for token in sqlglot.tokenize(definition, "duckdb") if token.token_type == TokenType.ALIAS)
        query, scope = parse(self.con, definition[keyword.end + 1 :])
        if any(len(self._matches(inner)) > 1 for inner in query.find_all(exp.Table)):
            raise Unfactorisable("a view over tables whose names are not unique")
        return query, scope

    def _matches(self, table: exp.Table) -> list[Entry]:
        return [entry for entry in self.entries if entry.answers_to(table)]


def _calls(text: str) -> set[str]:
    return set(CALL.findall(text.lower()))


def _reached(text: str, definitions: list[tuple[str, str]]) -> Iterator[str]:
    """The text, and every definition that it names, directly or through another."""
    waiting, unseen = [text], [(set(WORD.findall(name)), body) for name, body in definitions]
    while waiting:
        text = waiting.pop()
        yield text
        words = set(WORD.findall(text.lower()))
        waiting += [body for name, body in unseen if name and name <= words]
        unseen = [(name, body) for name, body in unseen if not name <= words]
