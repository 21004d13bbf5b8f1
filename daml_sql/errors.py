"""What the package raises and warns."""

import warnings


class DamlError(Exception):
    """The base of every error this package raises."""


class DamlWarning(UserWarning):
    """A call succeeded, with something the caller should know."""


def warn(message: str) -> None:
    warnings.warn(message, DamlWarning, stacklevel=2)
