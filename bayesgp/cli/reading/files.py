"""A CSV, TSV, Excel or Parquet file as cells under a header, with rows numbered from 1."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import clevercsv
import pandas as pd
from python_calamine import CalamineError

from bayesgp.base.errors import listing
from bayesgp.cli.reading.options import Spelling

_MOST_HEADER_ROW = 100
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_SEPARATORS = [",", ";", "\t", "|"]
_SNIFFED_CHARACTERS = 20_000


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
    try:
        if suffix in (".parquet", ".pq"):
            sheet = _from_parquet(content)
        elif suffix in _WORKBOOKS:
            sheet = _from_workbook(content, names, spelling)
        else:
            sheet = _from_text(content, names, spelling)
    except (ValueError, CalamineError) as error:
        raise ValueError(f"{path}: {error}") from None
    if sheet.cells.empty:
        raise ValueError(f"{path} has no rows below its header")
    return sheet._replace(wanted=names)


def folded(name: object) -> str:
    """Return a column's name without letter case or stray spaces, for comparing names."""
    return " ".join(str(name).split()).casefold()


def _from_parquet(content: bytes) -> Sheet:
    table = pd.read_parquet(io.BytesIO(content))
    table = table.reset_index(drop=not any(table.index.names), allow_duplicates=True)
    return Sheet(table.set_axis(table.index + 1).rename(columns=lambda name: str(name).strip()))


def _from_workbook(content: bytes, names: Sequence[str], spelling: Spelling) -> Sheet:
    book = pd.read_excel(
        io.BytesIO(content), None, engine="calamine", header=None, dtype=object, na_filter=False
    )
    grids = {title: _tidied(grid) for title, grid in book.items() if not grid.empty}
    if spelling.sheet is not None:
        chosen = [title for title in grids if folded(title) == folded(spelling.sheet)]
    else:
        chosen = [title for title, grid in grids.items() if _naming_row(grid, names)] or [*grids]
    if len(chosen) != 1:
        raise ValueError(
            f"choose from the sheets {listing(grids)} with --sheet" if grids else "it is empty"
        )
    grid = grids[chosen[0]]
    return Sheet(_below(grid, _header_row(grid, names, spelling)))


def _from_text(content: bytes, names: Sequence[str], spelling: Spelling) -> Sheet:
    text = _decoded(content, spelling.encoding)
    separator = spelling.sep or _separator(text, names)
    rows = _split(text, separator)
    grid = _tidied(pd.DataFrame(rows, dtype="str").fillna(""))
    header = _header_row(grid, names, spelling)
    titles = rows[header - 1]
    named = max(k for k, title in enumerate(titles) if title.strip()) + 1
    for k, cells in grid.loc[header:].iloc[:, named:].items():
        # Under a blank title, a note is harmless, but bare digits may be the rest of a number.
        spilt = cells != "" if k >= len(titles) else cells.str.isdecimal() & (separator == ",")
        if spilt.any():
            raise ValueError(
                f"row {spilt.idxmax()} has more cells than the header in row {header}, when split "
                f"at {separator!r}. Quote any value that holds that mark, or give --sep or --header"
            )
    return Sheet(_below(grid, header), "," if separator == ";" else ".")


def _decoded(content: bytes, encoding: str) -> str:
    remedy = (
        f"it is not {encoding.upper()} text. Name its encoding, as in --encoding cp1252 for "
        "Excel's CSV on Windows or --encoding utf-16 for its Unicode text"
    )
    try:
        text = content.decode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known encoding") from None
    except UnicodeError:
        raise ValueError(remedy) from None
    if "\0" in text:
        raise ValueError(remedy)
    return text.removeprefix("\ufeff")


def _separator(text: str, names: Sequence[str]) -> str:
    """Choose a separator that splits some line into `names`. CleverCSV settles any doubt."""
    sample, wanted = text[:_SNIFFED_CHARACTERS], set(map(folded, names))
    lines = sample.replace('"', "").splitlines()
    marks = [
        mark
        for mark in _SEPARATORS
        if any(mark in line and wanted <= set(map(folded, line.split(mark))) for line in lines)
    ]
    if len(marks) == 1:
        return marks[0]
    if not marks and any(wanted == {folded(line)} for line in lines):
        return "\t"  # There is one column, so a comma can only be a decimal mark.
    dialect = clevercsv.Detector().detect(sample, marks or _SEPARATORS, method="consistency")
    return (dialect and dialect.delimiter) or ","


def _split(text: str, separator: str) -> list[list[str]]:
    # The reader is strict, or a quote left open would swallow rows. A strict reader also refuses
    # spaces after a closing quote, so those go first.
    text = re.sub(rf'" +(?=[{re.escape(separator)}\r\n]|$)', '"', text)
    lines, rows = io.StringIO(text, newline=""), []
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            rows.append(row)
    except csv.Error as error:
        raise ValueError(f"the quotes in row {len(rows) + 1} do not pair up ({error})") from None
    return rows


def _tidied(grid: pd.DataFrame) -> pd.DataFrame:
    """Strip the cells, number the rows from 1, and drop the blank rows."""

    def strip(column: pd.Series) -> pd.Series:
        if column.dtype == "str":
            return column.str.strip()
        stripped = [cell.strip() if isinstance(cell, str) else cell for cell in column]
        return pd.Series(stripped, column.index, object)

    grid = grid.apply(strip).set_axis(grid.index + 1)
    return grid[(grid != "").any(axis=1)]


def _naming_row(grid: pd.DataFrame, names: Sequence[str]) -> int | None:
    """Return the number of the first row that holds all of `names`, if there is one."""
    wanted, top = set(map(folded, names)), grid.loc[:_MOST_HEADER_ROW]
    return next((row for row, cells in top.iterrows() if wanted <= set(map(folded, cells))), None)


def _header_row(grid: pd.DataFrame, names: Sequence[str], spelling: Spelling) -> int:
    if grid.empty:
        raise ValueError("it is empty")
    if spelling.header is not None:
        if spelling.header not in grid.index:
            raise ValueError(f"--header names row {spelling.header}, which is blank")
        return spelling.header
    if names and (row := _naming_row(grid, names)):
        return row
    # With no names to go by, skip any caption, which fills fewer cells than the table's rows do.
    filled = (grid.head(2 * _MOST_HEADER_ROW) != "").sum(axis=1)
    return (filled >= min(max(filled.median() - 1, 2), filled.median())).idxmax()


def _below(grid: pd.DataFrame, header: int) -> pd.DataFrame:
    return grid.loc[header + 1 :].set_axis(list(map(str, grid.loc[header])), axis=1)
