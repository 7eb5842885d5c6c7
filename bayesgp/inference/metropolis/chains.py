"""Independence Metropolis: one evaluation of the density a step, and no gradient.

Proposals do not depend on the state, so they are evaluated first, in parallel. The proposal is
frozen for the whole of a run, so each run is a valid Markov chain. A run that is a little short
goes on and is thinned; one that is far short only serves to improve the proposal for the next.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesgp.inference.metropolis.adaptation import ProposalAdaptation
from bayesgp.inference.result import LEAST_ESS, MOST_RHAT, Diagnostics, Draws, Mixing, weight_tail

#: R-hat is itself noisy: it takes about this ESS to keep it under its limit for ten parameters.
_AIMED_ESS = 1_000
_DEFAULT_TOTAL = 4_000
#: Beyond this many steps a draw, NUTS is cheaper.
_MOST_THINNING = 24
_MOST_RUNS = 3
#: A run that is short by more than this factor has a poor proposal, and starts again.
_MOST_EXTENSION = 2.5
_ROUNDS = range(3, 12)


class Outcome(NamedTuple):
    draws: Draws | None
    #: Why these draws, if any, should give way to NUTS.
    shortfall: str | None


def metropolis(
    adapter: ProposalAdaptation,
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

    outcome = Outcome(None, None)
    for _ in range(_MOST_RUNS):
        needed = math.ceil(adapter.steps_per_draw * _AIMED_ESS * brevity / total)
        if needed > _MOST_THINNING and may_give_up:
            return Outcome(None, "low acceptance")
        run, thin = _Run(adapter, shape, rng), min(needed, _MOST_THINNING)
        while True:
            draws = run.thinned_by(thin)
            if draws.diagnostics.is_heavy_tailed:
                outcome = Outcome(draws, "heavy-tailed importance weights")
                break
            if (factor := _shortfall(draws, brevity)) <= 1:
                return Outcome(draws, None)
            outcome, thin = Outcome(draws, "slow mixing"), math.ceil(1.3 * factor * thin)
            if factor > _MOST_EXTENSION or thin > _MOST_THINNING:
                break
        adapter.refit(new_components=3, rng=rng)
    return outcome


def _adapt(
    adapter: ProposalAdaptation, size: int, budget: int | None, rng: np.random.Generator
) -> None:
    """Adapt until more of it would cost more than the thinning that it could save."""
    count = 300 + 20 * size if budget is None else max(budget // _ROUNDS.start, 20)
    for done in range(1, _ROUNDS.stop):
        adapter.propose(count, rng, "Adapting")
        adapter.refit(new_components=min(done - 1, 2), rng=rng)
        if done in _ROUNDS:
            steps = adapter.steps_per_draw * _AIMED_ESS
            if budget is not None or steps <= max(_DEFAULT_TOTAL, 2 * adapter.evaluations):
                return
            count = int(1.25 * count)


class _Run:
    """Chains under one proposal, which can be made longer."""

    def __init__(
        self, adapter: ProposalAdaptation, shape: tuple[int, int], rng: np.random.Generator
    ) -> None:
        self._adapter, self._shape, self._rng = adapter, shape, rng
        # The starts are already close to being posterior draws, so no warm-up is discarded.
        starts = adapter.resample(shape[0], rng)
        # For each chain, its start and then all that has been proposed to it.
        self._points, self._lp = starts.points[:, None], starts.log_posterior[:, None]
        self._log_weights = adapter.log_weights(starts)[:, None]
        #: For each chain and step, the state's position among those.
        self._states = [[0] for _ in range(shape[0])]

    def thinned_by(self, thin: int) -> Draws:
        self._extend_to(self._shape[1] * thin)
        states = np.array(self._states)
        kept = np.arange(len(states))[:, None], states[:, thin::thin]
        accepted = (np.diff(states) > 0).reshape(*self._shape, thin).mean(axis=2)
        pareto_k, largest_weight = weight_tail(self._log_weights[:, 1:].ravel())
        return Draws(
            self._points[kept],
            "metropolis",
            {"lp": self._lp[kept], "acceptance_rate": accepted},
            Diagnostics(thin, self._adapter.evaluations, pareto_k, largest_weight),
        )

    def _extend_to(self, steps: int) -> None:
        chains, first = self._lp.shape
        count = steps + 1 - first
        sample, log_weights = self._adapter.propose(chains * count, self._rng, "Sampling")
        self._points = np.hstack([self._points, sample.points.reshape(chains, count, -1)])
        self._lp = np.hstack([self._lp, sample.log_posterior.reshape(chains, count)])
        self._log_weights = np.hstack([self._log_weights, log_weights.reshape(chains, count)])
        for states, weights in zip(self._states, self._log_weights.tolist(), strict=True):
            # Accept with probability min(1, w'/w); minus the log of a uniform is exponential.
            for proposed, slack in enumerate(self._rng.exponential(size=count).tolist(), first):
                is_accepted = weights[proposed] + slack > weights[states[-1]]
                states.append(proposed if is_accepted else states[-1])


def _shortfall(draws: Draws, brevity: float) -> float:
    """About how many times longer the chains need to be; at most 1 if they are long enough."""
    if draws.points.shape[1] < 20:  # too short to judge
        return 0.0
    mixing = Mixing.of(draws.points)
    by_rhat = (mixing.rhat.max() - 1) / (MOST_RHAT - 1)
    return brevity * max(LEAST_ESS / max(mixing.ess.min(), 1), by_rhat)
