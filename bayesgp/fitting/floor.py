"""Warnings for a fit that the noise floor has shaped."""

import numpy as np

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.errors import warn
from bayesgp.solvers.base import Solver


def warn_about_floor(solver: Solver, theta: Array) -> None:
    """Warn where the noise floor, which is meant to be invisible, shapes the fit."""
    data, thetas = solver.data, theta[None]
    used = np.broadcast_to(solver.noise.variance(thetas)[0], len(data.y))
    [[floor]], spread = solver.noise.floor(thetas), data.y.std() or np.inf
    if not (raised := np.flatnonzero(used < 2.4 * floor)).size:  # the sd has grown by 5%
        return
    noise, lowest = solver.process.noise, used[raised].min()
    is_chosen = noise._is_fixed and len(noise._exact_rows(data)) < len(raised)
    if np.sqrt(lowest) > (1e-4 if is_chosen else 1e-2) * spread:
        warn(
            f"the noise was raised to its floor, {np.sqrt(lowest):.3g}, because the "
            "kernel's variance dwarfs y's: lower its amplitude, or use a LinearModel"
        )
        return
    exact = data.take(raised[evenly_spaced(len(raised), min(len(raised), 500))])
    misfit = np.abs(solver.condition(thetas).moments(exact.X)[0][0] - exact.y).max()
    if misfit > 1e-2 * spread:
        warn(
            "with so little noise this model cannot pass through the data (it misses by up to "
            f"{misfit:.3g}), so its intervals are too narrow: let the noise be estimated"
        )
