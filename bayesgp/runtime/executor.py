"""Runs work in other processes, such as a `concurrent.futures.Executor`'s, in few large tasks."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import lru_cache
from typing import Any

import cloudpickle
import joblib

from bayesgp.base.arrays import blocks
from bayesgp.runtime.blas_threads import single_threaded_blas
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.waiting import results_of

_UNPACKING = threading.Lock()


class Dispatcher:
    """Sends the work of one run to `executor`, in at most `tasks` tasks for each call.

    What all items share, such as the log density, travels with every task as a parcel of pickled
    bytes. It is pickled once in a run, and each worker unpickles it once.
    """

    def __init__(self, executor: Executor, tasks: int) -> None:
        self._executor, self._tasks = executor, tasks
        self._last_packed: tuple[object, bytes] | None = None

    def spread[S, T, R](
        self, function: Callable[[S, T], R], shared: S, items: Sequence[T]
    ) -> Iterator[R]:
        """Yield `function(shared, item)` for each item, in order.

        A task depends only on its arguments, so the executor may safely run a lost one again.
        """
        parcel = self._packed(shared)
        groups = blocks(len(items), -(-len(items) // self._tasks))
        futures = [self._executor.submit(_run, function, parcel, items[group]) for group in groups]
        for results in results_of(futures):
            yield from results

    def _packed(self, shared: object) -> bytes:
        # A worker recognises a parcel by its bytes, and pickling again might change them.
        last = self._last_packed
        if last is None or last[0] is not shared:
            last = self._last_packed = shared, cloudpickle.dumps(shared)
        return last[1]


def in_processes[S, T, R](
    function: Callable[[S, T], R], shared: S, items: Sequence[T], cores: int
) -> Iterator[R] | None:
    """`Dispatcher.spread` on this machine's own cores; None if `shared` cannot be pickled."""
    try:
        parcel = cloudpickle.dumps(shared)
    except (pickle.PicklingError, TypeError):
        return None
    run = joblib.Parallel(min(cores, len(items)), backend="loky", return_as="generator")
    return (found for [found] in run(joblib.delayed(_run)(function, parcel, [i]) for i in items))


# This cache is the worker's. It has to outlive a task, so it belongs to the module.
@lru_cache(maxsize=1)
def _unpacked(parcel: bytes) -> Any:
    return pickle.loads(parcel)


def _run(function: Callable[[Any, Any], Any], parcel: bytes, items: Sequence[Any]) -> list[Any]:
    with single_threaded_blas, standard_settings:
        with _UNPACKING:
            shared = _unpacked(parcel)
        return [function(shared, item) for item in items]
