"""The fit: a curve with bands, a pair of maps, or a panel for each input."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesgp.base.arrays import combinations_in, evenly_spaced
from bayesgp.base.errors import listing
from bayesgp.plots.canvas import (
    BLUE,
    GREY,
    INK,
    MOST_PANELS,
    along,
    legend_above,
    panels,
    plain,
    scatter,
    shared_legend,
)
from bayesgp.plots.components import plot_components
from bayesgp.plots.maps import draw_maps
from bayesgp.plots.scene import Scene
from bayesgp.prediction.moments import interval_mass
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.many import Many

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SLICE_POINTS = 60
_SLICE_ROWS, _MOST_GROUPS = 400, 200


@standard_settings
def plot_fit(
    idata: xr.DataTree, X: Any = None, *, ci_prob: float | None = None, ax: Any = None
) -> "Figure":
    """Draw the posterior with the data.

    One input gives a curve with bands for f and y, and two give maps of f's mean and sd. More give
    a panel for each, with the others at their medians, and one that ranks them by `relevance`.
    But if one term of the kernel has just two of them, the figure is `plot_components`'.

    One input beside levels gives a curve for each of the twelve commonest. Where some levels are
    random and others fixed, as with subjects and treatments, it gives a typical subject's curve
    under each treatment, with any covariates at their medians.

    Several outputs get a curve each, or maps, or with more inputs their
    values against the fitted ones. A series whose other inputs are only in its mean is drawn along
    its time, at its own rows; of many series, the first twelve are.

    Under a `transform`, curves are medians in y's units; sds and relevance are on the model's
    scale. Under a `likelihood` they are rates or probabilities, and y is divided by its exposure
    or its trials. Ordered classes are drawn between their cutpoints.

    Parameters
    ----------
    X : optional
        Inputs that the plot should reach, such as the last date of a forecast, or a new level.
    ci_prob : float, optional
        As for `predict`.
    ax : matplotlib Axes, optional
        One for each panel.

    Examples
    --------
    >>> figure = bg.plot_fit(idata, X=[14.0])
    """
    if many := Many.of(idata):
        return _curve_by_series(many, X, interval_mass(ci_prob), ax)
    scene = Scene(idata, X, interval_mass(ci_prob))
    if (kind := scene.kind) == "components":
        return plot_components(idata, X, ci_prob=ci_prob, ax=ax)
    draw = {
        "series": _series,
        "curve": _curve,
        "treatments": _curve_by_treatment,
        "levels": _curve_by_level,
        "maps": draw_maps,
        "against fitted": _against_fitted,
        "slices": _slices,
    }
    return draw[kind](scene, ax)


def _series(scene: Scene, ax: Any) -> "Figure":
    figure, [ax] = panels(1, ax)
    scene.along_time(ax)
    legend_above(ax)
    return figure


def _curve(scene: Scene, ax: Any) -> "Figure":
    figure, [ax] = panels(1, ax)
    sweep = scene.grids.sweep(0, scene.grids.curve_points)
    scene.bands(ax, 0, sweep, scene.at(sweep, "auto"))
    scene.points(ax, 0, scene.data)
    legend_above(ax)
    return figure


def _curve_by_series(many: Many, X: Any, ci_prob: float, ax: Any) -> "Figure":
    traces = list(many.traces.items())[:MOST_PANELS]
    figure, axes = panels(len(traces), ax, (3.8, 2.7), 2 if len(traces) == 4 else 3)
    for (label, trace), pane in zip(traces, axes, strict=True):
        plot_fit(trace, X, ci_prob=ci_prob, ax=pane)
        pane.legend().remove()
        pane.set_title(plain(label), loc="left", fontsize="medium")
    total = len(many.traces)
    shared_legend(
        figure, axes[0], f"{len(axes)} of {total:,} series" if total > len(axes) else None
    )
    return figure


def _curve_by_level(scene: Scene, ax: Any) -> "Figure":
    grids, [k] = scene.grids, scene.grids.measured
    levels, total = (grids.combinations(grids.levels, most) for most in (grids.most_panels, None))
    count = max(grids.curve_points // len(total), 200)
    sweeps = [grids.sweep(k, count, grids.levels, level) for level in levels]
    figure, axes = panels(len(levels), ax, (3.8, 2.7), 2 if len(levels) == 4 else 3)
    for level, sweep, found, ax in zip(levels, sweeps, scene.at_each(sweeps), axes, strict=True):
        own = scene.at_level(level)
        (own if grids.are_apart and len(own.data.y) else scene).bands(ax, k, sweep, found)
        scene.points(ax, k, own.data)
        ax.set_title(grids.name(grids.levels, level), loc="left", fontsize="medium")
        if not grids.are_apart:
            ax.sharey(axes[0])
    partial = len(levels) < len(total)
    shared_legend(figure, axes[0], f"{len(levels)} of {len(total):,} levels" if partial else None)
    return figure


def _curve_by_treatment(scene: Scene, ax: Any) -> "Figure":
    """The curve of a group whose random effects are 0, over a thin line for each group."""
    grids, columns, k = scene.grids, scene.treatments, scene.course
    assert k is not None
    levels, total = (grids.combinations(columns, most) for most in (grids.most_panels, None))
    figure, axes = panels(len(levels), ax, (3.8, 2.9), 2 if len(levels) == 4 else 3)
    column, name = scene.schema.columns[k], listing(scene.schema.names_at(scene.grouping))
    sweeps = [grids.sweep(k, 200, columns, level) for level in levels]
    curves = scene.without_random_terms(sweeps)
    for level, sweep, found, ax in zip(levels, sweeps, curves, axes, strict=True):
        rows = scene.data.take((scene.data.X[:, columns] == level).all(axis=1))
        rows = rows.take(np.argsort(rows.X[:, k], kind="stable"))
        for own in np.unique(codes := combinations_in(rows.X, scene.grouping))[:_MOST_GROUPS]:
            line = along(column, rows.X[codes == own, k]), scene.values(rows)[codes == own]
            label = None if own else f"each {plain(name)}"
            ax.plot(*line, ".-", color=GREY, lw=0.5, ms=2, zorder=0, label=label)
        scene.bands(ax, k, sweep, found)
        ax.set_title(grids.name(columns, level), loc="left", fontsize="medium")
        ax.sharey(axes[0])
    notes = [f"{len(levels)} of {len(total):,} levels"] * (len(levels) < len(total))
    if held := [j for j in grids.measured if j != k]:
        notes += [f"at the median of {plain(listing(scene.schema.names_at(held)))}"]
    shared_legend(figure, axes[0], "; ".join(notes) or None)
    return figure


def _against_fitted(scene: Scene, ax: Any) -> "Figure":
    """For outputs of too many inputs to draw."""
    grids = scene.grids
    levels = grids.combinations(grids.levels, grids.most_panels)
    owns = [scene.at_level(level) for level in levels]
    rows = [own.data.take(evenly_spaced(n := len(own.data.y), min(n, _SLICE_ROWS))) for own in owns]
    figure, axes = panels(len(levels), ax, (3.6, 3.2))
    found = scene.at_each([each.X for each in rows], with_y=False)
    for level, own, shown, fitted, ax in zip(levels, owns, rows, found, axes, strict=True):
        ax.axline(
            (centre := float(scene.centres(fitted).mean()), centre), slope=1, color=BLUE, lw=1
        )
        scatter(ax, scene.centres(fitted), scene.values(shown), alpha=0.45)
        ax.set(xlabel=f"fitted {own.target}", ylabel=own.target)
        ax.set_title(grids.name(grids.levels, level), loc="left", fontsize="medium")
    return figure


def _slices(scene: Scene, ax: Any) -> "Figure":
    rows = evenly_spaced(len(scene.data.y), min(len(scene.data.y), _SLICE_ROWS))
    X, count = scene.data.X[rows], scene.data.X.shape[1]
    table = scene.relevance().head(MOST_PANELS - 1)
    ranked = [scene.schema.names.index(name) for name in table.index]

    sweeps = {k: scene.grids.sweep(k, _SLICE_POINTS) for k in ranked}
    whole = [k for k in ranked if k in scene.grouping or not scene.grouping]
    at_rows, *along_sweeps = scene.at_each([X, *(sweeps[k] for k in whole)])
    if fixed := [k for k in ranked if k not in whole]:
        along_sweeps += scene.without_random_terms([sweeps[k] for k in fixed])
    curves = dict(zip(whole + fixed, along_sweeps, strict=True))
    fitted = at_rows["f_mean"].to_numpy()
    figure, (bars, *axes) = panels(len(ranked) + 1, ax, (3.6, 2.7), 2 if count == 3 else 3)
    for (k, sweep), ax in zip(sweeps.items(), axes, strict=True):
        scene.bands(ax, k, sweep, found := curves[k])
        # Each residual is drawn about this slice, which takes out the other inputs' effects.
        on_slice = np.interp(X[:, k], sweep[:, k], found["f_mean"])
        partial = scene.partial_residuals(scene.data.take(rows), on_slice - fitted)
        shown = np.isin(X[:, k], sweep[:, k]) | (k in scene.grids.measured)
        x = along(scene.schema.columns[k], X[shown, k])
        if partial is None:  # just where the rows are
            ax.plot(
                x, np.zeros(len(x)), "|", color=INK, alpha=0.3, transform=ax.get_xaxis_transform()
            )
        else:
            scatter(ax, x, partial[shown], alpha=0.45, label=f"{scene.centre} + residual")
        ax.sharey(axes[0])
        if k in scene.grids.measured and not scene.schema.columns[k].origin:
            ax.locator_params("x", nbins=4)
    bars.barh(np.arange(len(ranked)), table["relevance"], color=BLUE)
    bars.hlines(np.arange(len(ranked)), table["lower"], table["upper"], INK, lw=1)
    bars.set_yticks(np.arange(len(ranked)), [plain(scene.schema.names[k]) for k in ranked])
    bars.invert_yaxis()
    cut = f" (top {len(ranked)} of {count})" if count > len(ranked) else ""
    bars.set_xlabel(f"relevance, in units of {scene.modelled}{cut}")
    held = "medians or commonest levels" if scene.grids.levels else "medians"
    held += ", and random effects at 0" * bool(scene.grouping)
    shared_legend(figure, axes[0], f"with the other inputs at their {held}")
    return figure
