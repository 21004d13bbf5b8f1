"""Tables of named parts, each imported only when it is asked for."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from daml_sql.errors import DamlError


def look_up(argument: str, name: str, table: Mapping[str, str]) -> Any:
    """`table` maps names to `module:attribute` inside this package."""
    if name.lower() not in table:
        raise DamlError(f"{argument} must be one of {', '.join(table)}, not {name!r}")
    module, attribute = table[name.lower()].split(":")
    return getattr(import_module(f"daml_sql.{module}"), attribute)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise DamlError(f"{purpose} needs the {extra} extra: pip install 'daml-sql[{extra}]' ({error})") from error
