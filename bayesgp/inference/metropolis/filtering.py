"""Saves costly evaluations, by rejecting most of a proposal's draws with a cheap surrogate.

The surrogate interpolates the log likelihood between knots, which are points already evaluated. A
candidate passes with a probability that follows its importance weight under the surrogate, so the
candidates that pass are close to being posterior draws. They form just another independence
proposal, with a known density. So a poor surrogate costs time, but never changes what the chain
converges to.
"""

import numpy as np
from scipy.optimize import brentq

from bayesgp.base.arrays import Array, blocks, evenly_spaced
from bayesgp.inference.density import Density
from bayesgp.inference.interpolant import Interpolant, Knots
from bayesgp.inference.metropolis.proposal import Proposal, Sample
from bayesgp.runtime.workers import Workers

#: The threshold is set so that this share of the candidates passes.
_PASSING_SHARE = 0.05
#: Every candidate may pass, so that a wrong surrogate can raise a weight only eightfold.
_LEAST_PASS_PROBABILITY = _PASSING_SHARE / 8
#: The surrogate's posterior is raised to this power, which widens it. It is least accurate in the
#: tails, where too few proposals make a chain stick.
_TEMPERING_EXPONENT = 0.9
_LEAST_KNOTS_PER_PARAMETER = 30
_MOST_KNOTS = 1_500
_PILOT_DRAWS = 4_000
_POINTS_PER_TASK = 500


def knots_among(tried: Sample) -> Sample | None:
    """Choose the points to interpolate, or return None if there are too few.

    Points far into the tails are left out, because the density there is too steep to help.
    """
    size = tried.points.shape[1]
    near = np.flatnonzero(tried.log_posterior > tried.log_posterior.max() - 20 - size)
    if len(near) < _LEAST_KNOTS_PER_PARAMETER * size:
        return None
    return tried.take(near[evenly_spaced(len(near), min(len(near), _MOST_KNOTS))])


class FilteredProposal:
    """The draws of `proposal` that pass the surrogate's test.

    Its density is proportional to q(x) a(x), where q is that of `proposal` and a is the probability
    of passing: the surrogate's importance weight over a threshold, clipped to [1/160, 1].
    """

    def __init__(
        self,
        proposal: Proposal,
        knots: Sample,
        density: Density,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._proposal, self._workers = proposal, workers
        self._highest = knots.log_posterior.max()
        depths = self._highest - knots.log_posterior
        typical = knots.points[depths <= np.quantile(depths, 0.7)]
        self._log_likelihood = Interpolant(
            Knots(knots.points, knots.log_posterior - knots.log_prior, depths),
            np.median(typical, axis=0),
            np.linalg.cholesky(np.atleast_2d(np.cov(typical.T))),
        )
        pilot = proposal.draw(density, _PILOT_DRAWS, rng)
        log_weights = self._surrogate_log_weights(pilot, density.log_prior(pilot))
        self._threshold = brentq(
            lambda threshold: _pass_probability(log_weights, threshold).mean() - _PASSING_SHARE,
            -1e6,
            1e6,
            xtol=1e-3,
        )

    def draw(self, density: Density, count: int, rng: np.random.Generator) -> Array:
        """Draw candidates until `count` have passed, and return those, of shape (count, size)."""
        passed = np.empty((0, density.size))
        while (missing := count - len(passed)) > 0:
            candidates = self._proposal.draw(density, int(missing / _PASSING_SHARE) + 100, rng)
            probability = _pass_probability(
                self._surrogate_log_weights(candidates, density.log_prior(candidates)),
                self._threshold,
            )
            passed = np.vstack([passed, candidates[rng.random(len(probability)) < probability]])
        return passed[:count]

    def log_density(self, points: Array, log_prior: Array) -> Array:
        """Return the log density at `points`, of shape (count, size), given their log priors.

        The normalising constant is right only to a few percent, but a chain needs only ratios.
        """
        probability = _pass_probability(
            self._surrogate_log_weights(points, log_prior), self._threshold
        )
        return self._proposal.log_density(points, log_prior) + np.log(probability / _PASSING_SHARE)

    def _surrogate_log_weights(self, points: Array, log_prior: Array) -> Array:
        """Return log importance weights, with the tempered surrogate in place of the posterior."""

        def part(rows: slice) -> Array:
            with np.errstate(all="ignore"):
                log_likelihood = np.nan_to_num(self._log_likelihood(points[rows]), nan=-1e9)
            # Far from its knots the interpolant can soar.
            log_posterior = np.minimum(log_likelihood + log_prior[rows] - self._highest, 1)
            return _TEMPERING_EXPONENT * log_posterior - self._proposal.log_density(
                points[rows], log_prior[rows]
            )

        return np.concatenate(list(self._workers.map(part, blocks(len(points), _POINTS_PER_TASK))))


def _pass_probability(log_weights: Array, threshold: float) -> Array:
    return np.maximum(np.exp(np.minimum(log_weights - threshold, 0)), _LEAST_PASS_PROBABILITY)
