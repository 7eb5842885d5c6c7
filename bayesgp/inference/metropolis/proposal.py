"""The Metropolis proposal: Student-t components and the prior."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.modes import Mode, masses

#: A lengthscale that hardly matters has a long tail while the others stay put, and a Student-t
#: only goes far in all directions at once. So this share of draws is stretched along one axis.
_STRETCHED_SHARE = 0.2
_STRETCH = 3.5
_DF = 8
_EVENNESS = 0.75


class Sample(NamedTuple):
    """Proposals, each with its log prior and log posterior."""

    points: Array
    log_prior: Array
    log_posterior: Array

    def take(self, rows: Array) -> "Sample":
        return Sample(*(column[rows] for column in self))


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

    def log_density(self, points: Array, log_prior: Array) -> Array:
        size = points.shape[1]
        log_terms, squares = self._components(points)
        for k, (centre, scatter) in enumerate(zip(self.centres, self.scatters, strict=True)):
            saved = (1 - _STRETCH**-2) * (points - centre) ** 2 / np.diag(scatter)
            gains = (1 - saved / (_DF + squares[k, :, None])) ** (-(_DF + size) / 2) / _STRETCH
            log_terms[k] += np.log(1 - _STRETCHED_SHARE + _STRETCHED_SHARE * gains.mean(axis=1))
        fitted = logsumexp(log_terms, axis=0)
        share = self.prior_share
        return np.logaddexp(np.log1p(-share) + fitted, np.log(share) + log_prior)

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
