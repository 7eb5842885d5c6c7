"""Rows that are no data, and layouts that are not read, each known by its look."""

import re

import numpy as np
import pandas as pd

from bayesgp.cli.reading.options import TEXT, refuse
from bayesgp.cli.reading.periods import YEAR

_NUMBER = r"[-+−]?[.,]?\d"
#: A unit such as degC or (1/s), or a column's width and type in the USGS's files, such as 14n.
_UNIT = r"-+|\d+[sdn]|1/\w+|[(\[].*|[%°µ$€£]\S*|[^\W\d_][\w/^*·. -]*"
NOT_DETECTED = r"(?i)[<>] ?[a-z]+|n\.?d\.?|b[dq]l|lo[dq]|not detected"
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_TOTAL = r"(?i)(grand |sub-?)?totals?:?"
_SAMPLE_ROWS = 20
_LEAST_DATES = 8


def without_units(cells: pd.DataFrame) -> pd.DataFrame:
    """The rows below any row of units, which has only words where the next rows have numbers."""
    text = cells.head(_SAMPLE_ROWS).astype(TEXT).fillna("")
    first, rest = text.iloc[0], text.iloc[1:]
    is_numeric = rest.apply(lambda column: column.str.match(_NUMBER).mean() > 0.5).to_numpy(bool)
    words, above = first[first != ""], first[is_numeric & (first != "").to_numpy()]
    is_value = above.str.fullmatch(NOT_DETECTED) | above.str.casefold().isin(MISSING)
    is_level = (rest == first).any() & first.str.contains(r"^[^\W\d_]")  # a word that recurs
    is_data = is_value.any() or is_level.any() or not words.str.fullmatch(_UNIT).all()
    return cells.iloc[1:] if above.size and not is_data else cells


def refuse_totals(cells: pd.DataFrame) -> None:
    """Raise an error for a lone row of totals. A level called Total would have several rows."""
    for _, column in cells.iloc[:, :2].items():
        text = column.astype(TEXT) if column.dtype.kind == "O" else pd.Series([], dtype=TEXT)
        if len(found := text[text.str.fullmatch(_TOTAL, na=False)]) == 1:
            refuse(found, "looks like a row of totals: delete it, or rename it if it is data")


def refuse_sum(numbers: pd.Series) -> None:
    """Raise an error if the last number is the sum of those above it, and dwarfs each."""
    above, last = numbers.iloc[:-1].astype(float), numbers.iloc[-1:].dropna().astype(float)
    if (
        last.size
        and last.item() > 3 * above.max() > 0
        and np.isclose(last.item(), above.sum(), 1e-6, 0)
    ):
        refuse(
            last.astype(TEXT), "is the sum of the rows above: delete it, or move it if it is data"
        )


def layout_hint(titles: list[str]) -> str:
    """How to reshape a file with these titles, if its times run along the header."""
    dates = [title for title in titles if re.match(rf"\D{{0,4}}{YEAR}\b", title)]
    if len(dates) < max(3, len(titles) / 2):
        return ""
    return (
        f". Its times run across the header, from {dates[0]} to {dates[-1]}: reshape it to a row "
        "for each time, with pandas' melt or a spreadsheet's Unpivot, and remove any flags after "
        "the numbers"
    )


def refuse_other_periods(text: pd.Series, has_unit: bool) -> None:
    """Raise an error for fiscal years, and for a column of periods of several lengths."""
    cells = text.dropna()
    if not cells.tail(1).str.match(YEAR).any():
        return
    years = cells.str.extract(rf"^({YEAR})[-/–](?:\d\d)?(\d\d)$").astype(float)
    if not has_unit and years[0].nunique() > 1 and ((years[0] + 1) % 100 == years[1]).all():
        refuse(
            cells,
            "could be a fiscal year or a month: write the first year alone, or give "
            "--date-unit month",
        )
    forms = {"years": YEAR, "quarters": rf"{YEAR}\W?[Qq]\d", "months": rf"{YEAR}\W?[A-Za-z]{{3}}"}
    found = {name: cells[cells.str.fullmatch(form)] for name, form in forms.items()}
    if len(kinds := [name for name, own in found.items() if len(own) > 1]) > 1:
        refuse(
            found[kinds[1]],
            f"starts {kinds[1]} in a column that holds {' and '.join(kinds)}: keep the rows of "
            "one kind",
        )


def refuse_stray_date(dates: pd.Series, text: pd.Series) -> None:
    """Raise an error for one date that lies years from all the rest, and is out of their order."""
    known = dates.dropna()
    for row in {known.idxmin(), known.idxmax()} if len(known) >= _LEAST_DATES else ():
        rest = known.drop(row)
        gap = max(known[row] - rest.max(), rest.min() - known[row])
        is_far = gap > max(rest.max() - rest.min(), pd.Timedelta(days=365))
        if is_far and row not in known.index[[0, -1]] and _is_ordered(rest):
            complaint = "is far from the other dates, and out of their order: correct it, or "
            refuse(text[[row]], complaint + "sort the rows if it is right")


def _is_ordered(dates: pd.Series) -> bool:
    """Several series may follow each other, and then the dates start again now and then."""
    steps = dates.diff().dropna() / pd.Timedelta(days=1)
    return max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9
