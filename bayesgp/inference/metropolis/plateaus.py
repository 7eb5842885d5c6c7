"""Finds the plateaus that extend from a mode, which its curvature does not show.

Once a lengthscale is so long that its input no longer matters, or an amplitude so small that its
term is gone, the likelihood stops falling. Such a plateau may hold a percent of the posterior at
twenty standard deviations from the mode, where no proposal fitted to the mode would look.
"""

import itertools
from functools import partial

import numpy as np
from scipy.linalg import null_space

from bayesgp.inference.density import Density
from bayesgp.inference.lockstep import Slope, in_lockstep
from bayesgp.inference.modes import Mode, notable
from bayesgp.inference.optimiser import fitted_steps, maximise, precision_along
from bayesgp.runtime.workers import Workers

#: The search looks this far from the mode along each axis.
_DISTANCES_IN_SDS = (3.5, 7.0, 14.0, 28.0)
#: At the first distance a Gaussian is down by 6 in log density; a plateau is down by less.
_PLATEAU_DROP = 4.0
#: A walk ends where the log density is down by this much, at the first distance and at later ones.
_DEEPEST_FIRST_DROP, _DEEPEST_DROP = 6.0, 11.0
#: From one distance to the next, the Gaussian widens by at most this factor.
_MOST_GROWTH = 3.0
_LEAST_MODE_MASS = 0.02
_MOST_COMPONENTS = 24


def find_plateaus(density: Density, modes: list[Mode], workers: Workers) -> list[Mode]:
    """Return Gaussians that cover the plateaus of the notable modes, those of most mass first.

    Each is a `Mode`, so that it can become a component of the proposal, though it is no maximum.
    """
    walks = itertools.product(
        notable(modes, _LEAST_MODE_MASS), range(density.leading_size), (-1, 1)
    )
    found = in_lockstep(partial(_walk, density), list(walks), density, workers)
    return sorted(itertools.chain(*found), key=lambda part: -part.log_mass)[:_MOST_COMPONENTS]


def _walk(density: Density, slope: Slope, walk: tuple[Mode, int, int]) -> list[Mode]:
    """Move one parameter outwards, optimising the others, until the density has fallen away."""
    mode, axis, sign = walk
    # `stride` moves this parameter by one sd, and the others by their regression on it.
    # `others` is a root of their covariance when this parameter is held fixed.
    own = mode.root[axis] / np.linalg.norm(mode.root[axis])
    stride, others = sign * mode.root @ own, mode.root @ null_space(own[None])
    straight = stride * (np.arange(density.size) == axis)

    gaussians: list[Mode] = []
    point, reached = mode.point, 0.0
    for distance in _DISTANCES_IN_SDS:
        # On a ridge the others keep following; on a plateau they stay.
        starts = point + (distance - reached) * np.array([stride, straight])
        start = starts[np.nan_to_num(density.evaluate_batch(starts)[1], nan=-np.inf).argmax()]
        value, moved = maximise(slope, start, others, roughly=True)
        if mode.log_density - value > (_DEEPEST_DROP if gaussians else _DEEPEST_FIRST_DROP):
            break
        # Where one term has gone, another takes its place, and its parameters are then held tight.
        others = fitted_steps(others, precision_along(density, moved, others), _MOST_GROWTH)
        along = (moved - point) / (2 if gaussians else 3)
        root, leading = np.column_stack([others, along]), density.leading_size
        root = np.linalg.qr(root.T, mode="r").T
        gaussians.append(Mode(moved, value, root, False, root[:leading, :leading]))
        stride, point, reached = (moved - point) / (distance - reached), moved, distance
    # A single point that is about as low as a Gaussian would put it is not a plateau.
    if len(gaussians) == 1 and mode.log_density - gaussians[0].log_density > _PLATEAU_DROP:
        return []
    return gaussians
