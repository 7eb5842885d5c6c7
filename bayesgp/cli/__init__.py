"""The `bayesgp` command."""

import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bayesgp.cli.running import run

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        with _interruptible():
            return run(arguments)
    except KeyboardInterrupt:
        print("bayesgp: error: interrupted", file=sys.stderr)
        return _INTERRUPTED


@contextmanager
def _interruptible() -> Iterator[None]:
    """A request to end, as from `kill` or a scheduler, then cleans up as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)
