"""Arranges a join's conditions as filters on tables and as the edges of a tree."""

from __future__ import annotations

from dataclasses import dataclass, field

from daml_sql.joins.flatten import FlatJoin
from daml_sql.joins.parsing import Unfactorisable
from daml_sql.joins.terms import Term


@dataclass
class Node:
    """An input table.

    A left join is an inner join to a `padded` table: it gains one row of NULLs, which pairs with every row that has
    no partner. Filters on a table that a left or as-of join matches are `late`, as they must not change the matching.
    """

    source: str
    columns: list[int]
    padded: bool = False
    late: bool = False
    filters: list[Term] = field(default_factory=list)


@dataclass
class Edge:
    left: int
    right: int
    conditions: list[Term]
    outer: bool = False
    asof: bool = False


def join_tree(join: FlatJoin) -> tuple[list[Node], list[Edge]]:
    used = {column for term in join.terms() for column in term.columns}
    nodes = [
        Node(source, sorted(position for owner, position in used if owner == table))
        for table, source in enumerate(join.tables)
    ]
    edges: dict[tuple[int, int], Edge] = {}
    for match in join.matches:
        others = {table for term in match.conditions for table in term.tables} - {match.table}
        if len(others) > 1:
            raise Unfactorisable("a condition across three tables")
        partner = others.pop() if others else 0
        edges[partner, match.table] = Edge(partner, match.table, match.conditions, match.outer, match.asof)
        nodes[match.table].padded, nodes[match.table].late = match.outer, True
    for term in join.filters:
        tables = sorted(term.tables) or [0]
        if len(tables) > 2:
            raise Unfactorisable("a condition across three tables")
        if len(tables) == 1:
            nodes[tables[0]].filters.append(term)
            continue
        edge = edges.setdefault((tables[0], tables[1]), Edge(tables[0], tables[1], []))
        if edge.outer or edge.asof:
            raise Unfactorisable("a filter across a left or as-of join")
        edge.conditions.append(term)
    return nodes, _spanning(list(edges.values()), len(nodes))


def _spanning(edges: list[Edge], tables: int) -> list[Edge]:
    """The edges, plus one with no condition for each table that is joined to the first by a cross product."""
    component = list(range(tables))
    for edge in edges:
        kept, merged = sorted([component[edge.left], component[edge.right]])
        if kept == merged:
            raise Unfactorisable("a cycle of join conditions")
        component = [kept if member == merged else member for member in component]
    return edges + [Edge(0, first, []) for first in sorted(set(component) - {0})]
