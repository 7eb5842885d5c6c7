"""Exact draws from a density that is close to a standard normal: N(z) · w(root z).

w is a product with a factor for each entry of x = root z.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.inference.hamiltonian import FIRST_STEP, SHORT_STEP, State, transition, tuned
from bayesgp.inference.result import MOST_PARETO_K, effective_size, normalised, weight_tail

#: From points x, of shape (count, size): the log of each factor of w, in the same shape.
type LogFactors = Callable[[Array], Array]

BY_WEIGHTS, BY_CHAIN = "importance sampling", "Markov chains"
MANY_DRAWS, _HELD_VALUES = 8_000, 2**17
#: Weights must keep this share of the draws. Then Pareto k matters only if some weight is large.
_LEAST_EFFICIENCY, _HARMLESS_WEIGHT = 0.2, 10.0
#: Each chain starts at the pick of so many draws of the normal, and tunes its step for a while.
_LEAST_CHAINS, _DRAWS_PER_CHAIN, _TRIALS, _WARM_UP = 16, 40, 8, 12
#: Against walls that keep paths short, a draw takes so many slices, which each shrink so often.
_SLICES_PER_DRAW, _MOST_SHRINKS = 3, 40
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
    """`count` draws of z, chain after chain, from many short chains that run side by side."""
    chains = max(count // _DRAWS_PER_CHAIN, _LEAST_CHAINS)
    trials = rng.standard_normal((_TRIALS * chains, root.shape[1]))
    ranks = log_weights_at(log_factors, trials @ root.T) + rng.gumbel(size=len(trials))
    nudge = _NUDGE * np.linalg.norm(root, axis=1) + np.finfo(float).tiny

    def at(z: Array) -> State:
        here, near = np.vsplit(log_factors(np.vstack([x := z @ root.T, x + nudge])), 2)
        return State(z, here.sum(axis=1, keepdims=True), (near - here) / nudge @ root)

    state, step, kept = at(trials[rng.permutation(np.argsort(-ranks)[:chains])]), FIRST_STEP, []
    for done in range(-_WARM_UP, count // chains):
        if step < SHORT_STEP:
            return _by_slices(log_factors, root, state.z, count // chains, rng)
        state, acceptance = transition(at, state, step, rng)
        if done < 0:
            step = tuned(step, acceptance)
        else:
            kept.append(state.z)
    return np.concatenate(np.stack(kept, axis=1))


def _by_slices(
    log_factors: LogFactors, root: Array, z: Array, length: int, rng: np.random.Generator
) -> Array:
    """Chains from these starts by elliptical slices (Murray et al. 2010), which no wall slows."""
    z, heights, kept = z.copy(), log_weights_at(log_factors, z @ root.T), []
    for done in range(-_WARM_UP * _SLICES_PER_DRAW, length * _SLICES_PER_DRAW):
        other, level = rng.standard_normal(z.shape), heights - rng.exponential(size=len(z))
        ends, open_ = rng.uniform(0, 2 * np.pi, len(z)) - [[2 * np.pi], [0]], np.arange(len(z))
        for _ in range(_MOST_SHRINKS):
            angle = rng.uniform(*ends[:, open_])
            trial = np.cos(angle)[:, None] * z[open_] + np.sin(angle)[:, None] * other[open_]
            is_in = (found := log_weights_at(log_factors, trial @ root.T)) > level[open_]
            z[open_[is_in]], heights[open_[is_in]] = trial[is_in], found[is_in]
            ends[np.where(angle > 0, 1, 0), open_] = angle
            if not (open_ := open_[~is_in]).size:
                break
        kept += [z.copy()] * (done >= 0 and done % _SLICES_PER_DRAW == 0)
    return np.concatenate(np.stack(kept, axis=1))
