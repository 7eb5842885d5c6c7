"""Finds the long shoulders of a mode, which its curvature does not show.

Once a lengthscale is so long that its input no longer matters, or an amplitude so small that its
term is gone, the likelihood stops falling. Such a plateau may hold a percent of the posterior at
twenty standard deviations from the mode, where no proposal fitted to the mode would look.
"""

import itertools

import numpy as np

from bayesgp.inference.density import Density
from bayesgp.inference.modes import Mode, masses
from bayesgp.runtime.workers import Workers

#: Where to look along each axis, in standard deviations.
_DISTANCES = (3.5, 7.0, 14.0, 28.0)
#: At the first distance a Gaussian is down by 6 in log density; a shoulder is down by less.
_FIRST_DROP = 4.0
_DEEPEST_DROP = 11.0
_NEWTON_STEPS = 3
_LEAST_MASS = 0.02
_MOST_SHOULDERS = 24


def find_shoulders(density: Density, modes: list[Mode], workers: Workers) -> list[Mode]:
    """Gaussians along the crest of each shoulder, heaviest first."""
    notable = itertools.compress(modes, masses(modes) > _LEAST_MASS)
    walks = itertools.product(notable, range(density.leading_size), (-1, 1))
    found = workers.map(lambda walk: _walk(density, *walk), walks)
    return sorted(itertools.chain(*found), key=lambda part: -part.log_mass)[:_MOST_SHOULDERS]


def _walk(density: Density, mode: Mode, axis: int, sign: int) -> list[Mode]:
    """Push one parameter outwards, letting the others settle, until the density has fallen away."""
    covariance = mode.root @ mode.root.T
    # A move of one sd along the axis, and the covariance of the others once it is held.
    stride = covariance[axis] / np.sqrt(covariance[axis, axis])
    others = covariance - np.outer(stride, stride)
    straight = stride * (np.arange(density.size) == axis)

    crest: list[Mode] = []
    point, reached = mode.point, 0.0
    for distance in _DISTANCES:
        # On a ridge the others keep following; on a plateau they stay.
        starts = [point + sign * (distance - reached) * way for way in (stride, straight)]
        trials = [(*density.value_and_gradient(start), start) for start in starts]
        value, slope, moved = max(trials, key=lambda trial: trial[0])
        length = 1.0
        for _ in range(_NEWTON_STEPS):
            trial = moved + length * others @ slope
            if (result := density.value_and_gradient(trial))[0] > value:
                (value, slope), moved = result, trial
            else:
                length /= 3
        drop = mode.log_density - value
        if drop > _DEEPEST_DROP or (not crest and drop > 1.5 * _FIRST_DROP):
            break
        along = (moved - point) / (2 if crest else 3)
        root, leading = np.linalg.cholesky(others + np.outer(along, along)), density.leading_size
        crest.append(Mode(moved, value, root, False, root[:leading, :leading]))
        point, reached = moved, distance
    # One point, about as low as a Gaussian would put it, is no shoulder.
    is_shoulder = len(crest) > 1 or (
        crest and mode.log_density - crest[0].log_density < _FIRST_DROP
    )
    return crest if is_shoulder else []
