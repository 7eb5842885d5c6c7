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
#: Closed times are looked for in steps of a minute or more, of which a twentieth or more have rows.
_LEAST_CLOSED_STEP, _MOST_STEPS_PER_ROW = 1 / 1_441, 20
#: Gaps that come at random may pass for closed times this often.
_CHANCE_CLOSED = 0.05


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
    #: Each point of a week or a year, in `_points`' order, is a step unless it is closed: it never
    #: has a row, as when a shop shuts on Sundays.
    is_closed: tuple[bool, ...] = ()

    @classmethod
    def of(cls, column: Column, values: Array) -> "Calendar | None":
        """The calendar of these values, in any order and with repeats; None if they are uneven."""
        times, place = np.unique(values, return_inverse=True)
        if column.is_text or len(times) < 2:
            return None
        found = _of_dates(column, times) if column.origin else _of_numbers(column, times)
        readings = [_without_closed_times(found, times)] if found else []
        if column.origin and (weekdays := _of_weekdays(column, times)):
            readings.append(weekdays)
        # The better reading leaves fewer gaps.
        found = min(readings, key=lambda calendar: calendar.step_numbers[-1], default=None)
        return found and replace(found, step_numbers=found.step_numbers[place])

    @classmethod
    def stepping(cls, column: Column, last: float, step: Any) -> "Calendar":
        """From `last`, by the user's `step`: a number, a duration, a pandas offset or its alias."""
        offset = None if is_number(step) else _read_offset(column, step)
        if offset is None:
            size = check_positive("step", step)
            if column.is_time and size > pd.Timedelta.max.days:
                raise ValueError(f"step counts in days, and {step:g} is too many")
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

    @property
    def is_in_months(self) -> bool:
        """Whether it holds dates, and each step is one month or several."""
        return self.offset is not None and round(12 * self.step / DAYS_IN_YEAR, 6).is_integer()

    def next_times(self, count: int) -> Array:
        """The `count` times that follow the latest, in the column's units."""
        if cycle := len(self.is_closed):
            is_open = ~np.array(self.is_closed)
            every = replace(self, is_closed=()).next_times(int(count / is_open.mean()) + 2 * cycle)
            return every[is_open[_points(self, every, cycle)]][:count]
        if self.offset is None:
            return self.last + self.step * np.arange(1, count + 1)
        [last] = _local(self.column, np.array([self.last]))
        dates = pd.date_range(last + self.offset, periods=count, freq=self.offset, unit="us")
        return from_local(self.column, dates)


def _cycle(calendar: Calendar) -> int:
    """How many steps make the week or the year in which times can be closed; 1 if none do."""
    if calendar.column.origin and calendar.step <= 1:
        is_whole = calendar.season > 1 and calendar.step >= _LEAST_CLOSED_STEP
        return round(7 / calendar.step) if is_whole else 1
    return calendar.season if calendar.season in (4, 12) else 1


def _points(calendar: Calendar, times: Array, cycle: int) -> Array:
    """Each time's place in that week or year, in steps, by the local clock."""
    column, steps = calendar.column, (times - calendar.last) / calendar.step
    if column.origin and calendar.step <= 1:
        local = _local(column, np.append(calendar.last, times))
        steps = np.asarray((local[1:] - local[0]) / _DAY) / calendar.step
    return np.round(steps).astype(int) % cycle


def _without_closed_times(calendar: Calendar, times: Array) -> Calendar:
    """The calendar without the points of the day, week or year that never have a row."""
    numbers, cycle = calendar.step_numbers, _cycle(calendar)
    if cycle == 1 or not len(times) <= numbers[-1] < _MOST_STEPS_PER_ROW * len(times):
        return calendar
    later = replace(calendar, last=times[0]).next_times(numbers[-1])
    points = _points(calendar, np.append(times[0], later), cycle)
    is_closed = _closed_points(points, numbers, cycle)
    is_within_days = calendar.column.is_time and calendar.step < 1
    if is_within_days:  # a day's closed hours show sooner than a week's
        by_hour = _closed_points(points % calendar.season, numbers, calendar.season)
        is_closed |= np.resize(by_hour, cycle)
    if not is_closed.any():
        return calendar
    season = int((~is_closed).sum())
    if is_within_days:
        season = int((~is_closed).reshape(-1, calendar.season).any(axis=0).sum())
    renumbered = (np.cumsum(~is_closed[points]) - 1)[numbers]
    return replace(calendar, step_numbers=renumbered, season=season, is_closed=tuple(is_closed))


