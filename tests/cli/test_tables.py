import io
from datetime import datetime
from decimal import Decimal
from itertools import zip_longest

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesgp as bg
from bayesgp.cli.reading import tables
from bayesgp.cli.reading.files import Sheet, read_sheet
from bayesgp.cli.reading.options import Spelling

DATES, VALUES = pd.to_datetime(["1999-02-01", "2020-03-13", "2020-04-03"]), [1.5, np.nan, -1234.25]


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **flags):
        if isinstance(content, str):
            content = content.encode()
        (path := tmp_path / name).write_bytes(content)
        sheet = read_sheet(str(path), ["t", "v"], spelling := Spelling(**flags))
        return tables.select(sheet, ["t", "v"], spelling)

    return read


def column(cells, **flags):
    text = pd.Series(cells, name="c")
    return tables.convert(text, Sheet(text.to_frame()), Spelling(**flags), as_dates=None).tolist()


def assert_clean(table):
    assert table.t.tolist() == DATES.tolist()
    np.testing.assert_array_equal(table.v, VALUES)


def workbook(**sheets):
    with pd.ExcelWriter(file := io.BytesIO()) as writer:
        for title, rows in sheets.items():
            cells = pd.DataFrame(dict(enumerate(zip_longest(*rows))))
            cells.to_excel(writer, sheet_name=title, header=False, index=False)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "t,v\n1999-02-01,1.5\n2020-03-13,\n2020-04-03,-1234.25",
        '\ufeff T ,V,\r\n\r\n1999-02-01 , "1.5" ,\r\n,,\r\n2020-03-13,NA,\r\n2020-04-03,−1234.25,',
        "Werte, 2020\n\nt;v\n01.02.1999;1,5\n13.03.2020;#N/A\n03.04.2020;-1.234,25\n",
        "sep=;\nt;v\n1 Feb 1999;1,5\n13 Mar 2020\n3 Apr 2020;-1 234,25\n",
        'Readings,\nt,v\n2/1/1999,1.5\n3/13/2020,n/a\n4/3/2020,"-1,234.25"\n',
        "note\tv\tt\ra, b\t1.5\t1999/02/01\r\tNaN\t2020/03/13\r\t-1.23425E+03\t2020/04/03\r",
        "# a, b, c\n" * 40 + "t|v|\n1999-02-01|1.5|note\n2020-03-13||\n2020-04-03|-1234.25|\n",
    ],
    ids=["clean", "untidy", "German", "French", "American", "tabs", "comments"],
)
def test_text_files_read_as_the_clean_one(read, content):
    assert_clean(read(content))


def test_workbooks_and_parquet_read_as_the_clean_one(read):
    rows = [["Readings"], [], [" T", "v "], *zip(DATES, ["1,5", "NA", -1234.25], strict=True)]
    table = read(workbook(about=[["Notes"]], data=rows), "table.xlsx")
    assert_clean(table)
    assert table.index.tolist() == [4, 5, 6]
    assert_clean(read(pd.DataFrame({"V": VALUES}, DATES.rename("t")).to_parquet(), "table.parquet"))


def test_a_workbooks_doubts_are_named(read):
    book = workbook(old=[["t", "v"], [1, 2]], new=[["t", "v"], [1.234, 3]])
    with pytest.raises(ValueError, match="'old', 'new' with --sheet"):
        read(book, "table.xlsx")
    assert read(book, "table.xlsx", sheet="new", decimal=",").t.item() == 1.234
    with pytest.raises(ValueError, match="row 3: '13/01/2020' is text among date cells"):
        read(workbook(a=[["t", "v"], [datetime(2020, 12, 1), 1], ["13/01/2020", 2]]), "table.xlsx")
    for name in ("table.xlsx", "table.parquet"):
        with pytest.raises(ValueError, match=name):
            read("t,v\n1,2\n", name)


