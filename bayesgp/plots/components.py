"""The terms of a sum, each by itself."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arguments import check_flag
from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.plots.canvas import (
    along,
    band,
    centre_line,
    label_quantity,
    panels,
    plain,
)
from bayesgp.plots.grids import Grids
from bayesgp.plots.maps import cells_of_map, draw_map
from bayesgp.prediction.draws import summarised_draws
from bayesgp.prediction.groupings import described
from bayesgp.prediction.moments import interval_mass, predict
from bayesgp.process.process import Process
from bayesgp.process.quantity import MEAN, Component, Derivative, quantity_of
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LINES = 8
_DRAWS, _FUNCTIONS, _ANCHORS = 100, 2_000, 500


@standard_settings
def plot_components(
    idata: xr.DataTree,
    X: Any = None,
    *,
    component: Component = None,
    derivative: Derivative = None,
    center: bool = True,
    ci_prob: float | None = None,
    ax: Any = None,
) -> "Figure":
    """Draw the posterior of each term of a GP's kernel, along each input that the term uses.

    A term of two columns is a map, blank far from the data. The mean has a panel for each of its
    columns. Other inputs are at their medians, and a `Group` gives a line for each of its eight
    commonest levels. Outputs, and levels whose offsets dwarf the rest, get a panel each; the
    latter are not centred. There are at most twelve panels, or twice as many for outputs.

    Parameters
    ----------
    X, ci_prob, ax
        As for `plot_fit`.
    component, derivative
        As for `predict`: draw just that component, or derivatives in place of values.
    center : bool
        Draw each term less its average over the training rows, since data cannot say which term a
        level belongs to. Otherwise a constant mean goes with the first. Derivatives have no level.

    Examples
    --------
    >>> figure = bg.plot_components(idata, derivative=True)
    """
    posterior, ci_prob = Posterior.of(idata), interval_mass(ci_prob)
    process = posterior.process
    grids = Grids(process, posterior.data, X, posterior.thetas)
    center = check_flag("center", center) and quantity_of(process, None, derivative).column is None
    every = _every_component(process, center) if component is None else [component]
    views = [view for names in every for view in _views(process, grids, names, derivative, center)]
    views = views[: grids.most_panels]
    stacked = len(views) <= 5 and all(len(view.axes) == 1 for view in views)
    size = (8, 4.2 if len(views) == 1 else 2.2) if stacked else (4.3, 2.7)
    if any(len(view.axes) == 2 for view in views):
        size = 5, 3.9
    figure, panes = panels(len(views), ax, size, 1 if stacked else 2 + (len(views) not in (2, 4)))
    ask = partial(predict, idata, ci_prob=ci_prob, draws=_DRAWS, derivative=derivative)
    for view, pane in zip(views, panes, strict=True):
        count = grids.curve_points if stacked and not view.levels else 200
        if len(view.axes) == 2:
            rows = cells_of_map(grids, view.axes)
        else:
            rows = np.vstack(
                [grids.sweep(view.axes[0], count, view.levels, at) for at in view.lines]
            )
        if view.is_part_of_mean:
            found = _part_of_mean(posterior, rows, view, ci_prob)
        else:
            found = ask(grids.schema.frame(rows), component=view.names, center=view.is_centred)
        is_one_output = grids.tells_outputs(view.levels)
        schema = grids.schema.at_row(rows[0]) if is_one_output else grids.schema
        target = posterior.structure.observation_model.f_label(schema)
        target += ", centred" * view.is_centred
        title = [found.attrs["component"]]
        if len(view.axes) == 2:
            _draw_surface(pane, grids, view, found, target)
        else:
            _draw_lines(pane, grids, view, rows, found)
            label_quantity(pane, target, process.schema.columns, found.attrs)
            if view.is_part_of_mean:
                title = [f"{plain(schema.names[view.axes[0]])} in the mean"]
            if view.levels and len(view.lines) == 1:
                title += [grids.name(view.levels, *view.lines)]
            title += [f"{100 * ci_prob:g}% interval"]
        pane.set_title(", ".join(title), loc="left", fontsize="medium")
    return figure


class _View(NamedTuple):
    """One panel: a component along one column or over two, with a line for each of some levels."""

    names: Component
    axes: list[int]
    levels: list[int]
    lines: Array
    is_centred: bool
    #: Whether it is only what the mean's terms in these columns add.
    is_part_of_mean: bool = False


def _views(
    process: Process, grids: Grids, names: Component, derivative: Derivative, center: bool
) -> Iterator[_View]:
    quantity = quantity_of(process, names, derivative)
    levels = [k for k in grids.levels if k in quantity.columns]
    measured = [k for k in grids.measured if k in quantity.columns]
    is_sum_in_mean = quantity.components == (MEAN,) and len(quantity.columns) > 1
    is_pair = len(measured) == 2 and not levels and derivative is None
    if is_sum_in_mean and center and not grids.outputs:
        terms = [each for basis in process.linear.bases for each in basis.coupled_columns()]
        terms += [set(mean.formula.on) for mean in process.means]
        for k in measured + levels:
            others = [j for j in levels if k in measured and any({j, k} <= term for term in terms)]
            yield _View(names, [k], others, grids.combinations(others, _MOST_LINES), True, True)
    elif is_pair and any(map(process.is_surface, quantity.terms)):
        yield _View(names, measured, [], grids.combinations([]), center)
    else:
        for k in measured or levels[:1] or grids.measured[:1] or [0]:
            others = [level for level in levels if level != k]
            lines = grids.combinations(others, grids.most_lines(others, _MOST_LINES))
            # The average over levels that are far apart is no level of theirs.
            is_split = bool(grids.are_apart and others)
            is_centred = center and (grids.tells_outputs(others) or not is_split)
            for own in lines[:, None] if is_split else [lines]:
                yield _View(names, [k], others, own, is_centred)


def _part_of_mean(posterior: Posterior, rows: Array, view: _View, ci_prob: float) -> xr.Dataset:
    """The mean at these rows, less its average as this one column runs over the data's values."""
    [k], mean = view.axes, quantity_of(posterior.process, MEAN)
    known = np.sort(posterior.data.X[:, k])
    anchors = np.tile(rows[0], (_ANCHORS, 1))
    anchors[:, k] = known[evenly_spaced(len(known), _ANCHORS)]

    def centred(theta: Array, f: Array, rng: np.random.Generator) -> Array:
        return f[:, : len(rows)] - f[:, len(rows) :].mean(axis=1, keepdims=True)

    both, rng = np.vstack([rows, anchors]), np.random.default_rng(0)
    draws = summarised_draws(posterior, mean, both, centred, _FUNCTIONS, rng)
    table = described(draws.T, pd.RangeIndex(len(rows), name="row"), ci_prob)
    return table.add_prefix("f_").to_xarray().assign_attrs(mean.attrs)


