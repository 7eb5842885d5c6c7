"""What the user has said about how a file is written, and the errors that ask for more."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from bayesgp.base.errors import warn

NO_HEADER = "none"
#: This is "str" in pandas 3. In pandas 2, "str" would turn an empty cell into the text "nan".
TEXT = pd.StringDtype(na_value=np.nan)


@dataclass(frozen=True)
class Spelling:
    """How a file is written, as given by the command line's flags of the same names.

    A field that is None is worked out from the file.
    """

    encoding: str = "utf-8"
    sep: str | None = None
    sheet: str | None = None
    #: A row's number, or `NO_HEADER`.
    header: int | str | None = None
    missing: Sequence[str] = ()
    real: Sequence[float] = ()
    clock: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    date_unit: str | None = None
    first_year: int | None = None

    @classmethod
    def of(cls, options: Namespace) -> "Spelling":
        """From the parsed command line."""
        flags = {flag.name: getattr(options, flag.name) for flag in fields(cls)}
        # Early releases of Python 3.12 parse --missing=-- as an empty list.
        flags["missing"] = ["--" if code == [] else code for code in options.missing]
        return cls(**flags)


def refuse(cells: pd.Series, complaint: str) -> None:
    """Raise a `ValueError` that quotes the first of `cells` with `complaint`, if there are any."""
    if cells.size:
        raise ValueError(f"{_first(cells)} {complaint}")


def caution(cells: pd.Series, complaint: str) -> None:
    """Issue a warning that quotes the first of `cells` with `complaint`."""
    warn(f"{_first(cells)} {complaint}")


def _first(cells: pd.Series) -> str:
    row = cells.index[0]
    place = f"{cells.name} {row}" if isinstance(row, str) else f"column {cells.name!r}, row {row}"
    return f"{place}: {cells.iloc[0]!r}"
