"""Learns the Metropolis proposal from the points that have been tried."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.metropolis.plateaus import find_plateaus
from bayesgp.inference.metropolis.proposal import Proposal, Sample
from bayesgp.inference.metropolis.surrogate import SurrogateProposal, knots_among
from bayesgp.inference.modes import Mode
from bayesgp.inference.optimiser import precision_at
from bayesgp.inference.result import effective_size, normalised
from bayesgp.runtime.workers import Workers

_MOST_ADDED_COMPONENTS = 12
_MOST_FITTED_POINTS = 6_000
#: After a failed run, up to this many components go where a weight is this many times the mean.
_MOST_PATCHES, _TOLERATED_WEIGHT = 16, 15.0
#: With no more parameters than this, the mixture alone seldom needs thinning.
_MOST_PARAMETERS_WITHOUT_SURROGATE = 4


@dataclass
class _Use:
    """A proposal q, and how many of the points tried have come from it."""

    proposal: Proposal | SurrogateProposal
    count: int = 0
    _known: Array = field(default_factory=lambda: np.empty(0))

    def log_density(self, tried: Sample) -> Array:
        """Return log q at all the points tried. It is costly, so each is computed only once."""
        if (done := len(self._known)) < len(tried.points):
            new = self.proposal.log_density(tried.points[done:], tried.log_prior[done:])
            self._known = np.concatenate([self._known, new])
        return self._known


class ProposalAdaptation:
    """Improves a proposal q from all the points tried so far.

    `mixture` starts with a component at each mode and along each plateau. Callers then alternate
    `propose` and `refit`. A point's importance weight is p / Σ n_k q_k, where p is the posterior
    and proposal q_k was used for n_k points. This is Cornuet et al.'s adaptive multiple importance
    sampling, which wastes no evaluation.
    """

    def __init__(self, density: Density, modes: list[Mode], workers: Workers) -> None:
        self._density, self._workers = density, workers
        self.mixture = Proposal.around(modes + find_plateaus(density, modes, workers))
        #: The last is the current proposal.
        self._uses = [_Use(self.mixture)]
        self._added_components = 0
        self.evaluations = 0
        #: This is how many Metropolis steps an independent draw is expected to take.
        self.steps_per_draw = np.inf
        self._tried = Sample(np.empty((0, density.size)), np.empty(0), np.empty(0))

    def propose(self, count: int, rng: np.random.Generator, title: str) -> tuple[Sample, Array]:
        """Draw `count` points from the current proposal q, evaluate them and remember them.

        Returns them with their log importance weights, log p − log q, of shape (count,).
        """
        current = self._uses[-1]
        points = current.proposal.draw(self._density, count, rng)
        sample = Sample(points, *self._density.evaluate(points, self._workers, title))
        self.evaluations += count
        current.count += count
        self._tried = Sample(*map(np.concatenate, zip(self._tried, sample, strict=True)))
        return sample, sample.log_posterior - current.log_density(self._tried)[-count:]

    def log_weights(self, sample: Sample) -> Array:
        """Return log p − log q for each point of `sample`, where q is the current proposal."""
        return sample.log_posterior - self._uses[-1].proposal.log_density(*sample[:2])

    @property
    def _log_coverage(self) -> Array:
        """This is log Σ n_k q_k at each point tried."""
        terms = [
            np.log(use.count) + use.log_density(self._tried) for use in self._uses if use.count
        ]
        return logsumexp(terms, axis=0)

    @property
    def weights(self) -> Array:
        """These are the importance weights of all the points tried. They sum to 1."""
        return normalised(self._tried.log_posterior - self._log_coverage)

    def resample(self, count: int, rng: np.random.Generator) -> Sample:
        """Pick `count` of the points tried by their weights, as approximate posterior draws."""
        return self._tried.take(rng.choice(self.evaluations, size=count, p=self.weights))

    def refit(self, new_components: int, rng: np.random.Generator) -> None:
        """Fit the proposal again, with up to `new_components` more, and update `steps_per_draw`."""
        # The old proposal's time is pessimistic. The new one's is optimistic, since it is judged
        # on the points that it was fitted to. The estimate is their geometric mean.
        pessimistic = self._autocorrelation_time()
        self.mixture = self._refitted_mixture(new_components)
        proposal: Proposal | SurrogateProposal = self.mixture
        is_wanted = (
            self._density.is_costly and self._density.size > _MOST_PARAMETERS_WITHOUT_SURROGATE
        )
        if is_wanted and (knots := knots_among(self._tried)):
            proposal = SurrogateProposal(self.mixture, knots, self._density, rng, self._workers)
        self._uses.append(_Use(proposal))
        self.steps_per_draw = np.sqrt(pessimistic * self._autocorrelation_time())

    def patch(self) -> None:
        """Add components at the points that the mixture serves worst, shaped by their curvature.

        After a failed run those are on peaks that the search missed. Such a peak is narrow, and
        holds too few of the points for its shape to be learned from them.
        """
        weights = self.weights
        heaviest = np.argsort(-weights)[: 50 * _MOST_PATCHES]
        sample = self._tried.take(heaviest)
        total = logsumexp(self._tried.log_posterior - self._log_coverage)
        for _ in range(_MOST_PATCHES):
            log_weights = sample.log_posterior - self.mixture.log_density(*sample[:2]) - total
            if log_weights.max() < np.log(_TOLERATED_WEIGHT):
                return
            point, steps = sample.points[worst := log_weights.argmax()], np.ones(self._density.size)
            precision = precision_at(self._density, point, steps / 100, self._workers)
            share = min(3 * weights[heaviest[worst]] + 0.002, 0.1)
            self.mixture = self.mixture.with_peak_at(point, precision, share)

    def _refitted_mixture(self, new_components: int) -> Proposal:
        """Refit, adding components where the proposal is thinnest while the points allow it."""
        weights = self.weights
        # Truncation stops one lucky point from drawing a whole component onto itself.
        weights = np.minimum(weights, np.sqrt(len(weights)) * weights.mean())
        heaviest = np.argsort(-weights)[:_MOST_FITTED_POINTS]
        heaviest = heaviest[weights[heaviest] > 1e-6 * weights.max()]
        sample = self._tried.take(heaviest)
        weights = weights[heaviest] / weights[heaviest].sum()

        affordable = min(
            effective_size(weights) / (12 * self._density.size), _MOST_ADDED_COMPONENTS
        )
        proposal = self.mixture.fitted_to(sample.points, weights)
        for _ in range(new_components):
            if self._added_components + 1 > affordable:
                break
            shortfall = np.log(weights) + sample.log_posterior - proposal.log_density(*sample[:2])
            self._added_components += 1
            grown = proposal.with_component_at(sample.points[shortfall.argmax()])
            proposal = grown.fitted_to(sample.points, weights)
        return proposal.evened()

    def _autocorrelation_time(self) -> float:
        """Estimate the autocorrelation time under the current proposal, from the points tried.

        A state that is left with probability a is held for a geometric time, which gives
        E[2/a − 1]; and a = E[min(1, w'/w)] over proposals, with w the importance weight.
        """
        log_proposal = self._uses[-1].log_density(self._tried)
        order = np.argsort(self._tried.log_posterior - log_proposal)
        posterior = self.weights[order]
        proposed = np.exp(log_proposal - self._log_coverage)[order]
        # Moves to a larger weight are all accepted; those to a smaller one, in proportion.
        upwards = np.cumsum(proposed[::-1])[::-1]
        held = posterior > 1e-12
        downwards = (np.cumsum(posterior) - posterior)[held] * proposed[held] / posterior[held]
        # These are estimates, which one lucky point can push far above 1.
        return float(posterior[held] @ (2 / np.clip(upwards[held] + downwards, 1e-12, 1) - 1))
