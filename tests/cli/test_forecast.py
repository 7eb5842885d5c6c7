"""The command's way from a file to a forecast, and from a forecast to its score."""

import io

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, t = tmp_path_factory.mktemp("forecast"), np.arange(60)
    sales = 50 + t + 9 * np.sin(2 * np.pi * t / 12) + np.random.default_rng(0).normal(size=60)
    table = pd.DataFrame({"month": pd.date_range("2015-01-31", periods=60, freq="ME"), "y": sales})
    table[:48].to_csv(folder / "past.csv", index=False)
    table[48:].to_csv(folder / "later.csv", index=False)
    assert run("forecast", folder / "past.csv", "--horizon 12 --out", folder / "run") == 0
    return folder


def run(command, path, *words):
    flags = ["--x", "month", "--y", "y", "--method", "map", "--seed", "1"] * (
        command in ("fit", "forecast")
    )
    parts = (word.split() if isinstance(word, str) else [str(word)] for word in words)
    return main([command, str(path), *flags, *(each for part in parts for each in part)])


def test_it_writes_the_forecast_and_a_backtested_report(folder):
    found, later = (pd.read_csv(folder / name) for name in ("run/forecast.csv", "later.csv"))
    assert found.month.tolist() == later.month.tolist()
    assert found.columns[:4].tolist() == ["month", "y_median", "y_lower", "y_upper"]
    expected = bg.forecast(bg.load(folder / "run/trace.nc"), 12)
    np.testing.assert_allclose(found.y_median, expected.y_median)
    assert (found.y_median - later.y).abs().mean() < 2  # twice the noise's sd
    assert "Up to 12 steps ahead of" in (folder / "run/report.html").read_text(encoding="utf-8")
    assert (folder / "run/forecast.png").stat().st_size


def test_predict_scores_a_file_that_has_y(folder, capsys):
    assert run("predict", folder / "run/trace.nc", folder / "later.csv") == 0
    out, err = capsys.readouterr()
    later = pd.read_csv(folder / "later.csv", parse_dates=["month"])
    expected = bg.predict(bg.load(folder / "run/trace.nc"), later, y=later.y).log_density
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out)).log_density, expected)
    assert f"mean log density is {expected.mean().item():.3f}" in err


def test_a_y_that_cannot_be_read_does_not_stop_predict(folder, capsys):
    (folder / "wordy.csv").write_text("month,y\n2019-01-31,soon\n2019-02-28,5\n")
    assert run("predict", folder / "run/trace.nc", folder / "wordy.csv") == 0
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 3 and "not scored" in err


@pytest.mark.parametrize(("step", "count"), [("MS", 13), ("ME", 14), ("QS", 5)])
def test_a_grid_of_whole_months_lands_on_months(folder, capsys, step, count):
    dates = pd.date_range("2019-01-01", periods=count, freq=step).strftime("%Y-%m-%d").tolist()
    assert run("predict", folder / "run/trace.nc", f"--grid {dates[0]} {dates[-1]} {count}") == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).month.tolist() == dates


def test_a_horizon_too_long_to_test_is_still_forecast(folder, capsys):
    assert run("forecast", folder / "past.csv", "--horizon 45 --out", folder / "long") == 0
    assert "there is no backtest" in capsys.readouterr().err
    assert len(pd.read_csv(folder / "long/forecast.csv")) == 45


def test_a_bad_request_costs_no_fit(folder, capsys):
    assert run("forecast", folder / "past.csv", "--horizon 0 --out", folder / "none") == 2
    assert "--horizon must" in capsys.readouterr().err and not (folder / "none").exists()


def test_fit_chooses_a_kernel_on_request(folder, capsys):
    assert (
        run("fit", folder / "past.csv", "--kernel auto --transform none --out", folder / "a") == 0
    )
    printed = capsys.readouterr().out
    assert "named('yearly')" in printed and "transform=" not in printed


def test_future_inputs_come_by_date_from_the_data_file_itself(tmp_path, capsys):
    year, promotion = np.arange(2000, 2023), np.arange(23) % 3 == 1
    sales = 10 * promotion + np.random.default_rng(0).normal(0, 0.1, 23)
    table = pd.DataFrame(
        {"month": year, "on": 1 * promotion, "y": np.where(year < 2020, sales, np.nan)}
    )
    table[::-1].to_csv(path := tmp_path / "data.csv", index=False)
    flags = "--x on --kernel Features(on='on') --horizon 3 --future"
    assert run("forecast", path, flags, path, "--out", tmp_path) == 0
    found = pd.read_csv(tmp_path / "forecast.csv", dtype={"month": str})
    assert found.month.tolist() == ["2020", "2021", "2022"]
    np.testing.assert_allclose(found.y_median, [0, 0, 10], atol=0.2)
    assert "The forecast, with 89% intervals" in capsys.readouterr().out


def test_two_series_under_one_name_are_pointed_out(tmp_path, capsys):
    table = pd.DataFrame({"month": np.arange(12) // 2, "y": np.arange(12) % 2 + np.arange(12) / 9})
    table.to_csv(path := tmp_path / "data.csv", index=False)
    assert run("forecast", path, "--kernel SE() --horizon 1 --out", tmp_path) == 0
    assert "add the column that tells them apart to --x" in capsys.readouterr().err
