"""What the package raises and warns."""

import sys
import traceback
import warnings
from itertools import takewhile

_NOT_THE_USERS = ("daml_sql.", "functools", "contextlib")


class DamlError(Exception):
    """The base of every error this package raises."""


class DamlWarning(UserWarning):
    """A call succeeded, with something the caller should know."""


def warn(message: str) -> None:
    """Points at the user's own line, however deep in the package the cause lies."""
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    depth = sum(1 for _ in takewhile(lambda module: module.startswith(_NOT_THE_USERS), callers))
    warnings.warn(message, DamlWarning, stacklevel=depth + 1)
