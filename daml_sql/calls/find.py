"""Finds the calls in a statement."""

from __future__ import annotations

from dataclasses import dataclass, replace

from daml_sql.calls.tokens import CLOSING, OPENING, QUERY_STARTS, WRITES, Tokens
from daml_sql.functions import FUNCTIONS

SCORE = "daml_score"

# Each of these ends a FROM clause. All are reserved, so none can be a table's alias.
_CLAUSES = frozenset(
    "select where group having order limit offset qualify window union except intersect returning".split()  # noqa: SIM905
)
_NAMING = (":=", "=>", "=")
_FROM_AS_AN_ARGUMENT = ("extract", "substring", "trim", "overlay")


@dataclass(frozen=True)
class Argument:
    name: str | None
    start: int
    stop: int


@dataclass(frozen=True)
class Call:
    name: str
    start: int
    stop: int
    depth: int  # how many calls it is an argument of
    described: bool  # only its columns are wanted
    in_select_list: bool
    arguments: tuple[Argument, ...]


@dataclass
class _Level:
    """What is known inside one pair of brackets."""

    clause: str
    described: bool = False
    depth: int = 0


def find_calls(tokens: Tokens) -> list[Call]:
    """The calls, in an order that puts each after those it could read."""
    calls: dict[int, Call] = {}
    levels = [_Level("", _is_explained(tokens) or _ends_with_no_rows(tokens, len(tokens)))]
    for position, token in enumerate(tokens):
        level = levels[-1]
        if token.word in OPENING:
            levels.append(_enter(tokens, position, level, calls.get(position - 1)))
        elif token.word in CLOSING:
            levels = levels[:-1] or levels
        elif _is_call(tokens, position, level):
            stop = tokens[position + 1].partner + 1
            arguments = _split_arguments(tokens, position + 2, stop - 1)
            name, selected = token.name.lower(), level.clause == "select"
            calls[position] = Call(name, position, stop, level.depth, level.described, selected, arguments)
        else:
            level.clause = _clause_after(tokens, position, level.clause)
    return sorted(calls.values(), key=lambda call: call.stop)


def _enter(tokens: Tokens, position: int, outer: _Level, call: Call | None) -> _Level:
    if call is not None:
        return replace(outer, clause="" if call.name == SCORE else "arguments", depth=outer.depth + 1)
    first = tokens.word(position + 1)
    # A CTE that writes runs even when the query around it returns nothing.
    inherited = _is_explained(tokens) if first in WRITES else outer.described
    described = inherited or first in ("describe", "show") or _ends_with_no_rows(tokens, tokens[position].partner)
    if tokens.word(position - 1) in _FROM_AS_AN_ARGUMENT:
        clause = "expression"
    elif tokens.word(position) == "(" and _table_may_start(tokens, position, outer) and not _is_row(tokens, position):
        clause = "from"
    else:
        clause = ""
    return _Level(clause, described, outer.depth)


def _is_row(tokens: Tokens, position: int) -> bool:
    """Whether the bracket opens a row of a VALUES list."""
    while tokens.reads(position - 2, ")", ",") and tokens[position - 2].partner >= 0:
        position = tokens[position - 2].partner
    return tokens.word(position - 1) == "values"


def _clause_after(tokens: Tokens, position: int, clause: str) -> str:
    word, previous = tokens.word(position), tokens.word(position - 1)
    is_alias = previous == "as" and word not in QUERY_STARTS
    if is_alias or clause in ("expression", "arguments"):
        return clause
    if word == "from":
        is_comparison = previous == "distinct" and tokens.word(position - 2) in ("is", "not")
        return clause if is_comparison else "from"
    if word == "join":
        return "from"
    if word in ("pivot", "unpivot") and (clause != "from" or previous == "("):
        return "pivot"
    if word == "using" and clause == "merge":
        return "from"
    if word == "into" and previous == "merge":
        return "merge"
    if word in ("with", "values") and previous in ("(", "describe", "summarize", "show"):
        return word
    if word == "group" and previous == "within":
        return clause
    if word == "set" and previous == "update":
        return word
    return word if word in _CLAUSES else clause


def _table_may_start(tokens: Tokens, position: int, level: _Level) -> bool:
    previous = tokens.word(position - 1)
    if level.clause == "arguments":
        return previous in ("(", ",", *_NAMING)
    if level.clause == "pivot":
        return previous in ("pivot", "unpivot", ":")
    if previous == "from" and tokens.word(position - 2) == "distinct":
        return level.clause == "from" and tokens.word(position - 3) not in ("is", "not")
    return level.clause == "from" and previous in ("from", "join", "lateral", "using", ",", "(", ":")


def _is_call(tokens: Tokens, position: int, level: _Level) -> bool:
    token, previous = tokens[position], tokens.word(position - 1)
    if not token.is_name or tokens.word(position + 1) != "(" or previous == ".":
        return False
    if token.name.lower() == SCORE:
        return not _is_a_definition(tokens, position, level)
    called = previous == "call" and (position == 1 or tokens.word(0) in ("explain", "prepare"))
    return token.name.lower() in FUNCTIONS and (called or _table_may_start(tokens, position, level))


def _is_a_definition(tokens: Tokens, position: int, level: _Level) -> bool:
    """Whether a name and its brackets are a table, an alias or a CTE with its columns, rather than an expression."""
    previous, after = tokens.word(position - 1), tokens[position + 1].partner + 1
    if previous in ("macro", "function", "table", "view", "into", "exists", "references", "copy"):
        return True
    is_alias = level.clause == "from" and (previous in ("as", ")") or tokens[position - 1].kind == "name")
    return is_alias or (tokens.word(after) == "as" and tokens.word(after + 1) in ("(", "not", "materialized"))


def _split_arguments(tokens: Tokens, start: int, stop: int) -> tuple[Argument, ...]:
    arguments = []
    position = start
    while start < stop:
        while position < stop and tokens.word(position) != ",":
            position = tokens[position].partner + 1 if tokens.word(position) in OPENING else position + 1
        named = tokens[start].is_name and tokens.word(start + 1) in _NAMING
        arguments.append(Argument(tokens[start].name.lower() if named else None, start + 2 * named, position))
        start = position = position + 1
    return tuple(arguments)


def _is_explained(tokens: Tokens) -> bool:
    """EXPLAIN ANALYZE is not: DuckDB runs that statement, writes included, so it must get the real rows."""
    if tokens.word(0) != "explain":
        return tokens.word(0) in ("describe", "desc", "show")
    has_options = tokens.word(1) == "(" and tokens.word(2) in ("analyze", "analyse", "format")
    options = tokens[1 : tokens[1].partner] if has_options else tokens[1:2]
    return not any(token.word in ("analyze", "analyse") for token in options)


def _ends_with_no_rows(tokens: Tokens, stop: int) -> bool:
    """Whether the query that ends here is a probe for its columns, such as tools send."""
    while tokens.word(stop - 1) == ";":
        stop -= 1
    return tokens.reads(stop - 2, "limit", "0") or tokens.reads(stop - 3, "with", "no", "data")