@pytest.mark.parametrize(
    ("content", "message", "flags", "t"),
    [
        ("t,v\n01/02/2024,2", "row 2: .*--date-order", {"date_order": "dmy"}, datetime(2024, 2, 1)),
        ("t,v\n01/02/2024,2", "row 2: .*--date-order", {"date_order": "mdy"}, datetime(2024, 1, 2)),
        (
            "t,v\n15-Mar-58,2",
            "no century.*--first-year",
            {"first_year": 1950},
            datetime(1958, 3, 15),
        ),
        ("t,v\n20240131,2", "date or a number", {"date_order": "ymd"}, datetime(2024, 1, 31)),
        ("t,v\n202401,2", "date or a number", {"date_order": "ymd"}, datetime(2024, 1, 1)),
        ("t;v\n11.2023;1,5", "date or a number", {"date_order": "dmy"}, datetime(2023, 11, 1)),
        ("t;v;version\n1.234;2;1.1", "thousands mark", {"decimal": ","}, 1234),
        ('t,v\n"1,234",2', "thousands mark: give --decimal", {"decimal": "."}, 1234),
        ('t,v\n"1,234",2\n0.5,2', "thousands mark", {"decimal": "."}, 1234),
        ("t;v\n1.234;2", "thousands mark", {"decimal": "."}, 1.234),
        ("t\tv\n1.234\t2,5", "thousands mark", {"decimal": ","}, 1234),
        (b"t,v,caf\xe9\n1,2,3", "not UTF-8.*--encoding", {"encoding": "cp1252"}, 1),
        ("t\tv\n1\t2".encode("utf-16-le"), "not UTF-8", {"encoding": "utf-16-le"}, 1),
        ("t:v\n1:2", "give --sep", {"sep": ":"}, 1),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(read, content, message, flags, t):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **flags).t.iloc[0] == t


@pytest.mark.parametrize(
    ("content", "t"),
    [("t,v\n1.234,2", 1.234), ("t;v\n1,234;2", 1.234), ("t;v\n1.234;0.5", 1.234)],
)
def test_the_rest_of_the_file_settles_a_decimal_mark(read, content, t):
    assert read(content).t.item() == t


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nt,v\n1,2\n2,oops\n", "column 'v', row 5: 'oops' is not a number"),
        ("t;v\n1;2,5\n2;3,5\n3;4.5\n", "row 4: '4.5' is not a number"),
        ("t,v\n2024-01-01,2\n2024-02-30,2\n", "row 3: '2024-02-30' is not a date"),
        ("t,v\n13/01/2024,2\n14/01/2024,2\n01/15/2024,2\n", "row 4: '01/15/2024' is not a date"),
        ("t,v\n1,2,5\n2,3,5\n", "row 2 has more cells than the header"),
        ("t,v,\n1,2,5,\n2,3,5,\n", "row 2 has more cells than the header"),
        ("t;v\n31.01.2024 10:00-10:15;1\n31.01.2024 23:00-23:15;1", "span of time"),
        ("t,v\n2024-01-31,1\n2024-01-30,1\ntoday,1", "row 4: 'today' is not a date"),
        ('t,v,note\n1,2,"open\n2,3,\n', "quotes in row 2"),
        ("t,v,v\n1,2,3\n", "2 columns called 'v'"),
        ("Title\nt,w\n1,2\n3,4\n", "no column 'v'; the file has 't', 'w'"),
        ("t,v\n2024-01-01T10:00Z,1\n2024-01-02T10:00,2\n", "row 3: .* has no time zone"),
        ("t,v\n", "no rows"),
        ("", "empty"),
    ],
)
def test_a_bad_file_is_refused_by_row_and_column(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("Wednesday, January 31st, 2024", "2024-01-31"),
        ("31SEP2024", None),
        ("3 Sept. 2024", "2024-09-03"),
        ("August 2024", "2024-08-01"),
        ("08/2024", "2024-08-01"),
        ("2024-8", "2024-08-01"),
        ("1/31/2024 12:05 AM", "2024-01-31 00:05"),
        ("2024-01-31 1:05:07 pm", "2024-01-31 13:05:07"),
        ("2024-01-31 10:05 PM", "2024-01-31 22:05"),
        ("31.1.2024, 9:30:00,5", "2024-01-31 09:30:00.5"),
        ("2024-01-31 10:00:00 UTC", "2024-01-31 10:00Z"),
        ("Wed, 31 Jan 2024 10:00:00 +0100", "2024-01-31 09:00Z"),
        ("2024-01-31 10:00 EST", None),
        ("1/31/2024 10 PM", "2024-01-31 22:00"),
        ("2024-01-31 10:00 UTC+01:00", "2024-01-31 09:00Z"),
        ("2024-01-31 00:00-05:00", "2024-01-31 05:00Z"),
        ("2024-01-31 10-11", None),
        ("10:30", None),
    ],
)
def test_date_spellings(cell, expected):
    if expected is None:
        with pytest.raises(ValueError, match=r"is not a (date|number)"):
            column([cell])
    else:
        assert column([cell]) == [pd.Timestamp(expected)]


@given(st.lists(st.floats(-1e12, 1e12), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_are_read_rightly_in_any_convention(values, marks):
    spelt = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    assert column(spelt) == [round(value, 2) for value in values]


def test_numbers_that_look_like_dates_can_be_numbers():
    with pytest.warns(bg.FitWarning, match="as numbers: if they are dates"):
        assert column(["20240131"], decimal=".") == [20240131]


def test_stored_decimals_and_truth_values():
    assert column([Decimal("1.234")], decimal=",") == [1.234]
    assert column(["TRUE", "false"]) == column([True, False, None])[:2] == [1, 0]


def test_one_column_of_decimal_commas(tmp_path):
    (path := tmp_path / "new.csv").write_text("t\n1,5\n2,25\n")
    sheet = read_sheet(str(path), ["t"], Spelling())
    assert tables.select(sheet, ["t"], Spelling()).t.tolist() == [1.5, 2.25]


def test_written_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path):
    with (path := tmp_path / "table.csv").open("w") as file:
        tables.write_csv(pd.DataFrame({"=A1": [-1.0], "site": ["@home"]}), file)
    assert path.read_text() == "'=A1,site\n-1.0,'@home\n"
    sheet = read_sheet(str(path), ["site"], Spelling())
    assert tables.select(sheet, ["site"], Spelling(), levels=["site"]).site.item() == "@home"
    sheet = read_sheet(str(path), ["=A1"], Spelling())
    assert tables.select(sheet, ["=A1"], Spelling())["=A1"].item() == -1


def test_none_is_a_level_and_na_is_missing_among_numbers():
    sheet = Sheet(pd.DataFrame({"dose": ["none", "10", "NA", ""]}))
    dose = tables.select(sheet, ["dose"], Spelling(), levels=["dose"]).dose
    assert dose.dropna().tolist() == ["none", "10"]
