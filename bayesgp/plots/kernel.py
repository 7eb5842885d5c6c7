"""The kernel against distance."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.data.globe import points_of
from bayesgp.plots.canvas import BLUE, GREY, MOST_PANELS, legend_above, panels, plain
from bayesgp.plots.grids import Grids
from bayesgp.prediction.moments import interval_mass
from bayesgp.process.quantity import prior_covariance
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.derived import Correlation, correlations_of
from bayesgp.trace.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DRAWS = 200
_POINTS = 600


@standard_settings
def plot_kernel(idata: xr.DataTree, *, ci_prob: float | None = None, ax: Any = None) -> "Figure":
    """Draw the covariance k(x, x + d) against the distance d, with its posterior interval.

    There is a panel for each input that the kernel uses, up to twelve. Where the covariance also
    depends on the place, as a linear model's does, x has that input at its lowest and the others
    at their medians. A GP's mean and a linear model's intercept are left out, and both points have
    the same levels. Each `Coregion` adds a picture of its correlation matrix.

    Examples
    --------
    >>> figure = bg.plot_kernel(idata)
    """
    posterior, ci_prob = Posterior.of(idata), interval_mass(ci_prob)
    process, grids = posterior.process, Grids(posterior.process, posterior.data)
    X = grids.on_map(posterior.data.X)
    if not grids.measured:
        raise ValueError("every input of this model is a level, so there is no distance to draw")
    used = process.kernel.columns if process.kernel else ()
    shown = ([k for k in grids.measured if k in used] or grids.measured)[:MOST_PANELS]
    thetas = posterior.spaced(_DRAWS if posterior.varies else 1)
    matrices = list(correlations_of(process, posterior.parameters))
    size = (4.8, 4) if matrices else (8, 4.2) if len(shown) == 1 else (3.6, 2.7)
    figure, axes = panels(len(shown) + len(matrices), ax, size)
    for matrix, axis in zip(matrices, axes[len(shown) :], strict=True):
        _draw_correlation(axis, matrix, matrix.at(posterior.thetas).mean(axis=0))

    for k, axis in zip(shown, axes, strict=False):
        column, distances = process.schema.columns[k], np.linspace(0, np.ptp(X[:, k]) or 1, _POINTS)
        points = np.tile(grids.typical, (_POINTS, 1))
        points[:, k] = X[:, k].min() + distances
        curves = [prior_covariance(process, theta, points[:1], points)[0] for theta in thetas]
        lower, middle, upper = np.quantile(curves, [0.5 - ci_prob / 2, 0.5, 0.5 + ci_prob / 2], 0)
        if place := next((place for place in process.places if k in place), None):
            in_space = points_of(points, place)
            distances = np.append(0, np.linalg.norm(np.diff(in_space, axis=0), axis=1).cumsum())
        axis.axhline(0, color=GREY, lw=0.6)
        axis.plot(distances, middle, color=BLUE, label="median" if posterior.varies else "estimate")
        if posterior.varies:
            axis.fill_between(
                distances, lower, upper, color=BLUE, alpha=0.25, lw=0, label=f"{100 * ci_prob:g}%"
            )
        # Stop soon after the covariance has died away.
        alive = np.flatnonzero(np.abs(upper) >= 0.005 * np.abs(upper).max())[-1]
        axis.set_xlim(0, distances[min(int(1.3 * alive) + 2, _POINTS - 1)])
        label = (
            f"distance in {column.name}"
            + (" (days)" if column.is_time else "")
            + (" (km)" if place else "")
        )
        measuring = (leaf for leaf in process.leaves if not leaf.formula.compares_levels)
        if not (place or (process.kernel and all(leaf.is_shift_invariant for leaf in measuring))):
            label += (
                f", from {column.show(X[:, k].min()) if column.origin else f'{X[:, k].min():.4g}'}"
            )
        axis.set_xlabel(plain(label))
        own = "".join(f", {grids.name([k], grids.typical[[k]])}" for k in grids.outputs)
        axis.set_ylabel(f"covariance of {plain(posterior.structure.modelled)}{own}")
    legend_above(axes[0])
    return figure


def _draw_correlation(ax: "Axes", matrix: Correlation, mean: Array) -> None:
    image, names = ax.imshow(mean, cmap="RdBu_r", vmin=-1, vmax=1), list(map(plain, matrix.labels))
    ax.figure.colorbar(image, ax=ax, label="posterior mean")
    ax.set_xticks(range(len(names)), names, rotation=90)
    ax.set_yticks(range(len(names)), names)
    ax.set_title(f"{matrix.prefix}correlation", loc="left", fontsize="medium")
