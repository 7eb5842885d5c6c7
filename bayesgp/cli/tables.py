"""Reads and writes CSV. What is not clearly a number or an ISO date is refused, never guessed."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO

import pandas as pd

from bayesgp.common import listing

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_ENDS_WITH_ZONE = r"\d:\d\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"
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


def select(cells: pd.DataFrame, names: Sequence[str], dates: Collection[str] = ()) -> pd.DataFrame:
    """The named columns, as numbers or dates."""
    table = {}
    for name in names:
        if (position := find_column(cells, name)) is None:
            titles = cells.columns.tolist()
            other_separator = len(titles) == 1 and set(titles[0]) & set(";\t|")
            hint = "; separate columns with commas" if other_separator else ""
            raise ValueError(f"there is no column {name!r}; the file has {listing(titles)}{hint}")
        table[name] = convert(cells.iloc[:, position], f"column {name!r}", name in dates)
    return pd.DataFrame(table)


def convert(text: pd.Series, what: str, as_dates: bool = False) -> pd.Series:
    text = text.mask(text.str.casefold().isin(_MISSING))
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
        )
    if zoned.any() and (plain := text[~zoned & text.notna()]).size:
        raise ValueError(f"{what}, row {plain.index[0]}: this date has no time zone, but others do")
    return dates if zoned.any() else dates.dt.tz_localize(None)


def convert_all(cells: pd.DataFrame) -> pd.DataFrame:
    """Every named column; those that are mostly words stay text."""
    table = {}
    for name in filter(None, cells):
        try:
            table[name] = select(cells, [name])[name]
        except ValueError:
            text = cells.iloc[:, find_column(cells, name)]
            if text.str.match(r"[-+.]?\d").mean() > 0.5:
                raise
            table[name] = text
    return pd.DataFrame(table)


def write_csv(table: pd.DataFrame, file: IO[str]) -> None:
    # A spreadsheet would run a name such as =A1 as a formula; the apostrophe keeps it text.
    names = ["'" * name.startswith(_FORMULA_STARTS) + name for name in table]
    table.to_csv(file, index=False, header=names, lineterminator="\n")
