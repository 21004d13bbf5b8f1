"""Ctrl-C."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ctrl_c_as_itself() -> Iterator[None]:
    """During a query DuckDB swallows the KeyboardInterrupt and raises an error of its own."""
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
