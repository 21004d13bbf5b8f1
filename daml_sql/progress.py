"""Shows how far a long call is, in a terminal or a notebook. Elsewhere it shows nothing."""

from __future__ import annotations

import sys
import threading
import time
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

QUIET_SECONDS = 1.0


class Progress:
    # Rich draws one live display at a time, so of calls that run at once only the first shows.
    _screen = threading.Lock()

    def __init__(self, function: str) -> None:
        self._function = function
        self._started = time.monotonic()
        self._bar: rich.progress.Progress | None = None
        self._step = ""
        self._watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

    def show(self, step: str, done: float, total: float | None) -> None:
        if not self._watched or time.monotonic() - self._started < QUIET_SECONDS:
            return
        if self._bar is None:
            if not self._screen.acquire(blocking=False):
                return
            self._bar = _new_bar()
            self._bar.start()
        if step != self._step:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(f"{self._function}: {step}", total=total)
            self._step = step
        for task in self._bar.task_ids:
            self._bar.update(task, completed=done, total=total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._screen.release()
            self._bar.stop()


def _new_bar() -> rich.progress.Progress:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        # A notebook's stream redraws a line as a terminal does, and Rich's own notebook display needs ipywidgets.
        console=Console(stderr=True, force_terminal=True, force_jupyter=False),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
