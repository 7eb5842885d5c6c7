"""The Metropolis proposal: a mixture of multivariate Student-t components and the prior."""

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
_STRETCH_FACTOR = 3.5
_STUDENT_DF = 8
_SHARE_EXPONENT = 0.75


class Sample(NamedTuple):
    """Points of shape (count, size), with their log priors and log posteriors, each (count,)."""

    points: Array
    log_prior: Array
    log_posterior: Array

    def take(self, rows: Array) -> "Sample":
        """Return the sample of the points at the positions `rows`."""
        return Sample(*(column[rows] for column in self))


@dataclass(frozen=True)
class Proposal:
    """The density q = (1 − s) Σ_k shares[k] t_k + s · prior, where s is `prior_share`.

    t_k is a Student-t with location centres[k] and scale matrix scale_matrices[k], except that a
    share of its draws is stretched along one axis, chosen at random. The fields have the shapes
    (components,), (components, size) and (components, size, size).
    """

    shares: Array
    centres: Array
    scale_matrices: Array

    @property
    def prior_share(self) -> float:
        """This is the share of draws that come from the prior.

        They bound the importance weights, and find modes and tails that the components miss. With
        more than a few parameters they hardly ever land anywhere likely, so there are fewer.
        """
        return 0.15 if self.centres.shape[1] <= 5 else 0.05

    @classmethod
    def around(cls, modes: list[Mode]) -> "Proposal":
        """Build a proposal with a component for the Gaussian approximation at each mode."""
        shares = masses(modes)
        scale_matrices = np.array([mode.root @ mode.root.T for mode in modes])
        return cls(shares, np.array([mode.point for mode in modes]), scale_matrices).evened()

    def evened(self) -> "Proposal":
        """Return this proposal with its shares moved towards being equal.

        Too few proposals in a region make a chain stick, but too many only cost a few rejections.
        """
        shares = self.shares**_SHARE_EXPONENT + 0.02 / len(self.shares)
        return Proposal(shares / shares.sum(), self.centres, self.scale_matrices)

    def draw(self, density: Density, count: int, rng: np.random.Generator) -> Array:
        """Draw points from q, as an array of shape (count, size)."""
        source = rng.choice(len(self.shares), size=count, p=self.shares)
        points = rng.standard_normal((count, density.size))
        points /= np.sqrt(rng.chisquare(_STUDENT_DF, size=(count, 1)) / _STUDENT_DF)
        for k, root in enumerate(np.linalg.cholesky(self.scale_matrices)):
            points[source == k] = points[source == k] @ root.T
        # The other parameters follow the stretched one by their regression on it.
        axis = rng.integers(density.size, size=count)
        coefficients = (
            self.scale_matrices[source, axis] / self.scale_matrices[source, axis, axis][:, None]
        )
        extra = (_STRETCH_FACTOR - 1) * (rng.random(count) < _STRETCHED_SHARE)
        points += (
            self.centres[source] + (extra * points[np.arange(count), axis])[:, None] * coefficients
        )
        from_prior = rng.random(count) < self.prior_share
        values = density.draw_prior(count, rng)[from_prior]
        # A draw that rounds onto a boundary has no finite image, and no posterior mass either.
        points[from_prior] = np.nan_to_num(density.unconstrain(values), posinf=1e3, neginf=-1e3)
        return points

    def log_density(self, points: Array, log_prior: Array) -> Array:
        """Return log q at `points`, of shape (count, size), given their log priors, (count,)."""
        size = points.shape[1]
        log_terms, squares = self._components(points)
        for k, (centre, scale_matrix) in enumerate(
            zip(self.centres, self.scale_matrices, strict=True)
        ):
            saved = (1 - _STRETCH_FACTOR**-2) * (points - centre) ** 2 / np.diag(scale_matrix)
            gains = (1 - saved / (_STUDENT_DF + squares[k, :, None])) ** (
                -(_STUDENT_DF + size) / 2
            ) / _STRETCH_FACTOR
            log_terms[k] += np.log(1 - _STRETCHED_SHARE + _STRETCHED_SHARE * gains.mean(axis=1))
        fitted = logsumexp(log_terms, axis=0)
        share = self.prior_share
        return np.logaddexp(np.log1p(-share) + fitted, np.log(share) + log_prior)

    def _components(self, points: Array) -> tuple[Array, Array]:
        """Return log(share × density) and the squared Mahalanobis distance: (components, count)."""
        size = points.shape[1]
        roots = np.linalg.cholesky(self.scale_matrices)
        whitened = (points - self.centres[:, None]) @ np.linalg.inv(roots).mT
        squares = np.vecdot(whitened, whitened)
        constant = (
            gammaln((_STUDENT_DF + size) / 2)
            - gammaln(_STUDENT_DF / 2)
            - size / 2 * np.log(_STUDENT_DF * np.pi)
        )
        heights = constant + np.log(self.shares) - np.log(np.einsum("kii->ki", roots)).sum(axis=1)
        return heights[:, None] - (_STUDENT_DF + size) / 2 * np.log1p(
            squares / _STUDENT_DF
        ), squares

    def with_component_at(self, point: Array) -> "Proposal":
        """Add a component centred on `point`, with the scale matrix of the likeliest one there."""
        nearest = self._components(point[None])[0].argmax()
        return Proposal(
            np.append(0.9 * self.shares, 0.1),
            np.vstack([self.centres, point]),
            np.concatenate([self.scale_matrices, self.scale_matrices[[nearest]]]),
        )

    def fitted_to(self, points: Array, weights: Array) -> "Proposal":
        """Fit the components by EM to `points`, of shape (count, size), with normalised `weights`.

        Each component is shrunk towards where it was, the more so the fewer points it explains.
        """
        size, fit = points.shape[1], self
        for _ in range(6):
            log_terms, squares = fit._components(points)
            responsibilities = weights * np.exp(log_terms - logsumexp(log_terms, axis=0)) + 1e-100
            shares = responsibilities.sum(axis=1)
            responsibilities /= shares[:, None]
            evidence = np.minimum(1 / (responsibilities**2).sum(axis=1), shares * len(points))
            trust = (evidence / (evidence + 2 * size + 4))[:, None]
            scaled_weights = responsibilities * (_STUDENT_DF + size) / (_STUDENT_DF + squares)
            centres = (
                trust * (scaled_weights @ points) / scaled_weights.sum(axis=1)[:, None]
                + (1 - trust) * self.centres
            )
            offsets = points - centres[:, None]
            scale_matrices = (offsets * scaled_weights[..., None]).mT @ offsets
            scale_matrices = (
                trust[..., None] * scale_matrices + (1 - trust[..., None]) * self.scale_matrices
            )
            fit = Proposal(shares / shares.sum(), centres, scale_matrices)
        return fit
