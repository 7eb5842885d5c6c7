"""The exact GP, by one Cholesky factorisation (R&W algorithm 2.1, and 2.7 for the mean)."""

from functools import cached_property

import numpy as np
from scipy.linalg.blas import dsymv

from bayesgp.base.arrays import Array, blocks
from bayesgp.base.errors import Unsuitable
from bayesgp.kernels.evaluate import (
    Termwise,
    average_covariance,
    batch_pullback_program,
    cross_covariance,
    matrix_program,
    prior_variance,
)
from bayesgp.parameters.settings import free_places
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime import lapack
from bayesgp.runtime.machine import available_memory
from bayesgp.runtime.memory import Store
from bayesgp.solvers import toeplitz
from bayesgp.solvers.base import (
    BATCH_ENTRIES,
    Conditional,
    Partials,
    Solver,
    affordable_batch,
    finite_or_impossible,
    fixed_weight_scales,
    squared_norms,
)
from bayesgp.solvers.gaussian_draws import correlated_noise, distinct_rows
from bayesgp.solvers.gram import Gram, HeldGram, gram
from bayesgp.solvers.paths import PriorPaths, suits_paths
from bayesgp.solvers.regression import Regression
from bayesgp.solvers.sites import Batch, FixedSites

MOST_ROWS = 20_000


class DenseSolver(Solver):
    """Any kernel; n³ time and n² memory. For a stationary one on even steps, n² time."""

    name = "dense"
    multiplies_cheaply = has_dual_form = takes_slopes = True

    def __init__(self, process: Process, X: Array, fixed: FixedSites) -> None:
        super().__init__(process, X, fixed)
        assert process.kernel is not None
        self.kernel, rows = process.kernel, len(self.baseline.rows)
        self.draws_errors = fixed.slopes is None
        self.batch_size = affordable_batch(rows**2, in_strips=True)
        self.task_bytes = (24 if fixed.are_iterated else 16) * self.batch_size * rows**2
        for_pair = (3.5 + len(self.kernel.columns) / 3) * (1 if fixed.slopes is None else 4)
        self.cost = 1e-9 * (rows**3 / 100 + for_pair * rows**2)
        self._is_toeplitz = (
            fixed.are_alike
            and self.kernel.is_shift_invariant
            and toeplitz.suits(X[:, sorted(self.kernel.columns)])
        )
        memory = available_memory()
        if rows > MOST_ROWS or self.task_bytes > memory:
            limit = f"this machine has {memory / 1e9:.1f} GB"
            if rows > MOST_ROWS:
                limit = f"it takes at most {MOST_ROWS:,} rows"
            raise Unsuitable(f"{rows:,} rows need {self.task_bytes / 1e9:,.1f} GB, and {limit}")
        self.scales, self._kernel_places = fixed_weight_scales(process), free_places(self.kernel)
        #: (H diag(scales))ᵀ, with a row for each weight.
        self.design = (self.baseline.design * self.scales).T
        if self._is_toeplitz:
            for_entry = 0.3 + rows / 10_000 + len(self.design) / 15  # dearer beyond the cache
            self.cost = 1e-9 * (for_entry * rows**2 + 100 * rows)

    @cached_property
    def gram(self) -> Gram:
        """The evaluator of k(X, X)."""
        return gram(self.baseline.kernel, self.baseline.rows)

    @cached_property
    def first_row(self) -> Termwise:
        """The evaluator of k between the first row and all."""
        return Termwise(self.kernel.summands(), matrix_program, self.X[:1], self.X)

    @cached_property
    def first_row_pullback(self) -> Termwise:
        """The evaluator of gradients through that."""
        return Termwise(self.kernel.summands(), batch_pullback_program, self.X[:1], self.X)

    def prepare(self) -> object:
        return self.first_row if self._is_toeplitz else self.gram

    def holding(self, thetas: Array) -> "DenseSolver":
        return self._sharing(gram=HeldGram(self.gram, self._kernel_places, thetas))

    def factorise(self, batch: Batch, store: Store | None) -> "_DenseConditional":
        is_toeplitz = self._is_toeplitz and batch.variances.shape[1] == 1
        return (_ToeplitzConditional if is_toeplitz else _DenseConditional)(self, batch)

    def differentiate(self, conditional: "_DenseConditional", member: int) -> Partials:
        in_theta, in_values, in_variances = conditional.partials
        return in_theta[member], in_values[member], in_variances[member]

    def draw_sites(self, theta: Array, count: int, rng: np.random.Generator) -> Array:
        if self.fixed.slopes is None:
            return super().draw_sites(theta, count, rng)
        of_mean = rng.standard_normal((count, len(self.design))) @ self.design
        [upper], sizes = self.gram.upper(theta[None]), np.sqrt(self.baseline.floor_shares)
        own = correlated_noise(upper.T, count, rng, sizes)
        return self.baseline.offset(theta[None]) + of_mean + own

    def with_sites(self, of: Quantity, thetas: Array, X: Array) -> Array:
        """The covariance of a quantity's kernel part at X with the sites, for each θ."""
        return cross_covariance(self.baseline.covariance_with(of), thetas, X, self.baseline.rows)

    def kernel_times(self, thetas: Array, vector: Array) -> Array:
        # BLAS reads the upper triangle as the lower one of the transpose.
        matrices = (self.gram.upper(theta[None])[0].T for theta in thetas)
        return np.array([dsymv(1.0, matrix, vector, lower=True) for matrix in matrices])


