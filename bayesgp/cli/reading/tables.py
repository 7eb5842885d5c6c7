"""From a file's cells to columns of numbers, dates or levels, and from a table to CSV.

What could be read in two ways is refused, with the flag that settles it.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import IO

import pandas as pd

from bayesgp.base.arguments import is_number
from bayesgp.base.errors import listing, printable, warn
from bayesgp.cli.reading import layouts, missing, periods
from bayesgp.cli.reading.dates import MONTHS, numeric_forms, on_clock, read_dates
from bayesgp.cli.reading.files import Sheet
from bayesgp.cli.reading.header import are_numbers, date_parts, folded, unescaped
from bayesgp.cli.reading.numbers import read_numbers
from bayesgp.cli.reading.options import TEXT, Spelling, refuse

#: Among words, these may be levels: North America, sodium, or a placebo.
_LEVELS_TOO = {"NA", "Na", "Nan", "none", "None", "NONE", "null", "Null"}
_FIGURE = rf"(?i)^[-+−]?[.,]?[0-9]|\b(?:{MONTHS})[a-z]*\W+[0-9]"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def select(
    sheet: Sheet,
    names: Sequence[str],
    spelling: Spelling,
    dates: Mapping[str, str | None] | None = None,
    levels: Collection[str] = (),
) -> pd.DataFrame:
    """Return a table of the columns `names`, converted from the sheet's cells.

    Those in `levels` are categorical, and stay text. Those in `dates` become dates, and the rest
    numbers. If `dates` is None, each column's own cells decide between the two. Otherwise it maps
    each name to the --date-unit that the fitted dates suggest, if any.
    """
    table = {name: column(sheet, name) for name in names}
    for name, cells in table.items():
        if name in levels:
            table[name] = _as_levels(cells)
            continue
        as_dates, unit = (None, None) if dates is None else (name in dates, dates.get(name))
        table[name] = convert(cells, sheet, spelling, as_dates, unit)
        if table[name].dtype.kind == "f":
            table[name] = missing.without_numbers(table[name], spelling)
            layouts.refuse_sum(table[name])
    return pd.DataFrame(table)


def wordy(sheet: Sheet, names: Iterable[str]) -> list[str]:
    """Return those of `names` where at most half of the values start like a number or a date."""
    values = {name: _present(column(sheet, name)).dropna() for name in names}
    return [name for name, text in values.items() if text.str.contains(_FIGURE).mean() <= 0.5]


def has_column(sheet: Sheet, name: str) -> bool:
    """Whether `select` would find a column of this name."""
    titles = set(map(folded, sheet.cells.columns))
    return folded(name) in titles or set(map(folded, date_parts(name))) <= titles


def are_labels(sheet: Sheet, name: str) -> bool:
    """Whether a column holds words, other than true and false."""
    words = _present(column(sheet, name)).dropna().str.casefold()
    return bool(wordy(sheet, [name])) and not words.isin(["true", "false"]).all()


def column(sheet: Sheet, name: str) -> pd.Series:
    """The cells of the column called `name`, or the dates that a name like year+month spells."""
    if len(parts := date_parts(name)) > 1 and folded(name) not in map(folded, sheet.cells.columns):
        year, month, day, hour = [_spelt(column(sheet, p)) for p in parts] + ["1", "0"][
            len(parts) - 2 :
        ]
        return (year + "-" + month + "-" + day + " " + hour + ":00").rename(name)
    return sheet.cells.iloc[:, position_of(sheet, name)].rename(name)


def position_of(sheet: Sheet, name: str) -> int:
    """Find the column called `name`, ignoring letter case if none has exactly that name."""
    titles = sheet.cells.columns.tolist()
    for normal in (str.strip, unescaped, folded):
        found = [k for k, title in enumerate(titles) if normal(title) == normal(name)]
        if len(found) > 1:
            raise ValueError(f"the file has {len(found)} columns called {name!r}")
        if found:
            return found[0]
    remedy = ". If those are several, give --sep" if len(titles) == 1 else ""
    if titles[0] != "1" and (name.isdecimal() or are_numbers(titles)):
        remedy += ". If it has no header, give --header none, and name columns by number from 1"
    remedy = layouts.layout_hint(titles) or remedy
    raise ValueError(
        f"there is no column {name!r}; the file has {listing(filter(None, titles))}{remedy}"
    )


def _present(cells: pd.Series) -> pd.Series:
    text = cells.astype(TEXT).str.strip()
    return text.mask(text.str.casefold().isin(layouts.MISSING))


def _as_levels(cells: pd.Series) -> pd.Series:
    """Read a categorical column. Where other levels are words, NA is one too."""
    if cells.dtype.kind == "f":
        cells = _spelt(cells)
    text = cells.astype(TEXT).map(unescaped, "ignore").astype(TEXT)
    levels = _present(text)
    has_words = not levels.dropna().str.contains(_FIGURE).all()
    levels = levels.mask(text.isin(_LEVELS_TOO) & (has_words | (text.str.lower() == "none")), text)
    distinct = levels.dropna().drop_duplicates()
    if (distinct == "NA").any() and not distinct.str.isupper().all():
        warn(f"in column {cells.name!r}, 'NA' is a level: if it means missing, give --missing NA")
    spellings = distinct.groupby(distinct.str.normalize("NFKC").str.casefold().str.rstrip("."))
    if alike := next((own.tolist() for _, own in spellings if len(own) > 1), None):
        warn(
            f"in column {cells.name!r}, {listing(alike)} count as different levels: "
            "if they are one, spell them alike"
        )
    return levels


def convert(
    cells: pd.Series,
    sheet: Sheet,
    spelling: Spelling,
    as_dates: bool | None,
    unit: str | None = None,
) -> pd.Series:
    """Read one column as dates or as numbers, and raise a `ValueError` at a cell that is neither.

    If `as_dates` is None, the column becomes whichever more of its cells are. `unit` is the
    --date-unit that there is reason to expect.
    """
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.to_timestamp()
    if cells.dtype.kind == "f" and _could_be_periods(cells):
        cells = _spelt(cells).astype(object).where(_spelt(cells).str.isdecimal(), cells)
    if cells.dtype.kind in "bfmM":
        return on_clock(cells, spelling)
    text = _present(cells)
    if text.count() and text.dropna().str.casefold().isin(["true", "false"]).all():
        return text.str.casefold().map({"true": 1.0, "false": 0.0})
    layouts.refuse_other_periods(text, has_unit=bool(spelling.date_unit))
    if as_dates is None:
        unit = periods.apparent_unit(text)
    periods.question(text, unit, spelling, as_dates)
    if as_dates is None and (
        periods.could_be(text, spelling.date_unit) or _are_dates_in_digits(text, spelling)
    ):
        as_dates = True
    # The numbers that a workbook or Parquet stores have no spelling to doubt.
    stored = cells.map(_is_stored_number).astype(bool) if cells.dtype == object else cells.isin([])
    numbers = read_numbers(text.mask(stored), spelling.decimal, sheet)
    numbers = numbers.mask(stored, text.where(stored).astype(float))
    if numbers.count() == text.count() and not as_dates:
        return numbers

    dates = read_dates(text if as_dates else text.where(numbers.isna()), spelling)
    if as_dates or dates.count() > numbers.count():
        _refuse_unread(text[dates.isna()].dropna(), "is not a date like 2024-01-31")
        _refuse_half_converted(cells, text)
        if as_dates is None:  # new rows may lie anywhere
            layouts.refuse_stray_date(dates, text)
        return on_clock(dates, spelling)
    remedy = "" if numbers.count() else ", nor a date like 2024-01-31"
    if not text.str.contains(_FIGURE).any():
        remedy += layouts.layout_hint(sheet.cells.columns.tolist()) or "; text needs a Group kernel"
    _refuse_unread(text[numbers.isna()].dropna(), f"is not a number{remedy}")
    return numbers


def _refuse_unread(text: pd.Series, complaint: str) -> None:
    """Refuse the first of these cells, with any flag that would read it."""
    if text.empty:
        return
    if units := " or ".join(unit for unit in periods.UNITS if periods.could_be(text, unit)):
        complaint += f". If it is a {units}, give --date-unit {units}"
    elif re.fullmatch(layouts.NOT_DETECTED, text.iloc[0]):
        complaint += ". If y was not detected there, write its limit, as in <0.5: to leave such "
        complaint += "rows out would bias the fit"
        if not text.iloc[0].startswith(("<", ">")):  # ND can also mean "no data"
            complaint += f". If it means missing, give {missing.flag_for(text.iloc[0])}"
    elif re.fullmatch(r"[-+−]?[\d.,]+ ?[*#a-zA-Z]", text.iloc[0]):
        complaint += ". If that is a number with a flag, remove the flags"
    elif re.fullmatch(r"#.*|[\D9]*", text.iloc[0]):
        complaint += f". If it means missing, give {missing.flag_for(text.iloc[0])}"
    refuse(text, complaint)


def _spelt(floats: pd.Series) -> pd.Series:
    """A missing value turns whole numbers into floats, so 1.0 is spelt 1."""
    return floats.astype(TEXT).str.removesuffix(".0")


def _could_be_periods(floats: pd.Series) -> bool:
    text = _spelt(floats.head(periods.SAMPLE_CELLS))
    return any(periods.could_be(text, unit) for unit in periods.UNITS)


def _is_stored_number(cell: object) -> bool:
    return is_number(cell) or isinstance(cell, Decimal)


def _are_dates_in_digits(text: pd.Series, spelling: Spelling) -> bool:
    """Decide whether a column such as 20240131 holds dates, which as numbers would be uneven."""
    orders = numeric_forms(text)
    if not orders or spelling.date_order in orders:
        return bool(orders)
    flag = f"--date-order {' or '.join(orders)}"
    if not spelling.decimal:
        refuse(
            text.dropna(), f"could be a date or a number: give {flag}, or --decimal . for numbers"
        )
    if spelling.decimal == "," and text.str.contains(".", regex=False).any():
        return True
    warn(f"read column {text.name!r} as numbers: if they are dates, give {flag}")
    return False


def _refuse_half_converted(cells: pd.Series, text: pd.Series) -> None:
    """Refuse a column that mixes date cells with dates as text.

    A spreadsheet that expects the other order of day and month converts the dates that it can,
    wrongly, and leaves the rest as text.
    """
    if cells.dtype == object and any(hasattr(cell, "year") for cell in cells):
        refuse(
            text[text.str.match(r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.]", na=False)],
            "is text among date cells, whose days and months the spreadsheet may have swapped: "
            "check them, and store all as dates",
        )


def write_csv(table: pd.DataFrame, file: IO[str], is_shown: bool = False) -> None:
    """Write `table` without its index, escaping text that a spreadsheet would run as a formula.

    If it `is_shown` in a terminal, control codes are escaped too.
    """

    def as_text(cells: pd.Series) -> pd.Series:
        return cells.map(_as_text, "ignore") if cells.dtype.kind == "O" else cells

    names = list(map(_as_text, table))
    text = table.apply(as_text).to_csv(index=False, header=names, lineterminator="\n")
    file.write(printable(text) if is_shown else text)


def _as_text(cell: str) -> str:
    """A spreadsheet would run =A1 as a formula; the apostrophe keeps it text."""
    is_formula = cell.startswith(_FORMULA_STARTS) and not re.fullmatch(r"-\d+(\.\d+)?", cell)
    return ("'" if is_formula else "") + cell
