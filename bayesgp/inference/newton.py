"""Climbs to a nearby mode in very few gradients, for a density that is slow to evaluate.

Far from the mode, the curvature is measured afresh at each step. Close to it, the gradients that
have been paid for correct the curvature, as in BFGS.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.modes import Mode, Visit, visit
from bayesgp.inference.optimiser import (
    LOG_DENSITY_TOLERANCE,
    covariance_root,
    mode_at,
    precision_along,
)
from bayesgp.runtime.workers import Workers

_MOST_STEPS = 40
#: No parameter moves by more than this many of its `scales` at once.
_LONGEST_STEP = 1.5
#: The curvature changes over about one of the `scales`, so a shorter step than this keeps it.
_SHORT_STEP = 0.4
_NUDGE = 1e-4
_SAME_MODE_SDS = 2.0
#: A rough search ends once a step promises less than this, which is a shift of half an sd.
_ROUGH_TOLERANCE = 0.125


def newton(
    density: Density,
    point: Array,
    scales: Array,
    known: list[Mode],
    workers: Workers,
    roughly: bool = False,
) -> Mode | None:
    """The mode that `point` leads to; None if that is `known`, or the density is not finite there.

    `scales` holds a fair size of step for each parameter. The mode's Gaussian is only rough.
    """

    def is_known(point: Array) -> bool:
        return any(mode.distance(point) < _SAME_MODE_SDS for mode in known)

    if is_known(point):
        return None
    best, precision = _survey(density, point, scales, workers)
    trail, reach = [best], _LONGEST_STEP
    while best.log_density > -np.inf and not is_known(best.point):
        root = covariance_root(precision)
        promised = np.sum((root.T @ best.gradient) ** 2) / 2
        converged = bool(promised < (_ROUGH_TOLERANCE if roughly else LOG_DENSITY_TOLERANCE))
        if converged or len(trail) > _MOST_STEPS:
            mode = mode_at(density, best.point, best.log_density, root, converged)
            return mode._replace(trail=tuple(trail))
        precision = np.linalg.inv(root @ root.T)
        step = _damped_step(precision, best.gradient, scales, reach)
        length, afresh = np.abs(step / scales).max(), None
        if length > _SHORT_STEP:
            new, afresh = _survey(density, best.point + step, scales, workers)
        else:
            [new] = workers.map(partial(visit, density), [best.point + step])
        trail.append(new)
        if new.log_density > -np.inf:
            precision = _corrected(precision, step, best.gradient - new.gradient)
        if new.log_density > best.log_density:
            best, precision = new, precision if afresh is None else afresh
            reach = min(2 * reach, _LONGEST_STEP)
        else:
            reach = length / 3
    return None


def _survey(density: Density, point: Array, scales: Array, workers: Workers) -> tuple[Visit, Array]:
    """The value and the gradient; and, from the other cores, about minus the Hessian."""
    jobs: list[Callable[[], Any]] = [
        lambda: visit(density, point),
        lambda: density.information(point, _NUDGE * np.diag(scales)),
    ]
    first_order, information = workers.map(lambda job: job(), jobs)
    if information is None or not np.isfinite(information).all():
        along = precision_along(density, point, np.diag(scales), workers)
        return first_order, along / np.outer(scales, scales)
    nudges = _NUDGE * scales
    ends = density.prior_gradient(np.vstack([point, point + np.diag(nudges)]))
    of_prior = np.nan_to_num((ends[0] - ends[1:]) / nudges[:, None], posinf=0, neginf=0)
    return first_order, information / np.outer(nudges, nudges) + (of_prior + of_prior.T) / 2


def _damped_step(precision: Array, gradient: Array, scales: Array, reach: float) -> Array:
    """Newton's step, shortened most where the curvature is least (Levenberg and Marquardt)."""
    damping = 0.0
    while True:
        step = np.linalg.solve(precision + np.diag(damping / scales**2), gradient)
        if np.abs(step / scales).max() <= reach:
            return step
        damping = max(1.5 * damping, 0.01)


def _corrected(precision: Array, step: Array, fall: Array) -> Array:
    """The BFGS update, after the gradient has fallen by `fall` over `step`."""
    if not (bend := step @ fall) > 0:
        return precision
    expected = precision @ step
    return (
        precision + np.outer(fall, fall) / bend - np.outer(expected, expected) / (step @ expected)
    )
