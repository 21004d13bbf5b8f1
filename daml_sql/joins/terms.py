"""Rewrites a query's expressions over the columns of its input tables, resolving names as DuckDB does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlglot import exp

from daml_sql.joins.catalog import Catalog
from daml_sql.joins.parsing import Scope, Unfactorisable, span
from daml_sql.quoting import identifier

COMPARISONS = (exp.EQ, exp.NullSafeEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)


def column_name(table: int, position: int) -> str:
    """Input columns are renamed, so that a reference which was not rewritten fails to bind."""
    return f"daml_t{table}_c{position}"


@dataclass(frozen=True)
class Term:
    """An expression, and the input columns that it reads, as (table, position). A comparison keeps its parts."""

    sql: str
    columns: frozenset[tuple[int, int]] = frozenset()
    comparison: tuple[Term, str, Term] | None = None

    @staticmethod
    def column(table: int, position: int) -> Term:
        return Term(column_name(table, position), frozenset({(table, position)}))

    @staticmethod
    def compare(left: Term, operator: str, right: Term) -> Term:
        return Term(f"({left.sql} {operator} {right.sql})", left.columns | right.columns, (left, operator, right))

    @property
    def tables(self) -> frozenset[int]:
        return frozenset(table for table, _ in self.columns)


Columns = list[tuple[str, Term]]


@dataclass
class Names:
    """What a FROM clause offers: the columns of `*`, and those of each table alias. All names are in lower case."""

    star: Columns = field(default_factory=list)
    qualified: list[tuple[str, Columns]] = field(default_factory=list)

    def of_table(self, alias: str) -> Columns:
        return [column for name, columns in self.qualified if name == alias.lower() for column in columns]


def find(columns: Columns, name: str) -> Term | None:
    matches = [term for candidate, term in columns if candidate == name.lower()]
    if len(matches) > 1:
        raise Unfactorisable(f"the ambiguous name {name}")
    return matches[0] if matches else None


@dataclass
class Resolver:
    catalog: Catalog
    scope: Scope
    names: Names
    aliases: Columns = field(default_factory=list)

    def select_list(self, expressions: list[exp.Expr]) -> list[Term]:
        terms = []
        for node in expressions:
            if isinstance(node, exp.Star):
                terms += self._star(node, self.names.star)
            elif isinstance(node, exp.Column) and isinstance(node.this, exp.Star):
                terms += self._star(node.this, self.names.of_table(node.table))
            else:
                terms.append(self.term(node.unalias()))
                if isinstance(node, exp.Alias):
                    self.aliases.append((node.alias.lower(), terms[-1]))
        return terms

    def conjuncts(self, condition: exp.Expr) -> Iterator[Term]:
        inner = condition
        while isinstance(inner, exp.Paren):
            inner = inner.this
        if isinstance(inner, exp.And):
            yield from self.conjuncts(inner.this)
            yield from self.conjuncts(inner.expression)
        elif isinstance(inner, COMPARISONS) and not isinstance(inner.expression, exp.SubqueryPredicate):
            operator = self.scope.text[span(inner.this)[1] : span(inner.expression)[0]].strip()
            yield Term.compare(self.term(inner.this), operator, self.term(inner.expression))
        else:
            yield self.term(condition)

    def term(self, expression: exp.Expr) -> Term:
        if isinstance(expression, exp.Column):
            return self._column(expression)
        replacements, columns = [], set[tuple[int, int]]()
        for node in expression.walk(prune=lambda inner: isinstance(inner, exp.UNWRAPPED_QUERIES)):
            if isinstance(node, exp.UNWRAPPED_QUERIES):
                replacements.append((span(node), self.scope.standalone(self.scope.quote(node))))
            elif isinstance(node, exp.Window | exp.Star | exp.PositionalColumn | exp.Explode | exp.Unnest):
                raise Unfactorisable("an expression that does not work row by row")
            elif isinstance(node, exp.Anonymous) and not self.catalog.works_row_by_row(node.name):
                raise Unfactorisable(f"{node.name}() over the join")
            elif isinstance(node, exp.Column):
                term = self._column(node)
                replacements.append((span(node), term.sql))
                columns |= term.columns
        return Term(f"({self.scope.quote(expression, replacements)})", frozenset(columns))

    def _column(self, node: exp.Column) -> Term:
        first, *fields = (part.name for part in node.parts)
        if fields and (term := find(self.names.of_table(first), fields[0])):
            fields = fields[1:]
        else:
            # A table's alias, which stands for a struct of its row, outranks an alias in the select list.
            term = find(self.names.star, first) or find([] if self.names.of_table(first) else self.aliases, first)
        if term is None:
            raise Unfactorisable(f"the name {first}, which is not a column")
        return Term(f"(({term.sql}).{identifier(*fields)})", term.columns) if fields else term

    def _star(self, star: exp.Star, columns: Columns) -> list[Term]:
        excluded = star.args.get("except_") or []
        if any(column.table for column in excluded):
            raise Unfactorisable("EXCLUDE with a table name")
        dropped = {column.name.lower() for column in excluded}
        replaced = {alias.alias.lower(): self.term(alias.this) for alias in star.args.get("replace") or []}
        return [replaced.get(name, term) for name, term in columns if name not in dropped]
