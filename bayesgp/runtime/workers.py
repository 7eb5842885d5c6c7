"""Spreads work over the cores, shows its progress, and stops at once on Ctrl-C."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Self

from bayesgp.base.arguments import check_count
from bayesgp.runtime.blas_threads import single_threaded_blas
from bayesgp.runtime.executor import Dispatcher, in_processes
from bayesgp.runtime.machine import available_cores, available_memory
from bayesgp.runtime.progress import Stages
from bayesgp.runtime.waiting import results_of

#: Unless the user sets `cores`, tasks that run at once may hold about this much between them,
#: and at most half of the memory.
_MEMORY_BUDGET_BYTES = 4 * 10**9
#: An executor does not say how many workers it has, so it gets this many tasks, or `cores` if more.
_LEAST_REMOTE_TASKS = 16


class Workers:
    """The threads of one run, each with single-threaded BLAS. Use it in a `with` block.

    Callers cut their work into the same tasks whatever the number of cores, and BLAS always sums in
    the same order, so results do not depend on `cores`.

    Parameters
    ----------
    cores : int, optional
        The number of threads. The default is one for each core, or fewer if tasks are large.
    progressbar : bool
        Whether work that has a title shows its progress.
    task_bytes : int
        About how much memory one task needs.
    executor : concurrent.futures.Executor, optional
        Where `spread` sends its work. `map` always uses the local threads.
    """

    def __init__(
        self,
        cores: int | None = None,
        progressbar: bool = False,
        task_bytes: int = 1,
        executor: Executor | None = None,
    ) -> None:
        if not (executor is None or isinstance(executor, Executor)):
            raise TypeError(
                "executor must be a concurrent.futures.Executor, such as Dask's "
                f"client.get_executor(), not {type(executor).__name__}"
            )
        self.is_local = executor is None
        budget = min(_MEMORY_BUDGET_BYTES, available_memory() // 2)
        affordable = min(available_cores(), max(budget // task_bytes, 1))
        self.cores = affordable if cores is None else check_count("cores", cores)
        remote_tasks = max(self.cores, _LEAST_REMOTE_TASKS)
        self._dispatcher = None if executor is None else Dispatcher(executor, remote_tasks)
        self._pool = ThreadPoolExecutor(self.cores, thread_name_prefix="bayesgp")
        self._stopped = threading.Event()
        self._cleanup = ExitStack()
        self._stages, self._solver = Stages() if progressbar else None, ""

    def __enter__(self) -> Self:
        self._cleanup.enter_context(single_threaded_blas)
        if self._stages is not None:
            self._cleanup.enter_context(self._stages.shown())
        self._cleanup.callback(self._pool.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._cleanup.close()

    def running(self, solver: str) -> Self:
        """Name this solver in the stages' titles, and return the workers."""
        self._solver = solver
        return self

    def here(self) -> "Workers":
        """These workers without their executor, for work that is too light to send there."""
        local = copy.copy(self)
        vars(local).update(_dispatcher=None, is_local=True)
        return local

    def checkpoint(self) -> None:
        """Raise `CancelledError` if the `with` block has ended. Long tasks call this often."""
        if self._stopped.is_set():
            raise CancelledError

    def stage(self, title: str | None, total: int) -> Callable[..., None]:
        """Show a stage of `total` steps, and return a function of `completed=` to move it on."""
        if self._stages is None or title is None:
            return lambda completed: None
        return self._stages.begin(f"{title} ({self._solver})" if self._solver else title, total)

    def map[T, R](
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        title: str | None = None,
        in_parallel: bool = True,
    ) -> Iterator[R]:
        """Compute `function(item)` for each item on the threads, and yield the results in order.

        Work that is mostly Python should not be `in_parallel`: threads would fight over the GIL.
        """
        if not in_parallel:
            return self._reported(map(function, items := list(items)), len(items), title)
        futures = [self._pool.submit(single_threaded_blas(function), item) for item in items]
        return self._reported(results_of(futures), len(futures), title)

    def spread[S, T, R](
        self, function: Callable[[S, T], R], shared: S, items: Sequence[T], title: str | None = None
    ) -> Iterator[R]:
        """Yield `function(shared, item)` for each item in order, on the executor if there is one.

        An executor needs all three arguments to be picklable. `shared` is pickled only once, so it
        must not change during the run.
        """
        if self._dispatcher is None:
            return self.map(partial(function, shared), items, title)
        results = self._dispatcher.spread(function, shared, items)
        return self._reported(results, len(items), title)

    def in_processes[S, T, R](
        self, function: Callable[[S, T], R], shared: S, items: Sequence[T], title: str
    ) -> Iterator[R] | None:
        """`spread`, for long work that is mostly Python; None if processes cannot help."""
        if min(self.cores, len(items)) < 2:
            return None
        results = in_processes(function, shared, items, self.cores)
        return results and self._reported(results, len(items), title)

    def _reported[R](self, results: Iterator[R], total: int, title: str | None) -> Iterator[R]:
        report = self.stage(title, total)
        for done, result in enumerate(results, start=1):
            report(completed=done)
            yield result
