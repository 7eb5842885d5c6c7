"""The period of a cycle, and what to say when it may not suit the column that it runs along."""

from bisect import bisect_left
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array, extents, spacings
from bayesgp.base.errors import listing, warn
from bayesgp.data.columns import Column
from bayesgp.data.schema import Columns, Schema
from bayesgp.parameters.given import in_unit
from bayesgp.parameters.priors import central_range, checked_prior, is_prior
from bayesgp.parameters.support import POSITIVE

#: In days: the cycles that people keep by the clock, which are a week, a day and its harmonics.
_CLOCK_PERIODS = np.array([7, 7 / 2, 1, 1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 8, 1 / 12])
#: On dates these are surely meant as days, however few days the rows span.
_CALENDAR_PERIODS = np.array([1, 7, 365.25])
#: A period within this share of one of those counts as it. The tide's 12.42 hours does not.
_CLOSE = 0.02
#: A period longer than the range is also a way to fit a smooth trend, so allow this multiple.
_MOST_RANGES = 4
#: Clocks are read within this many days of the first date, as they end with the year 9999.
_MOST_DAYS = 200_000
#: Daily rows are at least this many days apart, even when the clocks go forward.
_LEAST_DAY = 0.9


def bind_period(
    owner: str, given: Any, schema: Schema, on: Columns, X: Array | None
) -> tuple[tuple[int, ...], Any]:
    """The one column that a cycle runs along, and the period in that column's units."""
    positions = schema.positions(on)
    if len(positions) != 1:
        raise ValueError(
            f"{owner} works on one column: choose from {listing(schema.names)} with on="
        )
    column = schema.columns[positions[0]]
    period = in_unit("period", given, column.counts_in)
    if X is None:
        return positions, period
    x = X[:, positions[0]]
    if isinstance(period, float):
        periods = np.array([period])
    elif is_prior(period):
        periods = central_range(checked_prior("period", period, 1, POSITIVE)[0])
    else:
        return positions, period
    doubt = _too_short(column, period, x)
    if period is given:  # one that came with a unit cannot be in the wrong one
        _refuse_count_of_rows(column, period, x)
        doubt = doubt or _too_long(column, periods, x)
    if doubt:
        hint = " (dates count in days, unless you give a pd.Timedelta)" if column.is_time else ""
        warn(f"{doubt}: is it in the column's units{hint}?")
    refuse_clock_change(column, periods, x, x[:1], x)
    return positions, period


def refuse_clock_change(
    column: Column, periods: Array, training: Array, known: Array, new: Array
) -> None:
    """Ask which time a cycle follows, if some `new` dates are on another clock than the `known`.

    Dates count in elapsed time, in which a cycle of the local clock jumps when the clocks change.
    That matters only if the `training` rows come several times a day.
    """
    if column.zone is None or not _reaches(periods, _CLOCK_PERIODS):
        return
    changed = new[~np.isin(_utc_offsets(column, new), _utc_offsets(column, known))]
    if not changed.size or spacings(training).min(initial=1) > _LEAST_DAY:
        return
    early, late = sorted([known[0], changed[np.abs(changed - known[0]).argmin()]])
    raise ValueError(
        f"the clocks in {column.name!r} change on {_day_of_change(column, early, late)}, and a "
        "cycle may follow either them or the sun. For the clocks, drop the time zone with "
        ".tz_localize(None); for the sun, use .tz_convert('UTC')"
    )


def _too_short(column: Column, period: Any, x: Array) -> str | None:
    gaps = spacings(x)
    if isinstance(period, float) and gaps.size and period < 2 * gaps.min() * (1 - 1e-9):
        return (
            f"the period {period:g} is under twice the smallest spacing of {column.name!r}, "
            f"{gaps.min():g}"
        )
    return None


def _too_long(column: Column, periods: Array, x: Array) -> str | None:
    extent = float(extents(x))
    if column.is_time and _reaches(periods, _CALENDAR_PERIODS):
        return None
    if 0 < extent * (1 if column.is_time else _MOST_RANGES) < periods.min():
        shown = f"{periods.min():g}" + (" or more" if len(periods) > 1 else "")
        return f"the period {shown} is longer than the range of {column.name!r}, {extent:g}"
    return None


def _refuse_count_of_rows(column: Column, period: Any, x: Array) -> None:
    """Ask what is meant by a period such as 24 on hourly dates, or 52 on weekly ones."""
    is_whole = isinstance(period, float) and period.is_integer()
    if not (column.is_time and is_whole) or _reaches(np.array(period), _CALENDAR_PERIODS):
        return
    if (gaps := spacings(x)).size and _reaches(days := period * np.median(gaps), _CALENDAR_PERIODS):
        meant = _CALENDAR_PERIODS[np.abs(_CALENDAR_PERIODS - days).argmin()]
        raise ValueError(
            f"dates count in days, but the period {period:g} is the number of rows in {meant:g} "
            f"day(s): give period={meant:g} for that, or else pd.Timedelta(days={period:g})"
        )


def _reaches(periods: Array, special: Array) -> bool:
    """Whether the range of these periods holds, or nearly holds, one of the special ones."""
    lowest, highest = periods.min() * (1 - _CLOSE), periods.max() * (1 + _CLOSE)
    return bool(((lowest <= special) & (special <= highest)).any())


def _local_times(column: Column, x: Array) -> pd.DatetimeIndex:
    return column.from_numbers(x.clip(-_MOST_DAYS, _MOST_DAYS))


def _utc_offsets(column: Column, x: Array) -> Array:
    times = _local_times(column, x)
    return (times.tz_localize(None) - times.tz_convert(None)).to_numpy()


def _day_of_change(column: Column, early: float, late: float) -> str:
    """The local date of a change of the clocks between two times that differ in their offsets."""

    def at(hour: int) -> pd.Timestamp:
        return _local_times(column, np.array([min(early + hour / 24, late)]))[0]

    hours = range(int(24 * (late - early)) + 2)
    first = bisect_left(hours, True, key=lambda hour: at(hour).utcoffset() != at(0).utcoffset())
    return f"{at(first):%Y-%m-%d}"
