"""Runs a command, and prints each of its errors and warnings as one line."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence

from bayesgp.base.errors import FitWarning, printable
from bayesgp.cli.flags import command_parser
from bayesgp.cli.wording import in_flags
from bayesgp.runtime.settings import standard_settings

_ERROR = 2


@standard_settings
def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    options = argparse.Namespace(model=None)

    def report(kind: str, message: object) -> None:
        line = in_flags(" ".join(str(message).split()), has_model_file=bool(options.model))
        print(f"bayesgp: {kind}: {printable(line)}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", FitWarning)
        warnings.showwarning = lambda message, *details, **more: report("warning", message)
        try:
            options = command_parser().parse_args(arguments)
            return options.run(options)
        except OSError as error:
            report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        except (ValueError, TypeError) as error:
            report("error", error)
    return _ERROR
