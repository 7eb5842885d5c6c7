"""Quarters, ISO weeks and months, written as a year and a count: 1990Q1, 2021-W41 or 1990-1."""

import pandas as pd

from bayesgp.cli.reading.options import Spelling, caution, refuse

#: For each --date-unit, its letter and the most that a year holds.
UNITS = {"month": ("m", 12), "quarter": ("q", 4), "week": ("w", 53)}
#: A column has a form if this share of its first cells do. Any others are then refused as slips.
USUAL_SHARE, SAMPLE_CELLS = 0.8, 1_000
YEAR = "(?:1[5-9]|2[01])[0-9]{2}"

_GAP = "[-/.:,_' ]*"
_QUARTER, _WEEK = f"q(?:tr|uarter)?{_GAP}([1-4])", rf"(?:week|wk|[kc]?w){_GAP}(\d\d?)"
_FIRST_MONTHS = {"1": "jan", "2": "apr", "3": "jul", "4": "oct"}
_REWRITES = {
    rf"^(\d{{4}}|\d\d){_GAP}{_QUARTER}$": r"q\2 \1",
    rf"^([1-4])q{_GAP}(\d{{4}}|\d\d)$": r"q\1 \2",
    rf"^{_QUARTER}{_GAP}(\d{{4}}|\d\d)$": lambda found: f"{_FIRST_MONTHS[found[1]]} {found[2]}",
    rf"^{_WEEK}{_GAP}(\d{{4}})$": r"\2w\1",
    rf"^(\d{{4}}){_GAP}{_WEEK}(?:-?([1-7]))?$": lambda found: "{} w{} {}".format(
        *found.groups("1")
    ),
    rf"^(\d{{4}}){_GAP}m(\d\d?)$": r"\1 \2 1",
}


def as_days(words: pd.Series) -> pd.Series:
    """Rewrite each period as its first day: 1990q2 as "apr 1990", and 2021-w41 as "2021 w41 1"."""
    if words.str.contains("[qw]|[0-9]-?m[0-9]").any():
        for pattern, day in _REWRITES.items():
            words = words.str.replace(pattern, day, regex=True)
    return words


def with_letter(text: pd.Series, unit: str) -> pd.Series:
    """Put the letter of `unit` into cells that lack one, so that 1990-4 becomes 1990q4."""
    parts = _parts(text, unit)
    return (parts["year"] + UNITS[unit][0] + parts["count"]).reindex(text.index).fillna(text)


def could_be(text: pd.Series, unit: str | None) -> bool:
    """Tell whether a column's cells are a year and a bare count, in the range of `unit`."""
    sample = text.dropna().head(SAMPLE_CELLS)
    return unit is not None and len(_parts(sample, unit)) >= max(USUAL_SHARE * len(sample), 1)


def unit_of(dates: pd.Index) -> str | None:
    """Return "quarter" or "week" if each of `dates` is the first day of one."""
    days = pd.DatetimeIndex(dates)
    return "quarter" if days.is_quarter_start.all() else None if days.day_of_week.any() else "week"


def apparent_unit(text: pd.Series) -> str | None:
    """Return "quarter" or "week" if several counts occur, and their range is that of this unit."""
    for unit, beyond in [("quarter", 2), ("week", 12)]:
        if could_be(text, unit):
            counts = _parts(text, unit)["count"].astype(int)
            if len(counts) == text.count() and counts.nunique() > 2 and counts.max() > beyond:
                return unit
    return None


def question(text: pd.Series, unit: str | None, spelling: Spelling, as_dates: bool | None) -> None:
    """Ask whether cells that would be read as months or as numbers are really of `unit`.

    A flag that also serves another purpose may have answered that unawares, and draws a warning.
    """
    cells = text.dropna()
    if not unit or spelling.date_unit or not 0 < len(parts := _parts(cells, unit)) == len(cells):
        return
    if len(_parts(cells, "month")) == len(cells):
        if parts["count"].str.startswith("0").any() and parts["year"].nunique() == 1:
            return  # the first months of a year, as ISO writes them
        other, flag, is_answered = "month", "--date-unit month", spelling.date_order
    elif not as_dates and parts["mark"].isin(["", "."]).all():
        other, flag, is_answered = "number", "--decimal .", spelling.decimal
    else:
        return  # Nothing else reads them, so they will be refused.
    ask = caution if is_answered else refuse
    ask(cells, f"could be a {unit} or a {other}: give --date-unit {unit}, or {flag}")


def _parts(text: pd.Series, unit: str) -> pd.DataFrame:
    """The year, the mark and the count, of only those cells that can be of this unit."""
    year_first = text.str.replace(r"^(\d\d?)([-/. ])(\d{4})$", r"\3\2\1", regex=True)
    parts = year_first.str.extract(rf"^(?P<year>{YEAR})(?P<mark>[-/.:_ ]?)(?P<count>\d\d?)$")
    # A spreadsheet shows 2021.10 as 2021.1, so only a quarter may have one digit there.
    is_cut = parts["mark"].isin(["", "."]) & (parts["count"].str.len() < 2) & (unit != "quarter")
    return parts[parts["count"].astype(float).between(1, UNITS[unit][1]) & ~is_cut]
