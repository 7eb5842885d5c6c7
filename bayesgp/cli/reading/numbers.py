"""Numbers as people write them: with a decimal point or comma, and perhaps with thousands marks."""

import pandas as pd

from bayesgp.cli.reading.dates import numeric_forms
from bayesgp.cli.reading.files import Sheet
from bayesgp.cli.reading.header import folded
from bayesgp.cli.reading.options import TEXT, refuse

_OTHER = {".": ",", ",": "."}
#: Spaces and apostrophes can only group digits, and are never a decimal mark.
_GAPS = " \u00a0\u2009\u202f'’"
_EVIDENCE_ROWS = 1_000
_EITHER = "may hold a decimal mark or a thousands mark: give --decimal . or --decimal ,"


def fits(text: pd.Series, decimal: str) -> pd.Series:
    """Tell for each cell whether it is a number, when `decimal` is the decimal mark."""
    mark = f"[{_OTHER[decimal]}{_GAPS}]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+)"
    digits = f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return text.str.fullmatch(f"[-+−]?{digits}(?:[eE][-+−]?[0-9]+)?", na=False)


def read_numbers(text: pd.Series, decimal: str | None, sheet: Sheet) -> pd.Series:
    """Read `text` as floats, with NaN where a cell is not a number.

    If `decimal` is None, the decimal mark is worked out from this column, or else from the rest of
    `sheet`. A column that could be read either way raises a `ValueError`.
    """
    decimal = decimal or _decimal_mark(text, sheet)
    numbers = text.where(fits(text, decimal)).str.replace(
        f"[{_OTHER[decimal]}{_GAPS}]", "", regex=True
    )
    return numbers.str.replace(decimal, ".").str.replace("−", "-").astype(float)


def _decimal_mark(text: pd.Series, sheet: Sheet) -> str:
    """Work out the decimal mark. Only a cell such as 1,234 or 1.234 is a number either way."""
    point, comma = fits(text, "."), fits(text, ",")
    votes = {".": (point & ~comma).sum(), ",": (comma & ~point).sum()}
    doubtful = text[point & comma & text.str.contains("[.,]", na=False)]
    if any(votes.values()) or doubtful.empty:
        marks = {max(votes, key=votes.__getitem__)}
    else:
        # Any column can raise a doubt, but only one that is in use can overrule the usual mark.
        wanted = set(map(folded, sheet.wanted or sheet.cells.columns))
        in_use = sheet.cells.loc[:, [folded(title) in wanted for title in sheet.cells.columns]]
        # Beside 870 and 995, 1.020 is more likely a thousand than a one.
        is_beside_hundreds = text.str.fullmatch(r"[-+−]?[1-9]\d\d", na=False).any()
        usual = set(_OTHER) if is_beside_hundreds else {sheet.usual_decimal}
        marks = _proven_marks(sheet.cells) | (_proven_marks(in_use) or usual)
    if len(marks) > 1:
        refuse(doubtful, _EITHER)
    [decimal] = marks
    # Beside 1.5, a lone 1,234 may be a slip; 1,234.5 or 1,234,567 shows that thousands are marked.
    grouped = text.str.contains(_OTHER[decimal], regex=False, na=False) & fits(text, decimal)
    if not (grouped & (point ^ comma)).any():
        refuse(text[grouped], _EITHER)
    return decimal


def _proven_marks(cells: pd.DataFrame) -> set[str]:
    """Return the decimal marks that whole columns of the file leave no doubt about."""
    proven = set()
    for _, column in cells.head(_EVIDENCE_ROWS).items():
        text = column[[isinstance(cell, str) for cell in column]].astype(TEXT)
        text = text[text.str.contains("[0-9]")]
        if (
            not numeric_forms(text)
            and len(possible := [mark for mark in _OTHER if fits(text, mark).all()]) == 1
        ):
            proven.update(possible)
    return proven
