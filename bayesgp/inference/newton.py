"""Climbs to a nearby mode in very few gradients, for a density that is slow to evaluate.

Far from the mode, the curvature is measured afresh at each step. Close to it, the gradients that
have been paid for correct the curvature, as in BFGS.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.modes import Mode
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


def newton(
    density: Density, point: Array, scales: Array, known: list[Mode], workers: Workers
) -> Mode | None:
    """The mode that `point` leads to; None if that is `known`, or the density is not finite there.

    `scales` holds a fair size of step for each parameter. The mode's Gaussian is only rough.
    """
    (value, gradient), precision = _survey(density, point, scales, workers)
    if value == -np.inf:
        return None
    reach = _LONGEST_STEP
    for _ in range(_MOST_STEPS):
        if any(mode.distance(point) < _SAME_MODE_SDS for mode in known):
            return None
        root = covariance_root(precision)
        if np.sum((root.T @ gradient) ** 2) / 2 < LOG_DENSITY_TOLERANCE:
            return mode_at(density, point, value, root, converged=True)
        precision = np.linalg.inv(root @ root.T)
        step = _damped_step(precision, gradient, scales, reach)
        length, afresh = np.abs(step / scales).max(), None
        if length > _SHORT_STEP:
            (new_value, new_gradient), afresh = _survey(density, point + step, scales, workers)
        else:
            [(new_value, new_gradient)] = workers.map(density.value_and_gradient, [point + step])
        if new_value > -np.inf:
            precision = _corrected(precision, step, gradient - new_gradient)
        if new_value > value:
            point, value, gradient = point + step, new_value, new_gradient
            precision = precision if afresh is None else afresh
            reach = min(2 * reach, _LONGEST_STEP)
        else:
            reach = length / 3
    return mode_at(density, point, value, covariance_root(precision), converged=False)


def _survey(
    density: Density, point: Array, scales: Array, workers: Workers
) -> tuple[tuple[float, Array], Array]:
    """The value and the gradient; and, from the other cores, about minus the Hessian."""
    jobs: list[Callable[[], Any]] = [
        lambda: density.value_and_gradient(point),
        lambda: density.information(point, _NUDGE * np.diag(scales)),
    ]
    first_order, information = workers.map(lambda job: job(), jobs)
    if information is None or not np.isfinite(information).all():
        along = precision_along(density, point, np.diag(scales), workers.map)
        return first_order, along / np.outer(scales, scales)
    nudges = _NUDGE * scales
    ends = [density.prior_gradient(each) for each in (point, *(point + np.diag(nudges)))]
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
