"""Exact draws from a density that is close to a standard normal: N(z) · w(root z).

w is a product with a factor for each entry of x = root z.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.inference.result import MOST_PARETO_K, effective_size, normalised, weight_tail

#: From points x, of shape (count, size): the log of each factor of w, in the same shape.
type LogFactors = Callable[[Array], Array]

BY_WEIGHTS, BY_CHAIN = "importance sampling", "Hamiltonian Monte Carlo"
MANY_DRAWS, _HELD_VALUES = 8_000, 2**17
#: Weights must keep this share of the draws. Then Pareto k matters only if some weight is large.
_LEAST_EFFICIENCY, _HARMLESS_WEIGHT = 0.2, 10.0
#: Each chain starts at the pick of so many draws of the normal, and tunes its step for a while.
_LEAST_CHAINS, _DRAWS_PER_CHAIN, _TRIALS, _WARM_UP, _ACCEPTANCE = 16, 40, 8, 12, 0.8
#: A path turns through about a quarter of a circle, in at most so many steps.
_TURN, _MOST_STEPS = 1.4, 20
#: Slopes are differences over this share of each entry's sd.
_NUDGE = 1e-5


class ExactDraws(NamedTuple):
    """Weighted draws. The two halves along the first axis are independent of each other."""

    #: Of shape (draws, size).
    z: Array
    log_weights: Array
    method: str


def log_weights_at(log_factors: LogFactors, x: Array) -> Array:
    """log w at many points, a few at a time. NaN counts as no weight."""
    parts = blocks(len(x), _HELD_VALUES // x.shape[1])
    return np.fmax(np.concatenate([log_factors(x[part]).sum(axis=1) for part in parts]), -np.inf)


def exact_draws(log_factors: LogFactors, root: Array, rng: np.random.Generator) -> ExactDraws:
    """By weighting draws of the normal, if the weights are even enough; else by short chains."""
    z = rng.standard_normal((MANY_DRAWS, root.shape[1]))
    log_weights = log_weights_at(log_factors, z @ root.T)
    if effective_size(normalised(log_weights)) > _LEAST_EFFICIENCY * MANY_DRAWS:
        pareto_k, largest = weight_tail(log_weights)
        if pareto_k <= MOST_PARETO_K or largest < _HARMLESS_WEIGHT:
            return ExactDraws(z, log_weights, BY_WEIGHTS)
    z = draws_by_chains(log_factors, root, MANY_DRAWS, rng)
    return ExactDraws(z, np.zeros(MANY_DRAWS), BY_CHAIN)


def draws_by_chains(
    log_factors: LogFactors, root: Array, count: int, rng: np.random.Generator
) -> Array:
    """`count` draws of z, chain after chain, from many short chains that run side by side.

    They use Hamiltonian Monte Carlo, in which the normal's part of the motion is an exact rotation
    (Shahbaba et al. 2014). So steps need only be short enough for w.
    """
    chains = max(count // _DRAWS_PER_CHAIN, _LEAST_CHAINS)
    trials = rng.standard_normal((_TRIALS * chains, root.shape[1]))
    ranks = log_weights_at(log_factors, trials @ root.T) + rng.gumbel(size=len(trials))
    nudge = _NUDGE * np.linalg.norm(root, axis=1) + np.finfo(float).tiny

    def at(z: Array) -> _State:
        here, near = np.vsplit(log_factors(np.vstack([x := z @ root.T, x + nudge])), 2)
        return _State(z, here.sum(axis=1, keepdims=True), (near - here) / nudge @ root)

    state, step, kept = at(trials[rng.permutation(np.argsort(-ranks)[:chains])]), _TURN / 3, []
    for transition in range(-_WARM_UP, count // chains):
        state, acceptance = _transition(at, state, step, rng)
        if transition < 0:
            step = min(step * np.exp(1.5 * (acceptance - _ACCEPTANCE)), _TURN)
        else:
            kept.append(state.z)
    return np.concatenate(np.stack(kept, axis=1))


class _State(NamedTuple):
    """Each chain's z, and log w with its gradient in z. All have a row for each chain."""

    z: Array
    log_weight: Array
    force: Array

    def log_density(self, momentum: Array) -> Array:
        return self.log_weight - (self.z**2 + momentum**2).sum(axis=1, keepdims=True) / 2


def _transition(
    at: Callable[[Array], _State], start: _State, step: float, rng: np.random.Generator
) -> tuple[_State, float]:
    """The chains' next state, and their mean probability of accepting it."""
    # A short step now and then frees a chain that lies against a steep wall.
    angle = step * rng.uniform(0.3, 1.2, start.log_weight.shape)
    state, momentum = start, rng.standard_normal(start.z.shape)
    before, cos, sin = start.log_density(momentum), np.cos(angle), np.sin(angle)
    for _ in range(min(int(np.ceil(_TURN / step)), _MOST_STEPS)):
        z, momentum = state.z, momentum + angle / 2 * state.force
        state = at(cos * z + sin * momentum)
        momentum = cos * momentum - sin * z + angle / 2 * state.force
    chance = np.nan_to_num(np.exp(np.minimum(state.log_density(momentum) - before, 0)))
    is_accepted = rng.random(chance.shape) < chance
    moved = (np.where(is_accepted, new, old) for new, old in zip(state, start, strict=True))
    return _State(*moved), float(chance.mean())
