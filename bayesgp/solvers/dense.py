"""The exact GP, by one Cholesky factorisation (R&W algorithm 2.1, and 2.7 for the mean)."""

from functools import cached_property

import numpy as np
import psutil

from bayesgp.base.arrays import Array, blocks
from bayesgp.base.errors import Unsuitable
from bayesgp.data.schema import Data
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime import lapack
from bayesgp.solvers.base import (
    BATCH_ENTRIES,
    Conditional,
    Regression,
    Solver,
    batch_size,
    finite_or_impossible,
    squared_norms,
    weight_scales,
)
from bayesgp.solvers.covariance import Gram, cross_covariance, gram, prior_variance
from bayesgp.solvers.gaussian_draws import correlated_noise, distinct_rows, refuse_too_many

MOST_ROWS = 20_000


class DenseSolver(Solver):
    """Any kernel; n³ time and n² memory."""

    name = "dense"

    def __init__(self, process: Process, data: Data) -> None:
        super().__init__(process, data)
        X, y, rows = data.X, data.y, len(data.y)
        assert process.kernel is not None
        self.kernel = process.kernel
        self.batch = batch_size(rows**2)
        self.task_bytes = 16 * self.batch * rows**2
        self.cost = 1e-9 * (rows**3 / 100 + 4 * rows**2)
        memory = psutil.virtual_memory().total
        if rows > MOST_ROWS or self.task_bytes > memory:
            limit = f"this machine has {memory / 1e9:.0f} GB"
            if rows > MOST_ROWS:
                limit = f"it takes at most {MOST_ROWS:,} rows"
            raise Unsuitable(f"{rows:,} rows need {self.task_bytes / 1e9:,.1f} GB, and {limit}")
        [self.scales] = weight_scales(process, np.ones((1, process.size)))  # they are fixed
        #: The rows of [H diag(scales), y − offset]ᵀ.
        self.targets = np.vstack([(self.f.design(X) * self.scales).T, y - process.linear.offset])

    @cached_property
    def gram(self) -> Gram:
        return gram(self.kernel, self.X)

    def _prepare(self) -> object:
        return self.gram

    def condition(self, thetas: Array) -> "_DenseConditional":
        return _DenseConditional(self, thetas)

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        """∂ log p/∂K = (ααᵀ − C⁻¹)/2 (R&W eq. 5.9), where C is K plus the mean's covariance."""
        fit = self.condition(theta[None])
        [value] = fit.log_likelihood
        if value == -np.inf:
            return value, np.zeros_like(theta)
        matrix, diagonal = covariance_slopes(fit.factor, fit.directions)
        through_noise = self.noise.pullback(theta, diagonal)
        return value, through_noise + self.gram.pullback(theta, matrix)


def factorise(matrices: Array, variances: Array | float) -> Array:
    """In place, K becomes the factor of K + diag(variances). Returns its diagonal, NaN if none."""
    diagonal = np.einsum("bii->bi", matrices)
    diagonal += variances
    diagonal[~lapack.cholesky(matrices)] = np.nan
    return diagonal


def covariance_slopes(factor: Array, directions: Array) -> tuple[Array, Array]:
    """In place, a stack of one factor becomes (Σ d dᵀ − K⁻¹)/2. Returns it, and its diagonal."""
    lapack.invert_from_factor(factor)
    lapack.subtract_from_gram(factor, directions)
    # Over one triangle, each off-diagonal entry stands for two: only the diagonal is halved.
    diagonal = np.einsum("ii->i", factor[0])
    diagonal /= 2
    return factor[0], diagonal


