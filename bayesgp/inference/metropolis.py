"""Independence Metropolis: one evaluation of the density a step, and no gradient.

Proposals do not depend on the state, so all of them are evaluated first, in parallel. The
proposal is frozen for the whole of a run, so each run is a valid Markov chain; a run that falls
short only serves to improve the proposal for the next.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesgp.common import Array
from bayesgp.inference.proposal import Adapter
from bayesgp.inference.result import (
    LEAST_ESS,
    MOST_RHAT,
    Draws,
    Mixing,
    is_heavy_tailed,
    weight_tail,
)

#: R-hat is itself noisy: it takes about this ESS to keep it under its limit for ten parameters.
_AIMED_ESS = 1_000
_DEFAULT_TOTAL = 4_000
#: Beyond this many steps a draw, NUTS is cheaper.
_MOST_THINNING = 24
_MOST_RUNS = 3
_ROUNDS = range(3, 12)


class Outcome(NamedTuple):
    draws: Draws | None
    #: Why these draws, if any, should give way to NUTS.
    shortfall: str | None


def metropolis(
    adapter: Adapter,
    size: int,
    shape: tuple[int, int],
    tune: int | None,
    rng: np.random.Generator,
    may_give_up: bool,
) -> Outcome:
    """Adapt, then run `shape` = (chains, draws), longer and thinned where that is needed."""
    total = math.prod(shape)
    # A short run is held to the standard per draw that a default one must meet.
    brevity = min(total / _DEFAULT_TOTAL, 1)
    _adapt(adapter, size, None if tune is None else tune * shape[0], rng)

    thin, outcome = 0, Outcome(None, None)
    for _ in range(_MOST_RUNS):
        needed = math.ceil(adapter.steps_per_draw * _AIMED_ESS * brevity / total)
        if needed > _MOST_THINNING and may_give_up:
            return Outcome(None, "low acceptance")
        thin = min(max(needed, 2 * thin), _MOST_THINNING)
        draws = _run(adapter, shape, thin, rng)
        outcome = Outcome(draws, _shortfall(draws, brevity))
        if outcome.shortfall is None:
            break
        adapter.refit(new_components=3)
    return outcome


def _adapt(adapter: Adapter, size: int, budget: int | None, rng: np.random.Generator) -> None:
    """Adapt until more of it would cost more than the thinning that it could save."""
    count = 300 + 20 * size if budget is None else max(budget // _ROUNDS.start, 20)
    for done in range(1, _ROUNDS.stop):
        adapter.propose(count, rng, "Adapting")
        adapter.refit(new_components=min(done - 1, 2))
        if done in _ROUNDS:
            steps = adapter.steps_per_draw * _AIMED_ESS
            if budget is not None or steps <= max(_DEFAULT_TOTAL, adapter.evaluations):
                return
            count = int(1.25 * count)


def _run(adapter: Adapter, shape: tuple[int, int], thin: int, rng: np.random.Generator) -> Draws:
    chains, steps = shape[0], shape[1] * thin
    # The starts are already close to being posterior draws, so no warm-up is discarded.
    starts = adapter.resample(chains, rng)
    start_weights = starts.log_posterior - adapter.proposal.log_density(starts)
    sample, log_weights = adapter.propose(chains * steps, rng, "Sampling")

    def by_chain(first: Array, rest: Array) -> Array:
        return np.concatenate([first[:, None], rest.reshape(chains, steps, *rest.shape[1:])], 1)

    states = np.array([_accept_or_stay(row, rng) for row in by_chain(start_weights, log_weights)])
    accepted = states == np.arange(1, steps + 1)
    kept = np.arange(chains)[:, None], states[:, thin - 1 :: thin]
    return Draws(
        by_chain(starts.points, sample.points)[kept],
        "metropolis",
        stats={
            "lp": by_chain(starts.log_posterior, sample.log_posterior)[kept],
            "acceptance_rate": accepted.reshape(*shape, thin).mean(axis=2),
        },
        notes={"thin": thin, "evaluations": adapter.evaluations, **weight_tail(log_weights)},
    )


def _accept_or_stay(log_weights: Array, rng: np.random.Generator) -> list[int]:
    """The state after each step, as a position in `log_weights`, whose first entry is the start."""
    weights, state, states = log_weights.tolist(), 0, []
    for proposed, slack in enumerate(rng.exponential(size=len(weights) - 1).tolist(), start=1):
        if weights[proposed] + slack > weights[state]:
            state = proposed
        states.append(state)
    return states


def _shortfall(draws: Draws, brevity: float) -> str | None:
    if is_heavy_tailed(draws.notes):
        return "heavy-tailed importance weights"
    if draws.points.shape[1] < 20:  # too short to judge
        return None
    mixing = Mixing.of(draws.points)
    if mixing.ess.min() < LEAST_ESS * brevity or mixing.rhat.max() > 1 + (MOST_RHAT - 1) / brevity:
        return "slow mixing"
    return None
