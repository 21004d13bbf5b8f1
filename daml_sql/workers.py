"""Where model fits run."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from types import ModuleType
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
    sharing = getattr(_budget, "sharing", None)
    return 1 if sharing and sharing.is_set() else getattr(_budget, "threads", CORES)


def openmp_within_budget(library: ModuleType) -> AbstractContextManager[object]:
    """Holds this thread's OpenMP loops in `library` to `threads_per_fit`."""
    return _openmp(library).limit(limits=threads_per_fit())


@cache
def _openmp(library: ModuleType) -> ThreadpoolController:
    """One for each library, as each may load an OpenMP of its own, and a controller knows only those loaded."""
    return ThreadpoolController().select(user_api="openmp")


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

    # How many tasks other machines can run at once.
    slots = 0

    def __init__(self, count: int = 1) -> None:
        self.count = count

    def __reduce__(self) -> tuple[type[Workers], tuple[()]]:
        """A task that was sent to another process runs its own tasks in turn."""
        return Workers, ()

    def scan(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """As `stream`, for tasks that read files and need no GPU."""
        return self.stream(task, items)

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


def side_by_side(
    here: Callable[[], Item], aside: Callable[[Callable[..., None]], Result], progress: Callable[..., None]
) -> tuple[Item, Result]:
    """Run `here` on this thread while `aside` runs on another, and return both results.

    `aside` is given a stand-in for `progress`, which is silent until `here` is done and raises once this call fails.
    """
    threads, sharing, abandoned = threads_per_fit(), threading.Event(), threading.Event()
    if threads == 1:
        return here(), aside(progress)

    def report(*where: object) -> None:
        if abandoned.is_set():
            raise DamlError("interrupted")
        if not sharing.is_set():
            progress(*where)

    def run() -> Result:
        _budget.threads, _budget.sharing = threads, sharing
        return aside(report)

    sharing.set()
    pool = ThreadPoolExecutor(1, "daml")
    try:
        future, first = pool.submit(run), here()
        sharing.clear()
        return first, future.result()
    finally:
        abandoned.set()
        pool.shutdown(wait=False)


def _become_worker() -> None:
    _budget.threads, _budget.is_worker = 1, True


@contextmanager
def work_alone() -> Iterator[None]:
    """For a task that has one core of another process."""
    _become_worker()
    with _serial_blas:
        yield


@contextmanager
def open_workers(
    workers: int | str | None, device: str = "cpu", progress: Callable[[str], None] = lambda _: None
) -> Iterator[Workers]:
    """The workers that a call's `workers` option asks for."""
    threads = min(workers, CORES) if isinstance(workers, int) else CORES
    opened = Workers(threads)
    if isinstance(workers, str):
        if workers != "ray" and ":" not in workers:
            raise DamlError(f"workers must be a number of threads, 'ray' or a Ray address, not {workers!r}")
        from daml_sql.ray_workers import RayWorkers, join_cluster

        join_cluster(workers)
        opened = RayWorkers(threads, int(device == "cuda"), progress)
    with thread_budget(threads):
        yield opened


@contextmanager
def thread_budget(threads: int) -> Iterator[None]:
    outer, _budget.threads = threads_per_fit(), threads
    try:
        with _serial_blas:
            yield
    finally:
        _budget.threads = outer
