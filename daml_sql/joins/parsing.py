"""Parses a query so that any part of it can be quoted as text.

SQL is never generated from the syntax tree, because that can change its meaning. The parsed text is DuckDB's own
rendering of the query, in which every operator has its parentheses, so the two parsers cannot disagree on precedence.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import duckdb
import sqlglot
from sqlglot import exp
from sqlglot.parsers.duckdb import DuckDBParser


class Unfactorisable(Exception):
    """The query cannot be counted table by table. The message says what is in the way."""


def _keeping_span(rule: Callable[..., Any]) -> Callable[..., Any]:
    def parse_and_mark(parser: DuckDBParser, *arguments: Any, **options: Any) -> Any:
        start = parser._curr.start
        node = rule(parser, *arguments, **options)
        if node is not None:
            node.meta.setdefault("span", (start, parser._prev.end + 1))
        return node

    return parse_and_mark


class _SpanParser(DuckDBParser):
    # With no known functions, no argument is reinterpreted as something other than a column.
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: DuckDBParser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST")
    }

    _parse_cte = _keeping_span(DuckDBParser._parse_cte)
    _parse_disjunction = _keeping_span(DuckDBParser._parse_disjunction)
    _parse_equality = _keeping_span(DuckDBParser._parse_equality)
    _parse_join = _keeping_span(DuckDBParser._parse_join)
    _parse_range = _keeping_span(DuckDBParser._parse_range)
    _parse_select = _keeping_span(DuckDBParser._parse_select)
    _parse_table = _keeping_span(DuckDBParser._parse_table)

    def _parse_expression(self) -> exp.Expr | None:
        # DuckDB writes a lambda in parentheses, where sqlglot does not look for one.
        is_lambda = self._prev.text == "(" and self._curr.text == "lambda"
        return self._parse_lambda() if is_lambda else super()._parse_expression()


def span(node: exp.Expr) -> tuple[int, int]:
    if isinstance(node, exp.Column):
        return node.parts[0].meta["start"], node.parts[-1].meta["end"] + 1
    if "span" not in node.meta:
        raise Unfactorisable("syntax that is not understood")
    return node.meta["span"]


@dataclass(frozen=True)
class Scope:
    """The text that nodes were parsed from, and the CTEs that they can see, outermost first."""

    text: str
    ctes: tuple[exp.CTE, ...] = ()

    def quote(self, node: exp.Expr, replacements: Iterable[tuple[tuple[int, int], str]] = ()) -> str:
        """A node's text, with some spans inside it replaced."""
        position, end = span(node)
        pieces = []
        for (start, stop), replacement in sorted(replacements):
            pieces += [self.text[position:start], replacement]
            position = stop
        return "".join([*pieces, self.text[position:end]])

    def standalone(self, query: str) -> str:
        """The query with the CTEs that it may refer to."""
        for cte in reversed(self.ctes):
            recursive = "RECURSIVE " if cte.parent and cte.parent.args.get("recursive") else ""
            query = f"WITH {recursive}{self.quote(cte)} SELECT * FROM ({query})"
        return query

    def cte(self, name: str) -> tuple[exp.CTE, Scope] | None:
        """The CTE of that name, and the scope of its body."""
        for position, cte in reversed(list(enumerate(self.ctes))):
            if cte.alias.lower() == name.lower():
                return cte, Scope(self.text, self.ctes[:position])
        return None


def parse(con: duckdb.DuckDBPyConnection, query: str) -> tuple[exp.Expr, Scope]:
    (text,) = con.execute(
        "SELECT CASE WHEN tree ->> 'error' = 'false' THEN json_deserialize_sql(tree) END"
        " FROM (SELECT json_serialize_sql(?::VARCHAR) AS tree)",
        [query],
    ).fetchall()[0]
    if text is None:
        raise Unfactorisable("a statement other than SELECT")
    try:
        (tree,) = _SpanParser(dialect="duckdb").parse(sqlglot.tokenize(text, "duckdb"), text)
    except sqlglot.errors.SqlglotError:
        raise Unfactorisable("syntax that is not understood") from None
    assert tree is not None
    return tree, Scope(text)


def bind(con: duckdb.DuckDBPyConnection, query: str) -> duckdb.DuckDBPyRelation:
    """A query's names and types. Unlike `execute`, this leaves the transaction intact when it fails."""
    try:
        return con.sql(query)
    except duckdb.Error:
        raise Unfactorisable("a part that cannot be read on its own") from None
