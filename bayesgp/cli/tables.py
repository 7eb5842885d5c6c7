"""Reads and writes CSV. What is not clearly a number or an ISO date is refused, never guessed."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import IO

import pandas as pd

from bayesgp.common import listing, warn

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_ENDS_WITH_ZONE = r"\d:\d\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"
_FIGURE = r"[-+]?\.?\d"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_cells(path: str) -> pd.DataFrame:
    """The cells as text, under the header's names, with rows numbered as in a spreadsheet."""
    try:
        # Opened here so that pandas cannot take the name for an address to fetch. Without a
        # header, pandas refuses a row with extra cells; with one, it would shift the columns.
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            cells = pd.read_csv(
                file,
                header=None,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except pd.errors.EmptyDataError:
        raise ValueError(f"{path} has no header on its first line") from None
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{path} is not comma-separated with a header on its first line: {error}"
        ) from None
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index += 1
    body = cells.iloc[1:].set_axis(cells.iloc[0].tolist(), axis=1)
    body = body[(body != "").any(axis=1)]
    if body.empty:
        raise ValueError(f"{path} has no rows below its header")
    return body


def find_column(cells: pd.DataFrame, name: str) -> int | None:
    """The position of the column with this name, in any letter case if none has it exactly."""
    for normal in (str, str.casefold):
        found = [k for k, title in enumerate(cells) if normal(title) == normal(name.strip())]
        if len(found) > 1:
            raise ValueError(f"the file has {len(found)} columns called {name!r}")
        if found:
            return found[0]
    return None


def select(
    cells: pd.DataFrame,
    names: Sequence[str],
    dates: Collection[str] = (),
    levels: Collection[str] = (),
) -> pd.DataFrame:
    """The named columns: `levels` as text, and the rest as numbers or dates."""
    table = {}
    for name in names:
        if (position := find_column(cells, name)) is None:
            titles = cells.columns.tolist()
            other_separator = len(titles) == 1 and set(titles[0]) & set(";\t|")
            hint = "; separate columns with commas" if other_separator else ""
            raise ValueError(f"there is no column {name!r}; the file has {listing(titles)}{hint}")
        text, what = cells.iloc[:, position], f"column {name!r}"
        table[name] = (
            _as_levels(text, what) if name in levels else convert(text, what, name in dates)
        )
    return pd.DataFrame(table)


def wordy(cells: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """Those of the columns where at most half of the values start like a number or a date."""
    positions = {name: find_column(cells, name) for name in names}
    values = {name: _present(cells.iloc[:, k]) for name, k in positions.items() if k is not None}
    return [name for name, text in values.items() if text.dropna().str.match(_FIGURE).mean() <= 0.5]


def _present(text: pd.Series) -> pd.Series:
    return text.mask(text.str.casefold().isin(_MISSING))


def _as_levels(text: pd.Series, what: str) -> pd.Series:
    """Among levels, "none" is one like any other; "NA" might be too."""
    levels = _present(text).mask(text.str.casefold() == "none", text)
    if words := sorted(set(text[levels.isna()]) - {""}):
        warn(f"in {what}, {listing(words)} counts as missing: if it is a level, rename it")
    return levels


def convert(text: pd.Series, what: str, as_dates: bool = False) -> pd.Series:
    text = _present(text)
    numbers = pd.to_numeric(text, errors="coerce")
    if not as_dates and numbers.count() == text.count():
        return text.astype(float)  # to_numeric can be off in the last digit
    zoned = text.str.contains(_ENDS_WITH_ZONE, na=False)
    dated = text.where(text.str.match(r"\d{4}([-/]\d|$)", na=False))
    dates = pd.to_datetime(dated, format="ISO8601", errors="coerce", utc=True)
    values = dates if as_dates or dates[numbers.isna()].count() > numbers.count() else numbers
    if (bad := text[values.isna() & text.notna()]).size:
        raise ValueError(
            f"{what}, row {bad.index[0]}: {bad.iloc[0]!r} is not "
            + ("a date like 2024-01-31" if values is dates else "a number like 1234.5")
            + ("" if values.count() or as_dates else ", nor a date like 2024-01-31")
            + ("" if as_dates or text.str.match(_FIGURE).any() else "; text needs a Group kernel")
        )
    if zoned.any() and (plain := text[~zoned & text.notna()]).size:
        raise ValueError(f"{what}, row {plain.index[0]}: this date has no time zone, but others do")
    return dates if zoned.any() else dates.dt.tz_localize(None)


def write_csv(table: pd.DataFrame, file: IO[str]) -> None:
    def as_text(column: pd.Series) -> pd.Series:
        return column.map(_as_text, "ignore") if column.dtype.kind == "O" else column

    names = list(map(_as_text, table))
    table.apply(as_text).to_csv(file, index=False, header=names, lineterminator="\n")


def _as_text(cell: str) -> str:
    """A spreadsheet would run =A1 as a formula; the apostrophe keeps it text."""
    is_formula = cell.startswith(_FORMULA_STARTS) and not re.fullmatch(r"-\d+(\.\d+)?", cell)
    return "'" * is_formula + cell
