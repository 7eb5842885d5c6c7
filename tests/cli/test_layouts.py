"""Files as agencies and spreadsheets write them are read, or get a message that names the cause."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.cli import main

Y = np.random.default_rng(0).normal(10, 1, 24).round(2)
MONTHS = pd.date_range("2021-07-01", periods=24, freq="MS")


@pytest.fixture
def run(tmp_path, capsys):
    """Forecast a step, or fit, from a file or its text. It returns the table, or the error."""

    def run(content, flags, command="forecast", name="data.csv"):
        path, out = tmp_path / name, tmp_path / "out"
        if content is not None:
            path.write_text(content, encoding="utf-8")
        words = [command, str(path), *flags.split(), "--out", str(out), "--force", "--method=map"]
        words += [] if "--kernel" in flags else ["--kernel", "Matern32()"]
        if main([*words, "--seed=1", *["--horizon=1"] * (command == "forecast")]):
            return capsys.readouterr().err
        table = out / ("forecast.csv" if command == "forecast" else "fitted.csv")
        return pd.read_csv(table, keep_default_na=False)

    return run


def lines(header, *columns, sep=","):
    rows = (sep.join(map(str, row)) for row in zip(*columns, strict=False))
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Denver", "Asia/Kolkata"])
def test_answers_are_in_the_files_own_zone(run, tmp_path, zone):
    months = MONTHS.tz_localize(zone)[:-3]  # the clocks change before the next
    expected = str(pd.Timestamp("2023-04-01", tz=zone))
    assert run(lines("t,y", map(pd.Timestamp.isoformat, months), Y), "--x t --y y").t[0] == expected
    pd.DataFrame({"y": Y[:-3]}, months).to_parquet(tmp_path / "data.parquet")
    assert run(None, "--x date --y y", name="data.parquet").date[0] == expected


def test_the_clock_of_a_cycle_is_asked_for_before_the_fit(run, tmp_path):
    hours = pd.date_range("2023-03-25 14:00", periods=24, freq="h", tz="Europe/Berlin")
    text, flags = lines("t,y", hours, Y), "--x t --y y --kernel Periodic(period=Timedelta('24h'))"
    assert "--clock local" in run(text, flags) and not (tmp_path / "out").exists()
    assert run(text, f"{flags} --clock local").t[0] == "2023-03-26 15:00:00"
    assert run(text, f"{flags} --clock utc").t[0] == "2023-03-26 13:00:00+00:00"


def test_a_date_comes_from_its_parts_below_a_row_of_units(run, tmp_path, capsys):
    text = lines("Field\n yyyy mm tmax\n       degC", MONTHS.year, MONTHS.month, Y, sep="  ")
    text = text.rstrip() + "  Provisional\n"
    found = run(text, "--x yyyy mm --y tmax", name="station.txt")
    assert found["yyyy+mm"][0] == "2023-07-01"
    assert bg.load(tmp_path / "out/trace.nc").observed_data.y.values.tolist() == Y.tolist()
    for new in "station.txt", "out/forecast.csv":
        assert main(["predict", str(tmp_path / "out/trace.nc"), str(tmp_path / new)]) == 0
    assert f"2023-07-01,{found.f_mean[0]:.6f}"[:-1] in capsys.readouterr().out


@pytest.mark.parametrize("units", ["5s,20d,14n", ",UTC,m3/s", "-,(date),[kg]"])
def test_a_row_of_units_is_skipped(run, units):
    text = lines(f"agency,t,y\n{units}", ["USGS"] * 24, MONTHS.date, Y)
    assert run(text, "--x t --y y", "fit").y.tolist() == Y.tolist()


def test_a_first_row_with_a_level_in_it_is_no_row_of_units(tmp_path, capsys):
    (data := tmp_path / "data.csv").write_text(
        lines("t,taste\nabout 1,poor", range(24), ["poor", "good"] * 12)
    )
    flags = ["--x", "t", "--y", "taste", "--likelihood", "bernoulli", "--out", str(tmp_path)]
    assert main(["fit", str(data), *flags]) == 2
    assert "row 2: 'about 1' is not a number" in capsys.readouterr().err


def test_na_is_a_level_among_words(run):
    text = lines("t,region,y", range(24), ["NA", "EU", "AS"] * 8, Y)
    flags = "--x t region --y y --mean linear"
    assert run(text, flags, "fit").region.tolist() == ["NA", "EU", "AS"] * 8
    assert len(run(text, f"{flags} --missing NA", "fit")) == 16


def test_a_merged_cell_holds_for_all_its_rows(run, tmp_path):
    book = openpyxl.Workbook()
    for row in [[], [None, "Survey"], [None, "site", "t", "y"]]:
        book.active.append(row)
    for k in range(12):
        book.active.append([None, None if k % 6 else "ab"[k // 6], k, Y[k]])
    for cells in "B2:D2", "B4:B9", "B10:B15":
        book.active.merge_cells(cells)
    book.save(tmp_path / "data.xlsx")
    found = run(None, "--x t site --y y --mean linear", "fit", "data.xlsx")
    assert "".join(found.site) == "aaaaaabbbbbb"


def test_a_code_is_refused_until_it_is_declared(run):
    text = lines("t,y", range(24), [*Y[:5], -999, *Y[6:]])
    assert "--missing -999, and otherwise --real -999" in run(text, "--x t --y y", "fit")
    assert len(run(text, "--x t --y y --missing -999", "fit")) == 23
    assert run(text, "--x t --y y --real -999", "fit").y[5] == -999


def test_the_futures_exposure_is_read_from_its_column(run, tmp_path):
    people = 50_000 + 100 * np.arange(24)
    counts = np.random.default_rng(0).poisson(0.004 * people)
    (tmp_path / "next.csv").write_text("people\n100000\n")
    text = lines("t,people,y", range(24), people, counts)
    flags = "--x t --y y --likelihood poisson --exposure people"
    assert run(text, f"{flags} --future {tmp_path}/next.csv").y_mean[0] == pytest.approx(400, 0.1)
    rate = run(text, flags)
    assert "y_mean" not in rate and rate.mu_median[0] == pytest.approx(0.004, 0.1)


THOUSANDS = [870, 995, "1.020", 940, "1.105"]
QUESTIONS = {
    "--decimal . or": lines("t\ty", range(5), THOUSANDS, sep="\t"),
    "--decimal ,": lines("t;y", range(5), THOUSANDS, sep=";").replace(".", ","),
    "row 26: 'Total' looks like a row of totals": lines("site,t,y", "ab" * 12, range(24), Y)
    + "Total,276,240\n",
    "is the sum of the rows above": lines("t,y", range(25), [*Y, Y.sum().round(2)]),
    "row 12: '2202-05-01' is far": lines("t,y", MONTHS.date, Y).replace("2022-05", "2202-05"),
    "fiscal year or a month": lines("t,y", (f"{k}-{k % 100 + 1:02}" for k in range(2000, 2012)), Y),
    "spreadsheet's dates": lines("t,y", (MONTHS - pd.Timestamp("1899-12-30")).days, Y),
    "across the header, from 2000 to 2002": "Country,2000 ,2001 ,2002 \nXA,7.1,: ,7.9 b\n",
    "holds years and quarters": lines("t,y", ["Unit", "2021", "2022", "2021 Q1", "2021 Q2"], Y),
    "a number with a flag": lines("t,y", range(4), [1.5, 2.5, "6.8*", 3.5]),
}


@pytest.mark.parametrize("words", QUESTIONS)
def test_a_layout_in_doubt_is_named(run, words):
    assert words in run(QUESTIONS[words], "--x t --y y")