def _closed_points(points: Array, with_rows: Array, cycle: int) -> Array:
    """For each point of a cycle: whether it lacks rows too often for chance, among these steps."""
    passes, rows = (np.bincount(each, minlength=cycle) for each in (points, points[with_rows]))
    is_closed = (rows == 0) & (passes > 1)
    # Where times are open, this share of them lack a row.
    gaps = 1 - rows.sum() / passes[~is_closed].sum()
    if passes[is_closed].sum() < 3 or cycle * gaps ** passes[is_closed].min() > _CHANCE_CLOSED:
        is_closed[:] = False
    return is_closed


def _of_weekdays(column: Column, times: Array) -> Calendar | None:
    """A few days of each week, such as Monday, Wednesday and Friday."""
    days = _local(column, times).normalize()
    if not days.is_unique:
        return None
    daily = Calendar(column, 1.0, np.asarray((days - days[0]).days), times[-1], 7, offsets.Day())
    found = _without_closed_times(daily, times)
    return found if found.is_closed else None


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
    found = _of_months(column, local) or _of_half_months(column, times, local)
    if found := found or _of_business_days(column, times, local):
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
    [last] = from_local(column, pd.DatetimeIndex([local[0] + found.last * _DAY]).round("ms"))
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
    week, weekday = (
        int(np.bincount(each).argmax()) for each in ((local.day - 1) // 7, local.day_of_week)
    )
    eve = days[0].replace(day=1) - _DAY
    is_even_in_days = len(days) > 2 and len(set(np.diff(days) / np.diff(numbers))) == 1

    def rules(n: int) -> list[offsets.BaseOffset]:
        ends = offsets.MonthBegin(n), offsets.MonthEnd(n)
        business = offsets.BMonthBegin(n), offsets.BMonthEnd(n)
        weekdays = (
            offsets.WeekOfMonth(n, False, min(week, 3), weekday),
            offsets.LastWeekOfMonth(n, False, weekday),
        )
        # Every fourth week is also, for a while, the same week of each month.
        return [
            *ends,
            offsets.DateOffset(months=n, day=day),
            *business,
            *(() if is_even_in_days or len(days) < 4 else weekdays),
        ]

    def due(rule: offsets.BaseOffset) -> pd.DatetimeIndex:
        every = pd.date_range(eve + rule, periods=months[-1] - months[0] + 1, freq=rule)
        return every[months - months[0]]

    moved = np.abs([(days - due(rule)) / _DAY for rule in rules(1)])
    best = int(moved.sum(axis=1).argmin())
    if moved[best].max() > (0 if is_even_in_days else _MOST_DAYS_MOVED):
        return None
    [last] = from_local(column, due(rules(1)[best])[-1:] + (local[-1] - days[-1]))
    season = 1 if 12 % stride else 12 // stride
    return Calendar(column, stride * DAYS_IN_YEAR / 12, numbers, last, season, rules(stride)[best])


def _of_half_months(column: Column, times: Array, local: pd.DatetimeIndex) -> Calendar | None:
    """Twice a month: on one day within it, and on its first or its last."""
    days, within = local.normalize(), local.day[(local.day > 1) & ~local.is_month_end].unique()
    if len(within) != 1 or within[0] > 27 or len(days) < 4 or not days.is_unique:
        return None
    for kind in (offsets.SemiMonthBegin, offsets.SemiMonthEnd):
        rule = kind(day_of_month=int(within[0]))
        places = pd.date_range(days[0], days[-1], freq=rule).get_indexer(days)
        if places.min() == 0 and np.mean(np.diff(places) == 1) >= _LEAST_SINGLE_STEPS:
            return Calendar(column, DAYS_IN_YEAR / 24, places, times[-1], 24, rule)
    return None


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
    return pd.DatetimeIndex(column.from_numbers(times)).tz_localize(None).round("100us")


def from_local(column: Column, dates: pd.DatetimeIndex) -> Array:
    """What the local clock shows, as the column's numbers."""
    if column.kind != "dates":
        earlier = np.ones(len(dates), bool)
        dates = dates.tz_localize(column.zone or "UTC", earlier, nonexistent="shift_forward")
    return column.to_numbers(pd.Series(dates))
