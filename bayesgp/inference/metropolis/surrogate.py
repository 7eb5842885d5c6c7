"""Saves costly evaluations, by turning down most of a proposal's draws on a cheap forecast.

The forecast interpolates the log likelihood at the points tried so far. A candidate passes with a
probability that follows its forecast importance weight, so what passes is close to the posterior.
That is just another independence proposal, with a known density: a poor forecast costs time, and
never changes what the chain converges to.
"""

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.optimize import brentq

from bayesgp.base.arrays import Array, blocks, evenly_spaced
from bayesgp.inference.density import Density
from bayesgp.inference.metropolis.proposal import Proposal, Sample
from bayesgp.runtime.workers import Workers

_PASSING_SHARE = 0.1
#: Every candidate has this chance, so a wrong forecast can raise a weight only fourfold.
_LEAST_CHANCE = _PASSING_SHARE / 4
#: The forecast is least sure in the tails, where too few proposals make a chain stick.
_FLATTENING = 0.85
_LEAST_KNOTS_EACH = 30
_MOST_KNOTS = 1_500
_PILOT_DRAWS = 4_000
_BLOCK = 500


def knots_among(tried: Sample) -> Sample | None:
    """The points to interpolate, if there are enough. The far tails are too steep to help."""
    size = tried.points.shape[1]
    near = np.flatnonzero(tried.log_posterior > tried.log_posterior.max() - 20 - size)
    if len(near) < _LEAST_KNOTS_EACH * size:
        return None
    return tried.take(near[evenly_spaced(len(near), min(len(near), _MOST_KNOTS))])


class Screened:
    """`proposal`, less the draws that the forecast turns down."""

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
        lower, self._centre, upper = np.quantile(knots.points, [0.16, 0.5, 0.84], axis=0)
        self._reach = 2 * (upper - lower)
        squeezed = self._squeezed(knots.points)
        self._whitening = np.linalg.inv(np.linalg.cholesky(np.cov(squeezed.T))).T
        self._log_likelihood = RBFInterpolator(
            squeezed @ self._whitening,
            knots.log_posterior - knots.log_prior,
            kernel="cubic",
            smoothing=1e-3,
        )
        pilot = proposal.draw(density, _PILOT_DRAWS, rng)
        log_weights = self._forecast(pilot, density.log_prior(pilot))
        self._bar = brentq(
            lambda bar: _chance(log_weights, bar).mean() - _PASSING_SHARE, -1e6, 1e6, xtol=1e-3
        )

    def draw(self, density: Density, count: int, rng: np.random.Generator) -> Array:
        passed = np.empty((0, density.size))
        while (missing := count - len(passed)) > 0:
            candidates = self._proposal.draw(density, int(missing / _PASSING_SHARE) + 100, rng)
            chance = _chance(self._forecast(candidates, density.log_prior(candidates)), self._bar)
            passed = np.vstack([passed, candidates[rng.random(len(chance)) < chance]])
        return passed[:count]

    def log_density(self, points: Array, log_prior: Array) -> Array:
        """Its constant is right to a few percent, and a chain needs only ratios."""
        chance = _chance(self._forecast(points, log_prior), self._bar)
        return self._proposal.log_density(points, log_prior) + np.log(chance / _PASSING_SHARE)

    def _squeezed(self, points: Array) -> Array:
        """Far out the likelihood changes slowly, so distances there should count for less."""
        return np.arcsinh((points - self._centre) / self._reach)

    def _forecast(self, points: Array, log_prior: Array) -> Array:
        """Of the log importance weights."""

        def part(rows: slice) -> Array:
            log_likelihood = self._log_likelihood(self._squeezed(points[rows]) @ self._whitening)
            # Far from its knots the interpolant can soar.
            log_posterior = np.minimum(log_likelihood + log_prior[rows] - self._highest, 1)
            return _FLATTENING * log_posterior - self._proposal.log_density(
                points[rows], log_prior[rows]
            )

        return np.concatenate(list(self._workers.map(part, blocks(len(points), _BLOCK))))


def _chance(log_weights: Array, bar: float) -> Array:
    return np.maximum(np.exp(np.minimum(log_weights - bar, 0)), _LEAST_CHANCE)
