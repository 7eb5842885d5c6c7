"""Finds the plateaus that extend from a mode, which its curvature does not show.

Once a lengthscale is so long that its input no longer matters, or an amplitude so small that its
term is gone, the likelihood stops falling. Such a plateau may hold a percent of the posterior at
twenty standard deviations from the mode, where no proposal fitted to the mode would look.
"""

import itertools

import numpy as np

from bayesgp.inference.density import Density
from bayesgp.inference.modes import Mode, masses
from bayesgp.runtime.workers import Workers

#: The search looks this far from the mode along each axis.
_DISTANCES_IN_SDS = (3.5, 7.0, 14.0, 28.0)
#: At the first distance a Gaussian is down by 6 in log density; a plateau is down by less.
_FIRST_LOG_DENSITY_DROP = 4.0
_DEEPEST_LOG_DENSITY_DROP = 11.0
_NEWTON_STEPS = 3
_LEAST_MODE_MASS = 0.02
_MOST_COMPONENTS = 24


def find_plateaus(density: Density, modes: list[Mode], workers: Workers) -> list[Mode]:
    """Return Gaussians that cover the plateaus of the notable modes, those of most mass first.

    Each is a `Mode`, so that it can become a component of the proposal, though it is no maximum.
    """
    notable = itertools.compress(modes, masses(modes) > _LEAST_MODE_MASS)
    walks = itertools.product(notable, range(density.leading_size), (-1, 1))
    found = workers.map(lambda walk: _walk(density, *walk), walks)
    return sorted(itertools.chain(*found), key=lambda part: -part.log_mass)[:_MOST_COMPONENTS]


def _walk(density: Density, mode: Mode, axis: int, sign: int) -> list[Mode]:
    """Move one parameter outwards, optimising the others, until the density has fallen away."""
    covariance = mode.root @ mode.root.T
    # `stride` moves this parameter by one sd, and the others by their regression on it.
    # `others` is their covariance when this parameter is held fixed.
    stride = covariance[axis] / np.sqrt(covariance[axis, axis])
    others = covariance - np.outer(stride, stride)
    straight = stride * (np.arange(density.size) == axis)

    gaussians: list[Mode] = []
    point, reached = mode.point, 0.0
    for distance in _DISTANCES_IN_SDS:
        # On a ridge the others keep following; on a plateau they stay.
        starts = [point + sign * (distance - reached) * way for way in (stride, straight)]
        trials = [(*density.value_and_gradient(start), start) for start in starts]
        value, gradient, moved = max(trials, key=lambda trial: trial[0])
        length = 1.0
        for _ in range(_NEWTON_STEPS):
            trial = moved + length * others @ gradient
            if (result := density.value_and_gradient(trial))[0] > value:
                (value, gradient), moved = result, trial
            else:
                length /= 3
        drop = mode.log_density - value
        if drop > _DEEPEST_LOG_DENSITY_DROP or (
            not gaussians and drop > 1.5 * _FIRST_LOG_DENSITY_DROP
        ):
            break
        along = (moved - point) / (2 if gaussians else 3)
        root, leading = np.linalg.cholesky(others + np.outer(along, along)), density.leading_size
        gaussians.append(Mode(moved, value, root, False, root[:leading, :leading]))
        point, reached = moved, distance
    # A single point that is about as low as a Gaussian would put it is not a plateau.
    is_plateau = len(gaussians) > 1 or (
        gaussians and mode.log_density - gaussians[0].log_density < _FIRST_LOG_DENSITY_DROP
    )
    return gaussians if is_plateau else []
