"""Counts the cores, and keeps BLAS from starting threads that would compete with ours."""

import os
import threading
from contextlib import ExitStack
from functools import cached_property

from threadpoolctl import ThreadpoolController


class _SingleThreadedBlas:
    """A context manager that limits BLAS to one thread.

    The limit applies to the whole process, so when `with` blocks overlap, only the last one to end
    lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    @cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(self._controller.limit(limits=1, user_api="blas"))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


single_threaded_blas = _SingleThreadedBlas()


def available_cores() -> int:
    """Return how many cores this process may use, which can be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
