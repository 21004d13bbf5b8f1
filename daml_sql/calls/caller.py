"""The Python variables of whoever called the connection.

DuckDB looks for an unknown table among the variables of the innermost Python frame. That would be one of ours, so
statements are started from a frame that has the caller's variables and no others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

_CALL = compile("__daml_call__()", "<daml_sql>", "eval")


class Caller(Mapping[str, Any]):
    """The frame's local variables, read only when asked for: reading them keeps deleted ones alive."""

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame
        self._hidden = ""

    def run(self, method: Callable[..., T], *arguments: Any, **options: Any) -> T:
        self._call = partial(method, *arguments, **options)
        try:
            return eval(_CALL, self._frame.f_globals, self)
        finally:
            del self._call

    def hiding(self, name: str) -> Caller:
        """The same caller, with None in place of one variable."""
        caller = Caller(self._frame)
        caller._hidden = name
        return caller

    def variable(self, name: str) -> object:
        """The nearest variable of that name. DuckDB looks past the first frame under `python_scan_all_frames`."""
        frame: FrameType | None = self._frame
        while frame is not None:
            for variables in (frame.f_locals, frame.f_globals):
                if name in variables:
                    return variables[name]
            frame = frame.f_back
        return None

    def __getitem__(self, name: str) -> Any:
        if name == "__daml_call__":
            return self._call
        return None if name == self._hidden else self._frame.f_locals[name]

    def __iter__(self) -> Iterator[str]:
        return iter({*self._frame.f_locals, self._hidden})

    def __len__(self) -> int:
        return len({*self._frame.f_locals, self._hidden})
