"""Learns the Metropolis proposal from the points that have been tried."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.metropolis.filtering import FilteredProposal
from bayesgp.inference.metropolis.plateaus import find_plateaus
from bayesgp.inference.metropolis.proposal import Proposal, Sample
from bayesgp.inference.modes import Mode
from bayesgp.inference.optimiser import fitted_steps, precision_along
from bayesgp.inference.result import effective_size, normalised
from bayesgp.inference.surrogate.density import Surrogate
from bayesgp.runtime.workers import Workers

_MOST_FITTED_POINTS = 6_000
#: A patch goes on one of this many heaviest points.
_PATCH_CANDIDATES = 800
#: A patch is at most this much wider than the mixture's average component.
_MOST_PATCH_GROWTH = 1.4
#: With no more parameters than this, the draws from the prior fill the gaps between components.
_MOST_PARAMETERS_WITHOUT_DEFENCE, _DEFENSIVE_SHARE = 5, 0.2
#: With no more parameters than this, the mixture alone seldom needs thinning.
_MOST_PARAMETERS_WITHOUT_FILTER = 4


@dataclass
class _Use:
    """A proposal q, and how many of the points tried have come from it."""

    proposal: Proposal | FilteredProposal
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
    sampling, which wastes no evaluation. Any `guide` learns from those points too, and filters q.
    """

    def __init__(
        self, density: Density, modes: list[Mode], workers: Workers, guide: Surrogate | None = None
    ) -> None:
        self.density, self._workers, self._guide = density, workers, guide
        self.mixture = Proposal.around(modes + find_plateaus(density, modes, workers))
        #: The last is the current proposal.
        self._uses = [_Use(self.mixture)]
        self.evaluations = 0
        #: This is how many Metropolis steps an independent draw is expected to take.
        self.steps_per_draw = np.inf
        self._tried = Sample(np.empty((0, density.size)), np.empty(0), np.empty(0))

    def propose(self, count: int, rng: np.random.Generator, title: str) -> tuple[Sample, Array]:
        """Draw `count` points from the current proposal q, evaluate them and remember them.

        Returns them with their log importance weights, log p − log q, of shape (count,).
        """
        current = self._uses[-1]
        points = current.proposal.draw(self.density, count, rng)
        sample = Sample(points, *self.density.evaluate(points, self._workers, title))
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

    def refit(self, most_patches: int, rng: np.random.Generator) -> None:
        """Fit the proposal again, with up to so many new components; update `steps_per_draw`."""
        # The old proposal's time is pessimistic. The new one's is optimistic, since it is judged
        # on the points that it was fitted to. The estimate is their geometric mean.
        pessimistic = self._autocorrelation_time()
        self._patch(most_patches)
        points, weights = self._heaviest()
        self.mixture = mixture = self.mixture.fitted_to(points, weights).evened()
        if self.density.size > _MOST_PARAMETERS_WITHOUT_DEFENCE:
            mixture = _made_defensive(mixture, points, weights)
        proposal: Proposal | FilteredProposal = mixture
        if self._guide and self.density.size > _MOST_PARAMETERS_WITHOUT_FILTER:
            guide = self._guide.knowing(self._tried.points, self._tried.log_posterior)
            proposal = FilteredProposal(mixture, guide, rng, self._workers)
        self._uses.append(_Use(proposal))
        self.steps_per_draw = np.sqrt(pessimistic * self._autocorrelation_time())

    def _patch(self, most: int) -> None:
        """Add components at the points that the mixture serves worst, shaped by their curvature.

        Those are on ridges and peaks that the search missed, which hold too few of the points for
        their shape to be learned from them.
        """
        density, weights = self.density, self.weights
        heaviest = np.argsort(-weights)[:_PATCH_CANDIDATES]
        sample = self._tried.take(heaviest)
        total = logsumexp(self._tried.log_posterior - self._log_coverage)
        # Even under a good proposal, the weights spread further with each parameter.
        tolerated = 3 + density.size
        for _ in range(most):
            log_weights = sample.log_posterior - self.mixture.log_density(*sample[:2]) - total
            if log_weights.max() < np.log(tolerated):
                return
            point = sample.points[worst := log_weights.argmax()]
            steps = np.linalg.cholesky(self.mixture.average_scale_matrix)
            precision = precision_along(density, point, steps, self._workers)
            root = fitted_steps(steps, precision, _MOST_PATCH_GROWTH)
            share = min(3 * weights[heaviest[worst]] + 0.002, 0.1)
            self.mixture = self.mixture.with_component(share, point, root @ root.T)

    def _heaviest(self) -> tuple[Array, Array]:
        """The points to fit the mixture to, and their normalised weights."""
        weights = self.weights
        # Truncation stops one lucky point from drawing a whole component onto itself.
        weights = np.minimum(weights, np.sqrt(len(weights)) * weights.mean())
        heaviest = np.argsort(-weights)[:_MOST_FITTED_POINTS]
        heaviest = heaviest[weights[heaviest] > 1e-6 * weights.max()]
        return self._tried.points[heaviest], weights[heaviest] / weights[heaviest].sum()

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


def _made_defensive(mixture: Proposal, points: Array, weights: Array) -> Proposal:
    """Add one component as wide as the whole posterior, for whatever lies between the others."""
    offsets, count = points - weights @ points, effective_size(weights)
    trust = count / (count + 2 * points.shape[1])
    matrix = trust * (offsets.T * weights) @ offsets + (1 - trust) * mixture.main_scale_matrix
    return mixture.with_component(_DEFENSIVE_SHARE, weights @ points, matrix)
