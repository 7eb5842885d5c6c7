"""Saves costly evaluations, by rejecting most of a proposal's draws with a surrogate.

A candidate passes with a probability that follows its importance weight under the surrogate, so the
candidates that pass are close to being posterior draws. They form just another independence
proposal, with a known density. So a poor surrogate costs time, but never changes what the chain
converges to.
"""

import numpy as np
from scipy.optimize import brentq

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.metropolis.proposal import Proposal
from bayesgp.inference.surrogate.density import Surrogate
from bayesgp.runtime.workers import Workers

#: The threshold is set so that this share of the candidates passes.
_PASSING_SHARE = 0.05
#: Every candidate may pass, so that a wrong surrogate can raise a weight only eightfold.
_LEAST_PASS_PROBABILITY = _PASSING_SHARE / 8
#: The surrogate's posterior is raised to this power, which widens it. It is least accurate in the
#: tails, where too few proposals make a chain stick.
_TEMPERING_EXPONENT = 0.9
_PILOT_DRAWS = 4_000


class FilteredProposal:
    """The draws of `proposal` that pass the surrogate's test.

    Its density is proportional to q(x) a(x), where q is that of `proposal` and a is the probability
    of passing: the surrogate's importance weight over a threshold, clipped to [1/160, 1].
    """

    def __init__(
        self, proposal: Proposal, surrogate: Surrogate, rng: np.random.Generator, workers: Workers
    ) -> None:
        self._proposal, self._surrogate, self._workers = proposal, surrogate, workers.here()
        pilot = self._log_weights(proposal.draw(surrogate, _PILOT_DRAWS, rng))
        self._threshold = brentq(
            lambda threshold: _pass_probability(pilot, threshold).mean() - _PASSING_SHARE,
            -1e6,
            1e6,
            xtol=1e-3,
        )

    def draw(self, density: Density, count: int, rng: np.random.Generator) -> Array:
        """Draw candidates until `count` have passed, and return those, of shape (count, size)."""
        passed = np.empty((0, density.size))
        while (missing := count - len(passed)) > 0:
            candidates = self._proposal.draw(density, int(missing / _PASSING_SHARE) + 100, rng)
            probability = _pass_probability(self._log_weights(candidates), self._threshold)
            passed = np.vstack([passed, candidates[rng.random(len(probability)) < probability]])
        return passed[:count]

    def log_density(self, points: Array, log_prior: Array) -> Array:
        """Return the log density at `points`, of shape (count, size), given their log priors.

        The normalising constant is right only to a few percent, but a chain needs only ratios.
        """
        probability = _pass_probability(self._log_weights(points), self._threshold)
        return self._proposal.log_density(points, log_prior) + np.log(probability / _PASSING_SHARE)

    def _log_weights(self, points: Array) -> Array:
        """Return log importance weights, with the tempered surrogate in place of the posterior."""
        log_prior, heights = self._surrogate.evaluate(points, self._workers)
        # Far from its knots the interpolant can soar.
        heights = np.clip(heights - np.max(self._surrogate.knots.log_density), -1e9, 1)
        return _TEMPERING_EXPONENT * heights - self._proposal.log_density(points, log_prior)


def _pass_probability(log_weights: Array, threshold: float) -> Array:
    return np.maximum(np.exp(np.minimum(log_weights - threshold, 0)), _LEAST_PASS_PROBABILITY)
