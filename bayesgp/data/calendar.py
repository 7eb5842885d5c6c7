"""A series' own calendar: the even steps that its times take, and the times that come next."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas import offsets

from bayesgp.base.arguments import check_positive, is_number
from bayesgp.base.arrays import Array
from bayesgp.data.columns import Column

DAYS_IN_YEAR = 365.2425
#: Times are even if at least this share of the intervals are one step, and the rest are gaps.
_LEAST_SINGLE_STEPS = 1 / 3
#: Rounding and jitter may spread the times over this share of a step.
_JITTER = 0.15
#: Times are steady if this share of the single steps are exactly alike.
_LEAST_STEADY_STEPS = 0.8
#: A weekend and a holiday may move a monthly date by this many days.
_MOST_DAYS_MOVED = 4
#: Plain numbers in this range may be years.
_YEARS = 1000, 3000
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True, eq=False)
class Calendar:
    """Evenly spaced times, perhaps with gaps. `Calendar.of` finds one, and `stepping` sets one."""

    column: Column
    #: The typical step, in the column's units, which are days for dates and durations.
    step: float
    #: For each row, how many steps it comes after the earliest.
    step_numbers: Array
    #: The latest time, in the column's units, less any jitter.
    last: float
    #: The steps in a year of months or weeks, a week of days, or a day of hours; otherwise 1.
    season: int = 1
    #: The step on the local clock. Without one, every step is exactly `step` long.
    offset: offsets.BaseOffset | None = None

    @classmethod
    def of(cls, column: Column, values: Array) -> "Calendar | None":
        """The calendar of these values, in any order and with repeats; None if they are uneven."""
        times, place = np.unique(values, return_inverse=True)
        if column.is_text or len(times) < 2:
            return None
        found = _of_dates(column, times) if column.origin else _of_numbers(column, times)
        return found and replace(found, step_numbers=found.step_numbers[place])

    @classmethod
    def stepping(cls, column: Column, last: float, step: Any) -> "Calendar":
        """From `last`, by the user's `step`: a number, a duration, a pandas offset or its alias."""
        offset = None if is_number(step) else _read_offset(column, step)
        if offset is None:
            size = check_positive("step", step)
        elif isinstance(offset, offsets.Tick | offsets.Day):
            size = offset.nanos / _DAY.value
        elif column.origin is None:
            raise ValueError(f"durations need a step of fixed length, such as '6h', not {step!r}")
        else:
            start = pd.Timestamp("2001-01-01") + offset
            size = (start + offset - start) / _DAY
        if size <= 0:
            raise ValueError(f"step must go forward in time, not {step!r}")
        if offset is None or isinstance(offset, offsets.Tick):
            offset = offsets.Day(int(size)) if column.origin and size % 1 == 0 else None
        return cls(column, size, np.zeros(1, int), last, 1, offset if column.origin else None)

    def next_times(self, count: int) -> Array:
        """The `count` times that follow the latest, in the column's units."""
        if self.offset is None:
            return self.last + self.step * np.arange(1, count + 1)
        [last] = _local(self.column, np.array([self.last]))
        dates = pd.date_range(last + self.offset, periods=count, freq=self.offset, unit="us")
        return _from_local(self.column, dates)


def _of_numbers(column: Column, times: Array) -> Calendar | None:
    if (numbers := _count_steps(np.diff(times))) is None:
        return None
    average, gaps = (times[-1] - times[0]) / numbers[-1], np.diff(times)
    singles = gaps[np.diff(numbers) == 1]
    usual = float(np.median(singles))
    # Times that jump now and then, as local midnights do in UTC, go on from where they last were.
    is_steady = np.mean(np.abs(singles - usual) < 1e-6 * usual) >= _LEAST_STEADY_STEPS
    if is_steady and column.is_time and np.abs(gaps / usual - np.diff(numbers)).max() <= _JITTER:
        step = round(usual * 86_400_000) / 86_400_000 if usual > 1 / 86_400 else usual
        return Calendar(column, step, numbers, float(times[-1]), _season_of_days(step))
    season = _season_of_days(average) if column.is_time else _season_of_years(times, average)
    # A round step is better than the average, if it fits the times about as well.
    steps = [usual, float(average)]
    if column.is_time:
        steps.insert(0, max(round(average * 86_400), 1) / 86_400)
    elif season > 1:
        steps.insert(0, 1 / season)
    spreads = np.array([np.ptp(times - step * numbers) for step in steps]) / average
    if spreads.min() > _JITTER:
        return None
    step = steps[np.argmax(spreads <= 2 * spreads.min() + 1e-6)]
    last = np.median(times + step * (numbers[-1] - numbers))
    is_exact = abs(last - times[-1]) < 1e-9 * step
    return Calendar(column, step, numbers, float(times[-1] if is_exact else last), season)


