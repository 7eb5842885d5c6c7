"""Spreads work over the cores, shows its progress, and stops at once on Ctrl-C."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from threadpoolctl import ThreadpoolController

from bayesgp.common import check_count

#: Unless the user sets `cores`, tasks that run at once may hold about this much between them.
_SHARED_BYTES = 4 * 10**9


class _SingleThreadedBlas:
    """The limit is the whole process's, so of overlapping calls only the last out may lift it."""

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


_single_threaded_blas = _SingleThreadedBlas()


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Workers:
    """A pool of threads, each with single-threaded BLAS.

    Callers cut their work into the same tasks whatever the number of cores, and BLAS always sums
    in the same order, so results do not depend on `cores`.
    """

    def __init__(
        self, cores: int | None = None, progressbar: bool = False, task_bytes: int = 1
    ) -> None:
        affordable = min(available_cores(), max(_SHARED_BYTES // task_bytes, 1))
        self.cores = affordable if cores is None else check_count("cores", cores)
        self._pool = ThreadPoolExecutor(self.cores, thread_name_prefix="bayesgp")
        self._stopped = threading.Event()
        self._cleanup = ExitStack()
        self._progress = None
        if progressbar:
            columns = TextColumn("{task.description:<18}"), BarColumn(), TaskProgressColumn()
            self._progress = Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True))

    def __enter__(self) -> Self:
        self._cleanup.enter_context(_single_threaded_blas)
        if self._progress is not None:
            self._cleanup.enter_context(self._progress)
        self._cleanup.callback(self._pool.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._cleanup.close()

    def checkpoint(self) -> None:
        """Long tasks call this often, to end early once nobody waits for them."""
        if self._stopped.is_set():
            raise CancelledError

    def stage(self, title: str | None, total: int) -> Callable[..., None]:
        """Add a progress bar; call the result with `completed=` to move it."""
        if self._progress is None or title is None:
            return lambda completed: None
        return partial(self._progress.update, self._progress.add_task(title, total=total))

    def map[T, R](
        self, function: Callable[[T], R], items: Iterable[T], title: str | None = None
    ) -> Iterator[R]:
        """`function` of each item, in order."""
        tasks = list(items)
        report = self.stage(title, len(tasks))
        for done, result in enumerate(self._pool.map(function, tasks), start=1):
            report(completed=done)
            yield result
