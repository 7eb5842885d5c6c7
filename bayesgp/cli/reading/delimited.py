"""Delimited text as rows of cells."""

import csv
import io
import re
from collections.abc import Sequence

import clevercsv

from bayesgp.cli.reading.header import COMMENT, folded

_SEPARATORS = [",", ";", "\t", "|"]
_SNIFFED_CHARACTERS = 20_000
_COMMENTS = re.compile(rf"(?:[ \t]*(?:{COMMENT}.*)?\n)*")


def decoded(content: bytes, encoding: str) -> str:
    """Return the text, with \\n for every line's end and no byte-order mark."""
    remedy = (
        f"it is not {encoding.upper()} text. Name its encoding, as in --encoding cp1252 for "
        "Excel's CSV on Windows or --encoding utf-16 for its Unicode text"
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known encoding") from None
    except UnicodeError:
        raise ValueError(remedy) from None
    if "\0" in text:
        raise ValueError(remedy)
    return text.removeprefix("\ufeff")


def separator_of(text: str, names: Sequence[str]) -> str:
    """Choose a separator that splits some line into `names`. CleverCSV settles any doubt."""
    comments, rest = _at_end_of_comments(text)
    sample, wanted = rest[:_SNIFFED_CHARACTERS] or comments, set(map(folded, names))
    lines = (comments + sample).replace('"', "").splitlines()

    def names_columns(mark: str) -> bool:
        cells = (line.split(mark) for line in lines if mark in line)
        return any(wanted <= set(map(folded, row)) for row in cells)

    marks = [mark for mark in _SEPARATORS if mark in sample and names_columns(mark)]
    if len(marks) == 1:
        return marks[0]
    if not marks:
        if any(wanted == {folded(line)} for line in lines):
            return "\t"  # There is one column, so a comma can only be a decimal mark.
        # Do spaces part the last row's cells? The one before a time of day does not count.
        last = re.sub(r" +(?=\d\d?:\d\d)", "", sample.strip().rpartition("\n")[2])
        is_bare = not any(mark in last for mark in _SEPARATORS)
        if len(last.split()) > 1 and (is_bare or (len(wanted) > 1 and names_columns(" "))):
            return " "
    dialect = clevercsv.Detector().detect(sample, marks or _SEPARATORS, method="consistency")
    return (dialect and dialect.delimiter) or ","


def split(text: str, separator: str) -> list[list[str]]:
    """Return each row's cells. As a separator, a space stands for any run of spaces and tabs."""
    if separator == " ":  # A no-break space keeps a comment's # in its first cell.
        text = re.sub(r"(?m)^ *(#+) +(?=[^\d\s])", "\\1\u00a0", text.replace("\t", " "))
    # The reader is strict, or a quote left open would swallow rows. A strict reader also refuses
    # spaces after a closing quote, so those go first.
    comments, rest = _at_end_of_comments(re.sub(rf'" +(?=[{re.escape(separator)}\n]|$)', '"', text))
    rows = [  # Comments are prose, in which quotes need not pair up.
        next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        for line in comments.split("\n")[:-1]
    ]
    lines = io.StringIO(rest)
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            rows.append(row)
    except csv.Error as error:
        raise ValueError(f"the quotes in row {len(rows) + 1} do not pair up ({error})") from None
    return rows


def _at_end_of_comments(text: str) -> tuple[str, str]:
    rest = _COMMENTS.sub("", text, count=1)
    return text[: len(text) - len(rest)], rest
