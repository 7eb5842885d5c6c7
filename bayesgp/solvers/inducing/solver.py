"""Any smooth kernel, in linear time: the rows are independent, given f at m inducing points Z.

With k(Z, Z) = L Lᵀ and V = k(X, Z) L⁻ᵀ, that makes K = V Vᵀ + D. The diagonal D holds each site's
variance, plus the remainder of f's variance that V misses. This is FITC (Snelson and Ghahramani
2006). By R&W eq. A.9, K⁻¹ = D⁻¹ − D⁻¹V A⁻¹ VᵀD⁻¹, where A = I + VᵀD⁻¹V = M Mᵀ has only m rows.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.base.errors import Unsuitable
from bayesgp.kernels.evaluate import (
    cross_covariance,
    cross_pullback,
    prior_variance,
    pullback_program,
)
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime import lapack
from bayesgp.solvers.base import Approximation, squared_norms
from bayesgp.solvers.gaussian_draws import FEW_JOINT_ROWS, correlated_noise
from bayesgp.solvers.inducing.selection import select
from bayesgp.solvers.inverse_based import Instance, InverseBasedSolver
from bayesgp.solvers.paths import PriorPaths, suits_paths
from bayesgp.solvers.sites import FixedSites
from bayesgp.solvers.tolerance import MISLEADING, NEGLIGIBLE, Error

_LEAST_POINTS, _MOST_POINTS = 50, 3_000
#: How many points are needed is foreseen from how quickly this many explain f.
_TRIAL_POINTS = 300
#: There are enough points once the last adds a direction with this ratio of signal to noise.
_LEAST_SIGNAL_TO_NOISE = 1.0
#: k(Z, Z) has its diagonal raised by this share, so that it stays definite as θ moves.
_JITTER = 1e-11
_GROWTH_LIMITS, _SAFE_SHARE = (1.3, 2.5), 0.8
_BLOCK_ROWS = 1_000
#: So much of V may be kept between a value and its gradient. The rest is worked out again.
_KEPT_BYTES = 5 * 10**8
#: Larger prior draws treat the remainder as white, if it is under this share of the variance.
_WHITE_SHARE = 0.01


class _Summary(NamedTuple):
    """What one pass over the rows leaves, for one instance. Factors are as `lapack` stores them."""

    L: Array
    M: Array
    #: The diagonal of D.
    variances: Array
    #: M⁻¹VᵀD⁻¹Q, transposed.
    projected: Array
    #: The first blocks of V, if another pass is to follow.
    kept: list[Array]


class InducingSolver(InverseBasedSolver, Approximation):
    """It picks `points` of the rows, to suit the kernel at the value `theta`."""

    name = "inducing"
    needs_sizing = multiplies_cheaply = True

    def __init__(
        self,
        process: Process,
        X: Array,
        fixed: FixedSites,
        points: int = _LEAST_POINTS,
        theta: Sequence[float] | None = None,
    ) -> None:
        super().__init__(process, X, fixed, points=points, theta=theta)
        self._count = count = min(points, len(X))
        self.cost = 1e-9 * len(X) * count * (12 + count / 20)
        self.batch_size = 1
        self.kept_bytes = 16 * count**2 + 8 * len(X)
        self.task_bytes = 4 * self.kept_bytes + 48 * _BLOCK_ROWS * count
        self.task_bytes += min(8 * len(X) * count, _KEPT_BYTES)

    @property
    def approximation(self) -> Approximation:
        return self

    @cached_property
    def _points(self) -> Array:
        return select(self.kernel, np.array(self.settings["theta"]), self.X, self._count).points

    def prepare(self) -> object:
        return self.fixed_factors, self._points

    def _root(self, theta: Array, points: Array) -> Array:
        """L, which holds NaN if the kernel is not positive definite."""
        L = cross_covariance(self.kernel, theta[None], points, points)
        np.einsum("bii->bi", L)[:] *= 1 + _JITTER
        L[~lapack.cholesky(L)] = np.nan
        return L

    def _cross(self, theta: Array, X: Array, of: Quantity | None = None) -> Array:
        kernel = self.kernel if of is None else of.with_f
        return cross_covariance(kernel, theta[None], X, self._points)[0]

    def _summary(self, instance: Instance) -> _Summary:
        if self.name not in instance.latest:
            instance.latest[self.name] = self._summarise(instance)
        return instance.latest[self.name]

    def _summarise(self, instance: Instance) -> _Summary:
        theta, Q, L = instance.theta, instance.columns, self._root(instance.theta, self._points)
        [remainders], variances = prior_variance(self.kernel, theta[None], self.X), np.empty(len(Q))
        noise, kept = np.broadcast_to(instance.variances, len(Q)), []
        A, sums = np.eye(len(self._points))[None], np.zeros((Q.shape[1], len(self._points)))
        for rows in blocks(len(Q), _BLOCK_ROWS):
            V = _solved(L, self._cross(theta, self.X[rows]))
            variances[rows] = noise[rows] + np.maximum(remainders[rows] - squared_norms(V), 0)
            sums += (Q[rows].T / variances[rows]) @ V
            lapack.add_gram(A, V[None] / np.sqrt(variances[rows, None]))
            if instance.batch.keeps_work and 8 * rows.stop * self._count <= _KEPT_BYTES:
                kept.append(V)
        A[~lapack.cholesky(A)] = np.nan
        return _Summary(L, A, variances, _solved(A, sums), kept)

    def _blocks_of_v(self, instance: Instance) -> Iterator[tuple[slice, Array]]:
        """Each block of rows, with its part of V, which must not be overwritten."""
        summary = self._summary(instance)
        for rows, V in zip_longest(blocks(len(self.X), _BLOCK_ROWS), summary.kept):
            if V is None:
                V = _solved(summary.L, self._cross(instance.theta, self.X[rows]))
            yield rows, V

    def quadratic_forms(self, instances: Sequence[Instance]) -> Iterator[tuple[Array, float]]:
        for instance in instances:
            (_, [M], variances, projected, _), Q = self._summary(instance), instance.columns
            log_determinant = np.log(variances).sum() + 2 * np.log(M.diagonal()).sum()
            yield (Q.T / variances) @ Q - projected @ projected.T, log_determinant

    def _projected(self, instance: Instance, columns: Array) -> Array:
        """M⁻¹VᵀD⁻¹ columns, transposed."""
        summary = self._summary(instance)
        if columns is instance.columns:
            return summary.projected.copy()
        scaled = columns.T / summary.variances
        sums = (scaled[:, rows] @ V for rows, V in self._blocks_of_v(instance))
        return _solved(summary.M, reduce(np.add, sums))

    def inverse_times(self, instance: Instance, columns: Array) -> Array:
        summary = self._summary(instance)
        weights = _solved(summary.M, self._projected(instance, columns), transpose=True)
        explained = np.vstack([V @ weights.T for _, V in self._blocks_of_v(instance)])
        return (columns - explained) / summary.variances[:, None]

    def solve(self, instance: Instance, rows: Array, columns: Array) -> tuple[Array, Array]:
        summary, projected = self._summary(instance), self._projected(instance, columns)
        solved, diagonal = np.empty((len(rows), columns.shape[1])), np.empty(len(rows))
        for part in blocks(len(rows), _BLOCK_ROWS):
            own, d = rows[part], summary.variances[rows[part]]
            U = _solved(summary.M, _solved(summary.L, self._cross(instance.theta, self.X[own])))
            solved[part] = (columns[own] - U @ projected.T) / d[:, None]
            diagonal[part] = (1 - squared_norms(U) / d) / d
        return solved, diagonal

    def kernel_times(self, thetas: Array, vector: Array) -> Array:
        """That is k(X, Z) w, where k(Z, Z) w = k(Z, X) vector, less the small remainder.

        It is right to first order in the steps from the first θ, which saves a pass for each.
        """

        def crosses(thetas: Array) -> Iterator[tuple[slice, Array]]:
            for rows in blocks(len(self.X), _BLOCK_ROWS // len(thetas)):
                yield rows, cross_covariance(self.kernel, thetas, self.X[rows], self._points)

        def weights(theta: Array, sums: Array) -> Array:
            L = self._root(theta, self._points)
            return _solved(L, _solved(L, sums[None]), transpose=True)[0]

        sums = reduce(np.add, (vector[rows] @ cross for rows, [cross] in crosses(thetas[:1])))
        first, products = weights(thetas[0], sums), np.empty((len(thetas), len(self.X)))
        sums = np.zeros((len(thetas), len(first)))
        for rows, cross in crosses(thetas):
            sums += vector[rows] @ cross
            products[:, rows] = cross @ first
        changes = np.array(list(map(weights, thetas, sums))) - first
        return products + np.hstack([changes @ cross.T for _, [cross] in crosses(thetas[:1])])

    def pullback(self, instance: Instance, to_residuals: Array) -> tuple[Array, Array]:
        """Let G = (Σ ααᵀ − K⁻¹)/2, with α = K⁻¹s (R&W eq. 5.9). Its diagonal g goes to D.

        The rest goes to V Vᵀ. With T = 2 (G − diag g) V, that gives T L⁻¹ for k(X, Z), and
        −L⁻ᵀVᵀT L⁻¹/2 for k(Z, Z).
        """
        (L, M, variances, projected, _), Z = self._summary(instance), self._points
        theta, sources = instance.theta, instance.columns @ to_residuals
        beta = _solved(M, to_residuals.T @ projected, transpose=True)  # αᵀV
        inverse = _solved(M, _solved(M, np.eye(len(Z))), transpose=True)
        in_theta, g = np.zeros_like(theta), np.empty(len(self.X))
        by_sign = np.zeros((2, 1, len(Z), len(Z)))  # Vᵀ|g|V, over the rows where g < 0, and > 0
        for rows, V in self._blocks_of_v(instance):
            X, d = self.X[rows], variances[rows, None]
            alpha, solved = (sources[rows] - V @ beta.T) / d, V @ inverse / d
            g[rows] = (squared_norms(alpha) - (1 - np.vecdot(solved, V)) / d[:, 0]) / 2
            for total, own in zip(by_sign, (g[rows] < 0, g[rows] > 0), strict=True):
                lapack.add_gram(total, V[None, own] * np.sqrt(np.abs(g[rows][own, None])))
            in_cross = _solved(L, alpha @ beta - solved - 2 * g[rows, None] * V, transpose=True)
            in_theta += cross_pullback(self.kernel, theta, X, Z, in_cross)
            in_theta += pullback_program(self.kernel, True)(X, X, theta, g[rows])[0]
        upper = 2 * (by_sign[1, 0] - by_sign[0, 0])
        inner = beta.T @ beta + inverse - np.eye(len(Z)) - upper - np.triu(upper, 1).T  # VᵀT
        in_points = _solved(L, _solved(L, -inner / 2, transpose=True).T, transpose=True)
        np.einsum("ii->i", in_points)[:] *= 1 + _JITTER
        return in_theta + cross_pullback(self.kernel, theta, Z, Z, in_points), g

    def _project(self, instance: Instance, X: Array, of: Quantity) -> tuple[Array, Array]:
        """V at new rows, and U = V M⁻ᵀ. The posterior covariance is k(X, X) − V Vᵀ + U Uᵀ."""
        summary = self._summary(instance)
        V = _solved(summary.L, self._cross(instance.theta, X, of))
        return V, _solved(summary.M, V.copy())

    def predict(self, instances: Sequence[Instance], X: Array, of: Quantity) -> tuple[Array, Array]:
        means = np.empty((len(instances), len(X), instances[0].columns.shape[1]))
        variances = prior_variance(of.with_itself, np.array([i.theta for i in instances]), X)
        for k, instance in enumerate(instances):
            for rows in blocks(len(X), _BLOCK_ROWS):
                V, U = self._project(instance, X[rows], of)
                means[k, rows] = U @ self._summary(instance).projected.T
                variances[k, rows] += squared_norms(U) - squared_norms(V)
        return means, variances

    def draw_residual(
        self, instance: Instance, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        if suits_paths(self.process, len(X)):
            return self._residual_paths(instance, X, of, count, rng)
        V, U = self._project(instance, X, of)
        [covariance] = cross_covariance(of.with_itself, instance.theta[None], X, X)
        covariance -= V @ V.T
        covariance += U @ U.T
        return correlated_noise(covariance, count, rng, self.process.outputs.sizes_at(X))

    def _residual_paths(
        self, instance: Instance, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        """A path from the prior, whose values at the points give way to their posterior's."""
        prior = PriorPaths(of, instance.theta, self._points, X, count, rng)
        summary, normals = self._summary(instance), rng.standard_normal(prior.at_rows.shape)
        gaps = _solved(summary.M, normals, transpose=True) - _solved(summary.L, prior.at_rows)
        return prior.at_new + prior.covariance_times(_solved(summary.L, gaps, transpose=True))

    def draw_kernel(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        if len(X) <= FEW_JOINT_ROWS or self.settings["theta"] is None:
            return super().draw_kernel(theta, X, count, rng)
        L, [remainders] = (
            self._root(theta, self._points),
            prior_variance(self.kernel, theta[None], X),
        )
        limit, at_points = _WHITE_SHARE * remainders.max(), rng.standard_normal((count, L.shape[1]))
        draws = np.empty((count, len(X)))
        for rows in blocks(len(X), _BLOCK_ROWS):
            V = _solved(L, self._cross(theta, X[rows]))
            draws[:, rows] = at_points @ V.T
            remainders[rows] -= squared_norms(V)
        if not remainders.mean() <= limit:
            return super().draw_kernel(theta, X, count, rng)
        return draws + np.sqrt(np.maximum(remainders, 0)) * rng.standard_normal(draws.shape)

    def sized(self, thetas: Array, noise: Array) -> "InducingSolver":
        """For the most demanding θ: under too few points, a mode with fine detail would vanish."""
        needed = list(map(self._needed, thetas, noise))
        count, theta = max(*needed, self.settings["points"]), thetas[np.argmax(needed)]
        return self.with_settings(points=count, theta=theta.tolist())

    def _needed(self, theta: Array, noise: float) -> int:
        """The m-th direction holds about 1/m of the remainder, which falls as a power of m."""
        remainders = select(self.kernel, theta, self.X, _TRIAL_POINTS).remainders
        counts = np.arange(1, min(_MOST_POINTS, len(self.X)) + 1)
        foreseen = np.append(remainders, np.zeros(len(counts) - len(remainders)))
        if len(remainders) == _TRIAL_POINTS < len(counts):
            halving = remainders[-1] / remainders[_TRIAL_POINTS // 2]
            later = counts[_TRIAL_POINTS:] / _TRIAL_POINTS
            foreseen[_TRIAL_POINTS:] = remainders[-1] * later ** np.log2(max(halving, 1e-9))
        enough = counts[len(self.X) * foreseen / counts <= _LEAST_SIGNAL_TO_NOISE * noise]
        if not enough.size and len(self.X) > _MOST_POINTS:
            raise Unsuitable(
                f"f has too much detail above the noise for {_MOST_POINTS:,} inducing points"
            )
        return int(enough.min(initial=len(self.X)))

    def finer(self) -> "InducingSolver":
        return self.with_settings(points=2 * self._count)

    def refined(self, error: Error) -> "InducingSolver":
        if self._count >= min(_MOST_POINTS, len(self.X)):
            raise Unsuitable("it would need too many inducing points")
        # Errors fall about as 1/m. Points are costly, so the first aim is only not to mislead.
        aim = _SAFE_SHARE * np.array(MISLEADING) if error.misleads else NEGLIGIBLE
        growth = np.clip(np.divide(error, aim).max(), *_GROWTH_LIMITS)
        return self.with_settings(points=min(int(growth * self._count), _MOST_POINTS))

    def describe(self) -> str:
        return f"{self._count:,} inducing points"


def _solved(factor: Array, rows: Array, transpose: bool = False) -> Array:
    """Each row b becomes L⁻¹b, or L⁻ᵀb. `rows` is overwritten, unless it has to be copied."""
    rows = np.ascontiguousarray(rows)
    lapack.solve(factor, rows[None], transpose)
    return rows
