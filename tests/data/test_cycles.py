"""A period that seems to be in the wrong unit, or to follow a clock that changes."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bayesgp as bg
from tests.data.common import fitted, model, reloaded

BERLIN = pd.date_range("2021-03-26", periods=96, freq="h", tz="Europe/Berlin")
DAILY = np.sin(2 * np.pi * BERLIN.hour.to_numpy() / 24)
CLOCK_CHANGE = r"clocks in '\w+' change on 2021-03-28.*tz_localize\(None\)"


def periodic(period):
    return {"kernel": bg.Periodic(period=period, amplitude=1, lengthscale=1)}


def fourier(period):
    return {"mean": bg.Fourier(period, 1)}


def make(inputs, cycle):
    return model(inputs, np.sin(np.arange(len(inputs))), **cycle)


def hours(count):
    return pd.date_range("2021", periods=count, freq="h")


@pytest.mark.parametrize(
    "cycle",
    [
        periodic(1),
        periodic(pd.Timedelta(hours=12)),
        periodic(pm.LogNormal.dist(0, 0.1)),
        fourier(1),
    ],
    ids=["days", "duration", "prior", "Fourier"],
)
def test_a_daily_cycle_across_a_clock_change_brings_a_question(cycle):
    with pytest.raises(ValueError, match=CLOCK_CHANGE):
        make(BERLIN, cycle)


@pytest.mark.filterwarnings("error")
def test_other_cycles_and_clocks_get_none():
    make(BERLIN, {})
    make(BERLIN, periodic(pd.Timedelta(hours=12.42)))
    make(BERLIN.tz_convert("UTC"), periodic(1))


def test_a_saved_fit_asks_about_a_clock_change_in_its_forecast(tmp_path):
    idata = reloaded(fitted(BERLIN[:40], DAILY[:40], **periodic(1)), tmp_path)
    assert_allclose(bg.predict(idata, BERLIN[40:48]).f_mean, DAILY[40:48], atol=0.02)
    with pytest.raises(ValueError, match=CLOCK_CHANGE):
        bg.predict(idata, BERLIN[60:].tz_convert("UTC"))


def test_the_remedy_gives_the_right_forecast():
    local = BERLIN.tz_localize(None)
    idata = fitted(local[:40], DAILY[:40], **periodic(1))
    assert_allclose(bg.predict(idata, local[60:]).f_mean, DAILY[60:], atol=0.02)


@pytest.mark.parametrize(
    ("inputs", "cycle", "doubt"),
    [
        (hours(72), fourier(23), "23 is longer than the range"),
        (hours(72), periodic(pm.Uniform.dist(20, 28)), "or more is longer than the range"),
        (pd.date_range("2021", periods=36, freq="MS"), periodic(11), "under twice the smallest"),
        (np.linspace(2000, 2010, 50), periodic(365), "365 is longer than the range"),
    ],
)
def test_a_period_in_another_unit_gets_one_warning(inputs, cycle, doubt):
    with pytest.warns(bg.FitWarning, match=f"{doubt}.*is it in the column's units") as caught:
        make(inputs, cycle)
    assert len(caught) == 1


@pytest.mark.parametrize(("step", "period"), [("h", 24), ("h", 168), ("W", 52), ("MS", 12)])
@pytest.mark.parametrize("cycle", [periodic, fourier])
def test_a_period_that_counts_rows_is_refused(step, period, cycle):
    with pytest.raises(ValueError, match=f"the period {period} is the number of rows"):
        make(pd.date_range("2021", periods=72, freq=step), cycle(period))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("period", [1, 7, 365.25, pd.Timedelta(days=24)], ids=str)
def test_a_period_that_is_surely_meant_gets_none(period):
    make(hours(72), periodic(period))
