"""Calendars are held to the continuation of pandas' own date ranges."""

import numpy as np
import pandas as pd
import pytest

from bayesgp.data.calendar import Calendar
from bayesgp.data.columns import Column


def read(times):
    series = pd.Series(times)
    column = Column.of("t", series)
    return column, column.to_numbers(series)


def dates(start, freq, zone=None):
    return pd.date_range(start, periods=60, freq=freq, tz=zone)


SERIES = {
    "month starts": (dates("1949-01-01", "MS"), 12),
    "month ends": (dates("2019-01-31", "ME"), 12),
    "mid-month": (dates("2019-01-01", "MS") + pd.Timedelta(days=14, hours=12), 12),
    "business month ends": (dates("2019-01-01", "BME"), 12),
    "months in a zone": (dates("2019-01-01", "MS", "Europe/Paris"), 12),
    "quarter ends": (dates("2001-01-01", "QE"), 4),
    "years": (dates("1700-01-01", "YS"), 1),
    "four weeks": (dates("2019-01-01", "28D"), 13),
    "weeks": (dates("2019-01-01", "W"), 52),
    "days": (dates("2019-01-01", "D"), 7),
    "business days": (dates("2019-01-01 16:00", "B"), 5),
    "days before the clocks change": (dates("2024-02-05", "D", "Europe/Paris"), 7),
    "days after the clocks change": (dates("2024-03-05", "D", "Europe/Paris"), 7),
    "UTC's days": (dates("2024-03-05", "D", "UTC").tz_convert("Europe/Paris"), 7),
    "hours as the clocks go back": (dates("2024-10-26", "h", "Europe/Paris"), 24),
    "hours before the clocks go back": (dates("2024-10-24 20:00", "h", "Europe/Paris"), 24),
    "six local hours": (dates("2024-03-25", "6h").tz_localize("Europe/Paris"), 4),
    "minutes": (dates("2024-03-25", "10min"), 144),
    "durations": (pd.to_timedelta(np.arange(60), "h"), 24),
    "whole numbers": (np.arange(1900.0, 1960), 1),
    "tenths": (np.arange(60) / 10, 1),
    "quarters as years": (1990 + np.arange(60) / 4, 4),
}


@pytest.mark.parametrize("name", SERIES)
def test_a_calendar_continues_shuffled_times_with_gaps_and_repeats(name):
    times, season = SERIES[name]
    rows = np.random.default_rng(0).permutation([*np.delete(np.arange(50), [3, 20, 21]), 7, 49])
    column, values = read(times[rows])
    calendar = Calendar.of(column, values)
    assert calendar.season == season
    np.testing.assert_array_equal(calendar.step_numbers, rows)
    expected = column.to_numbers(pd.Series(times[50:]))
    np.testing.assert_allclose(calendar.next_times(10), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("digits", [2, 3, 8])
def test_rounded_decimal_years_are_months(digits):
    years = 1949 + (np.arange(150) + 0.5) / 12
    calendar = Calendar.of(*read(years[:144].round(digits)))
    assert (calendar.step, calendar.season) == (1 / 12, 12)
    np.testing.assert_allclose(calendar.next_times(6), years[144:], rtol=0, atol=10.0**-digits)


@pytest.mark.parametrize("end", ["2024-11-10", "2024-10-29", "2024-04-20"])
def test_local_midnights_in_utc_go_on_by_whole_days(end):
    days = pd.date_range(end=end, periods=55, freq="D", tz="Europe/Berlin").tz_convert("UTC")
    column, values = read(days)
    calendar = Calendar.of(column, values)
    assert calendar.season == 7
    np.testing.assert_allclose(calendar.next_times(60), values[-1] + np.arange(1, 61), atol=1e-9)


def test_a_holiday_may_move_the_last_business_day_of_a_month():
    times = list(pd.date_range("2023-01-01", "2024-02-29", freq="BME"))
    column, values = read([*times, pd.Timestamp("2024-03-28")])
    assert column.show(Calendar.of(column, values).next_times(1)[0]) == "2024-04-30"


def test_uneven_times_have_no_calendar():
    days = np.random.default_rng(0).uniform(0, 900, 40)
    for times in (days, pd.Timestamp("2020") + pd.to_timedelta(days.round(), "D"), [1.0, 1.0]):
        assert Calendar.of(*read(times)) is None
