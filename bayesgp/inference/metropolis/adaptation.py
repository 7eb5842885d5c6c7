"""Learns the Metropolis proposal from the points that have been tried."""

import numpy as np
from scipy.special import logsumexp

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.metropolis.plateaus import find_shoulders
from bayesgp.inference.metropolis.proposal import Proposal, Sample
from bayesgp.inference.metropolis.surrogate import Screened, knots_among
from bayesgp.inference.modes import Mode
from bayesgp.inference.result import effective_size, normalised
from bayesgp.runtime.workers import Workers

_MOST_ADDED = 12
_MOST_FITTED_POINTS = 6_000
#: With no more parameters than this, the mixture alone seldom needs thinning.
_FEW_PARAMETERS = 4


class ProposalAdaptation:
    """Improves a proposal from all the points tried so far.

    Each point is weighted as a draw from the mixture of all the proposals used (Cornuet et al.'s
    adaptive multiple importance sampling), so no evaluation is wasted.
    """

    def __init__(self, density: Density, modes: list[Mode], workers: Workers) -> None:
        self._density, self._workers = density, workers
        self.mixture = Proposal.around(modes + find_shoulders(density, modes, workers))
        self._proposal: Proposal | Screened = self.mixture
        self._added = 0
        self.evaluations = 0
        #: How many Metropolis steps an independent draw is expected to take.
        self.steps_per_draw = np.inf
        self._used: list[tuple[int, Proposal | Screened]] = []
        self._tried = Sample(np.empty((0, density.size)), np.empty(0), np.empty(0))
        self._log_coverage = np.empty(0)

    def propose(self, count: int, rng: np.random.Generator, title: str) -> tuple[Sample, Array]:
        """Independent draws from the current proposal, and their log importance weights."""
        points = self._proposal.draw(self._density, count, rng)
        sample = Sample(points, *self._density.evaluate(points, self._workers, title))
        self.evaluations += count
        self._used.append((count, self._proposal))
        if len(self._log_coverage):
            again = np.log(count) + self._proposal.log_density(*self._tried[:2])
            self._log_coverage = np.logaddexp(self._log_coverage, again)
        terms = [np.log(n) + q.log_density(points, sample.log_prior) for n, q in self._used]
        self._log_coverage = np.concatenate([self._log_coverage, logsumexp(terms, axis=0)])
        self._tried = Sample(*map(np.concatenate, zip(self._tried, sample, strict=True)))
        return sample, sample.log_posterior - terms[-1] + np.log(count)

    def log_weights(self, sample: Sample) -> Array:
        """Under the current proposal."""
        return sample.log_posterior - self._proposal.log_density(sample.points, sample.log_prior)

    @property
    def weights(self) -> Array:
        return normalised(self._tried.log_posterior - self._log_coverage)

    def resample(self, count: int, rng: np.random.Generator) -> Sample:
        """Points that are close to being draws from the posterior."""
        return self._tried.take(rng.choice(len(self._log_coverage), size=count, p=self.weights))

    def refit(self, new_components: int, rng: np.random.Generator) -> None:
        # The old proposal is judged on fresh points, the new one on those that it was fitted to.
        pessimistic = self._autocorrelation_time()
        self._proposal = self.mixture = self._refitted_mixture(new_components)
        is_wanted = self._density.is_costly and self._density.size > _FEW_PARAMETERS
        if is_wanted and (knots := knots_among(self._tried)):
            self._proposal = Screened(self.mixture, knots, self._density, rng, self._workers)
        self.steps_per_draw = np.sqrt(pessimistic * self._autocorrelation_time())

    def _refitted_mixture(self, new_components: int) -> Proposal:
        """Refit, adding components where the proposal is thinnest while the points allow it."""
        weights = self.weights
        # Truncation stops one lucky point from drawing a whole component onto itself.
        weights = np.minimum(weights, np.sqrt(len(weights)) * weights.mean())
        heaviest = np.argsort(-weights)[:_MOST_FITTED_POINTS]
        heaviest = heaviest[weights[heaviest] > 1e-6 * weights.max()]
        sample = self._tried.take(heaviest)
        weights = weights[heaviest] / weights[heaviest].sum()

        affordable = min(effective_size(weights) / (12 * self._density.size), _MOST_ADDED)
        proposal = self.mixture.fitted_to(sample.points, weights)
        for _ in range(new_components):
            if self._added + 1 > affordable:
                break
            shortfall = np.log(weights) + sample.log_posterior - proposal.log_density(*sample[:2])
            self._added += 1
            grown = proposal.with_component_at(sample.points[shortfall.argmax()])
            proposal = grown.fitted_to(sample.points, weights)
        return proposal.evened()

    def _autocorrelation_time(self) -> float:
        """That of a chain with the current proposal, estimated from the points tried.

        A state that is left with probability a is held for a geometric time, which gives
        E[2/a − 1]; and a = E[min(1, w'/w)] over proposals, with w the importance weight.
        """
        log_proposal = self._proposal.log_density(*self._tried[:2])
        order = np.argsort(self._tried.log_posterior - log_proposal)
        posterior = self.weights[order]
        proposed = np.exp(log_proposal - self._log_coverage)[order]
        # Moves to a larger weight are all accepted; those to a smaller one, in proportion.
        upwards = np.cumsum(proposed[::-1])[::-1]
        held = posterior > 1e-12
        downwards = (np.cumsum(posterior) - posterior)[held] * proposed[held] / posterior[held]
        # These are estimates, which one lucky point can push far above 1.
        return float(posterior[held] @ (2 / np.clip(upwards[held] + downwards, 1e-12, 1) - 1))
