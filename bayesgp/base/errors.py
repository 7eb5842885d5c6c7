"""Our warning and error classes, and lists of items for their messages."""

import contextlib
import functools
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

#: Our own files, and those whose decorators wrap our functions.
_NOT_THE_CALLER = (
    str(Path(__file__).parents[1]),
    *(str(module.__file__).removesuffix(".py") for module in (contextlib, functools)),
)


class FitWarning(UserWarning):
    """A result was produced, but there is a reason to doubt it."""


class Unsuitable(ValueError):
    """A solver cannot serve this model or these data. The message says why."""


class UnknownColumn(ValueError):
    """A column was asked for by a name or a position that the inputs do not have."""


def warn(message: str, category: type[Warning] = FitWarning) -> None:
    """Issue a warning that points at the caller's line, however deep we are."""
    warnings.warn(message, category, skip_file_prefixes=_NOT_THE_CALLER)


def printable(text: str) -> str:
    """Text with each control code spelt out, so that a terminal shows it and does not obey it."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda code: ascii(code[0])[1:-1], text)


def plural(noun: str, count: int) -> str:
    """The noun, with an s unless there is just one."""
    return noun if count == 1 else f"{noun}s"


def listing(items: Iterable[object], most: int = 10) -> str:
    """Items for a message: text in quotes, and a long list cut short."""
    shown = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
