"""Shows progress on standard error: as bars in a terminal, and as text in a notebook or a log."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.text import Text

#: A log gets its first line after the shorter pause. Each pause then doubles, up to the longer.
_LOG_PAUSE_SECONDS = 10.0, 60.0
_NOTEBOOK_PAUSE_SECONDS = 0.25


def _time_left(task: Task) -> str:
    """How long this round of the stage has to go, at its pace so far; or nothing."""
    began, earlier = task.fields.get("began", (0.0, task.completed))
    if task.completed <= earlier or not task.remaining:
        return ""
    seconds = task.remaining * ((task.elapsed or 0.0) - began) / (task.completed - earlier)
    return f"about {seconds:.0f} s left" if seconds < 120 else f"about {seconds / 60:.0f} min left"


class _TimeLeftColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(_time_left(task))


class Stages:
    """The titled stages of one run, and how far each has got."""

    def __init__(self) -> None:
        columns = TextColumn("{task.description:<34}"), BarColumn(20), TaskProgressColumn()
        times = TimeElapsedColumn(), _TimeLeftColumn()
        self._bars = Progress(*columns, *times, console=Console(stderr=True))
        self._by_title: dict[str, Task] = {}
        self._current: Task | None = None

    def begin(self, title: str, steps: int) -> Callable[..., None]:
        """Start a stage, or another round of one, and return a function of `completed=` steps."""
        if title not in self._by_title:
            self._bars.add_task(title, total=0)
            self._by_title[title] = self._bars.tasks[-1]
        task = self._by_title[title]
        earlier = task.completed
        self._bars.update(task.id, total=earlier + steps, began=(task.elapsed or 0.0, earlier))
        self._current = task
        return lambda completed: self._bars.update(task.id, completed=earlier + completed)

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Show the stages until the block ends."""
        console = self._bars.console
        if console.is_interactive and console.file.isatty() and not console.is_jupyter:
            with self._bars:
                yield
            return
        # A thread of its own keeps the text coming while one long step runs.
        ended = threading.Event()
        write = self._rewrite_one_line if console.is_jupyter else self._log
        writer = threading.Thread(target=write, args=[ended], name="bayesgp", daemon=True)
        writer.start()
        try:
            yield
        finally:
            ended.set()
            writer.join()
            if console.is_jupyter:
                self._write("\r{:<78}\n")

    def _rewrite_one_line(self, ended: threading.Event) -> None:
        # In a notebook rich's bars need ipywidgets. A carriage return needs nothing.
        while not ended.wait(_NOTEBOOK_PAUSE_SECONDS):
            self._write("\r{:<78}")

    def _log(self, ended: threading.Event) -> None:
        pause, longest = _LOG_PAUSE_SECONDS
        while not ended.wait(pause):
            self._write("{}\n")
            pause = min(2 * pause, longest)

    def _write(self, layout: str) -> None:
        if (task := self._current) is not None:
            text = f"{task.description}: {task.percentage:.0f}% after {task.elapsed:.0f} s"
            text += f", {left}" if (left := _time_left(task)) else ""
            print(layout.format(text), end="", file=sys.stderr, flush=True)
