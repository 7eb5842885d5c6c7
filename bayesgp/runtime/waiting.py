"""Waits for other threads in such a way that Ctrl-C always gets through."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

_POLL_SECONDS = 0.2


def results_of[T](futures: Iterable[Future[T]]) -> Iterator[T]:
    """Yield each result in order, and keep none. If the caller stops early, cancel the rest."""
    waiting = deque(futures)

    def results() -> Iterator[T]:
        try:
            while waiting:
                # On Windows, Ctrl-C cannot break a wait that has no timeout.
                while not waiting[0].done():
                    with suppress(TimeoutError):
                        waiting[0].exception(_POLL_SECONDS)
                yield waiting.popleft().result()
        finally:
            for future in waiting:
                future.cancel()

    return results()


def in_a_thread[T](function: Callable[[], T]) -> T:
    """Return `function()`. Ctrl-C does not disturb it, and is raised once it has finished.

    Python raises `KeyboardInterrupt` in whatever code the main thread is running. If that is a
    destructor, or a callback from C, the exception is lost.
    """
    with ThreadPoolExecutor(1, thread_name_prefix="bayesgp") as pool:
        [result] = results_of([pool.submit(function)])
    return result
