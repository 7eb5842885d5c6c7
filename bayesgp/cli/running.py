"""Runs a command, and prints each of its errors and warnings as one line."""

import io
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from bayesgp.base.errors import FitWarning, printable
from bayesgp.cli.flags import command_parser

_ERROR = 2


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        options = command_parser().parse_args(arguments)
    except ValueError as error:
        _print("error", str(error))
        return _ERROR
    return _run_parsed(options)


def _run_parsed(options: Namespace) -> int:
    # These take seconds to import, which help and a mistyped flag need not wait for.
    from bayesgp.cli import commands
    from bayesgp.cli.wording import in_flags
    from bayesgp.runtime.settings import standard_settings

    def report(kind: str, message: object) -> None:
        has_model_file = bool(getattr(options, "model", None))
        _print(kind, in_flags(" ".join(str(message).split()), has_model_file=has_model_file))

    with warnings.catch_warnings(), standard_settings:
        warnings.simplefilter("always", FitWarning)
        warnings.showwarning = lambda message, *details, **more: report("warning", message)
        try:
            return getattr(commands, options.command)(options)
        except OSError as error:
            report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        except (ValueError, TypeError) as error:
            report("error", error)
    return _ERROR


def _print(kind: str, message: str) -> None:
    print(f"bayesgp: {kind}: {printable(' '.join(message.split()))}", file=sys.stderr)
