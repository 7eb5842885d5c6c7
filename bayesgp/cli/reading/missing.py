"""Codes that stand for a missing value, such as *** or -99.99."""

import re
import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgp.cli.reading.options import TEXT, caution

_NINES = [float(f"{'9' * whole}.{'9' * rest}") for whole in range(1, 10) for rest in range(6)]
#: The usual codes, less any sign: runs of one digit, well logs' null, and the 16-bit limits.
_USUAL = np.array([*_NINES, 777, 7777, 888, 8888, 999.25, 32767, 32768, 65535], np.float32)
#: Fill values, such as netCDF's 9.97e36, are at least this large.
_HUGE = 1e20
_FAR_SDS = 3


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


def without_numbers(numbers: pd.Series, codes: Sequence[str]) -> pd.Series:
    """Empty the cells that equal one of `codes`, and warn of any other that looks like a code."""
    spelt = [re.sub(r",(?!\d{3}$)", ".", code).replace("−", "-") for code in codes]
    values = pd.Series(pd.to_numeric(spelt, errors="coerce")).dropna().astype(numbers.dtype)
    numbers = numbers.mask(numbers.isin(values))
    for row, code in _suspects(numbers.dropna()).astype(TEXT).str.removesuffix(".0").items():
        caution(
            pd.Series({row: code}, name=numbers.name),
            f"lies far from the other values: if it means missing, give {flag_for(code)}",
        )
    return numbers


def _suspects(numbers: pd.Series) -> pd.Series:
    """The first of each usual code that lies far outside the range of the other values."""
    is_huge = (size := numbers.abs()) >= _HUGE
    is_usual = size.mask(is_huge).astype(np.float32).isin(_USUAL) & ~numbers.between(0, 10)
    if size[is_huge].nunique() == 1:
        is_usual |= is_huge
    codes, others = numbers[is_usual].drop_duplicates(), numbers[~is_usual].astype(float)
    gap = np.maximum(others.min() - codes, codes - others.max())
    return codes[(gap > _FAR_SDS * others.std()) | ((codes <= -99) & (others.min() >= 0))]
