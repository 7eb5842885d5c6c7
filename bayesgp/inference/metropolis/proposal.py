"""The Metropolis proposal: a mixture of multivariate Student-t components and the prior."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from bayesgp.base.arrays import Array, blocks
from bayesgp.inference.density import Density
from bayesgp.inference.metropolis.comb_map import CombMap
from bayesgp.inference.modes import Mode, masses

#: A lengthscale that hardly matters has a long tail while the others stay put, and a Student-t
#: only goes far in all directions at once. So this share of draws is stretched along one axis.
_STRETCHED_SHARE = 0.2
_STRETCH_FACTOR = 3.5
_STUDENT_DF = 8
_SHARE_EXPONENT = 0.75
_HELD_OFFSETS = 2**18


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

    A component that has a comb map is that Student-t before one of its axes is bent onto a comb.
    Along that axis it stays standard, and independent of the others.
    """

    shares: Array
    centres: Array
    scale_matrices: Array
    comb_maps: tuple[CombMap | None, ...]

    @property
    def prior_share(self) -> float:
        """This is the share of draws that come from the prior.

        They bound the importance weights, and find modes and tails that the components miss. With
        more than a few parameters they hardly ever land anywhere likely, so there are fewer.
        """
        return 0.15 if self.centres.shape[1] <= 5 else 0.05

    @classmethod
    def around(cls, modes: list[Mode]) -> "Proposal":
        """Build a proposal with a component for the Gaussian at each mode, and for each comb."""
        comb_maps = [(k, None) for k in range(len(modes))] + [
            (k, CombMap.onto(comb, _STUDENT_DF))
            for k, mode in enumerate(modes)
            for comb in mode.combs
        ]
        sources = [k for k, _ in comb_maps]
        centres = np.array([mode.point for mode in modes])[sources]
        scale_matrices = np.array([_definite(mode.root @ mode.root.T) for mode in modes])[sources]
        proposal = cls(
            masses(modes)[sources], centres, scale_matrices, tuple(w for _, w in comb_maps)
        )
        return _standard_along_combs(proposal).evened()

    @property
    def main_scale_matrix(self) -> Array:
        """This is the scale matrix of the largest component that has no comb map."""
        return self.scale_matrices[np.argmax(self.shares * [not bend for bend in self.comb_maps])]

    @property
    def average_scale_matrix(self) -> Array:
        """This is the average over the components that have no comb map, by their shares."""
        plain = self.shares * [not bend for bend in self.comb_maps]
        return np.average(self.scale_matrices, axis=0, weights=plain)

    def evened(self) -> "Proposal":
        """Return this proposal with its shares moved towards being equal.

        Too few proposals in a region make a chain stick, but too many only cost a few rejections.
        """
        shares = self.shares**_SHARE_EXPONENT + 0.02 / len(self.shares)
        return replace(self, shares=shares / shares.sum())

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
        for k, bend in enumerate(self.comb_maps):
            if bend:
                points[source == k, bend.axis] = bend.forward(points[source == k, bend.axis])
        from_prior = rng.random(count) < self.prior_share
        values = density.draw_prior(count, rng)[from_prior]
        # A draw that rounds onto a boundary has no finite image, and no posterior mass either.
        points[from_prior] = np.nan_to_num(density.unconstrain(values), posinf=1e3, neginf=-1e3)
        return points

    def log_density(self, points: Array, log_prior: Array) -> Array:
        """Return log q at `points`, of shape (count, size), given their log priors, (count,)."""
        parts = blocks(len(points), _HELD_OFFSETS // self.centres.size)
        fitted = np.concatenate([self._log_mixture(points[part]) for part in parts])
        share = self.prior_share
        return np.logaddexp(np.log1p(-share) + fitted, np.log(share) + log_prior)

    def _log_mixture(self, points: Array) -> Array:
        size = points.shape[1]
        log_terms, squares, offsets = self._components(points)
        for k, scale_matrix in enumerate(self.scale_matrices):
            saved = (1 - _STRETCH_FACTOR**-2) * offsets[k] ** 2 / np.diag(scale_matrix)
            gains = (1 - saved / (_STUDENT_DF + squares[k, :, None])) ** (
                -(_STUDENT_DF + size) / 2
            ) / _STRETCH_FACTOR
            log_terms[k] += np.log(1 - _STRETCHED_SHARE + _STRETCHED_SHARE * gains.mean(axis=1))
        return np.logaddexp.reduce(log_terms)

    def _components(self, points: Array) -> tuple[Array, Array, Array]:
        """Return log(share × density) and the squared Mahalanobis distance, as (components, count).

        Also return the points' offsets from each centre, with any comb map undone.
        """
        size, offsets = points.shape[1], points - self.centres[:, None]
        log_slopes = np.zeros(offsets.shape[:2])
        for k, bend in enumerate(self.comb_maps):
            if bend:
                offsets[k, :, bend.axis], log_slopes[k] = bend.backward(points[:, bend.axis])
        roots = np.linalg.cholesky(self.scale_matrices)
        whitened = offsets @ np.linalg.inv(roots).mT
        squares = np.vecdot(whitened, whitened)
        constant = (
            gammaln((_STUDENT_DF + size) / 2)
            - gammaln(_STUDENT_DF / 2)
            - size / 2 * np.log(_STUDENT_DF * np.pi)
        )
        heights = constant + np.log(self.shares) - np.log(np.einsum("kii->ki", roots)).sum(axis=1)
        falls = (_STUDENT_DF + size) / 2 * np.log1p(squares / _STUDENT_DF)
        return heights[:, None] + log_slopes - falls, squares, offsets

    def with_component(self, share: float, centre: Array, scale_matrix: Array) -> "Proposal":
        """Add a component, which takes its share from all the others alike."""
        return Proposal(
            np.append((1 - share) * self.shares, share),
            np.vstack([self.centres, centre]),
            np.concatenate([self.scale_matrices, [_definite(scale_matrix)]]),
            (*self.comb_maps, None),
        )

    def fitted_to(self, points: Array, weights: Array) -> "Proposal":
        """Fit the components by EM to `points`, of shape (count, size), with normalised `weights`.

        Each component is shrunk towards where it was, the more so the fewer points it explains.
        """
        size, fit = points.shape[1], self
        for _ in range(6):
            log_terms, squares, _ = fit._components(points)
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
            # A matrix has far more entries to learn than a centre has.
            trust = (evidence / (evidence + 2 * size**2))[:, None, None]
            scale_matrices = trust * scale_matrices + (1 - trust) * self.scale_matrices
            fit = Proposal(shares / shares.sum(), centres, scale_matrices, self.comb_maps)
            fit = _standard_along_combs(fit)
        return fit


def _definite(matrix: Array) -> Array:
    """Beside a wall of the support, a component can be so thin that rounding leaves it singular."""
    return matrix + 1e-10 * np.diag(np.diag(matrix))


def _standard_along_combs(proposal: Proposal) -> Proposal:
    centres, matrices = proposal.centres.copy(), proposal.scale_matrices.copy()
    for k, bend in enumerate(proposal.comb_maps):
        if bend:
            centres[k, bend.axis] = matrices[k, bend.axis] = matrices[k, :, bend.axis] = 0
            matrices[k, bend.axis, bend.axis] = 1
    return replace(proposal, centres=centres, scale_matrices=matrices)