def factorise_in_place(matrices: Array, variances: Array | float) -> Array:
    """Each K of a (batch, n, n) array becomes the Cholesky factor of K + diag(variances).

    Returns the factors' diagonals, with NaN for a matrix that is not positive definite.
    """
    diagonal = np.einsum("bii->bi", matrices)
    diagonal += variances
    diagonal[~lapack.cholesky(matrices)] = np.nan
    return diagonal


def covariance_gradient(factors: Array, directions: Array) -> tuple[Array, Array]:
    """The factor of each K becomes (Σ d dᵀ − K⁻¹)/2, over its rows d of `directions`.

    Returns those matrices, as weights for one triangle of K, and their diagonals.
    """
    lapack.invert_from_factor(factors)
    lapack.subtract_from_gram(factors, directions)
    # Over one triangle, each off-diagonal entry stands for two: only the diagonal is halved.
    diagonals = np.einsum("bii->bi", factors)
    diagonals /= 2
    return factors, diagonals.copy()


class _DenseConditional(Conditional):
    """With K = k(X, X) + noise = L Lᵀ, multiplying by L⁻¹ leaves a regression for the mean."""

    def __init__(self, solver: DenseSolver, batch: Batch) -> None:
        self._solver, self.batch, self._thetas = solver, batch, batch.thetas
        width, size = solver.design.shape
        self.scales = np.broadcast_to(solver.scales, (len(batch), width))
        whitened = np.empty((len(batch), width + 1, size))
        whitened[:, :-1], whitened[:, -1] = solver.design, batch.residuals
        self.factor = self._factorised(whitened)
        self._design, self._target = whitened[:, :-1], whitened[:, -1]
        self.regression = Regression(whitened.mT)
        self.log_likelihood = finite_or_impossible(
            self.regression.log_density
            - np.log(np.einsum("bii->bi", self.factor)).sum(axis=1)
            - size / 2 * np.log(2 * np.pi)
        )

    def _factorised(self, vectors: Array) -> Array:
        """Return each L, and multiply its `vectors` by L⁻¹."""
        matrices = self._solver.gram.upper(self._thetas)
        factorise_in_place(matrices, self.batch.variances)
        lapack.solve(matrices, vectors)
        return matrices

    def _inverse_diagonal(self) -> Array:
        return lapack.inverse_diagonal(self.factor)

    @property
    def nbytes(self) -> int:
        return self.factor.nbytes + self._design.nbytes + self._target.nbytes

    @cached_property
    def _residual(self) -> Array:
        return self._target - np.vecmat(self.regression.mean, self._design)

    @cached_property
    def directions(self) -> Array:
        """The rows α = C⁻¹(values − m) and then U, where C⁻¹ = K⁻¹ − UᵀU (R&W eq. A.9)."""
        rows = np.concatenate(
            [self._residual[:, None], self.regression.root.mT @ self._design], axis=1
        )
        rows = np.ascontiguousarray(rows)
        lapack.solve(self.factor, rows, transpose=True)
        return rows

    @cached_property
    def partials(self) -> tuple[Array, Array, Array]:
        """∂ log p/∂K = (ααᵀ − C⁻¹)/2 (R&W eq. 5.9), for the whole batch. It uses up the factors."""
        weights, diagonals = covariance_gradient(self.factor, directions := self.directions)
        return self._solver.gram.pullback(self._thetas, weights), -directions[:, 0], diagonals

    def dual_form(self) -> tuple[Array, Array]:
        whitener, of_rows = np.triu(self.factor), -self.directions.mT
        lapack.invert_factor(whitener)
        of_rows[..., 0] *= -1
        return of_rows, whitener

    def _project(self, X: Array, of: Quantity) -> tuple[Array, Array, Array]:
        """The mean at X, and V and R, where the covariance is k(X, X) − V Vᵀ + R Rᵀ (eq. 2.41)."""
        cross = self._solver.with_sites(of, self._thetas, X)
        return self._project_parts(of.offset(self._thetas, X), of.design(X), cross)

    def _project_parts(self, offset: Array, design: Array, V: Array) -> tuple[Array, Array, Array]:
        """`_project` from the offset, the features and the cross-covariance, which becomes V."""
        lapack.solve(self.factor, V)
        design = design * self._solver.scales
        mean = self.regression.mean @ design.T + np.matvec(V, self._residual)
        return offset + mean, V, (design - V @ self._design.mT) @ self.regression.root

    def moments(self, X: Array, of: Quantity | None = None) -> tuple[Array, Array]:
        (count, size), of = self._target.shape, of or self._solver.f
        mean = np.empty((count, len(X)))
        variance = prior_variance(of.with_itself, self._thetas, X)
        for rows in blocks(len(X), max(2 * BATCH_ENTRIES // (count * size), 256)):
            mean[:, rows], V, R = self._project(X[rows], of)
            variance[:, rows] += squared_norms(R) - squared_norms(V)
        return mean, np.maximum(variance, 0)

    def centred_moments(
        self, X: Array, anchors: Array, of: Quantity, settings: int
    ) -> tuple[Array, Array]:
        (count, size), thetas, sites = self._target.shape, self._thetas, self._solver.baseline
        level, of_level, root_of_level = self._project_parts(
            of.offset(thetas, anchors).mean(axis=1, keepdims=True),
            of.design(anchors).mean(axis=0, keepdims=True),
            average_covariance(sites.covariance_with(of), thetas, anchors, sites.rows)[:, None],
        )
        variance = prior_variance(of.with_itself, thetas, X)
        variance -= 2 * average_covariance(of.with_itself, thetas, anchors, X)
        variance += average_covariance(of.with_itself, thetas, anchors, anchors).mean(1)[:, None]
        mean = np.empty((count, len(X)))
        for rows in blocks(len(X), max(2 * BATCH_ENTRIES // (count * size), 256)):
            mean[:, rows], V, R = self._project(X[rows], of)
            variance[:, rows] += squared_norms(R - root_of_level) - squared_norms(V - of_level)
        return mean - level, np.maximum(variance, 0)

    @cached_property
    def _precision(self) -> Array:
        """The diagonal of C⁻¹."""
        return self._inverse_diagonal() - squared_norms(self.directions[:, 1:].mT)

    def leave_one_out(self, rows: Array) -> tuple[Array, Array]:
        """R&W eq. 5.12."""
        mean = self.batch.sites.values - self.directions[:, 0] / self._precision
        variance = np.maximum(1 / self._precision - self.batch.variances, 0)
        return mean[:, rows], variance[:, rows]

    def precision_times(self, vectors: Array) -> Array:
        solved, U = np.array(vectors[None], order="C"), self.directions[0, 1:]
        lapack.solve(self.factor, solved)
        lapack.solve(self.factor, solved, transpose=True)
        return solved[0] - vectors @ U.T @ U

    def draw_errors(self, member: int, rng: np.random.Generator) -> Array:
        solver, own, noise = self._solver, slice(member, member + 1), self.batch.variances[member]
        errors = np.sqrt(noise) * rng.standard_normal(len(solver.X))
        [upper], sizes = (
            solver.gram.upper(self._thetas[own]),
            solver.process.outputs.sizes_at(solver.X),
        )
        [f] = correlated_noise(upper.T, 1, rng, sizes)
        made_up = (f + errors)[None, None]
        lapack.solve(self.factor[own], made_up)
        # With the weights drawn first, what is left is a GP without a mean.
        mean, root = self.regression.mean[member], self.regression.root[member]
        weights = mean + root @ rng.standard_normal(len(mean))
        gap = self._target[member] - weights @ self._design[member] - made_up
        lapack.solve(self.factor[own], gap, transpose=True)
        return errors + noise * gap[0, 0]

    def left_out_errors(self, Y: Array) -> tuple[Array, Array]:
        centred, [precision] = Y - self._solver.baseline.offset(self._thetas), self._precision
        return self.precision_times(centred) / precision, precision**-0.5

    def draw(
        self, X: Array, count: int, rng: np.random.Generator, of: Quantity | None = None
    ) -> Array:
        solver, [theta] = self._solver, self._thetas
        of = of or solver.f
        points, where = distinct_rows(X, of.kernel_columns)
        [mean], [root] = self.regression.mean, self.regression.root
        weights = mean + rng.standard_normal((count, len(mean))) @ root.T
        # With the weights drawn first, what is left is a GP without a mean.
        whitened = self._target - weights @ self._design[0]
        if solver.fixed.slopes is None and suits_paths(of.process, len(points)):
            prior = PriorPaths(of, theta, solver.X, points, count, rng)
            errors = np.sqrt(self.batch.variances) * rng.standard_normal(whitened.shape)
            lapack.solve(self.factor, made_up := (prior.at_rows + errors)[None])
            lapack.solve(self.factor, gaps := whitened - made_up, transpose=True)
            own = prior.at_new + prior.covariance_times(gaps[0])
        else:
            lapack.solve(self.factor, V := solver.with_sites(of, theta[None], points))
            [covariance] = cross_covariance(of.with_itself, theta[None], points, points)
            covariance -= V[0] @ V[0].T
            sizes = of.process.outputs.sizes_at(points)
            own = whitened @ V[0].T + correlated_noise(covariance, count, rng, sizes)
        return of.offset(self._thetas, X) + weights * solver.scales @ of.design(X).T + own[:, where]


class _ToeplitzConditional(_DenseConditional):
    """The same factor and gradients, from the first row of K alone."""

    def _factorised(self, vectors: Array) -> Array:
        count, size = len(self.batch), len(self._solver.X)
        first_rows, factors = np.empty((count, 1, size)), np.empty((count, size, size))
        first_rows[:] = self._solver.first_row.total(self._thetas)
        first_rows[..., 0] += self.batch.variances
        toeplitz.schur(first_rows[:, 0], factors, vectors)
        return factors

    def _inverse_diagonal(self) -> Array:
        return toeplitz.Inverse(self.factor).diagonal

    @cached_property
    def partials(self) -> tuple[Array, Array, Array]:
        inverse, directions = toeplitz.Inverse(self.factor), self.directions
        weights = toeplitz.lagged_products(directions, directions) - inverse.lag_sums
        weights[:, 0] /= 2  # each other lag lies on both sides of the diagonal
        in_theta = self._solver.first_row_pullback.gradient(self._thetas, weights[:, None])
        return in_theta, -directions[:, 0], (squared_norms(directions.mT) - inverse.diagonal) / 2
