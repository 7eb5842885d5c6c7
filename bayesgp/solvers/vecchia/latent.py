"""Vecchia's approximation of f itself, for sites that are only approximations, and so can move.

The usual form approximates the covariance of f plus the sites' variances N, so each sweep of EP
would meet another prior. Here f has the fixed sparse precision BᵀB (Datta et al. 2016). Its
posterior has the precision A = BᵀB + N⁻¹, which is factorised exactly, and K⁻¹ = N⁻¹ − N⁻¹A⁻¹N⁻¹.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesgp.base.arrays import Array
from bayesgp.base.errors import Unsuitable
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.solvers.base import Solver
from bayesgp.solvers.inverse_based import Instance
from bayesgp.solvers.sites import FLOOR, FixedSites
from bayesgp.solvers.tolerance import Error
from bayesgp.solvers.vecchia.neighbours import clusters
from bayesgp.solvers.vecchia.solver import VecchiaSolver, patch_rows, row_of_b, sparse_rows
from bayesgp.solvers.vecchia.sparse_cholesky import Dissection, SparseCholesky

#: f gains white noise with this share of its variance. Equal rows would otherwise make B infinite.
_NUGGET = 1e-7
_MOST_ROWS, _MOST_FACTOR_BYTES = 200_000, 10**9


class _Layout(NamedTuple):
    """What depends only on the neighbours."""

    dissection: Dissection
    #: For each patch, where its pairs of rows are among A's entries.
    places: list[Array]


class _Prior(NamedTuple):
    """What depends on θ alone."""

    nugget: Array
    B: sparse.csr_array
    #: The entries of BᵀB, and the log of its determinant.
    precision: Array
    log_determinant: float


class LatentVecchiaSolver(VecchiaSolver):
    """Vecchia's approximation for f itself. Its neighbours have no noise, so fewer serve."""

    def __init__(
        self,
        process: Process,
        X: Array,
        fixed: FixedSites,
        neighbours: int = 12,
        predictors: int = 30,
        spacings: Sequence[float] | None = None,
    ) -> None:
        super().__init__(process, X, fixed, neighbours, predictors, spacings)
        if len(X) > _MOST_ROWS:
            raise Unsuitable(f"under a likelihood it takes at most {_MOST_ROWS:,} rows")
        self.batch_size, self._is_kept, self._held = 1, True, dict[bytes, _Prior]()
        if spacings is not None:  # the cost rests on the neighbours, and so on the metric
            dissection = self._layout.dissection
            if dissection.nbytes > _MOST_FACTOR_BYTES:
                raise Unsuitable("these inputs link too many rows for a sparse factorisation")
            self.cost += 4e-11 * dissection.operations + 3e-9 * dissection.nbytes
            self.kept_bytes = dissection.nbytes
            self.task_bytes += 3 * dissection.nbytes

    @cached_property
    def _layout(self) -> _Layout:
        pairs = [(patch.first, patch.second) for patch, _ in self._pieces()]
        first, second = map(np.concatenate, zip(*pairs, strict=True))
        links = sparse.csr_array((np.ones(len(first), bool), (first, second)), (len(self.X),) * 2)
        dissection = Dissection(links + links.T, self._metric.views(self.X)[0])
        return _Layout(dissection, [dissection.places_of(*pair) for pair in pairs])

    def refined(self, error: Error) -> VecchiaSolver:
        try:
            return super().refined(error)
        except Unsuitable:
            # Predictions start from f at the training rows, which more neighbours improve too.
            return super().refined(Error(np.inf, 0.0))

    def holding(self, thetas: Array) -> Solver:
        return self._sharing(_held={theta.tobytes(): self._prior(theta) for theta in thetas})

    def _nugget(self, theta: Array) -> Array:
        return _NUGGET / FLOOR * self.baseline.floor(theta[None])[0] * self.baseline.floor_shares

    def _prior(self, theta: Array) -> _Prior:
        if held := self._held.get(theta.tobytes()):
            return held
        (dissection, places), nugget, rows = self._layout, self._nugget(theta), []
        precision = np.zeros(len(dissection.first))
        for (patch, covariances), own in zip(self._pieces(), places, strict=True):
            rows.append(b := row_of_b(patch.regress(covariances(theta)[0], nugget)))
            precision[own] += patch.pair_totals(b, b)
        precision[dissection.first != dissection.second] /= 2  # those totals count both triangles
        entries = np.vstack(rows)
        B = sparse_rows(entries, np.vstack(self._members), len(self.X))
        return _Prior(nugget, B, precision, 2 * np.log(entries[:, -1]).sum())

    def _posterior(self, instance: Instance) -> tuple[_Prior, SparseCholesky]:
        if self.name not in instance.latest:
            prior, dissection = self._prior(instance.theta), self._layout.dissection
            values = prior.precision.copy()
            values[dissection.diagonal] += 1 / instance.variances
            instance.latest[self.name] = prior, SparseCholesky(dissection, values)
        return instance.latest[self.name]

    def _fitted(self, instance: Instance, columns: Array) -> Array:
        """A⁻¹N⁻¹ columns: the posterior mean of f, if each column held the sites' values."""
        _, factor = self._posterior(instance)
        return factor.unwhiten(factor.whiten(columns / instance.variances[:, None]))

    def quadratic_forms(self, instances: Sequence[Instance]) -> Iterator[tuple[Array, float]]:
        for instance in instances:
            (prior, factor), Q = self._posterior(instance), instance.columns
            # As a sum of squares, this does not cancel where the sites are precise.
            fitted = self._fitted(instance, Q)
            errors = np.vstack(
                [(Q - fitted) / np.sqrt(instance.variances)[:, None], prior.B @ fitted]
            )
            of_noise = len(Q) * np.log(instance.variances).mean()
            yield errors.T @ errors, factor.log_determinant - prior.log_determinant + of_noise

    def inverse_times(self, instance: Instance, columns: Array) -> Array:
        return (columns - self._fitted(instance, columns)) / instance.variances[:, None]

    def _inverse_diagonal(self, instance: Instance, covariances: Array) -> Array:
        noise = instance.variances
        return (1 - covariances[self._layout.dissection.diagonal] / noise) / noise

    def solve(self, instance: Instance, rows: Array, columns: Array) -> tuple[Array, Array]:
        diagonal = self._inverse_diagonal(instance, self._posterior(instance)[1].selected_inverse())
        return self.inverse_times(instance, columns)[rows], diagonal[rows]

    def pullback(self, instance: Instance, to_residuals: Array) -> tuple[Array, Array]:
        """By Fisher's identity, that of the prior's log density, averaged over f's posterior."""
        (prior, factor), (dissection, places) = self._posterior(instance), self._layout
        theta, sources = instance.theta, instance.columns @ to_residuals
        covariances, fitted = factor.selected_inverse(), self._fitted(instance, sources)
        squares = covariances + np.vecdot(fitted[dissection.first], fitted[dissection.second])
        in_theta, in_log_nugget = np.zeros_like(theta), 0.0
        nuggets = np.broadcast_to(prior.nugget, len(self.X))
        for (patch, at), own in zip(self._pieces(), places, strict=True):
            b = row_of_b(patch.regress(values := at(theta)[0], prior.nugget))
            products = patch.times(squares[own], b)
            moments = np.vecdot(products, b), np.ascontiguousarray(products[:, :-1])
            of_kernel, of_noise = self._pull_back(patch, theta, values, prior.nugget, b, *moments)
            rows = patch.first[patch.first == patch.second]
            in_theta, in_log_nugget = in_theta + of_kernel, in_log_nugget + of_noise @ nuggets[rows]
        alpha = (sources - fitted) / instance.variances[:, None]
        in_variances = (np.vecdot(alpha, alpha) - self._inverse_diagonal(instance, covariances)) / 2
        in_floor = in_log_nugget / self.baseline.floor(theta[None]).item()
        return in_theta + self.baseline.floor_pullback(theta, in_floor), in_variances

    def _regressions(
        self, thetas: Array, X: Array, of: Quantity
    ) -> Iterator[tuple[sparse.csr_array, Array]]:
        """For each θ: the new rows' weights on f at the training rows, and what those leave."""
        around = self._neighbours.around(X, self._predictors)
        noise = [self._noise_with(self._nugget(theta), 0.0) for theta in thetas]
        weights, variances = np.empty((len(thetas), *around.shape)), np.empty((len(thetas), len(X)))
        for rows in clusters(self._metric, X, patch_rows(self._predictors)):
            members = np.column_stack([around[rows], len(self.X) + rows])
            for k, local in enumerate(self._regress_new(thetas, X, of, members, noise)):
                weights[k, rows], variances[k, rows] = local
        return zip(
            (sparse_rows(own, around, len(self.X)) for own in weights), variances, strict=True
        )

    def predict(self, instances: Sequence[Instance], X: Array, of: Quantity) -> tuple[Array, Array]:
        means, variances = [], []
        regressions = self._regressions(np.array([each.theta for each in instances]), X, of)
        for instance, (weights, unexplained) in zip(instances, regressions, strict=True):
            means.append(weights @ self._fitted(instance, instance.columns))
            of_neighbours = self._posterior(instance)[1].squared_lengths(weights.T.tocsr())
            variances.append(unexplained + of_neighbours)
        return np.array(means), np.array(variances)

    def draw_residual(
        self, instance: Instance, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        """What f's variance at the training rows passes on, plus what is left once f is known."""
        prior, factor = self._posterior(instance)
        [(weights, _)] = self._regressions(instance.batch.thetas, X, of)
        passed_on = weights @ factor.unwhiten(rng.standard_normal((len(self.X), count)))
        return passed_on.T + self._draw_in_turn(instance.theta, prior.nugget, X, of, count, rng)