class _DenseConditional(Conditional):
    """With K = k(X, X) + noise = L Lᵀ, multiplying by L⁻¹ leaves a regression for the mean."""

    def __init__(self, solver: DenseSolver, thetas: Array) -> None:
        self._solver, self._thetas = solver, thetas
        batch, size = len(thetas), len(solver.y)
        self.scales = np.broadcast_to(solver.scales, (batch, len(solver.scales)))
        self._noise_variance = solver.noise.variance(thetas)
        with np.errstate(all="ignore"):
            self.factor = solver.gram.upper(thetas)
            diagonal = factorise(self.factor, self._noise_variance)

            whitened = np.array(
                np.broadcast_to(solver.targets, (batch, *solver.targets.shape)), order="C"
            )
            lapack.solve(self.factor, whitened)
            self._design, self._target = whitened[:, :-1], whitened[:, -1]
            self.regression = Regression(whitened.mT)
            self.log_likelihood = finite_or_impossible(
                self.regression.log_density
                - np.log(diagonal).sum(axis=1)
                - size / 2 * np.log(2 * np.pi)
            )

    @cached_property
    def _residual(self) -> Array:
        return self._target - np.vecmat(self.regression.mean, self._design)

    @cached_property
    def directions(self) -> Array:
        """The rows α = C⁻¹(y − offset) and then U, where C⁻¹ = K⁻¹ − UᵀU (R&W eq. A.9)."""
        rows = np.concatenate(
            [self._residual[:, None], self.regression.root.mT @ self._design], axis=1
        )
        rows = np.ascontiguousarray(rows)
        lapack.solve(self.factor, rows, transpose=True)
        return rows

    def _project(self, X: Array, of: Quantity) -> tuple[Array, Array, Array]:
        """The mean at X, and V and R, where the covariance is k(X, X) − V Vᵀ + R Rᵀ (eq. 2.41)."""
        solver = self._solver
        V = cross_covariance(of.with_f, self._thetas, X, solver.X)
        lapack.solve(self.factor, V)
        design = of.design(X) * solver.scales
        mean = self.regression.mean @ design.T + np.matvec(V, self._residual)
        R = (design - V @ self._design.mT) @ self.regression.root
        return of.offset + mean, V, R

    def moments(self, X: Array, of: Quantity | None = None) -> tuple[Array, Array]:
        (batch, size), of = self._target.shape, of or self._solver.f
        mean = np.empty((batch, len(X)))
        variance = prior_variance(of.with_itself, self._thetas, X).copy()
        for rows in blocks(len(X), max(2 * BATCH_ENTRIES // (batch * size), 256)):
            mean[:, rows], V, R = self._project(X[rows], of)
            variance[:, rows] += squared_norms(R) - squared_norms(V)
        return mean, np.maximum(variance, 0)

    @cached_property
    def _precision(self) -> Array:
        """The diagonal of C⁻¹."""
        inverse = np.ascontiguousarray(np.triu(self.factor))
        lapack.invert_factor(inverse)
        return squared_norms(inverse) - squared_norms(self.directions[:, 1:].mT)

    def leave_one_out(self, rows: Array) -> tuple[Array, Array]:
        """R&W eq. 5.12."""
        mean = self._solver.y - self.directions[:, 0] / self._precision
        variance = np.maximum(1 / self._precision - self._noise_variance, 0)
        return mean[:, rows], variance[:, rows]

    def left_out_errors(self, Y: Array) -> tuple[Array, Array]:
        centred, [precision] = Y - self._solver.process.linear.offset, self._precision
        alpha, U = np.array(centred[None], order="C"), self.directions[0, 1:]
        lapack.solve(self.factor, alpha)
        lapack.solve(self.factor, alpha, transpose=True)
        return (alpha[0] - centred @ U.T @ U) / precision, precision**-0.5

    def draw(
        self, X: Array, count: int, rng: np.random.Generator, of: Quantity | None = None
    ) -> Array:
        (points, where), of = distinct_rows(X), of or self._solver.f
        refuse_too_many(points)
        [mean], [V], [R] = self._project(points, of)
        [covariance] = cross_covariance(of.with_itself, self._thetas, points, points)
        covariance -= V @ V.T
        from_mean = rng.standard_normal((count, R.shape[1])) @ R.T
        return (mean + from_mean + correlated_noise(covariance, count, rng))[:, where]
