"""Reduces a query to input tables, conditions and output columns, looking through subqueries, CTEs and views."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import duckdb
from sqlglot import exp

from daml_sql.joins.catalog import Catalog
from daml_sql.joins.parsing import Scope, Unfactorisable, bind, parse, span
from daml_sql.joins.terms import Columns, Names, Resolver, Term, column_name, find

PLAIN_CLAUSES = {"expressions", "from_", "joins", "where", "with_", "order"}


@dataclass(frozen=True)
class Match:
    """A left or as-of join: its condition decides a table's partners before any filter applies."""

    table: int
    conditions: list[Term]
    outer: bool
    asof: bool


@dataclass
class FlatJoin:
    tables: list[str] = field(default_factory=list)
    filters: list[Term] = field(default_factory=list)
    matches: list[Match] = field(default_factory=list)
    columns: list[Term] = field(default_factory=list)

    def terms(self) -> list[Term]:
        return [*self.columns, *self.filters, *(term for match in self.matches for term in match.conditions)]


def flatten(con: duckdb.DuckDBPyConnection, query: str) -> FlatJoin:
    tree, scope = parse(con, query)
    flattener = _Flattener(con, Catalog(con), FlatJoin())
    join = flattener.join
    join.columns = flattener.select(tree, scope)
    if len(join.tables) == 1:
        raise Unfactorisable(flattener.obstacle)
    if not flattener.catalog.is_repeatable(query):
        raise Unfactorisable("a sample or a volatile function")
    terms = ", ".join(term.sql for term in join.terms())
    rewritten = bind(con, f"SELECT {terms} FROM {', '.join(join.tables)}")
    if rewritten.types[: len(join.columns)] != bind(con, query).types or len(rewritten.types) != len(join.terms()):
        raise Unfactorisable("columns that change when read table by table")
    return join


@dataclass
class _Flattener:
    con: duckdb.DuckDBPyConnection
    catalog: Catalog
    join: FlatJoin
    obstacle: str = "a single table"

    def select(self, query: exp.Expr, scope: Scope) -> list[Term]:
        if not isinstance(query, exp.Select) or not query.args.get("from_"):
            raise Unfactorisable("a query that is not a plain SELECT")
        if clauses := {clause for clause, value in query.args.items() if value} - PLAIN_CLAUSES:
            raise Unfactorisable(f"a {min(clauses).upper()} clause")
        scope = Scope(scope.text, (*scope.ctes, *query.ctes))
        names = self._joined(self._source(query.args["from_"].this, scope), query, scope)
        resolver = Resolver(self.catalog, scope, names)
        columns = resolver.select_list(query.expressions)
        if where := query.args.get("where"):
            self.join.filters += resolver.conjuncts(where.this)
        return columns

    def _joined(self, left: Names, holder: exp.Expr, scope: Scope) -> Names:
        for join in holder.args.get("joins") or []:
            if join.side not in ("", "LEFT") or join.kind not in ("", "INNER", "CROSS") or join.method == "POSITIONAL":
                raise Unfactorisable(f"a {' '.join(filter(None, [join.method, join.side, join.kind]))} join")
            outer, asof = join.side == "LEFT", join.method == "ASOF"
            right = self._table(join.this, scope, whole=True) if outer or asof else self._source(join.this, scope)
            shared = [name.name.lower() for name in join.args.get("using") or []]
            if join.method == "NATURAL":
                shared = [name for name, _ in right.star if find(left.star, name)]
            conditions = [
                Term.compare(
                    _only(left.star, name), ">=" if asof and name == shared[-1] else "=", _only(right.star, name)
                )
                for name in shared
            ]
            kept = [(name, term) for name, term in right.star if name not in shared]
            left = Names(left.star + kept, left.qualified + right.qualified)
            if on := join.args.get("on"):
                conditions += Resolver(self.catalog, scope, left).conjuncts(on)
            if outer or asof:
                self.join.matches.append(Match(len(self.join.tables) - 1, conditions, outer, asof))
            else:
                self.join.filters += conditions
        return left

    def _source(self, source: exp.Expr, scope: Scope) -> Names:
        names = self._source(source.this, scope) if _is_nested_join(source) else self._table(source, scope, whole=False)
        return self._joined(names, source, scope)

    def _table(self, source: exp.Expr, scope: Scope, whole: bool) -> Names:
        """One item of a FROM clause. It is opened if it hides a join, and otherwise left to DuckDB as an input."""
        start, stop = span(source)
        if joins := source.args.get("joins"):
            stop = span(joins[0])[0]
        if whole and (joins or _is_nested_join(source)):
            raise Unfactorisable("a left or as-of join to several tables")
        query = scope.standalone(f"SELECT * FROM {scope.text[start:stop]}")
        names = [name.lower() for name in bind(self.con, query).columns]
        terms = None if whole else self._open(source, scope, len(names))
        if terms is None:
            table = len(self.join.tables)
            renamed = ", ".join(column_name(table, position) for position in range(len(names)))
            self.join.tables.append(f"({query}) AS daml_t{table}({renamed})")
            terms = [Term.column(table, position) for position in range(len(names))]
        columns = list(zip(names, terms, strict=True))
        return Names(columns, [(source.alias_or_name.lower(), columns)])

    def _open(self, source: exp.Expr, scope: Scope, width: int) -> list[Term] | None:
        parts: list[list[Any]] = [self.join.tables, self.join.filters, self.join.matches]
        sizes = [len(part) for part in parts]
        try:
            behind = self._behind(source, scope)
            terms = self.select(*behind) if behind else []
            if len(self.join.tables) - sizes[0] > 1 and len(terms) == width:
                return [_typed(self.con, term) for term in terms]
        except Unfactorisable as obstacle:
            self.obstacle = str(obstacle)
        for part, size in zip(parts, sizes, strict=True):
            del part[size:]
        return None

    def _behind(self, source: exp.Expr, scope: Scope) -> tuple[exp.Expr, Scope] | None:
        if any(value for name, value in source.args.items() if name not in ("this", "db", "catalog", "alias", "joins")):
            return None
        if isinstance(source, exp.Subquery):
            return source.this, scope
        if not isinstance(source, exp.Table) or not isinstance(source.this, exp.Identifier):
            return None
        if not source.db and (found := scope.cte(source.name)):
            return found[0].this, found[1]
        return self.catalog.view(source)


def _is_nested_join(source: exp.Expr) -> bool:
    """Joins in parentheses, as opposed to a subquery."""
    inner = source.this if isinstance(source, exp.Subquery) else None
    return (
        not source.alias and inner is not None and not isinstance(inner, exp.Select) and bool(inner.args.get("joins"))
    )


def _only(columns: Columns, name: str) -> Term:
    if (term := find(columns, name)) is None:
        raise Unfactorisable(f"the name {name}, which is not a column")
    return term


def _typed(con: duckdb.DuckDBPyConnection, term: Term) -> Term:
    """A literal adapts its type to what it meets, which it no longer does once it is a subquery's column."""
    return term if term.columns else Term(f"CAST({term.sql} AS {bind(con, f'SELECT {term.sql}').types[0]})")
