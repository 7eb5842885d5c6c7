"""The Metropolis proposal: Student-t components and the prior, fitted by importance sampling."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from bayesgp.common import Array
from bayesgp.inference.density import Density
from bayesgp.inference.modes import Mode, masses
from bayesgp.inference.result import effective_size, normalised
from bayesgp.inference.shoulders import find_shoulders
from bayesgp.workers import Workers

#: A lengthscale that hardly matters has a long tail while the others stay put, and a Student-t
#: only goes far in all directions at once. So this share of draws is stretched along one axis.
_STRETCHED_SHARE = 0.2
_STRETCH = 3.5
_DF = 8
_EVENNESS = 0.75
_MOST_ADDED = 12
_MOST_FITTED_POINTS = 6_000


class Sample(NamedTuple):
    """Proposals, each with its log prior and log posterior."""

    points: Array
    log_prior: Array
    log_posterior: Array


@dataclass(frozen=True)
class Proposal:
    shares: Array
    centres: Array
    scatters: Array

    @property
    def prior_share(self) -> float:
        """Draws from the prior bound the weights, and reach modes and tails that the rest misses.

        With more than a few parameters they hardly ever land anywhere likely, so there are fewer.
        """
        return 0.15 if self.centres.shape[1] <= 5 else 0.05

    @classmethod
    def around(cls, modes: list[Mode]) -> "Proposal":
        shares = masses(modes)
        scatters = np.array([mode.root @ mode.root.T for mode in modes])
        return cls(shares, np.array([mode.point for mode in modes]), scatters).evened()

    def evened(self) -> "Proposal":
        """Too few proposals make a chain stick, but too many only cost a few rejections."""
        shares = self.shares**_EVENNESS + 0.02 / len(self.shares)
        return Proposal(shares / shares.sum(), self.centres, self.scatters)

    def draw(self, density: Density, count: int, rng: np.random.Generator) -> Array:
        source = rng.choice(len(self.shares), size=count, p=self.shares)
        points = rng.standard_normal((count, density.size))
        points /= np.sqrt(rng.chisquare(_DF, size=(count, 1)) / _DF)
        for k, root in enumerate(np.linalg.cholesky(self.scatters)):
            points[source == k] = points[source == k] @ root.T
        # The other parameters follow the stretched one by their regression on it.
        axis = rng.integers(density.size, size=count)
        slopes = self.scatters[source, axis] / self.scatters[source, axis, axis][:, None]
        extra = (_STRETCH - 1) * (rng.random(count) < _STRETCHED_SHARE)
        points += self.centres[source] + (extra * points[np.arange(count), axis])[:, None] * slopes
        from_prior = rng.random(count) < self.prior_share
        values = density.draw_prior(count, rng)[from_prior]
        # A draw that rounds onto a boundary has no finite image, and no posterior mass either.
        points[from_prior] = np.nan_to_num(density.unconstrain(values), posinf=1e3, neginf=-1e3)
        return points

    def log_density(self, sample: Sample) -> Array:
        size = sample.points.shape[1]
        log_terms, squares = self._components(sample.points)
        for k, (centre, scatter) in enumerate(zip(self.centres, self.scatters, strict=True)):
            saved = (1 - _STRETCH**-2) * (sample.points - centre) ** 2 / np.diag(scatter)
            gains = (1 - saved / (_DF + squares[k, :, None])) ** (-(_DF + size) / 2) / _STRETCH
            log_terms[k] += np.log(1 - _STRETCHED_SHARE + _STRETCHED_SHARE * gains.mean(axis=1))
        fitted = logsumexp(log_terms, axis=0)
        share = self.prior_share
        return np.logaddexp(np.log1p(-share) + fitted, np.log(share) + sample.log_prior)

    def _components(self, points: Array) -> tuple[Array, Array]:
        """log(share × density) and the squared distance, for each component and point."""
        size = points.shape[1]
        roots = np.linalg.cholesky(self.scatters)
        whitened = (points - self.centres[:, None]) @ np.linalg.inv(roots).mT
        squares = np.vecdot(whitened, whitened)
        constant = gammaln((_DF + size) / 2) - gammaln(_DF / 2) - size / 2 * np.log(_DF * np.pi)
        heights = constant + np.log(self.shares) - np.log(np.einsum("kii->ki", roots)).sum(axis=1)
        return heights[:, None] - (_DF + size) / 2 * np.log1p(squares / _DF), squares

    def with_component_at(self, point: Array) -> "Proposal":
        nearest = self._components(point[None])[0].argmax()
        return Proposal(
            np.append(0.9 * self.shares, 0.1),
            np.vstack([self.centres, point]),
            np.concatenate([self.scatters, self.scatters[[nearest]]]),
        )

    def fitted_to(self, points: Array, weights: Array) -> "Proposal":
        """Weighted EM for Student-t mixtures, with each component shrunk towards where it was."""
        size, fit = points.shape[1], self
        for _ in range(6):
            log_terms, squares = fit._components(points)
            owned = weights * np.exp(log_terms - logsumexp(log_terms, axis=0)) + 1e-100
            shares = owned.sum(axis=1)
            owned /= shares[:, None]
            evidence = np.minimum(1 / (owned**2).sum(axis=1), shares * len(points))
            trust = (evidence / (evidence + 2 * size + 4))[:, None]
            pull = owned * (_DF + size) / (_DF + squares)
            centres = (
                trust * (pull @ points) / pull.sum(axis=1)[:, None] + (1 - trust) * self.centres
            )
            offsets = points - centres[:, None]
            scatters = (offsets * pull[..., None]).mT @ offsets
            scatters = trust[..., None] * scatters + (1 - trust[..., None]) * self.scatters
            fit = Proposal(shares / shares.sum(), centres, scatters)
        return fit


class Adapter:
    """Improves a proposal from all the points tried so far.

    Each point is weighted as a draw from the mixture of all the proposals used (Cornuet et al.'s
    adaptive multiple importance sampling), so no evaluation is wasted.
    """

    def __init__(self, density: Density, modes: list[Mode], workers: Workers) -> None:
        self._density, self._workers = density, workers
        self.proposal = Proposal.around(modes + find_shoulders(density, modes, workers))
        self._added = 0
        self.evaluations = 0
        #: How many Metropolis steps an independent draw is expected to take.
        self.steps_per_draw = np.inf
        self._used: list[tuple[int, Proposal]] = []
        self._tried = Sample(np.empty((0, density.size)), np.empty(0), np.empty(0))
        self._log_coverage = np.empty(0)

    def propose(self, count: int, rng: np.random.Generator, title: str) -> tuple[Sample, Array]:
        """Independent draws from the current proposal, and their log importance weights."""
        points = self.proposal.draw(self._density, count, rng)
        sample = Sample(points, *self._density.evaluate(points, self._workers, title))
        self.evaluations += count
        self._used.append((count, self.proposal))
        before = np.logaddexp(
            self._log_coverage, np.log(count) + self.proposal.log_density(self._tried)
        )
        added = logsumexp([np.log(n) + q.log_density(sample) for n, q in self._used], axis=0)
        self._log_coverage = np.concatenate([before, added])
        self._tried = Sample(*map(np.concatenate, zip(self._tried, sample, strict=True)))
        return sample, sample.log_posterior - self.proposal.log_density(sample)

    @property
    def weights(self) -> Array:
        return normalised(self._tried.log_posterior - self._log_coverage)

    def resample(self, count: int, rng: np.random.Generator) -> Sample:
        """Points that are close to being draws from the posterior."""
        chosen = rng.choice(len(self._log_coverage), size=count, p=self.weights)
        return Sample(*(column[chosen] for column in self._tried))

    def refit(self, new_components: int) -> None:
        """Refit, adding components where the proposal is thinnest while the points allow it."""
        weights = self.weights
        # Truncation stops one lucky point from drawing a whole component onto itself.
        weights = np.minimum(weights, np.sqrt(len(weights)) * weights.mean())
        heaviest = np.argsort(-weights)[:_MOST_FITTED_POINTS]
        heaviest = heaviest[weights[heaviest] > 1e-6 * weights.max()]
        sample = Sample(*(column[heaviest] for column in self._tried))
        weights = weights[heaviest] / weights[heaviest].sum()

        affordable = min(effective_size(weights) / (12 * self._density.size), _MOST_ADDED)
        proposal = self.proposal.fitted_to(sample.points, weights)
        for _ in range(new_components):
            if self._added + 1 > affordable:
                break
            shortfall = np.log(weights) + sample.log_posterior - proposal.log_density(sample)
            self._added += 1
            grown = proposal.with_component_at(sample.points[shortfall.argmax()])
            proposal = grown.fitted_to(sample.points, weights)
        # The old proposal is judged on fresh points, the new one on those that it was fitted to.
        pessimistic = self._autocorrelation_time()
        self.proposal = proposal.evened()
        self.steps_per_draw = np.sqrt(pessimistic * self._autocorrelation_time())

    def _autocorrelation_time(self) -> float:
        """That of a chain with the current proposal, estimated from the points tried.

        A state that is left with probability a is held for a geometric time, which gives
        E[2/a − 1]; and a = E[min(1, w'/w)] over proposals, with w the importance weight.
        """
        log_proposal = self.proposal.log_density(self._tried)
        order = np.argsort(self._tried.log_posterior - log_proposal)
        posterior = self.weights[order]
        proposed = np.exp(log_proposal - self._log_coverage)[order]
        # Moves to a larger weight are all accepted; those to a smaller one, in proportion.
        upwards = np.cumsum(proposed[::-1])[::-1]
        held = posterior > 1e-12
        downwards = (np.cumsum(posterior) - posterior)[held] * proposed[held] / posterior[held]
        return float(posterior[held] @ (2 / np.maximum(upwards[held] + downwards, 1e-12) - 1))
