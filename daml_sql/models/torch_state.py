"""Keeps torch's process-wide settings from changing a result, and the user's settings from being changed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_generator_lock = threading.RLock()


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Layers draw from torch's one global generator, so threads take turns at it."""
    with _generator_lock, torch.random.fork_rng([torch.cuda.current_device()] if device == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device == "cuda":
            torch.cuda.manual_seed(seed)
        yield


def generator_state(device: str) -> torch.Tensor:
    return torch.cat([torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device == "cuda" else [])])


class _Repeatable:
    """One thread per operation and fixed cuDNN algorithms, since the order of a sum decides its last bits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._here = threading.local()

    def __enter__(self) -> None:
        with self._lock:
            threads = torch.get_num_threads()  # also runs torch's own set-up for this thread, which would undo ours
            if not self._users:
                self._threads, self._deterministic = threads, torch.backends.cudnn.deterministic
                torch.backends.cudnn.deterministic = True
            self._users += 1
            self._here.depth = getattr(self._here, "depth", 0) + 1
            if threads != 1:
                torch.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            self._here.depth -= 1
            if not self._here.depth and self._threads != 1:
                torch.set_num_threads(self._threads)
            if not self._users:
                torch.backends.cudnn.deterministic = self._deterministic


repeatable = _Repeatable()
