"""Independence Metropolis: one evaluation of the density a step, and no gradient.

Proposals do not depend on the state, so they are evaluated first, in parallel. The proposal is
frozen for the whole of a run, so each run is a valid Markov chain. A run that is a little short
goes on and is thinned; one that is far short only serves to improve the proposal for the next.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesgp.inference.metropolis.adaptation import ProposalAdaptation
from bayesgp.inference.result import (
    DEFAULT_TOTAL_DRAWS,
    Diagnostics,
    Draws,
    relative_length,
    weight_tail,
)
from bayesgp.inference.strategy import Options, Strategy

#: R-hat is itself noisy: it takes about this ESS to keep it under its limit for ten parameters.
_TARGET_ESS = 1_000
#: Beyond this many steps a draw, NUTS is cheaper.
_MOST_STEPS_PER_DRAW = 24
#: Steps on a surrogate cost next to nothing, so it gets this many times those that seem needed.
_SURROGATE_MARGIN = 6
_MOST_RUNS = 3
#: A run that is short by more than this factor has a poor proposal, and starts again. The last
#: run goes on instead, for as long as that is cheaper than NUTS.
_MOST_EXTENSION_FACTOR = 2.5
_ADAPTATION_ROUNDS = range(3, 12)
#: The proposal gains at most so many components after a round of adaptation, and after a run.
_PATCHES_PER_ROUND, _PATCHES_AFTER_RUN = 3, 16


class Outcome(NamedTuple):
    """The draws of the last run, if one is worth returning, and what was wrong with it."""

    draws: Draws | None
    #: This says why NUTS should take over. It is None if the draws are good.
    shortfall: str | None


def metropolis(
    adaptation: ProposalAdaptation,
    strategy: Strategy,
    rng: np.random.Generator,
    may_give_up: bool,
) -> Outcome:
    """Adapt the proposal, and then run the chains until they have mixed well.

    With `may_give_up`, no run starts if it is expected to cost more than NUTS.
    """
    options, tune = strategy.options, None if strategy.has_surrogate else strategy.options.tune
    total, margin = (
        options.chains * options.draws,
        _SURROGATE_MARGIN if strategy.has_surrogate else 1,
    )
    outcome = Outcome(None, None)
    for runs_left in reversed(range(_MOST_RUNS)):
        # A run that failed has often met a new region, which the proposal must learn first.
        _adapt(adaptation, None if tune is None else tune * options.chains, margin, rng)
        needed = adaptation.steps_per_draw * _TARGET_ESS * relative_length(total) / total
        if needed > _MOST_STEPS_PER_DRAW and may_give_up:
            return Outcome(None, "low acceptance")
        run, thin = (
            _Run(adaptation, options, rng),
            min(math.ceil(margin * needed), _MOST_STEPS_PER_DRAW),
        )
        while True:
            draws = run.thinned_by(thin)
            if draws.diagnostics.is_heavy_tailed:
                outcome = Outcome(draws, "heavy-tailed importance weights")
                break
            if (factor := draws.shortfall()) <= 1:
                can_double = strategy.has_surrogate and 2 * thin <= _MOST_STEPS_PER_DRAW
                if can_double and draws.shortfall(_TARGET_ESS) > 1:
                    thin *= 2
                    continue
                return Outcome(draws, None)
            outcome, thin = Outcome(draws, "slow mixing"), math.ceil(1.3 * factor * thin)
            if (runs_left and factor > _MOST_EXTENSION_FACTOR) or thin > _MOST_STEPS_PER_DRAW:
                break
        adaptation.refit(_PATCHES_AFTER_RUN, rng)
    return outcome


def _adapt(
    adaptation: ProposalAdaptation, budget: int | None, margin: int, rng: np.random.Generator
) -> None:
    """Adapt until more of it would cost more than the thinning that it could save."""
    size = adaptation.mixture.centres.shape[1]
    count = 300 + 20 * size if budget is None else max(budget // _ADAPTATION_ROUNDS.start, 20)
    for done in range(1, _ADAPTATION_ROUNDS.stop):
        adaptation.propose(margin * count, rng, "Adapting")
        adaptation.refit(_PATCHES_PER_ROUND * (done > 1), rng)
        if done in _ADAPTATION_ROUNDS:
            steps = adaptation.steps_per_draw * _TARGET_ESS
            if budget is not None or steps <= max(DEFAULT_TOTAL_DRAWS, 2 * adaptation.evaluations):
                return
            count = int(1.25 * count)


class _Run:
    """Chains under one fixed proposal, which can be made longer."""

    def __init__(
        self, adaptation: ProposalAdaptation, options: Options, rng: np.random.Generator
    ) -> None:
        self._adaptation, self._options, self._rng = adaptation, options, rng
        # The starts are already close to being posterior draws, so no warm-up is discarded.
        starts = adaptation.resample(options.chains, rng)
        # Each chain's row holds its start, and then every point that has been proposed to it.
        self._points, self._lp = starts.points[:, None], starts.log_posterior[:, None]
        self._log_weights = adaptation.log_weights(starts)[:, None]
        #: For each chain and step, this is the position of the current state in that row.
        self._states = [[0] for _ in range(options.chains)]

    def thinned_by(self, thin: int) -> Draws:
        """Extend each chain to draws × `thin` steps, and return every `thin`-th state."""
        self._extend(thin)
        states = np.array(self._states)
        kept = np.arange(len(states))[:, None], states[:, thin::thin]
        accepted = (np.diff(states) > 0).reshape(len(states), -1, thin).mean(axis=2)
        pareto_k, largest_weight = weight_tail(self._log_weights[:, 1:].ravel())
        return Draws(
            points := self._points[kept],
            "metropolis",
            {"lp": self._lp[kept], "acceptance_rate": accepted},
            Diagnostics(thin, self._adaptation.evaluations, pareto_k, largest_weight),
            self._adaptation.density.constrain(np.concatenate(points)).reshape(points.shape),
        )

    def _extend(self, thin: int) -> None:
        chains, first = self._lp.shape
        count = self._options.draws * thin + 1 - first
        sample, log_weights = self._adaptation.propose(chains * count, self._rng, "Sampling")
        self._points = np.hstack([self._points, sample.points.reshape(chains, count, -1)])
        self._lp = np.hstack([self._lp, sample.log_posterior.reshape(chains, count)])
        self._log_weights = np.hstack([self._log_weights, log_weights.reshape(chains, count)])
        for states, weights in zip(self._states, self._log_weights.tolist(), strict=True):
            # Accept with probability min(1, w'/w); minus the log of a uniform is exponential.
            for proposed, slack in enumerate(self._rng.exponential(size=count).tolist(), first):
                is_accepted = weights[proposed] + slack > weights[states[-1]]
                states.append(proposed if is_accepted else states[-1])
