"""The posterior of f at one θ from exact draws of it, for a fit in which EP's error matters.

A likelihood sees f only at its own rows. Given f there, f anywhere else is Gaussian, with a mean
that is linear in those values. So one factorisation serves all the draws.
"""

from functools import cached_property

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.inference.exact_draws import draws_by_chains
from bayesgp.kernels.evaluate import average_covariance, cross_covariance
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.planning.ep_gaussian import EPGaussian, Patch
from bayesgp.process.quantity import Quantity
from bayesgp.solvers.base import PosteriorOfF, squared_norms
from bayesgp.solvers.gaussian_draws import pivoted_root
from bayesgp.solvers.sites import Sites

#: A draw is observed with an error of this share of f's variance, which keeps the algebra stable.
_NUGGET = 2e-4
_HELD_ENTRIES = 2**21


class Corrected(PosteriorOfF):
    """A mixture of Gaussians, one for each of `count` exact draws. The solver must be exact."""

    def __init__(
        self, marginal: MarginalLikelihood, theta: Array, count: int, rng: np.random.Generator
    ) -> None:
        self._solver, ep = marginal.solver, EPGaussian(marginal, theta)
        self._sites = self._solver.baseline
        rows, self.batch = ep.likelihood.rows, ep.conditional.batch
        patch, self.log_likelihood = Patch(ep, np.arange(len(rows))), ep.conditional.log_likelihood
        root = pivoted_root(patch.covariance)
        with np.errstate(all="ignore"):  # a path that hits a wall overflows, and is rejected
            offsets = draws_by_chains(patch.log_factors, root, count, rng) @ root.T
        nugget = _NUGGET * patch.sd**2
        f = rng.normal(patch.mean + offsets, np.sqrt(nugget))

        # Each of those rows' sites is joined by a far sharper one, at the draws' mean.
        values, variances = np.copy(self.batch.sites.values), np.copy(self.batch.variances)
        pull = variances[0, rows] / (variances[0, rows] + nugget)
        values[0, rows] += pull * (f.mean(axis=0) - values[0, rows])
        variances[0, rows] = pull * nugget
        self._pinned = self._solver.condition(theta[None], Sites(values, variances))
        moves = np.zeros((len(f), values.shape[1]))
        moves[:, rows] = pull * (f - f.mean(axis=0))
        #: Each draw moves the mean at x by its row of these, times the covariance of x with X.
        self._moves = self._pinned.precision_times(moves)

    @property
    def nbytes(self) -> int:
        return self._pinned.nbytes + 2 * self._moves.nbytes

    @cached_property
    def _spread(self) -> Array:
        """No more rows than X has, whose outer products add up to the moves' covariance."""
        return np.linalg.qr(self._moves / np.sqrt(len(self._moves)), mode="r")

    @cached_property
    def _of_features(self) -> Array:
        """The prior covariance of the linear part's weights with f at X."""
        return (self._sites.design * self._pinned.scales**2).T

    def _with_rows(self, X: Array, of: Quantity) -> Array:
        """The prior covariance of a quantity at X with f at the training rows."""
        kernel, rows = self._sites.covariance_with(of), self._sites.rows
        [of_kernel] = cross_covariance(kernel, self.batch.thetas, X, rows)
        return of_kernel + of.design(X) @ self._of_features

    def _variance_of_means(self, X: Array, of: Quantity, less: Array | float = 0.0) -> Array:
        parts = blocks(len(X), _HELD_ENTRIES // len(self._sites.rows))
        covariances = (self._with_rows(X[part], of) - less for part in parts)
        return np.concatenate([squared_norms(each @ self._spread.T) for each in covariances])

    def moments(self, X: Array, of: Quantity | None = None) -> tuple[Array, Array]:
        mean, variance = self._pinned.moments(X, of)
        return mean, variance + self._variance_of_means(X, of or self._solver.f)

    def mixture(self, X: Array, of: Quantity, strata: int) -> Array:
        """Each stratum holds the draws of neighbouring ranks at its row."""
        found = np.tile(self._pinned.moments(X, of), (2, strata, 1))
        for part in blocks(len(X), _HELD_ENTRIES // max(self._moves.shape)):
            moves = np.sort(self._with_rows(X[part], of) @ self._moves.T, axis=1)
            by_stratum = moves.reshape(len(moves), strata, -1).T
            found[:2, :, part] += by_stratum.mean(axis=0), by_stratum.var(axis=0)
            # A wide stratum's Gaussian reaches past where the data stop f, and exp magnifies that.
            scaled = np.exp(moves - moves[:, -1:])
            log_variance = np.log1p(scaled.var(axis=1) / scaled.mean(axis=1) ** 2)
            found[2, :, part] += moves[:, -1] + np.log(scaled.mean(axis=1)) - log_variance / 2
            found[3, :, part] += log_variance
        return found

    def centred_moments(
        self, X: Array, anchors: Array, of: Quantity, settings: int
    ) -> tuple[Array, Array]:
        mean, variance = self._pinned.centred_moments(X, anchors, of, settings)
        kernel, rows = self._sites.covariance_with(of), self._sites.rows
        level = average_covariance(kernel, self.batch.thetas, anchors, rows)
        level += of.design(anchors).mean(axis=0) @ self._of_features
        return mean, variance + self._variance_of_means(X, of, less=level)

    def draw(
        self, X: Array, count: int, rng: np.random.Generator, of: Quantity | None = None
    ) -> Array:
        f, of = self._pinned.draw(X, count, rng, of), of or self._solver.f
        moves = self._moves[np.resize(rng.permutation(len(self._moves)), count)]
        for part in blocks(len(X), _HELD_ENTRIES // len(self._sites.rows)):
            f[:, part] += moves @ self._with_rows(X[part], of).T
        return f

    def weights(self) -> tuple[Array, Array]:
        mean, root = self._pinned.weights()
        return mean, np.dstack([root, (self._of_features @ self._spread.T)[None]])

    def dual_form(self) -> tuple[Array, Array]:
        of_rows, whitener = self._pinned.dual_form()
        return np.dstack([of_rows, self._spread.T[None, : of_rows.shape[1]]]), whitener
