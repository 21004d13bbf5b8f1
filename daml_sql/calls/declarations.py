"""Checks arguments against their declarations in `options.py`."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from daml_sql.calls.find import Argument
from daml_sql.errors import DamlError
from daml_sql.functions import Function
from daml_sql.options import POSITIONAL, Option, RelationLike

_LARGEST = 2**63 - 1
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string",
    list: "a list of strings",
    dict: "a struct or a JSON object",
}


@dataclass(frozen=True)
class Declaration:
    type: Any
    option: Option

    @property
    def is_relation(self) -> bool:
        return self.type is RelationLike

    @property
    def expected(self) -> str:
        return "a relation" if self.is_relation else " or ".join(map(_describe, self._kinds))

    @property
    def _kinds(self) -> tuple[Any, ...]:
        return get_args(self.type) if get_origin(self.type) in (Union, UnionType) else (self.type,)

    def check(self, value: Any) -> Any:
        """The value in its declared type."""
        value = _plain(value)
        for kind in self._kinds:
            converted = _convert(value, kind)
            if converted is not None:
                return self._in_range(converted)
        shown = repr(value) if len(repr(value)) < 80 else f"this {type(value).__name__}"
        advice = ". Give an estimator a name with register_estimator" if hasattr(value, "fit") else ""
        raise DamlError(f"it must be {self.expected}, not {shown}{advice}")

    def _in_range(self, value: Any) -> Any:
        if type(value) in (int, float):
            low, high = self.option.low, _LARGEST if self.option.high is None else self.option.high
            if low is not None and value < low:
                raise DamlError(f"it must be at least {low}, not {value}")
            if value > high:
                raise DamlError(f"it must be at most {high}, not {value}")
        return value


@cache
def declarations(function: Function) -> dict[str, Declaration]:
    options = get_type_hints(function.options, include_extras=True)
    hints = {name: POSITIONAL.get(name) for name in function.positional} | options
    return {name: Declaration(*get_args(hint)) for name, hint in hints.items()}


def name_arguments(
    arguments: Sequence[Argument], positional: Sequence[str], known: Iterable[str]
) -> dict[str, Argument]:
    named: dict[str, Argument] = {}
    known = list(known)
    for position, argument in enumerate(arguments):
        name = argument.name
        if name is None:
            if position >= len(positional) or any(earlier.name for earlier in arguments[:position]):
                raise DamlError(f"only ({', '.join(positional)}) go by position. Write the others as name := value")
            name = positional[position]
        if name not in known:
            close = get_close_matches(name, known, 1)
            advice = f"Did you mean {close[0]}?" if close else f"The arguments are {', '.join(known)}"
            raise DamlError(f"there is no argument {name}. {advice}")
        if name in named:
            raise DamlError(f"{name} is given twice")
        named[name] = argument
    if missing := [name for name in positional if name not in named]:
        raise DamlError(f"{missing[0]} is missing. The call starts with ({', '.join(positional)})")
    return named


def _convert(value: Any, kind: Any) -> Any:
    """None if the value is not of this kind."""
    origin = get_origin(kind) or kind
    if origin is Literal:
        return value.lower() if isinstance(value, str) and value.lower() in get_args(kind) else None
    if origin in (int, float):
        if type(value) is int:
            return value if origin is int or abs(value) > _LARGEST else float(value)
        if not isinstance(value, float) or not math.isfinite(value):
            return None
        return origin(value) if origin is float or value.is_integer() else None
    if origin is list:
        items = [value] if isinstance(value, str) else value
        return items if isinstance(items, list) and all(isinstance(item, str) for item in items) else None
    if origin is dict and isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            return None
    return value if isinstance(value, origin) else None


def _plain(value: Any) -> Any:
    """Built-in types throughout: SQL reads 0.1 as a decimal, and Python callers pass NumPy values and tuples."""
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(map(repr, get_args(kind)))
    return _KINDS[get_origin(kind) or kind]
