"""A forecast, after the end of its series."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesgp.data.schema import Data
from bayesgp.data.series import Series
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
)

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
    series: Series, observed: ObservationModel, future: Data, levels: list[int], found: xr.Dataset
) -> "Figure":
    """The latest data and the predictions `found` at the rows `future`, a panel for each series."""
    data, k = series.data, series.column
    column, streams = data.schema.columns[k], np.unique(future.X[:, levels], axis=0)[:MOST_PANELS]
    start = series.times.max() - _REACHES * (future.X[:, k].max() - series.times.max())
    start = min(start, np.unique(series.times)[-_LEAST_ROWS:][0])
    name, centre = leading_columns(found)[0].split("_")
    figure, axes = panels(len(streams), None, (8, 4.2) if len(streams) == 1 else (5, 2.8), 2)
    for stream, ax in zip(streams, axes, strict=True):
        past = data.take((data.X[:, levels] == stream).all(axis=1) & (series.times >= start))
        past = past.take(np.argsort(past.X[:, k], kind="stable"))
        y = observed.y_as_mu(past) if name == "mu" else past.y
        ax.plot(along(column, past.X[:, k]), y, ".-", color=INK, lw=0.7, ms=3, label="data")
        rows = np.flatnonzero((future.X[:, levels] == stream).all(axis=1))
        x, own, is_lone = along(column, future.X[rows, k]), found.isel(row=rows), len(rows) == 1
        centre_line(ax, x, own[f"{name}_{centre}"], is_lone, label=f"forecast, {centre}")
        mass = f"{100 * found.attrs['ci_prob']:g}% interval"
        band(ax, x, own, name, is_lone, alpha=0.25, label=mass)
        label_input(ax.xaxis, column)
        schema = data.schema.at_row(future.X[rows[0]])
        ax.set_ylabel(plain(observed.mu_label(schema) if name == "mu" else schema.target))
        shown = (data.schema.columns[j].show(v) for j, v in zip(levels, stream, strict=True))
        ax.set_title(plain(", ".join(shown)), loc="right", fontsize="medium")
    legend_above(axes[0])
    return figure
