"""Codes that stand for a missing value, such as *** or -99.99."""

import re
import shlex
from collections.abc import Sequence

import pandas as pd

from bayesgp.cli.reading.options import TEXT, Spelling, refuse
from bayesgp.data.codes import missing_codes


def flag_for(code: str) -> str:
    """Return the flag that declares `code`, as it is typed in a shell."""
    looks_like_flag = re.match(r"-(?!\.?\d)", code)
    return f"--missing{'=' if looks_like_flag else ' '}{shlex.quote(code)}"


def without_text(cells: pd.Series, codes: Sequence[str]) -> pd.Series:
    """Empty the cells that are spelt as one of `codes`."""
    if not (coded := cells.astype(TEXT).str.strip().isin(codes)).any():
        return cells
    # As floats, whole numbers would change their spelling.
    return (cells if cells.dtype.kind == "f" else cells.astype(object)).mask(coded)


def without_numbers(numbers: pd.Series, spelling: Spelling) -> pd.Series:
    """Empty the cells that equal a declared code, and refuse any other that looks like one."""
    spelt = [re.sub(r",(?!\d{3}$)", ".", code).replace("−", "-") for code in spelling.missing]
    values = pd.Series(pd.to_numeric(spelt, errors="coerce")).dropna().astype(numbers.dtype)
    known = (numbers := numbers.mask(numbers.isin(values))).dropna()
    real = pd.Series(spelling.real, dtype=float).astype(numbers.dtype).astype(float)
    suspects = known[missing_codes(known.to_numpy(float), real)].astype(TEXT).str.removesuffix(".0")
    for code in suspects.head(1):
        complaint = f"if it means missing, give {flag_for(code)}, and otherwise --real {code}"
        refuse(suspects, f"lies far from the other values: {complaint}")
    return numbers
