"""Prepared parameters: those inside a call are written in as constants, and the rest stay with the statement."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import duckdb

from daml_sql.calls.tokens import Token, Tokens, join
from daml_sql.errors import DamlError
from daml_sql.quoting import literal


class Parameters:
    def __init__(self, tokens: Tokens, given: Any) -> None:
        self._tokens = tokens
        highest = 0
        for token in self._markers():
            token.text = "$" + (token.text[1:] or str(highest + 1))
            if token.text[1:].isdigit():
                highest = max(highest, int(token.text[1:]))
        self._values = _by_name(given)
        wanted = {_key(token) for token in self._markers()}
        for problem, names in (("no value", wanted - set(self._values)), ("no place", set(self._values) - wanted)):
            if names:
                raise DamlError(f"{problem} for the prepared parameters {', '.join('$' + n for n in sorted(names))}")

    def value(self, token: Token) -> Any:
        return self._values[_key(token)]

    def written_in(self, tokens: Sequence[Token]) -> str:
        return join([replace(t, text=_constant(self.value(t))) if t.kind == "parameter" else t for t in tokens])

    def remaining(self) -> dict[str, Any] | None:
        """The values that the edited statement still takes. Numbered ones are renumbered to leave no gaps."""
        numbers: dict[str, str] = {}
        values = {}
        for token in self._markers():
            key, value = _key(token), self.value(token)
            if key.isdigit():
                key = numbers.setdefault(key, str(len(numbers) + 1))
                token.text = f"${key}"
            values[key] = value
        return values or None

    def _markers(self) -> list[Token]:
        return [token for token in self._tokens if token.kind == "parameter"]


def _key(token: Token) -> str:
    name = token.text[1:].strip('"').lower()
    return str(int(name)) if name.isdigit() else name


def _by_name(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {str(name).lower(): value for name, value in given.items()}
    if given is not None and (isinstance(given, str | bytes) or not isinstance(given, Iterable)):
        raise DamlError(f"prepared parameters must be a list or a dictionary, not {type(given).__name__}")
    return {str(number): value for number, value in enumerate(() if given is None else given, 1)}


def _constant(value: Any) -> str:
    text = literal(value) if isinstance(value, str) else str(duckdb.ConstantExpression(value))
    # Brackets keep a minus sign from joining one before it. Around a list they would change the meaning of IN.
    return f"({text})" if text.startswith("-") else f" {text} "
