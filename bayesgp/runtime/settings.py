"""Changes other libraries' global settings while our code runs, and then puts them back."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager

import pytensor


class SharedChange(ContextDecorator):
    """A context manager, or a decorator, for a change that several blocks may need at once.

    When blocks overlap, the first to begin makes the change, and the last to end undoes it.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change, self._undo = change, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@SharedChange
@contextmanager
def standard_settings() -> Iterator[None]:
    """The settings of PyTensor and ArviZ that our code relies on. Public functions run in them."""
    from arviz_base import rc_context

    arviz = {"data.sample_dims": ("chain", "draw"), "plot.max_subplots": None}
    with pytensor.config.change_flags(floatX="float64"), rc_context(arviz):
        yield
