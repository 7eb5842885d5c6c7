"""A CSV, TSV, Excel or Parquet file as cells under a header, with rows numbered from 1."""

import io
import warnings
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

from bayesgp.base.errors import listing, warn
from bayesgp.cli.reading import delimited, layouts, missing
from bayesgp.cli.reading.header import date_parts, folded, naming_row, split_at_header
from bayesgp.cli.reading.options import NO_HEADER, TEXT, Spelling

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


class Sheet(NamedTuple):
    """The cells below a file's header, before they are read as numbers or dates."""

    #: The columns carry the header's titles, and the index is the row's number in the file.
    cells: pd.DataFrame
    #: This is the decimal mark that usually goes with this kind of file.
    usual_decimal: str = "."
    #: These are the columns that were asked for. If it is empty, all of them were.
    wanted: Sequence[str] = ()


def read_sheet(path: str, names: Sequence[str], spelling: Spelling) -> Sheet:
    """Read the file at `path`, in the format that its suffix names, or else as delimited text.

    Unless `spelling.header` says otherwise, the header is the first row that holds all of `names`.
    """
    # Read here, so that pandas cannot take the name for an address to fetch.
    content, suffix = Path(path).read_bytes(), Path(path).suffix.lower()
    parts = [part for name in names for part in date_parts(name)]
    titles = () if spelling.header == NO_HEADER else parts
    try:
        if suffix in (".parquet", ".pq"):
            sheet = _from_parquet(content)
        elif suffix in _WORKBOOKS:
            sheet = _from_workbook(content, titles, spelling)
        else:
            sheet = _from_text(content, titles, spelling)
    except (ValueError, CalamineError) as error:
        raise ValueError(f"{path}: {error}") from None
    if sheet.cells.empty:
        raise ValueError(f"{path} has no rows below its header")
    layouts.refuse_totals(sheet.cells)
    if spelling.missing:
        sheet = sheet._replace(
            cells=sheet.cells.apply(missing.without_text, codes=spelling.missing)
        )
    return sheet._replace(wanted=names)


def _from_parquet(content: bytes) -> Sheet:
    table = pd.read_parquet(io.BytesIO(content))
    if isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex) and table.index.name is None:
        table = table.rename_axis("index" if "date" in map(folded, table) else "date")
    table = table.reset_index(drop=not any(table.index.names), allow_duplicates=True)
    return Sheet(table.set_axis(table.index + 1).rename(columns=lambda name: str(name).strip()))


def _from_workbook(content: bytes, names: Sequence[str], spelling: Spelling) -> Sheet:
    with warnings.catch_warnings():
        # pandas leaves this argument of calamine at its default, and gives no way to set it.
        warnings.filterwarnings("ignore", ".*load_merged_cells", DeprecationWarning)
        book = pd.read_excel(
            io.BytesIO(content), None, engine="calamine", header=None, dtype=object, na_filter=False
        )
    grids = {title: _tidied(grid) for title, grid in book.items() if not grid.empty}
    if spelling.sheet is not None:
        chosen = [title for title in grids if folded(title) == folded(spelling.sheet)]
    else:
        chosen = [title for title, grid in grids.items() if naming_row(grid, names)] or [*grids]
    if len(chosen) != 1:
        raise ValueError(
            f"choose from the sheets {listing(grids)} with --sheet" if grids else "it is empty"
        )
    cells = split_at_header(grids[chosen[0]], names, spelling)[1].copy()
    # A cell that is merged down over several rows holds its value in the first alone.
    for (first, column), (last, _) in _merged_ranges(content, chosen[0]):
        rows = cells.index.slice_indexer(first + 1, last + 1)
        if first + 1 in cells.index and column < cells.shape[1]:
            cells.iloc[rows, column] = cells.iloc[rows.start, column]
    return Sheet(cells)


def _merged_ranges(content: bytes, title: str) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """The first and the last cell of each, as a row and a column counted from 0."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    try:
        return book.get_sheet_by_name(title, load_merged_cells=True).merged_cell_ranges
    except MergedCellsNotSupported:  # in an OpenDocument file
        return []


def _from_text(content: bytes, names: Sequence[str], spelling: Spelling) -> Sheet:
    text = delimited.decoded(content, spelling.encoding)
    separator = spelling.sep or delimited.separator_of(text, names)
    rows = delimited.split(text, separator)
    grid = _tidied(pd.DataFrame(dict(enumerate(zip_longest(*rows, fillvalue=""))), dtype=TEXT))
    header, cells = split_at_header(grid, names, spelling)
    if header is not None:
        _refuse_long_rows(cells, rows[header - 1], header, separator)
    if separator == " ":
        _doubt_short_rows(cells, spelling)
        cells = cells.rename(
            columns={title: title.lstrip("#").strip() or title for title in cells.columns[:1]}
        )
    return Sheet(cells, "," if separator == ";" else ".")


def _refuse_long_rows(cells: pd.DataFrame, titles: list[str], header: int, separator: str) -> None:
    named = max(k for k, title in enumerate(titles) if title.strip()) + 1
    for k in range(named, cells.shape[1]):
        # Under a blank title, a note is harmless, but bare digits may be the rest of a number.
        column = cells.iloc[:, k]
        spilt = column != "" if k >= len(titles) else column.str.isdecimal() & (separator == ",")
        if separator == " ":  # so is a word after the last number, such as Provisional
            spilt &= ~(column.str.isalpha() & cells.iloc[:, named - 1].str.match(r"[-+]?\.?\d"))
        if spilt.any():
            raise ValueError(
                f"row {spilt.idxmax()} has more cells than the header in row {header}, when split "
                f"at {separator!r}. Quote any value that holds that mark, or give --sep or --header"
            )


def _doubt_short_rows(cells: pd.DataFrame, spelling: Spelling) -> None:
    """Between spaces an empty cell leaves no trace, so those after it move to the left."""
    if (short := cells.loc[:, cells.columns != ""].iloc[:, -1] == "").any():
        doubt = f"row {short.idxmax()} has too few cells, and spaces do not show which are empty"
        if not spelling.sep:
            raise ValueError(f"{doubt}. If it is the last ones, give --sep space")
        warn(f"{doubt}: took them to be the last ones")


def _tidied(grid: pd.DataFrame) -> pd.DataFrame:
    """Strip the cells, number the rows from 1, and drop the blank rows."""

    def strip(column: pd.Series) -> pd.Series:
        if column.dtype == TEXT:
            return column.str.strip()
        stripped = [cell.strip() if isinstance(cell, str) else cell for cell in column]
        return pd.Series(stripped, column.index, object)

    grid = grid.apply(strip).set_axis(grid.index + 1)
    return grid[(grid != "").any(axis=1)]
