"""A forecast, after the end of its series."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.data.schema import Data
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.plots.canvas import (
    INK,
    MOST_PANELS,
    along,
    band,
    centre_line,
    label_input,
    legend_above,
    panels,
    plain,
    shared_legend,
)
from bayesgp.trace.many import Many
from bayesgp.trace.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The past is shown for this many times the forecast's reach, and for at least this many rows.
_REACHES, _LEAST_ROWS = 6, 150


def leading_columns(found: xr.Dataset) -> list[str]:
    """The names of the point forecast, and of its interval's ends."""
    if "y_median" in found:
        return ["y_median", "y_lower", "y_upper"]
    # A new y would need its own error bar or exposure, so only the curve is forecast.
    if "mu_median" in found:
        return ["mu_median", "mu_lower", "mu_upper"]
    return ["f_mean", "f_lower", "f_upper"]


def plot_forecast(
    idata: xr.DataTree, rows: pd.DataFrame, found: xr.Dataset, order: Sequence[str] | None = None
) -> "Figure":
    """The latest data and the predictions `found` at these rows, with a panel for each series.

    Of many series, those that come first in `order` are drawn.
    """
    views = list(islice(_views(idata, rows, order), MOST_PANELS))
    figure, axes = panels(len(views), None, (8, 4.2) if len(views) == 1 else (5, 2.8), 2)
    name, centre = leading_columns(found)[0].split("_")
    for (title, observed, past, k, times, places), ax in zip(views, axes, strict=True):
        column, known = past.schema.columns[k], np.unique(past.X[:, k])
        if known.size:  # a new level has no past
            start = min(known[-1] - _REACHES * (times.max() - known[-1]), known[-_LEAST_ROWS:][0])
            past = past.take(past.X[:, k] >= start)
        past = past.take(np.argsort(past.X[:, k], kind="stable"))
        y = observed.y_as_mu(past) if name == "mu" else past.y
        ax.plot(along(column, past.X[:, k]), y, ".-", color=INK, lw=0.7, ms=3, label="data")
        x, own, is_lone = along(column, times), found.isel(row=places), len(places) == 1
        centre_line(ax, x, own[f"{name}_{centre}"], is_lone, label=f"forecast, {centre}")
        mass = f"{100 * found.attrs['ci_prob']:g}% interval"
        band(ax, x, own, name, is_lone, alpha=0.25, label=mass)
        label_input(ax.xaxis, column)
        ax.set_ylabel(plain(observed.mu_label(past.schema) if name == "mu" else past.schema.target))
        ax.set_title(plain(title), loc="right", fontsize="medium")
    if len(views) == 1:
        legend_above(axes[0])
    else:
        shared_legend(figure, axes[0])
    return figure


class _View(NamedTuple):
    """One series: its past, its time's column, and the times and the positions of its forecast."""

    title: str
    observed: ObservationModel
    past: Data
    column: int
    times: Array
    places: Array


def _views(idata: xr.DataTree, rows: pd.DataFrame, order: Sequence[str] | None) -> Iterator[_View]:
    if many := Many.of(idata):
        own = many.labelling.rows_of(rows)
        for label in (label for label in order or own if label in own):
            for view in _views(many.traces[label], rows.iloc[own[label]], None):
                title = ", ".join(filter(None, [label, view.title]))
                yield view._replace(title=title, places=own[label][view.places])
        return
    posterior = Posterior.of(idata)
    data, series = posterior.data, posterior.series("a forecast")
    future, levels, k = data.schema.read(rows), series.levels, series.column
    for stream in np.unique(future.X[:, levels], axis=0):
        places = np.flatnonzero((future.X[:, levels] == stream).all(axis=1))
        past = data.take((data.X[:, levels] == stream).all(axis=1))
        past = replace(past, schema=data.schema.at_row(future.X[places[0]]))
        shown = (future.schema.columns[j].show(v) for j, v in zip(levels, stream, strict=True))
        observed = posterior.structure.observation_model
        yield _View(", ".join(shown), observed, past, k, future.X[places, k], places)
