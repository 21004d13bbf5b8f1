"""The Python variables of whoever called the connection.

DuckDB looks for an unknown table among the variables of the innermost Python frame. That would be one of ours, so
statements are started from a frame that has the caller's variables and no others. Every statement comes this way, and
each Python call on it costs about a microsecond.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

_CALL = compile("__daml_call__()", "<daml_sql>", "eval")


def run_as(caller: FrameType, call: Callable[[], T], hidden: str = "") -> T:
    """`call` must add no frame of its own, as a `partial` does not. The variable named `hidden` reads as None."""
    scope = _Locals()
    scope.caller, scope.call, scope.hidden = caller, call, hidden
    return eval(_CALL, caller.f_globals, scope)


def find_variable(caller: FrameType, name: str) -> object:
    """The nearest variable of that name. DuckDB looks past the first frame under `python_scan_all_frames`."""
    frame: FrameType | None = caller
    while frame is not None:
        for variables in (frame.f_locals, frame.f_globals):
            if name in variables:
                return variables[name]
        frame = frame.f_back
    return None


class _Locals(Mapping[str, Any]):
    """A frame's local variables, read only when asked for: reading them keeps deleted ones alive."""

    __slots__ = ("_copy", "call", "caller", "hidden")

    _copy: dict[str, Any]
    call: Callable[[], object]
    caller: FrameType
    hidden: str

    def __getitem__(self, name: str) -> Any:
        if name == "__daml_call__":
            return self.call
        try:
            return self._copy[name]
        except AttributeError:
            return self._read()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def _read(self) -> dict[str, Any]:
        """DuckDB asks for each in turn. At the top of a module they are the globals, where it looks next anyway."""
        own = self.caller.f_locals
        self._copy = {**({} if own is self.caller.f_globals else own), self.hidden: None}
        return self._copy
