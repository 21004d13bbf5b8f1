"""A statement as DuckDB's own tokens, which can be edited in place while the rest of the text stays as written."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import duckdb

Kind = Literal["name", "keyword", "string", "parameter", "spliced", "other", "removed"]

OPENING = ("(", "[", "{")
CLOSING = (")", "]", "}")
QUERY_STARTS = ("select", "from", "with", "values", "table", "pivot", "unpivot", "summarize", "describe")
WRITES = ("insert", "update", "delete", "merge")

# DuckDB's parser takes these for spaces, as pasted text needs, but its tokenizer alone does not.
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]")
_KINDS: dict[str, Kind] = {"identifier": "name", "keyword": "keyword", "string_const": "string"}


@dataclass
class Token:
    kind: Kind
    text: str
    space: str = ""  # the blanks and comments that follow
    word: str = ""  # in lower case, to compare with keywords and punctuation; empty where it can only be a name
    partner: int = -1  # the position of the matching bracket

    @property
    def is_name(self) -> bool:
        return self.kind in ("name", "keyword")

    @property
    def name(self) -> str:
        """The text without its quotes."""
        quote = self.text[:1]
        return self.text[1:-1].replace(quote * 2, quote) if quote in ("'", '"') else self.text


class Tokens(list[Token]):
    """Positions stay valid through edits, because a removed token keeps its place."""

    def __init__(self, sql: str) -> None:
        data = sql.encode()  # DuckDB counts in bytes
        plain = _ODD_SPACE.sub(lambda space: " " * len(space[0].encode()), sql)
        found, plain_data = duckdb.tokenize(plain), plain.encode()
        self.leading = data[: found[0][0]].decode() if found else sql
        for (start, kind), (stop, _) in pairwise([*found, (len(data), duckdb.token_type.comment)]):
            end = start + len(plain_data[start:stop].rstrip())
            self._add(kind.name, data[start:end].decode(), data[end:stop].decode())
        self._pair_brackets()

    def _add(self, kind: str, text: str, space: str) -> None:
        previous = self[-1] if self else Token("other", "")
        if kind == "comment":
            if self:
                previous.space += text + space
            else:
                self.leading += text + space
        elif not previous.space and (previous.word == "$" or (previous.text == "?" and kind == "numeric_const")):
            self[-1] = Token("parameter", previous.text + text, space)
        else:
            word = "" if previous.word == "." and kind != "operator" else text.lower()
            self.append(Token("parameter" if text == "?" else _KINDS.get(kind, "other"), text, space, word))

    def _pair_brackets(self) -> None:
        unclosed = []
        for position, token in enumerate(self):
            if token.word in OPENING:
                unclosed.append(position)
                token.partner = len(self) - 1
            elif token.word in CLOSING and unclosed:
                token.partner = unclosed.pop()
                self[token.partner].partner = position

    def word(self, position: int) -> str:
        return self[position].word if 0 <= position < len(self) else ""

    def reads(self, position: int, *words: str) -> bool:
        return all(self.word(position + offset) == word for offset, word in enumerate(words))

    def between(self, start: int, stop: int) -> list[Token]:
        return [token for token in self[start:stop] if token.kind != "removed"]

    def replace(self, start: int, stop: int, text: str, kind: Kind = "spliced") -> None:
        space = self[stop - 1].space or " "
        self[start:stop] = [Token("removed", "") for _ in range(start, stop)]
        self[start] = Token(kind, text, space)

    def statements(self) -> list[Tokens]:
        ends = [position + 1 for position, token in enumerate(self) if token.word == ";"]
        return [Tokens(join(self[start:stop])) for start, stop in pairwise([0, *ends, len(self)]) if start < stop]

    def __str__(self) -> str:
        return self.leading + "".join(token.text + token.space for token in self)


def join(tokens: Sequence[Token]) -> str:
    """The text of a run of tokens, without a comment at its end that could swallow what is put after it."""
    return "".join(token.text + token.space for token in tokens[:-1]) + "".join(token.text for token in tokens[-1:])


def dotted_name(tokens: Sequence[Token]) -> list[str]:
    """The parts of the name, such as `lake.main.pool`, that the tokens begin with."""
    parts: list[str] = []
    for position in range(0, len(tokens), 2):
        if tokens[position].kind not in ("name", "keyword", "string") or (parts and tokens[position - 1].word != "."):
            break
        parts.append(tokens[position].name)
    return parts


def names_in(tokens: Iterable[Token]) -> set[str]:
    """Whatever could name a table. DuckDB takes a string for a name as well."""
    names = set()
    for token in tokens:
        if token.kind == "spliced":
            names |= names_in(Tokens(token.text))
        elif token.is_name or token.kind == "string":
            names.add(token.name)
    return names
