"""Runs work on the user's `concurrent.futures.Executor`, in few and large tasks."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import lru_cache
from typing import Any

import cloudpickle

from bayesgp.base.arrays import blocks
from bayesgp.runtime.blas_threads import single_threaded_blas

_UNPACKING = threading.Lock()


def spread[S, T, R](
    executor: Executor, tasks: int, function: Callable[[S, T], R], shared: S, items: Sequence[T]
) -> Iterator[R]:
    """`function(shared, item)` for each item, in order. A lost task can safely run again."""
    parcel = _packed(shared)
    groups = blocks(len(items), -(-len(items) // tasks))
    futures = [executor.submit(_run, function, parcel, items[group]) for group in groups]
    try:
        for future in futures:
            yield from future.result()
    finally:
        for future in futures:
            future.cancel()


@lru_cache(maxsize=1)
def _packed(shared: object) -> bytes:
    # The same bytes each time, by which a worker knows what it has already unpacked.
    return cloudpickle.dumps(shared)


@lru_cache(maxsize=1)
def _unpacked(parcel: bytes) -> Any:
    return pickle.loads(parcel)


def _run(function: Callable[[Any, Any], Any], parcel: bytes, items: Sequence[Any]) -> list[Any]:
    with single_threaded_blas:
        with _UNPACKING:
            shared = _unpacked(parcel)
        return [function(shared, item) for item in items]