def _of_dates(column: Column, times: Array) -> Calendar | None:
    local = _local(column, times)
    if found := _of_months(column, local) or _of_business_days(column, times, local):
        return found
    elapsed = _of_numbers(column, times)
    if column.zone is None or not local.is_monotonic_increasing or not local.is_unique:
        return elapsed
    # Across a change of the clocks, hours stay even in elapsed time, and days on the local clock.
    on_clock = ((local - local[0]) / _DAY).to_numpy()
    if (found := _of_numbers(column, on_clock)) is None or found.step <= 1.5 / 24:
        return elapsed
    if elapsed and _spread(elapsed, times) < _spread(found, on_clock) - 1e-6:
        return elapsed
    [last] = _from_local(column, pd.DatetimeIndex([local[0] + found.last * _DAY]).round("ms"))
    offset = pd.tseries.frequencies.to_offset((found.step * _DAY).round("ms"))
    return replace(found, last=last, offset=offset)


def _of_months(column: Column, local: pd.DatetimeIndex) -> Calendar | None:
    """Months, quarters or years, by whichever rule for the day of the month fits most dates."""
    months = np.asarray(12 * local.year + local.month, int)
    if (apart := np.diff(months)).min() < 1 or (apart % (stride := int(apart.min()))).any():
        return None
    if (numbers := _count_steps(apart)) is None:
        return None
    days, day = local.normalize(), int(np.bincount(local.day).argmax())
    eve = days[0].replace(day=1) - _DAY

    def rules(n: int) -> list[offsets.BaseOffset]:
        ends = offsets.MonthBegin(n), offsets.MonthEnd(n)
        business = offsets.BMonthBegin(n), offsets.BMonthEnd(n)
        return [*ends, offsets.DateOffset(months=n, day=day), *business]

    def due(rule: offsets.BaseOffset) -> pd.DatetimeIndex:
        every = pd.date_range(eve + rule, periods=months[-1] - months[0] + 1, freq=rule)
        return every[months - months[0]]

    moved = np.abs([(days - due(rule)) / _DAY for rule in rules(1)])
    best = int(moved.sum(axis=1).argmin())
    is_even_in_days = len(days) > 2 and len(set(np.diff(days) / np.diff(numbers))) == 1
    if moved[best].max() > (0 if is_even_in_days else _MOST_DAYS_MOVED):
        return None
    [last] = _from_local(column, due(rules(1)[best])[-1:] + (local[-1] - days[-1]))
    season = 1 if 12 % stride else 12 // stride
    return Calendar(column, stride * DAYS_IN_YEAR / 12, numbers, last, season, rules(stride)[best])


def _of_business_days(column: Column, times: Array, local: pd.DatetimeIndex) -> Calendar | None:
    days = local.normalize()
    if not days.is_unique or local.day_of_week.max() > 4 or days[-1] - days[0] < 7 * _DAY:
        return None
    dates = days.to_numpy().astype("datetime64[D]")
    apart = np.busday_count(dates[:-1], dates[1:])
    if apart.min() > 1 or (numbers := _count_steps(apart)) is None:
        return None
    return Calendar(column, 1.0, numbers, times[-1], 5, offsets.BDay())


def _count_steps(intervals: Array) -> Array | None:
    """Each time's step number, if the shortest intervals are common enough to be the step."""
    is_single = intervals < 1.5 * intervals.min()
    if is_single.mean() < _LEAST_SINGLE_STEPS:
        return None
    counts = np.round(intervals / intervals[is_single].mean())
    return np.append(0, np.cumsum(counts)).astype(int) if counts.sum() < 2**53 else None


def _spread(calendar: Calendar, times: Array) -> float:
    return float(np.ptp(times - calendar.step * calendar.step_numbers))


def _season_of_days(step: float) -> int:
    """The steps in a day, in a week or in 52 weeks: the first that holds a whole number of them."""
    cycle = 1 if step < 0.9 else 7 if step < 1.1 else 364 if step > 6.9 else step
    return round(cycle / step) if abs(round(cycle / step) * step / cycle - 1) < 2e-3 else 1


def _season_of_years(times: Array, step: float) -> int:
    """Twelfths are taken for months. Quarters and weeks must also look like years' numbers."""
    seasons = (4, 12, 52) if _YEARS[0] < times[0] and times[-1] < _YEARS[1] else (12,)
    return next((season for season in seasons if abs(season * step - 1) < 0.005), 1)


def _read_offset(column: Column, step: Any) -> offsets.BaseOffset:
    if not column.is_time:
        raise TypeError(f"column {column.name!r} holds numbers, so step must be one, not {step!r}")
    try:
        given = pd.Timedelta(step) if isinstance(step, np.timedelta64) else step
        return pd.tseries.frequencies.to_offset(given)
    except (TypeError, ValueError):
        raise ValueError(
            "step must be a number of days, a pd.Timedelta, or a pandas offset or its alias, such "
            f"as 'h', 'D', 'B', 'W', 'MS' or 'ME', not {step!r}"
        ) from None


def _local(column: Column, times: Array) -> pd.DatetimeIndex:
    """What the local clock shows. Floats blur distant times by a few microseconds."""
    dates = pd.DatetimeIndex(column.from_numbers(times)).round("100us")
    return dates if dates.tz is None else dates.tz_convert(column.zone or "UTC").tz_localize(None)


def _from_local(column: Column, dates: pd.DatetimeIndex) -> Array:
    if column.kind != "dates":
        earlier = np.ones(len(dates), bool)
        dates = dates.tz_localize(column.zone or "UTC", earlier, nonexistent="shift_forward")
    return column.to_numbers(pd.Series(dates))
