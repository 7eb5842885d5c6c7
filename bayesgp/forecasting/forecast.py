"""Predictions at the times that come next."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arguments import check_count
from bayesgp.base.arrays import Array, spacings
from bayesgp.base.errors import listing
from bayesgp.data.calendar import Calendar
from bayesgp.data.codes import why_coded_times
from bayesgp.data.columns import Column
from bayesgp.data.labelling import Labelling
from bayesgp.data.series import Series
from bayesgp.forecasting.future import future_rows, steps_in
from bayesgp.prediction.moments import predict
from bayesgp.runtime.each_series import for_each_series
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.workers import Workers
from bayesgp.trace.many import Many
from bayesgp.trace.posterior import Posterior

MOST_STEPS = 100_000
#: Dates that lie further ahead than this cannot be written.
_MOST_DAYS = 5_000 * 365
#: A lone last time is a slip, if it is this many spans beyond at least so many others.
_STRAY_SPANS, _LEAST_TIMES = 2, 8
_TIMES = ("datetime64", "datetime", "date", "period", "timedelta64")


@standard_settings
def forecast(
    idata: xr.DataTree,
    horizon: int | None = None,
    *,
    until: Any = None,
    step: Any = None,
    X: Any = None,
    **arguments_of_predict: Any,
) -> xr.Dataset:
    """`predict` at the next steps of the data's own calendar, such as month ends or business days.

    Parameters
    ----------
    idata : xarray.DataTree
        The trace of a series or of many, from `fit` or `load`. Each goes on from its own end.
    horizon : int, optional
        How many steps to go.
    until : date or number, optional
        The last time to reach, in place of `horizon`.
    step : number, pd.Timedelta, or a pandas offset or its alias, optional
        By default the data's own. Uneven times need it.
    X : DataFrame or dict, optional
        The other inputs' values, with a row for each step of each series. If it has the time too,
        as a column or as its index, rows are matched by that, and other times are left out. If it
        lacks a `Group`'s column, every level is forecast, one after another.
    **arguments_of_predict
        Such as `ci_prob` or `component`.

    Returns
    -------
    xarray.Dataset
        As from `predict`.

    Examples
    --------
    >>> bg.forecast(idata, until=13, step=1).x.values.tolist()
    [11.0, 12.0, 13.0]
    """
    rows = future_table(idata, horizon, until, step, X)
    # Without labels, so that any further argument is paired by position.
    return predict(idata, {name: rows[name].array for name in rows}, **arguments_of_predict)


def future_table(
    idata: xr.DataTree,
    horizon: int | None,
    until: Any = None,
    step: Any = None,
    X: Any = None,
    must_align: bool = False,
) -> pd.DataFrame:
    """The rows that `forecast` predicts at. If they `must_align`, all series must end together."""
    if (many := Many.of(idata)) is None:
        return rows_ahead(Posterior.of(idata).series("a forecast"), horizon, until, step, X)
    every = {
        label: Posterior.of(trace).series("a forecast") for label, trace in many.traces.items()
    }
    if must_align and (reason := why_unaligned(every)):
        raise ValueError(f"{reason}: give the rows to sum as X, in place of a horizon")
    return rows_ahead_of_each(many.labelling, every, horizon, until, step, X)


def why_unaligned(every: Mapping[str, Series]) -> str | None:
    """The reason why these series' forecasts would cover different times, if they would."""
    ends = {each.time.show(each.times.max()): label for label, each in every.items()}
    shown = [f"{label!r} on {end}" for end, label in ends.items()]
    return f"the series end at different times, {' and '.join(shown[:2])}" if shown[1:] else None


def rows_ahead(series: Series, horizon: int | None, until: Any, step: Any, X: Any) -> pd.DataFrame:
    """The rows of one model's forecast, from the user's arguments."""
    others = None if X is None else _named_columns(X, series.time)
    if horizon is None and until is None and others is not None:
        horizon = steps_in(series, others)
    return future_rows(series, next_times(series, horizon, until, step), others)


