"""The kernel against distance."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesgp.plots.canvas import BLUE, GREY, MOST_PANELS, legend_above, panels, plain
from bayesgp.plots.grids import Grids
from bayesgp.prediction.moments import interval_mass
from bayesgp.process.quantity import prior_covariance
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWS = 200
_POINTS = 600


@standard_settings
def plot_kernel(idata: xr.DataTree, *, ci_prob: float | None = None, ax: Any = None) -> "Figure":
    """Draw the covariance k(x, x + d) against the distance d, with its posterior interval.

    There is a panel for each input that the kernel uses, up to twelve. Where the covariance also
    depends on the place, as a linear model's does, x has that input at its lowest and the others
    at their medians. A GP's mean and a linear model's intercept are left out, and both points have
    the same level of any `Group`.

    Examples
    --------
    >>> figure = bg.plot_kernel(idata)
    """
    posterior, ci_prob = Posterior.of(idata), interval_mass(ci_prob)
    process, X, grids = (
        posterior.process,
        posterior.data.X,
        Grids(posterior.process, posterior.data),
    )
    if not grids.measured:
        raise ValueError("every input of this model is a level, so there is no distance to draw")
    used = process.kernel.columns if process.kernel else ()
    shown = ([k for k in grids.measured if k in used] or grids.measured)[:MOST_PANELS]
    thetas = posterior.spaced(_DRAWS if posterior.varies else 1)
    figure, axes = panels(len(shown), ax, (8, 4.2) if len(shown) == 1 else (3.6, 2.7))

    for k, axis in zip(shown, axes, strict=True):
        column, distances = process.schema.columns[k], np.linspace(0, np.ptp(X[:, k]) or 1, _POINTS)
        points = np.tile(grids.typical, (_POINTS, 1))
        points[:, k] = X[:, k].min() + distances
        curves = [prior_covariance(process, theta, points[:1], points)[0] for theta in thetas]
        lower, middle, upper = np.quantile(curves, [0.5 - ci_prob / 2, 0.5, 0.5 + ci_prob / 2], 0)
        axis.axhline(0, color=GREY, lw=0.6)
        axis.plot(distances, middle, color=BLUE, label="median" if posterior.varies else "estimate")
        if posterior.varies:
            axis.fill_between(
                distances, lower, upper, color=BLUE, alpha=0.25, lw=0, label=f"{100 * ci_prob:g}%"
            )
        # Stop soon after the covariance has died away.
        alive = np.flatnonzero(np.abs(upper) >= 0.005 * np.abs(upper).max())[-1]
        axis.set_xlim(0, distances[min(int(1.3 * alive) + 2, _POINTS - 1)])
        label = f"distance in {column.name}" + " (days)" * column.is_time
        if not (process.kernel and process.kernel.is_shift_invariant):
            label += (
                f", from {column.show(X[:, k].min()) if column.origin else f'{X[:, k].min():.4g}'}"
            )
        axis.set_xlabel(plain(label))
        axis.set_ylabel(f"covariance of {plain(posterior.structure.modelled)}")
    legend_above(axes[0])
    return figure
