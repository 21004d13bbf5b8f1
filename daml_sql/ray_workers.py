"""Runs tasks on a Ray cluster. Tasks are pure, so Ray may repeat one whose worker died."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from daml_sql.errors import DamlError
from daml_sql.lookup import import_extra
from daml_sql.workers import Item, Result, Workers, work_alone

ray = import_extra("ray", "ray", "workers := 'ray'")

RETRIES = 5
POLL_SECONDS = 0.2


class RayWorkers(Workers):
    def __init__(self, threads: int, gpus: int, progress: Callable[[str], None]) -> None:
        super().__init__(threads)
        self.slots = int(ray.cluster_resources().get("CPU", 0))
        if not self.slots or gpus > ray.cluster_resources().get("GPU", 0):
            raise DamlError(f"workers: the Ray cluster has no {'GPU' if self.slots else 'CPU'} to run tasks on")
        self._gpus, self._progress = gpus, progress

    def stream(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return self._submit(task, items, self._gpus)

    def scan(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return self._submit(task, items, 0)

    def _submit(self, task: Callable[[Item], Result], items: Iterable[Item], gpus: int) -> Iterator[Result]:
        remote, shared = _run.options(num_gpus=gpus), ray.put(task)
        pending: deque[Any] = deque()
        try:
            for item in items:
                pending.append(remote.remote(shared, item))
                if len(pending) > 2 * self.slots:
                    yield self._next(pending)
            while pending:
                yield self._next(pending)
        finally:
            for reference in pending:
                ray.cancel(reference)

    def _next(self, pending: deque[Any]) -> Any:
        while not ray.wait([pending[0]], timeout=POLL_SECONDS)[0]:
            self._progress("Waiting for Ray")
        try:
            return ray.get(pending.popleft())
        except ray.exceptions.RayTaskError as error:
            raise DamlError(f"a Ray task failed: {error.cause}") from error


@ray.remote(num_cpus=1, max_retries=RETRIES)
def _run(task: Callable[[Item], Result], item: Item) -> Result:
    with work_alone():
        return task(item)


def join_cluster(address: str) -> None:
    """Use the cluster that the process has joined already, or else join a running one. None is ever started."""
    if ray.is_initialized():
        return
    try:
        ray.init("auto" if address == "ray" else address, logging_level=logging.ERROR, log_to_driver=False)
    except ConnectionError as error:
        raise DamlError(
            f"workers: no Ray cluster was found for {address!r}. Start one with `ray start --head` or ray.init(), "
            "or give a running one's address"
        ) from error
