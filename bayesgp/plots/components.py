"""The terms of a sum, each by itself."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesgp.base.arguments import check_flag
from bayesgp.plots.canvas import (
    along,
    band,
    centre_line,
    label_quantity,
    panels,
)
from bayesgp.plots.grids import Grids
from bayesgp.prediction.moments import interval_mass, predict
from bayesgp.process.process import Process
from bayesgp.process.quantity import MEAN, Component, Derivative, quantity_of
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LINES = 8
_DRAWS = 100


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

    Other inputs are at their medians, and a `Group` gives a line for each of its eight commonest
    levels. Outputs, and levels whose offsets dwarf the rest, get a panel each; the latter are not
    centred. There are at most twelve panels, or twice as many for outputs.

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
    process, grids = (
        posterior.process,
        Grids(posterior.process, posterior.data, X, posterior.thetas),
    )
    center = check_flag("center", center) and quantity_of(process, None, derivative).column is None
    views = []
    for names in _every_component(process, center) if component is None else [component]:
        used = quantity_of(process, names, derivative).columns
        levels = [k for k in grids.levels if k in used]
        axes = [k for k in grids.measured if k in used] or levels[:1] or grids.measured[:1] or [0]
        for k in axes:
            others = [level for level in levels if level != k]
            lines = grids.combinations(others, grids.most_lines(others, _MOST_LINES))
            is_split = grids.are_apart and others
            views += [(names, k, others, own) for own in (lines[:, None] if is_split else [lines])]
    views = views[: grids.most_panels]
    stacked = len(views) <= 5
    size = (8, 4.2 if len(views) == 1 else 2.2) if stacked else (4.3, 2.7)
    figure, panes = panels(len(views), ax, size, 1 if stacked else 3)

    for (names, k, levels, lines), pane in zip(views, panes, strict=True):
        column, are_several = grids.schema.columns[k], len(lines) > 1
        # The average over levels that are far apart is no level of theirs.
        is_centred = center and (grids.tells_outputs(levels) or not (levels and grids.are_apart))
        count = grids.curve_points if stacked and not levels else 200
        sweeps = [grids.sweep(k, count, levels, level) for level in lines]
        found = predict(
            idata,
            grids.schema.frame(np.vstack(sweeps)),
            ci_prob=ci_prob,
            draws=_DRAWS,
            component=names,
            derivative=derivative,
            center=is_centred,
        )
        x = along(column, sweeps[0][:, k])
        for n, level in enumerate(lines):
            part = found.isel(row=slice(n * len(x), (n + 1) * len(x)))
            colour = {"color": f"C{n}"} if are_several else {}
            band(
                pane, x, part, "f", k in grids.levels, alpha=0.15 if are_several else 0.3, **colour
            )
            label = grids.name(levels, level)
            centre_line(pane, x, part["f_mean"], k in grids.levels, label=label, **colour)
        if are_several:
            pane.legend(frameon=False, fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1))
        own = [grids.name(levels, lines[0])] if levels and not are_several else []
        title = ", ".join([found.attrs["component"], *own, f"{100 * ci_prob:g}% interval"])
        pane.set_title(title, loc="left", fontsize="medium")
        grids.label(pane.xaxis, k)
        schema = grids.schema.at_row(sweeps[0][0]) if grids.tells_outputs(levels) else grids.schema
        target = posterior.structure.observation_model.f_label(schema) + (
            ", centred" if is_centred else ""
        )
        label_quantity(pane, target, process.schema.columns, found.attrs)
    return figure


def _every_component(process: Process, center: bool) -> list[Component]:
    if not process.terms or process.linear.features is not None or process.means:
        return [MEAN, *process.terms]
    first, *others = process.terms
    has_level = (process.linear.width or process.linear.offset) and not center
    return [[first, MEAN] if has_level else first, *others]
