"""Which row of a grid of cells is the header, and which rows are the data."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

import pandas as pd

from bayesgp.cli.reading.layouts import without_units
from bayesgp.cli.reading.options import NO_HEADER, Spelling

#: This starts a comment. #1, and a spreadsheet's #N/A or #DIV/0!, are values.
COMMENT = r"#(?!\d|N/A|n/a|[A-Z/0]+[!?])"
_MOST_CAPTION_ROWS = 100
_DATE_PARTS = ["(?i)year|yyyy|yr", "(?i)month|mm|mon?", "(?i)day|dd|dy", "(?i)hour|hh|hr"]


def unescaped(name: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running our output as a formula."""
    return re.sub(r"^'(?=[-=+@])", "", name.strip())


def folded(name: object) -> str:
    """Return a column's name without letter case, stray spaces or a comment's #, for comparing."""
    return " ".join(re.sub(r"^#+(?=.)", "", unescaped(str(name))).split()).casefold()


def date_parts(name: str) -> list[str]:
    """The columns in a name such as year+month or yyyy+mm+dd; for any other, itself."""
    parts = name.split("+")
    is_date = len(parts) <= len(_DATE_PARTS) and all(map(re.fullmatch, _DATE_PARTS, parts))
    return parts if is_date else [name]


def with_date_joined(names: Sequence[str]) -> list[str]:
    """The names, with one such as year+month in place of any that are parts of a date."""
    found = (next((name for name in names if re.fullmatch(p, name)), "") for p in _DATE_PARTS)
    parts = list(takewhile(bool, found))
    if len(parts) < 2:
        return list(names)
    return ["+".join(parts), *(name for name in names if name not in parts)]


def are_numbers(cells: Iterable[object]) -> bool:
    """Tell whether most of a row's filled cells start like a number, as those of data do."""
    starts = [bool(re.match(r"[-+−]?[.,]?\d", str(cell))) for cell in cells if cell != ""]
    return 2 * sum(starts) > len(starts)


def naming_row(grid: pd.DataFrame, names: Sequence[str]) -> int | None:
    """Find the first row below the comments that holds all of `names`, or else the last comment."""
    wanted, (comments, rest) = set(map(folded, names)), _leading(grid, COMMENT)
    rows = pd.concat([rest.head(_MOST_CAPTION_ROWS), comments[::-1]]).iterrows()
    return next((row for row, cells in rows if wanted <= set(map(folded, cells))), None)


def split_at_header(
    grid: pd.DataFrame, names: Sequence[str], spelling: Spelling
) -> tuple[int | None, pd.DataFrame]:
    """Return the header's row, and the data under its titles. With none, titles count from 1."""
    if grid.empty:
        raise ValueError("it is empty")
    if spelling.header == NO_HEADER:
        _, rows = _leading(grid, COMMENT)
        width = max(rows.columns[(rows != "").any()], default=-1) + 1
        return None, rows.iloc[:, :width].rename(columns=lambda k: str(k + 1))
    header = _header_row(grid, names, spelling)
    # A line of units or dashes may follow the header. One that holds numbers may be data.
    notes, rows = _leading(grid.loc[header + 1 :], r"#+(\s|$)")
    if _has_number(notes.to_numpy().flat):
        rows = grid.loc[header + 1 :]
    rows = without_units(rows) if len(rows) > 1 else rows
    return header, rows.set_axis(list(map(str, grid.loc[header])), axis=1)


def _has_number(cells: Iterable[object]) -> bool:
    return any(re.fullmatch(r"[-+−#.,\s]*\d[-+\d.,eE]*", str(cell)) for cell in cells)


def _leading(grid: pd.DataFrame, start: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows at the top whose first cell begins with the pattern `start`, and the rest."""
    others = (k for k, cell in enumerate(grid.iloc[:, 0]) if not re.match(start, str(cell)))
    count = next(others, len(grid))
    return grid.iloc[:count], grid.iloc[count:]


def _header_row(grid: pd.DataFrame, names: Sequence[str], spelling: Spelling) -> int:
    if spelling.header is not None:
        if spelling.header not in grid.index:
            raise ValueError(f"--header names row {spelling.header}, which is blank")
        return int(spelling.header)
    if names and (row := naming_row(grid, names)):
        if all(map(str.isdecimal, names)) and are_numbers(grid.loc[row]):
            raise ValueError(
                f"the numbers in row {row} could be names or data: give --header {row}, or "
                "--header none"
            )
        return row
    comments, rest = _leading(grid, COMMENT)
    if rest.empty:
        return grid.index[0]
    # With no names to go by, skip any caption, which fills fewer cells than the table's rows do.
    filled = (rest.head(2 * _MOST_CAPTION_ROWS) != "").sum(axis=1)
    row = (filled >= min(max(filled.median() - 1, 2), filled.median())).idxmax()
    words = comments.map(lambda cell: any(map(str.isalnum, str(cell)))).sum(axis=1)
    as_wide = comments.index[words.between(filled[row], filled.max())]
    return as_wide[-1] if as_wide.size and _has_number(grid.loc[row]) else row
