"""Each cycle of a series over one period, by the calendar and in y's units."""

import calendar
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.data.calendar import DAYS_IN_YEAR
from bayesgp.data.series import Series
from bayesgp.parameters.settings import number_of
from bayesgp.plots.canvas import band, centre_line, panels, plain
from bayesgp.prediction.moments import predict
from bayesgp.trace.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWS, _MOST_POINTS = 100, 400
_MONTH_STARTS = np.asarray(pd.date_range("2001", periods=12, freq="MS").day_of_year)


def plot_cycles(posterior: Posterior, series: Series, ci_prob: float) -> "Figure | None":
    """A panel for each term that has a cycle, over its latest period and about f's level then."""
    periods = _periods_by_term(posterior, series)
    if not periods:
        return None
    idata, data, model = posterior.idata, series.data, posterior.structure.observation_model
    figure, axes = panels(len(periods), None, (8, 2.6), 1)
    for (name, period), ax in zip(periods.items(), axes, strict=True):
        times, rows = np.unique(series.times, return_index=True)
        rows = rows[times > times[-1] - 0.99 * period]
        rows = rows[evenly_spaced(len(rows), min(len(rows), _MOST_POINTS))]
        phases, ticks = _phases(series, series.times[rows], period)
        X = data.schema.frame(data.X[rows[np.argsort(phases)]])
        level = predict(idata, X, draws=_DRAWS, component=[*posterior.process.terms, "mean"])
        cycle = predict(idata, X, ci_prob=ci_prob, draws=_DRAWS, component=name, center=True)
        shift = level.f_mean.mean().item() - cycle.f_mean.mean().item()
        found = (cycle[["f_mean", "f_lower", "f_upper"]] + shift).map(model.link.inverse)
        band(ax, np.sort(phases), found, "f", False, alpha=0.25)
        centre_line(ax, np.sort(phases), found.f_mean, False, marker="." * (len(rows) <= 31))
        if ticks:
            ax.set_xticks(list(ticks), list(ticks.values()))
        else:
            ax.set_xlabel(plain(f"{series.time.name}, within the period of {period:.4g}"))
        ax.set_ylabel(plain(model.mu_label(data.schema)))
        ax.set_title(plain(f"{name}, {100 * ci_prob:g}% interval"), loc="left", fontsize="medium")
    return figure


def _periods_by_term(posterior: Posterior, series: Series) -> dict[str, float]:
    found = {}
    for name, term in posterior.process.terms.items():
        for leaf in term.leaves:
            period = leaf.setting_for("period")
            if period is not None and leaf.formula.on == (series.column,):
                found[name] = np.median(number_of(period, posterior.thetas))
    return found


def _phases(series: Series, times: Array, period: float) -> tuple[Array, dict[float, str]]:
    """How far into the period each time is; and for a day, a week or a year, the ticks."""
    if series.time.origin:
        dates = pd.DatetimeIndex(series.time.from_numbers(times))
        into_day = np.asarray(dates.hour / 24 + dates.minute / 1_440)
        if np.isclose(period, 1):
            return into_day, {hour / 24: f"{hour:02}:00" for hour in range(0, 24, 3)}
        if np.isclose(period, 7):
            return np.asarray(dates.day_of_week) + into_day, dict(enumerate(calendar.day_abbr))
        if np.isclose(period, DAYS_IN_YEAR, rtol=0.002):
            is_monthly = series.calendar is not None and series.calendar.step >= 28
            days = _MONTH_STARTS[dates.month - 1] + np.asarray(dates.day - 1) * (not is_monthly)
            return days, dict(zip(_MONTH_STARTS, calendar.month_abbr[1:], strict=True))
    return times - times.min(), {}