def _draw_surface(pane: "Axes", grids: Grids, view: _View, found: xr.Dataset, target: str) -> None:
    from matplotlib.colors import CenteredNorm

    style = (
        {"colours": "RdBu_r", "norm": CenteredNorm()} if view.is_centred else {"colours": "viridis"}
    )
    draw_map(pane, grids, view.axes, found["f_mean"], plain(target), **style)


def _draw_lines(pane: "Axes", grids: Grids, view: _View, rows: Array, found: xr.Dataset) -> None:
    [k], are_several = view.axes, len(view.lines) > 1
    x = along(grids.schema.columns[k], rows[: len(rows) // len(view.lines), k])
    for n, level in enumerate(view.lines):
        part = found.isel(row=slice(n * len(x), (n + 1) * len(x)))
        colour = {"color": f"C{n}"} if are_several else {}
        band(pane, x, part, "f", k in grids.levels, alpha=0.15 if are_several else 0.3, **colour)
        label = grids.name(view.levels, level)
        centre_line(pane, x, part["f_mean"], k in grids.levels, label=label, **colour)
    if are_several:
        pane.legend(frameon=False, fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1))
    grids.label(pane.xaxis, k)


def _every_component(process: Process, center: bool) -> list[Component]:
    if not process.terms or process.linear.features is not None or process.means:
        return [MEAN, *process.terms]
    first, *others = process.terms
    has_level = (process.linear.width or process.linear.offset) and not center
    return [[first, MEAN] if has_level else first, *others]
