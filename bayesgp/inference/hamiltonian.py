"""Hamiltonian Monte Carlo for many chains at once, on a density N(z) · w(z) that is nearly normal.

The normal's part of the motion is an exact rotation (Shahbaba et al. 2014), so steps need only be
short enough for w.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array

#: A path turns through about a quarter of a circle, in at most so many steps.
_TURN, _MOST_STEPS = 1.4, 20
FIRST_STEP, _ACCEPTANCE = _TURN / 3, 0.8
#: With a shorter step than this, a path ends before it has gone half of its way.
SHORT_STEP = _TURN / _MOST_STEPS / 2


class State(NamedTuple):
    """Each chain's z, and log w with its gradient in z. All have a row for each chain."""

    z: Array
    log_weight: Array
    force: Array

    def log_density(self, momentum: Array) -> Array:
        """Minus the total energy of each chain."""
        return self.log_weight - (self.z**2 + momentum**2).sum(axis=1, keepdims=True) / 2


class Frame(NamedTuple):
    """Coordinates z, in which point = centre + root z is about standard normal."""

    centre: Array
    root: Array

    def state(self, slopes: Callable[[Array], tuple[Array, Array]], z: Array) -> State:
        """The state at z, given a function from points to their log densities and gradients."""
        heights, gradients = slopes(self.points(z))
        return State(z, (heights + np.vecdot(z, z) / 2)[:, None], gradients @ self.root + z)

    def points(self, z: Array) -> Array:
        """The point at each row of z."""
        return self.centre + z @ self.root.T

    def z(self, points: Array) -> Array:
        """The inverse of `points`."""
        return np.linalg.solve(self.root, (points - self.centre).T).T

    def fitted_to(self, draws: Array) -> "Frame":
        """The frame of these draws, which leans on this one while they are few."""
        count, size = draws.shape
        trust, seen = count / (count + 4 * size), np.cov(draws.T, bias=True).reshape(size, size)
        spread = trust * seen + (1 - trust) * self.root @ self.root.T
        return Frame(draws.mean(axis=0), np.linalg.cholesky(spread))


def transition(
    at: Callable[[Array], State],
    start: State,
    step: float,
    rng: np.random.Generator,
    judged: Callable[[State], State] = lambda state: state,
) -> tuple[State, Array]:
    """Return the chains' next state, and each one's probability of accepting it.

    Any force keeps a chain exact, so `at` may be rough if `judged` gives a path's end its true w.
    """
    # A short step now and then frees a chain that lies against a steep wall.
    angle = step * rng.uniform(0.3, 1.2, start.log_weight.shape)
    state, momentum = start, rng.standard_normal(start.z.shape)
    before, cos, sin = start.log_density(momentum), np.cos(angle), np.sin(angle)
    for _ in range(min(int(np.ceil(_TURN / step)), _MOST_STEPS)):
        z, momentum = state.z, momentum + angle / 2 * state.force
        state = at(cos * z + sin * momentum)
        momentum = cos * momentum - sin * z + angle / 2 * state.force
    state = judged(state)
    chance = np.nan_to_num(np.exp(np.minimum(state.log_density(momentum) - before, 0)))
    is_accepted = rng.random(chance.shape) < chance
    moved = (np.where(is_accepted, new, old) for new, old in zip(state, start, strict=True))
    return State(*moved), chance[:, 0]


def tuned(step: float, acceptance: Array) -> float:
    """Return a better step, after a transition with these probabilities of acceptance."""
    return min(step * np.exp(1.5 * (acceptance.mean() - _ACCEPTANCE)), _TURN)
