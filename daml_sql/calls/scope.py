"""The common table expressions that an argument reads, so that it can run apart from its statement."""

from __future__ import annotations

from dataclasses import dataclass

from daml_sql.calls.tokens import WRITES, Token, Tokens, names_in
from daml_sql.errors import DamlError


@dataclass(frozen=True)
class Cte:
    name: str
    start: int
    body: int  # the position of its opening bracket
    stop: int
    recursive: bool


def needed_ctes(tokens: Tokens, position: int, names: set[str]) -> list[list[Cte]]:
    """The CTEs in scope at a position that these names lead to, grouped by WITH clause, the innermost first."""
    wanted = {name.lower() for name in names}
    clauses = []
    for start in _with_clauses_around(tokens, position):
        needed: list[Cte] = []
        for cte in reversed(_read_with_clause(tokens, start)):
            if cte.name not in wanted or cte.start > position:
                continue
            if cte.stop > position:
                if cte.recursive:
                    raise DamlError(f"it reads the recursive CTE {cte.name} that it is part of. Call it outside")
                continue
            if tokens.word(cte.body + 1) in WRITES:
                raise DamlError(f"it reads the CTE {cte.name}, which writes. Run that as a statement of its own first")
            needed.insert(0, cte)
            wanted.discard(cte.name)
            wanted |= {name.lower() for name in _names_read(tokens, cte)}
        if needed:
            clauses.append(needed)
    return clauses


def _names_read(tokens: Tokens, cte: Cte) -> set[str]:
    return names_in(tokens.between(cte.body, cte.stop))


def _with_clauses_around(tokens: Tokens, position: int) -> list[int]:
    starts = []
    while position > 0:
        position -= 1
        token = tokens[position]
        if 0 <= token.partner < position:
            position = token.partner
        elif token.word == "with":
            starts.append(position)
    return starts


def _read_with_clause(tokens: Tokens, position: int) -> list[Cte]:
    """Empty where the word starts something else, such as WITH TIME ZONE."""
    recursive = tokens.word(position + 1) == "recursive"
    position += 1 + recursive
    ctes = []
    while position < len(tokens):
        start = position
        position = _past_brackets(tokens, position + 1)
        if tokens.reads(position, "using", "key"):
            position = _past_brackets(tokens, position + 2)
        if tokens.word(position) != "as":
            break
        while tokens.word(position) in ("as", "not", "materialized"):
            position += 1
        if tokens.word(position) != "(":
            break
        stop = _past_brackets(tokens, position)
        ctes.append(Cte(tokens[start].name.lower(), start, position, stop, recursive))
        if tokens.word(stop) != ",":
            break
        position = stop + 1
    return ctes


def _past_brackets(tokens: Tokens, position: int) -> int:
    return tokens[position].partner + 1 if tokens.word(position) == "(" else position


def with_ctes(tokens: Tokens, position: int, query: list[Token]) -> list[Token]:
    """The query, preceded by the CTEs it needs."""
    for clause in needed_ctes(tokens, position, names_in(query)):
        if query[0].word == "with":
            query = [*Tokens("SELECT * FROM ("), *query, *Tokens(")")]
        head = list(Tokens("WITH RECURSIVE " if clause[0].recursive else "WITH "))
        for cte in clause:
            head += [*tokens.between(cte.start, cte.stop - 1), *Tokens(") " if cte is clause[-1] else "), ")]
        query = head + query
    return query
