"""Forecasts keep to the data's own calendar and zone, and times in doubt bring a question."""

import numpy as np
import pandas as pd
import pytest
from astropy.time import Time

import bayesgp as bg
from tests.helpers import fit

KERNEL = bg.Matern32(amplitude=1, lengthscale=9)


def fitted(times, kernel=KERNEL, **others):
    y = np.random.default_rng(0).normal(size=len(times))
    return fit(bg.GP({"t": times, **others}, y, kernel, noise=1), draws=1, chains=1)


def where(times, is_open):
    return times[is_open(times)]


DAYS = pd.date_range("2023-01-02", periods=70)
HOURS = pd.date_range("2023-03-06", periods=24 * 28, freq="h")
CALENDARS = {
    "third Fridays": pd.date_range("2021-01-01", periods=30, freq="WOM-3FRI"),
    "last Mondays": pd.date_range("2021-01-01", periods=30, freq="LWOM-MON"),
    "1st and 15th": pd.date_range("2021-01-01", periods=40, freq="SMS"),
    "15th and last": pd.date_range("2021-01-01", periods=40, freq="SME"),
    "Monday to Saturday": where(DAYS, lambda t: t.day_of_week < 6),
    "Sunday to Thursday": where(DAYS, lambda t: ~t.day_of_week.isin([4, 5])),
    "Tuesday to Friday": where(DAYS, lambda t: t.day_of_week.isin([1, 2, 3, 4])),
    "Monday, Wednesday, Friday": where(DAYS, lambda t: t.day_of_week.isin([0, 2, 4])),
    "Tuesday and Thursday": where(DAYS, lambda t: t.day_of_week.isin([1, 3])),
    "a week of opening hours": where(HOURS[:200], lambda t: (t.hour > 8) & (t.hour < 18)),
    "hours on weekdays": where(HOURS, lambda t: t.day_of_week < 5),
    "office hours": where(HOURS, lambda t: (t.day_of_week < 5) & (t.hour > 8) & (t.hour < 17)),
    "summer months": where(
        pd.date_range("2010-01-01", periods=120, freq="MS"), lambda t: t.month.isin(range(5, 10))
    ),
}


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("name", CALENDARS)
def test_a_forecast_goes_on_in_the_datas_own_calendar(name, zone):
    times = CALENDARS[name]
    past, future = times[: -len(times) // 3], times[-len(times) // 3 :]
    found = bg.forecast(fitted(past.tz_localize(zone)), len(future))
    assert pd.DatetimeIndex(found["t_local" if zone else "t"].values).equals(future)


def test_gaps_that_come_at_random_close_no_time():
    for rng in np.random.default_rng(0).spawn(5):
        past = HOURS[rng.random(len(HOURS)) < 0.6]
        assert np.ptp(np.diff(bg.forecast(fitted(past), 170).t.values)) == np.timedelta64(0, "s")


@pytest.mark.parametrize("index", [lambda t: t, lambda t: t.rename("day"), lambda t: t.to_period()])
def test_future_inputs_are_matched_by_an_index_of_dates(index):
    idata = fitted(DAYS[:60], price=np.cos(np.arange(60)))
    future = pd.DataFrame({"price": [0.3, 0.2, 0.1]}, index(DAYS[60:63])[::-1])
    found = bg.forecast(idata, X=future)
    assert dict(zip(found.t.values, found.price.values, strict=True)) == dict(
        zip(DAYS[60:63].values, [0.1, 0.2, 0.3], strict=True)
    )


MONTHS = pd.date_range("2022-01-01", periods=24, freq="MS")


@pytest.mark.parametrize("form", ["%Y%m", "%Y.%m", "%Y%m%d"])
def test_dates_that_are_written_as_numbers_bring_a_question(form):
    codes = (DAYS if "%d" in form else MONTHS).strftime(form).astype(float)
    with pytest.raises(ValueError, match="looks like dates") as error:
        fitted(codes)
    column = pd.Series(codes)  # the advice names it
    assert eval(str(error.value).split("with ")[1])[0].year > 2021 and len(column)
    with pytest.raises(ValueError, match=r"looks like dates.* give a step"):
        bg.forecast(within := fitted(codes[:12]), 2)
    assert bg.forecast(within, 1, step=1).t == codes[11] + 1


@pytest.mark.parametrize(
    "codes", [np.r_[202330:202353, 202401:202409], np.r_[20221:20225, 20231:20235]]
)
@pytest.mark.parametrize("is_fraction", [False, True])
def test_weeks_and_quarters_that_are_written_as_numbers_are_refused(codes, is_fraction):
    with pytest.raises(ValueError, match=r"looks like years and their (week|quarter)s"):
        fitted(codes / 10 ** (is_fraction * (len(str(codes[0])) - 4)))


def test_a_spreadsheets_day_numbers_and_a_stray_last_time_bring_a_question():
    with pytest.raises(ValueError, match="spreadsheet's dates, in which 45261 is 2023-12-01"):
        bg.forecast(fitted((MONTHS - pd.Timestamp("1899-12-30")).days), 2)
    with pytest.raises(ValueError, match="is 2202-11-01 in row 10"):
        bg.forecast(fitted(MONTHS.where(np.arange(24) != 10, "2202-11-01")), 2)


def test_a_cycle_across_a_change_of_the_clocks_brings_a_question():
    hours = pd.date_range("2023-03-23", periods=120, freq="h", tz="Europe/Berlin")
    daily = bg.Periodic(period=1, amplitude=1, lengthscale=1)
    with pytest.raises(ValueError, match=r"change on 2023-03-26.*tz_localize.*tz_convert"):
        fitted(hours, daily)
    with pytest.raises(ValueError, match="change on 2023-03-26"):
        bg.forecast(fitted(hours[:48], daily), 48)
    for settled in hours.tz_localize(None), hours.tz_convert("UTC"):
        assert len(bg.forecast(fitted(settled, daily), 48).t) == 48
    weekly = bg.Periodic(period=7, amplitude=1, lengthscale=1)
    assert len(bg.forecast(fitted(DAYS.tz_localize("Europe/Berlin"), weekly), 30).t) == 30


def test_a_period_that_counts_rows_brings_a_question():
    with pytest.raises(ValueError, match=r"give period=1 for that, or else pd.Timedelta\(days=24"):
        bg.GP(HOURS, np.arange(len(HOURS)), bg.Periodic(period=24))
    bg.GP(HOURS, np.arange(len(HOURS)), bg.Periodic(period=pd.Timedelta(days=24)))


def test_another_time_scale_is_converted():
    times = Time(2459000 + np.arange(20) / 1440, format="jd", scale="tdb")
    idata = fitted(times, bg.SE(amplitude=1, lengthscale=1e-3))
    found, expected = (bg.predict(idata, {"t": each}).f_mean for each in (times.tai, times))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_plot_is_in_the_datas_own_zone():
    figure = bg.plot_fit(fitted(HOURS[:30].tz_localize("Asia/Tokyo")))
    figure.draw_without_rendering()
    [ax] = figure.axes
    midnight = pd.Timestamp("2023-03-07", tz="Asia/Tokyo").timestamp() / 86_400
    tick = np.abs(ax.get_xticks() - midnight).argmin()
    assert ax.get_xlabel() == "t (Asia/Tokyo)" and ax.get_xticks()[tick] == pytest.approx(midnight)
    assert ax.get_xticklabels()[tick].get_text() == "Mar-07"
