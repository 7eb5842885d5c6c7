"""The fit: a curve with bands, a pair of maps, or a panel for each input."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesgp.common import Array, evenly_spaced
from bayesgp.data import Column
from bayesgp.plots.canvas import (
    BLUE,
    along,
    curve_points,
    label_input,
    legend_above,
    line_grid,
    panels,
    plain,
    scatter,
)
from bayesgp.predict import interval_mass, predict
from bayesgp.trace import Fit, pointwise_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAP_SIDE = 60
_SLICE_POINTS = 60
_MOST_PANELS = 11
_RELEVANCE_ROWS = 400
#: Plenty for the eye.
_DRAWS = 100


def plot_fit(
    idata: xr.DataTree, X: Any = None, *, ci_prob: float | None = None, ax: Any = None
) -> "Figure":
    """Draw the posterior with the data.

    One input gives a curve with bands for f and y, and two give maps of f's mean and sd. More give
    a panel for each, with the others at their medians, and one that ranks them by relevance: how
    far the mean of f moves, in y's units, when that input alone is shuffled among the rows.

    Parameters
    ----------
    X : optional
        Inputs that the plot should reach, such as the last date of a forecast.
    ci_prob : float, optional
        As for `predict`.
    ax : matplotlib Axes, optional
        One for each panel.

    Examples
    --------
    >>> figure = bg.plot_fit(idata, X=[14.0])
    """
    fit, ci_prob = Fit.of(idata), interval_mass(ci_prob)
    schema, rows = fit.process.schema, pointwise_rows(len(fit.data.y))
    reach = np.vstack([fit.data.X.min(axis=0), fit.data.X.max(axis=0)])
    if X is not None:
        reach = np.vstack([reach, schema.read(X).X])
    draw = {1: _curve, 2: _maps}.get(len(schema.columns), _slices)
    return draw(_Scene(idata, fit, ci_prob, fit.data.X[rows], fit.data.y[rows]), reach, ax)


class _Scene:
    def __init__(self, idata: xr.DataTree, fit: Fit, ci_prob: float, X: Array, y: Array) -> None:
        self._idata, self._ci_prob = idata, ci_prob
        self.schema, self.X, self.y = fit.process.schema, X, y
        self.target = plain(self.schema.target)

    def at(self, X: Array, draws: int | str = _DRAWS) -> xr.Dataset:
        return predict(self._idata, self.schema.frame(X), ci_prob=self._ci_prob, draws=draws)

    def bands(self, ax: "Axes", column: Column, x: Array, found: xr.Dataset) -> None:
        where, mass = along(column, x), f"{100 * self._ci_prob:g}%"
        for name, alpha, meaning in [("y", 0.16, "new observation"), ("f", 0.35, "function")]:
            limits = found[f"{name}_lower"], found[f"{name}_upper"]
            ax.fill_between(
                where, *limits, color=BLUE, alpha=alpha, lw=0, label=f"{meaning}, {mass}"
            )
        ax.plot(where, found["f_mean"], color=BLUE, lw=1.2, label="mean")
        label_input(ax.xaxis, column)


def _curve(scene: _Scene, reach: Array, ax: Any) -> "Figure":
    figure, [ax] = panels(1, ax)
    [column], x = scene.schema.columns, line_grid(reach, curve_points(len(scene.y)))
    scene.bands(ax, column, x, scene.at(x[:, None], "auto"))
    scatter(ax, along(column, scene.X[:, 0]), scene.y, label="data")
    ax.set_ylabel(scene.target)
    legend_above(ax)
    return figure


def _maps(scene: _Scene, reach: Array, ax: Any) -> "Figure":
    figure, axes = panels(2, ax, size=(5.2, 4.4))
    columns = scene.schema.columns
    sides = [line_grid(values, _MAP_SIDE) for values in reach.T]
    found = scene.at(np.column_stack([grid.ravel() for grid in np.meshgrid(*sides)]))
    edges = [along(*pair) for pair in zip(columns, sides, strict=True)]
    sites = [along(*pair) for pair in zip(columns, scene.X.T, strict=True)]
    for ax, name, colours in zip(axes, ["mean", "sd"], ["viridis", "magma"], strict=True):
        values = found[f"f_{name}"].to_numpy().reshape(_MAP_SIDE, _MAP_SIDE)
        mesh = ax.pcolormesh(*edges, values, cmap=colours, shading="gouraud")
        figure.colorbar(mesh, ax=ax, label=f"{name} of {scene.target}")
        if name == "mean":
            shades = {"c": scene.y, "cmap": colours, "norm": mesh.norm, "color": None}
            scatter(ax, *sites, edgecolors="white", linewidths=0.3, alpha=1, **shades)
        else:
            scatter(ax, *sites, color="white")
        for axis, column in zip([ax.xaxis, ax.yaxis], columns, strict=True):
            if not column.origin:
                ax.locator_params(axis.axis_name, nbins=5)
            label_input(axis, column)
    return figure


def _slices(scene: _Scene, reach: Array, ax: Any) -> "Figure":
    rows = evenly_spaced(len(scene.y), min(len(scene.y), _RELEVANCE_ROWS))
    X, y, count = scene.X[rows], scene.y[rows], scene.X.shape[1]
    shuffled = X[np.random.default_rng(0).permutation(len(X))]
    variants = [X, *(np.where(np.arange(count) == k, shuffled, X) for k in range(count))]
    fitted, *moved = scene.at(np.vstack(variants))["f_mean"].to_numpy().reshape(count + 1, -1)
    relevance = np.sqrt(((moved - fitted) ** 2).mean(axis=1) / 2)
    ranked = np.argsort(-relevance)[:_MOST_PANELS]

    grids = np.linspace(reach.min(axis=0), reach.max(axis=0), _SLICE_POINTS)
    medians = np.median(scene.X, axis=0)
    found = scene.at(np.vstack([np.where(np.arange(count) == k, grids, medians) for k in ranked]))
    figure, (bars, *axes) = panels(len(ranked) + 1, ax, (3.6, 2.7), 2 if count == 3 else 3)
    for position, (k, ax) in enumerate(zip(ranked, axes, strict=True)):
        column = scene.schema.columns[k]
        part = found.isel(row=slice(position * _SLICE_POINTS, (position + 1) * _SLICE_POINTS))
        scene.bands(ax, column, grids[:, k], part)
        # Each residual is drawn about this slice, which takes out the other inputs' effects.
        partial = y - fitted + np.interp(X[:, k], grids[:, k], part["f_mean"])
        scatter(ax, along(column, X[:, k]), partial, alpha=0.45, label="mean + residual")
        ax.set_ylabel(scene.target)
        ax.sharey(axes[0])
    bars.barh(np.arange(len(ranked)), relevance[ranked], color=BLUE)
    bars.set_yticks(np.arange(len(ranked)), [plain(scene.schema.names[k]) for k in ranked])
    bars.invert_yaxis()
    shown = f" (top {len(ranked)} of {count})" if count > len(ranked) else ""
    bars.set_xlabel(f"relevance, in units of {scene.target}{shown}")
    if figure.get_layout_engine() is not None:
        handles = axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside upper center", ncols=4, frameon=False)
    return figure
