"""How the files of observatories and statistics offices mark gaps, comments and periods."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.cli.reading import tables
from bayesgp.cli.reading.files import read_sheet
from bayesgp.cli.reading.options import Spelling
from tests.cli.test_tables import column, workbook

pytestmark = pytest.mark.filterwarnings("error")

QUARTERS = pd.period_range("1990Q1", periods=8, freq="Q")
MONDAYS = pd.date_range("2020-11-30", periods=10, freq="7D")  # 2020 has a week 53


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.txt", names=("t", "v"), **flags):
        (path := tmp_path / name).write_bytes(content if name != "table.txt" else content.encode())
        sheet = read_sheet(str(path), names, spelling := Spelling(**flags))
        return tables.select(sheet, names or list(filter(None, sheet.cells)), spelling)

    return read


@pytest.mark.parametrize(
    ("cell", "code"),
    [
        ("***", "***"),
        (".", "."),
        ("-99.99", "-99.99"),
        ("-99.990", "-99.99"),
        ("-9.999e3", "-9999"),
        ("-999", "-999.0"),
    ],
)
@pytest.mark.parametrize("mark", ".,")
def test_a_declared_code_is_missing(read, cell, code, mark):
    rows = f"t;v\n1;3.5\n2;{cell}\n3;M\n".replace(".", mark)
    for spelt in {code.replace(".", mark)} | {code} - {"."}:
        np.testing.assert_array_equal(read(rows, missing=["M", spelt]).v, [3.5, np.nan, np.nan])


def test_codes_in_dates_workbooks_and_parquet(read):
    day, codes = pd.Timestamp("2020-01-01"), ["-99.990", "-9999", "***"]
    book = workbook(a=[["t", "v"], [day, 1.5], [-9999, -99.99], [day, "***"]])
    table = read(book, "table.xlsx", missing=codes)
    assert table.isna().to_numpy().tolist() == [[False, False], [True, True], [False, True]]
    stored = pd.DataFrame({"t": [1, -9999], "v": np.float32([-99.99, 2])}).to_parquet()
    table = read(stored, "table.parquet", missing=codes)
    np.testing.assert_array_equal(table, [[1, np.nan], [np.nan, 2]])


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "float32[pyarrow]"])
def test_codes_in_nullable_columns(read, dtype):
    stored = pd.DataFrame({"t": 1, "v": pd.array([1, 2, None, -999], dtype)}).to_parquet()
    with pytest.raises(ValueError, match="--missing -999, "):
        read(stored, "table.parquet")
    assert read(stored, "table.parquet", missing=["-999.00"]).v.dropna().tolist() == [1, 2]


@pytest.mark.parametrize("code", ["-99.99", "-999", "9999", "-9999", "-9", "-32768", "1e+30"])
def test_an_undeclared_code_is_named(read, code):
    rows = f"t,v\n1,315.1\n2,{code}\n3,316\n4,317.2\n5,{code}\n"
    with pytest.raises(ValueError, match=f"^column 'v', row 3.*--real {re.escape(code)}$"):
        read(rows)
    assert read(rows, real=[float(code)]).v[3] == float(code)


@pytest.mark.parametrize(
    "values",
    [
        range(100),
        range(-99, 9),
        [500, 999, 1500],
        [0, 1, 0, 9],
        [1, 2, 3, 5000],
        [1, 2, 1e24, 2e30],
    ],
)
def test_honest_values_are_not_taken_for_codes(read, values):
    assert read("t,v\n" + "".join(f"1,{v}\n" for v in values)).v.tolist() == list(values)


def test_an_unread_cell_names_its_flag(read):
    for cell, flag in [("***", r"--missing '\*\*\*'"), (".", r"--missing \."), ("--", "=--")]:
        with pytest.raises(ValueError, match=f"row 3: .*{flag}$"):
            read(f"t,v\n1,2\n2,{cell}\n")


@pytest.mark.parametrize("names", [("t", "v"), ()])
@pytest.mark.parametrize(
    "content",
    [
        '# Means, in "ppm", of t and v.\n#\n#  t     v\n  1.5   3\n 2.5  4  \n',
        "#t v\n1.5 3\n2.5 4",
        "# t v\r\n# --- ---\r\n1.5 3\r\n\r\n2.5 4\r\n",
        '# one, two,"three\n' * 1500 + "t,v\n1.5,3\n2.5,4\n",
        "# t, v\nt,v\n# s,ppm\n1.5,3\n2.5,4\n",
        "# a, b; c\nt v\n1,5 3\n2,5 4\n",
    ],
    ids=["spaces", "tight", "ruled", "long", "units", "commas"],
)
def test_comments_are_skipped_and_the_last_may_be_the_header(read, content, names):
    table = read(content, names=names, sep=" " if "1,5" in content and not names else None)
    assert table.to_dict("list") == {"t": [1.5, 2.5], "v": [3, 4]}


def test_a_hash_in_the_data_is_no_comment(read):
    assert read("# t v\n1\t2\n").t.item() == 1
    assert read("#id,site,v\nTRUE,2020Q1,2\n", names=()).v.item() == 2
    assert read("# Wells\n# t,v\n1,2\n").t.item() == 1
    assert read("#,t,v\n#1,1,2\n#A,2,3\n").t.tolist() == [1, 2]
    assert read("id,t,v\n#A,1,2\nWell #1,2,3\n").t.tolist() == [1, 2]
    assert len(read("# note\nt,v\n#N/A,#N/A\n1,2\n")) == 2
    with pytest.raises(ValueError, match=r"row 1: '#DIV/0!' .*--missing"):
        read("#DIV/0!,1\n1,2\n", names=["1", "2"], header="none")


def test_a_gap_between_spaces_is_not_guessed_at(read):
    for content in ["t  u  v\n1  2  3\n2     4\n", "# Columns: t v\n1 2\n3 4\n"]:
        with pytest.raises(ValueError, match="too few cells"):
            read(content)
    with pytest.warns(bg.FitWarning, match="row 3 has too few cells"):
        assert read("t v note\n1 2 a\n3 4\n", sep=" ").v.tolist() == [2, 4]


def test_without_a_header_columns_count_from_one(read):
    for content, name in [
        ("1.5 3 9\n2.5 4 9\n", "table.txt"),
        ("# a; b, c d e\n1.5,3,\n2.5,4,\n", "table.txt"),
        (workbook(a=[["# note"], [1.5, 3], [2.5, 4]]), "table.xlsx"),
    ]:
        table = read(content, name, names=["2", "1"], header="none")
        assert table.to_dict("list") == {"2": [3, 4], "1": [1.5, 2.5]}
        with pytest.raises(ValueError, match="--header none"):
            read(content, name, names=["1", "2"])
    with pytest.raises(ValueError, match=r"row 2 could be names or data.*--header none"):
        read("0,5\n1,2\n3,4\n", names=["1", "2"])
    times = read("2024-01-31 10:00\n", names=["1"], header="none")
    assert times["1"].item() == pd.Timestamp("2024-01-31 10:00")


@pytest.mark.parametrize(
    "form", ["%YQ%q", "%Y-Q%q", "%Y q%q", "%Y:Q%q", "Q%q %Y", "Q%q/%Y", "%qQ%Y", "%qQ%y", "%YM%m"]
)
def test_quarters_are_their_first_days(form):
    periods = QUARTERS.asfreq("M", "start") if "%m" in form else QUARTERS
    assert column(periods.strftime(form), first_year=1950) == QUARTERS.start_time.tolist()


@pytest.mark.parametrize("form", ["%G-W%V", "%GW%V", "%G-W%V-1", "%GW%V1", "%G w%V", "Week %V %G"])
def test_iso_weeks_are_their_mondays(form):
    assert column(MONDAYS.strftime(form)) == MONDAYS.tolist()


@pytest.mark.parametrize("cell", ["2021-W53", "2021-W00", "1990Q5", "Q1 90"])
def test_periods_that_do_not_exist_are_refused(cell):
    with pytest.raises(ValueError, match=f"row 2: '{cell}'"):
        column(["2021-W01", "2021-W02", cell])


@pytest.mark.parametrize(
    ("unit", "form"),
    [("quarter", form) for form in ["%Y-%q", "%Y/%q", "%q/%Y", "%Y.%q", "%Y%q"]]
    + [("week", form) for form in ["%G%V", "%G-%V", "%G.%V", "%V/%G"]],
)
def test_a_bare_count_is_asked_about(unit, form):
    periods, days = (QUARTERS, QUARTERS.start_time) if unit == "quarter" else (MONDAYS, MONDAYS)
    with pytest.raises(ValueError, match=f"--date-unit {unit}"):
        column(periods.strftime(form))
    assert column(periods.strftime(form), date_unit=unit) == days.tolist()


def test_the_question_can_be_answered_the_other_way():
    assert column(QUARTERS.strftime("%Y-%q"), date_unit="month")[3] == pd.Timestamp("1990-04-01")
    with pytest.warns(bg.FitWarning, match="could be a week"):
        assert column(MONDAYS.strftime("%G%V"), decimal=".")[0] == 202049


def test_months_stay_months():
    months = pd.date_range("1990-01", periods=24, freq="MS")
    assert column([f"{day.year}-{day.month}" for day in months]) == months.tolist()
    for flags in [{"date_order": "ymd"}, {"date_unit": "month"}]:
        assert column(months.strftime("%Y%m"), **flags) == months.tolist()
    spring = months[months.month <= 4]
    with pytest.raises(ValueError, match="could be a quarter"):
        column(spring.strftime("%Y-%m"))
    assert column(spring[:4].strftime("%Y-%m")) == spring[:4].tolist()
    assert column(["1990.1", "1990.2", "1990.3", "1990.4", "1990.5"])[-1] == 1990.5


def test_stored_periods_and_counts():
    assert column(MONDAYS.to_period("W")) == MONDAYS.tolist()
    assert column([1990.4, 1991.1], date_unit="quarter") == QUARTERS.start_time[3:5].tolist()
    assert column([202049.0, np.nan], date_unit="week")[0] == MONDAYS[0]


def test_a_blank_line_uses_nothing_deprecated(read):
    assert read("t,v\n1,2\n\n3,4\n").to_dict("index") == {2: {"t": 1, "v": 2}, 4: {"t": 3, "v": 4}}