def rows_ahead_of_each(
    labelling: Labelling,
    every: Mapping[str, Series],
    horizon: int | None,
    until: Any,
    step: Any,
    X: Any,
) -> pd.DataFrame:
    """`rows_ahead` of many series, each from its own end, beside their labels."""
    futures: dict[str, Any] = dict.fromkeys(every)
    if X is not None:
        others = _named_columns(X, next(iter(every.values())).time)
        futures = {label: others.iloc[rows] for label, rows in labelling.rows_of(others).items()}
    tables, _ = for_each_series(
        lambda label, _: rows_ahead(every[label], horizon, until, step, futures[label]),
        {label: label for label in futures},
        Workers(1),
    )
    return labelling.joined(tables)


def next_times(series: Series, horizon: int | None, until: Any, step: Any) -> Array:
    """The times that the user's arguments ask for, in the column's units."""
    if (horizon is None) == (until is None):
        raise ValueError("a forecast takes either a horizon or until=, to say how far to go")
    column, calendar = series.time, series.calendar
    if step is None:
        _refuse_doubtful_times(series)
    else:
        last = calendar.last if calendar else series.times.max()
        calendar = Calendar.stepping(column, last, step)
    if calendar is None:
        raise ValueError(
            f"the times in {column.name!r} are uneven: give a step, such as {_likely_step(series)}"
        )
    end = np.inf if until is None else column.number_of("until", until)
    count = (end - calendar.last) / calendar.step if horizon is None else horizon
    if (count if horizon is None else check_count("horizon", count)) > MOST_STEPS:
        raise ValueError(f"a forecast takes at most {MOST_STEPS:,} steps, not {count:,.0f}")
    if column.is_time and calendar.step * max(count, 1) > _MOST_DAYS:
        raise ValueError(f"the horizon times the step may be at most {_MOST_DAYS // 365:,} years")
    times = calendar.next_times(horizon or int(1.15 * max(count, 0)) + 2)  # some months are short
    if not (times := times[times <= end + 1e-6 * calendar.step]).size:
        raise ValueError(
            f"until must be at least a step after the last time, {column.show(calendar.last)}"
        )
    return times


def _likely_step(series: Series) -> str:
    gaps = spacings(series.times)
    usual = float(np.median(gaps)) if gaps.size else 1.0
    if not series.time.is_time:
        return f"step={usual:.2g}"
    return f"step='{usual:.0f}D'" if usual >= 1 else f"step='{max(24 * usual, 1):.0f}h'"


def _refuse_doubtful_times(series: Series) -> None:
    """Raise an error if the data's own steps would lead to times that mean nothing."""
    column, times = series.time, np.unique(series.times)
    if column.kind == "numbers" and (why := why_coded_times(times)):
        raise ValueError(
            f"{column.name!r} {why}. To go on in plain numbers, give a step, such as "
            f"{_likely_step(series)}"
        )
    if len(times) >= _LEAST_TIMES and times[-1] - times[-2] > _STRAY_SPANS * np.ptp(times[:-1]):
        rows = series.data.labels[series.times == times[-1]]
        raise ValueError(
            f"{column.name!r} is {column.show(times[-1])} in row {listing(rows)}, far beyond the "
            f"rest, which end at {column.show(times[-2])}: correct it. If it is right, give a "
            f"step, such as {_likely_step(series)}"
        )


def _named_columns(X: Any, time: Column) -> pd.DataFrame:
    """The future inputs, with their times as a column if those are the index."""
    if not (isinstance(X, pd.DataFrame | dict) or getattr(X, "name", None) is not None):
        raise TypeError("X must name its columns: give a DataFrame or a dictionary")
    frame = pd.DataFrame(X).rename(columns=str)
    if frame.index.nlevels == 1 and time.is_time and frame.index.inferred_type in _TIMES:
        frame = frame.rename_axis(time.name)
    known = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(known) if known else frame).reset_index(drop=True)
