"""Finds the error of ours behind a statement that failed while it was predicting."""

import re
from collections.abc import Mapping

import duckdb

from daml_sql.calls.find import SCORE
from daml_sql.errors import DamlError

_BAD_ROW = re.compile("Could not find key|struct_extract")
_BAD_VALUE = re.compile(r"^Invalid Input Error: (column .*(in train|another spelling: .*))")


def cause_of(
    error: duckdb.Error, failures: Mapping[str, BaseException | None], is_interrupted: bool
) -> tuple[str, BaseException] | None:
    """The function to blame and what went wrong, or None if the fault is in the statement's own SQL."""
    if SCORE in failures and _BAD_ROW.search(str(error).partition("\n")[0]):
        detail = str(error).partition("\n\nLINE ")[0]
        return SCORE, DamlError(f"row must be a struct, or a table's alias, with every feature of the model: {detail}")
    if failures and is_interrupted:
        return " or ".join(failures), error
    if failures and (refusal := _BAD_VALUE.search(str(error))):
        return " or ".join(failures), DamlError(refusal[1])
    return next(((function, failure) for function, failure in failures.items() if failure), None)
