"""Where model fits run."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, which can be limited only once it is loaded.
from threadpoolctl import ThreadpoolController

from daml_sql.errors import DamlError

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_budget = threading.local()


def threads_per_fit() -> int:
    """How many threads a fit on this thread may start without oversubscribing the cores."""
    return getattr(_budget, "threads", CORES)


class _SerialBlas:
    """Keeps BLAS on one thread while any call runs, so that sums do not depend on the thread count."""

    def __init__(self) -> None:
        self._controller = ThreadpoolController()
        self._lock = threading.Lock()
        self._calls = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._limit.restore_original_limits()


_serial_blas = _SerialBlas()


class Workers:
    """Runs independent tasks on local threads. Results come in order, and a failed task raises."""

    def __init__(self, count: int = 1) -> None:
        self.count = count

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self.stream(task, items))

    def stream(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Reads only a little ahead, so `items` may be larger than memory."""
        if self.count == 1 or getattr(_budget, "is_worker", False):
            yield from map(task, items)
            return
        pool = ThreadPoolExecutor(self.count, "daml", _become_worker)
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(task, item))
                if len(pending) > 2 * self.count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _become_worker() -> None:
    _budget.threads, _budget.is_worker = 1, True


@contextmanager
def open_workers(workers: int | str | None) -> Iterator[Workers]:
    """The workers that a call's `workers` option asks for."""
    if isinstance(workers, str):
        raise DamlError(f"workers must be a number of threads, not {workers!r}")
    outer, _budget.threads = threads_per_fit(), min(workers or CORES, CORES)
    try:
        with _serial_blas:
            yield Workers(_budget.threads)
    finally:
        _budget.threads = outer
