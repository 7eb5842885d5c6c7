"""Spreads work over the cores, shows its progress, and stops at once on Ctrl-C."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from threadpoolctl import ThreadpoolController

from bayesgp.common import check_count

_blas = cache(ThreadpoolController)


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Workers:
    """A pool of threads, each with single-threaded BLAS.

    Callers cut their work into the same tasks whatever the number of cores, and BLAS always sums
    in the same order, so results do not depend on `cores`.
    """

    def __init__(self, cores: int | None = None, progressbar: bool = False) -> None:
        self.cores = available_cores() if cores is None else check_count("cores", cores)
        self._pool = ThreadPoolExecutor(self.cores, thread_name_prefix="bayesgp")
        self._stopped = threading.Event()
        self._cleanup = ExitStack()
        self._progress = None
        if progressbar:
            columns = TextColumn("{task.description:<18}"), BarColumn(), TaskProgressColumn()
            self._progress = Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True))

    def __enter__(self) -> Self:
        self._cleanup.enter_context(_blas().limit(limits=1, user_api="blas"))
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
