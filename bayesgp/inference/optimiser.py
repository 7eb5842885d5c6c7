"""Climbs to one maximum of the log density, and measures the curvature there.

`scales` holds a fair size of step for each parameter, of shape (size,). `steps` is more general:
each of its columns is a fair step in some direction, and no other direction is taken.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.lockstep import Slope, in_lockstep
from bayesgp.inference.modes import Mode
from bayesgp.runtime.workers import Workers

#: A search has converged if a Newton step promises less than this, which is a shift under 0.15 sd.
LOG_DENSITY_TOLERANCE = 0.01
#: Where the density is flat, as at a boundary, the approximation gets this sd.
_WIDEST_SD = 4.0
#: A one-sided difference goes this fraction of a step.
_NUDGE = 1e-3


def maximise(
    slope: Slope, start: Array, steps: Array, roughly: bool = False, known: Sequence[Mode] = ()
) -> tuple[float, Array]:
    """Run L-BFGS from `start`, and return the highest log density that it met, and where.

    Once it is on the final slope of a `known` mode, it returns that mode.
    """
    best, best_point = -np.inf, start

    def objective(taken: Array) -> tuple[float, Array]:
        nonlocal best, best_point
        value, gradient = slope(point := start + steps @ taken)
        if value > best:
            best, best_point = value, point
        # The line search backs away from a bad point only if its value is finite.
        cost = -value if np.isfinite(value) else np.nan_to_num(abs(best) - best + 1)
        return cost, -gradient @ steps

    def stop_if_known(_: Array) -> None:
        nonlocal best, best_point
        for mode in known:
            if mode.claims(best_point, best):
                best, best_point = mode.log_density, mode.point
                raise StopIteration

    limits = {"maxfun": 15, "gtol": 0.3} if roughly else {"maxfun": 500, "gtol": 0.03}
    options = {"maxcor": 30, "ftol": 1e-10} | limits
    origin, method = np.zeros(steps.shape[1]), "L-BFGS-B"
    minimize(objective, origin, jac=True, method=method, options=options, callback=stop_if_known)
    return best, best_point


def maxima(
    density: Density,
    starts: Sequence[tuple[Array, Array]],
    workers: Workers,
    title: str | None = None,
    **how: Any,
) -> list[tuple[float, Array]]:
    """`maximise` the density from each start, which is a point with its `scales`."""

    def climb(slope: Slope, start: tuple[Array, Array]) -> tuple[float, Array]:
        return maximise(slope, start[0], np.diag(start[1]), **how)

    return in_lockstep(climb, starts, density, workers, title)


def gaussian_at(density: Density, point: Array, precision: Array) -> Mode:
    """Use the curvature at `point` to finish the search with Newton steps."""
    root = covariance_root(precision)
    value, gradient = density.value_and_gradient(point)
    for _ in range(8):
        trial = point + root @ (root.T @ gradient)
        trial_value, trial_gradient = density.value_and_gradient(trial)
        if not trial_value > value + 1e-12:
            break
        point, value, gradient = trial, trial_value, trial_gradient
    promised = np.sum((root.T @ gradient) ** 2) / 2
    is_peak = np.linalg.eigvalsh(precision)[0] > -(_WIDEST_SD**-2)
    return mode_at(density, point, value, root, bool(promised < LOG_DENSITY_TOLERANCE and is_peak))


def covariance_root(precision: Array) -> Array:
    """Return a root of the inverse of `precision`, made definite and no wider than makes sense."""
    curvature, axes = np.linalg.eigh(precision)
    return axes / np.sqrt(np.maximum(np.abs(curvature), _WIDEST_SD**-2))


def mode_at(density: Density, point: Array, value: float, root: Array, converged: bool) -> Mode:
    """Return the mode of this height, whose Gaussian has the covariance root rootᵀ."""
    leading_root = np.linalg.qr(root[: density.leading_size].T, mode="r").T
    return Mode(point, value, root, converged, leading_root)


def precision_at(density: Density, point: Array, scales: Array, workers: Workers) -> Array:
    """Return minus the Hessian of the log density, by central differences of the gradient."""
    steps, matrix, axes = 0.01 * scales, np.empty((len(point), len(point))), np.arange(len(point))
    for _ in range(5):
        offsets = np.diag(steps)[axes]
        _, ends = density.gradients(np.vstack([point - offsets, point + offsets]), workers)
        matrix[axes] = np.subtract(*np.split(ends, 2)) / (2 * steps[axes, None])
        # A long step suffers less from rounding, so it is shortened only to stay within the peak.
        in_sds = steps * np.sqrt(np.abs(matrix.diagonal()))
        if not (axes := np.flatnonzero(in_sds >= 0.3)).size:
            break
        steps[axes] *= 0.1 / in_sds[axes]
    return (matrix + matrix.T) / 2


def precision_along(
    density: Density, point: Array, steps: Array, workers: Workers | None = None
) -> Array:
    """Return stepsᵀ P steps, where P is `precision_at`: a little less exact, at half the cost."""
    values, gradients = density.gradients(np.vstack([point, point + _NUDGE * steps.T]), workers)
    matrix = (gradients[0] - gradients[1:]) @ steps / _NUDGE
    # A nudge that leaves the support measures nothing, so that step is taken to be right as it is.
    is_measured = np.isfinite(values[1:])
    return np.where(
        is_measured[:, None] & is_measured, (matrix + matrix.T) / 2, np.eye(len(matrix))
    )


def fitted_steps(steps: Array, precision: Array, most_growth: float) -> Array:
    """Turn and scale `steps` into a root of the covariance, given `precision_along` them.

    Where the density is flat or bends upwards, a step grows by the factor `most_growth`.
    """
    curvature, axes = np.linalg.eigh(precision)
    return steps @ axes / np.sqrt(np.maximum(curvature, most_growth**-2))
