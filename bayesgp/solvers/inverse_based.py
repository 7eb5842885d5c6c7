"""What the solvers for many rows share: the mean, handled through a few products with K⁻¹.

K is k(X, X) plus the noise. A subclass never forms it, and never hears of the mean: it applies K⁻¹
to the columns `targets`, from which R&W 2.7 gives the rest.
"""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.data.schema import Data
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime import lapack
from bayesgp.solvers.base import (
    Conditional,
    Regression,
    Solver,
    finite_or_impossible,
    squared_norms,
    weight_scales,
)
from bayesgp.solvers.gaussian_draws import distinct_rows

_REMEMBERED_BYTES = 10**8


class WhiteningSolver(Solver):
    def __init__(self, process: Process, data: Data, **settings: Any) -> None:
        super().__init__(process, data, **settings)
        assert process.kernel is not None
        self.kernel = process.kernel
        self._memory: dict[bytes, tuple[Array, float]] | None = None

    @cached_property
    def scales(self) -> Array:
        return weight_scales(self.process, np.ones((1, self.process.size)))[0]  # they are fixed

    @cached_property
    def factored(self) -> tuple[Array, Array]:
        """[H diag(scales), y − offset] = Q R. Products of Q's columns do not cancel."""
        table = [self.f.design(self.X) * self.scales, self.y - self.process.linear.offset]
        Q, R = np.linalg.qr(np.column_stack(table))
        return np.ascontiguousarray(Q), R

    @property
    def targets(self) -> Array:
        return self.factored[0]

    @abstractmethod
    def whiten(self, thetas: Array) -> tuple[Array, Array]:
        """targetsᵀ K⁻¹ targets and log |K|, for each setting; NaN where they fail."""

    @abstractmethod
    def solve(self, theta: Array, rows: Array, columns: Array | None = None) -> tuple[Array, Array]:
        """These rows of K⁻¹ columns, by default the targets, and of K⁻¹'s diagonal."""

    @abstractmethod
    def pullback(self, theta: Array, mixing: Array) -> Array:
        """The gradient of −(log |K| + Σ sᵀK⁻¹s)/2, over the columns s of targets · mixing."""

    @abstractmethod
    def krige(self, thetas: Array, X: Array, of: Quantity) -> tuple[Array, Array]:
        """k*ᵀ K⁻¹ targets and k** − k*ᵀ K⁻¹ k*, for each setting and row of X."""

    @abstractmethod
    def scatter(
        self, theta: Array, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        """Draws of N(0, k** − k*ᵀ K⁻¹ k*), at distinct rows."""

    @contextmanager
    def remembering(self) -> Iterator[None]:
        self._memory = {}
        try:
            yield
        finally:
            self._memory = None

    def whiten_or_recall(self, thetas: Array) -> tuple[Array, Array]:
        if (memory := self._memory) is None:
            return self.whiten(thetas)
        found = [memory.get(theta.tobytes()) for theta in thetas]
        if new := [k for k, known in enumerate(found) if known is None]:
            for k, gram, log_determinant in zip(new, *self.whiten(thetas[new]), strict=True):
                found[k] = gram, log_determinant
                if len(memory) * (gram.nbytes + thetas[k].nbytes) < _REMEMBERED_BYTES:
                    memory[thetas[k].tobytes()] = gram, log_determinant
        grams, log_determinants = map(np.array, zip(*found, strict=True))
        return grams, log_determinants

    def condition(self, thetas: Array) -> "_Conditional":
        return _Conditional(self, thetas)

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        fit = self.condition(theta[None])
        [value] = fit.log_likelihood
        if value == -np.inf:
            return value, np.zeros_like(theta)
        with np.errstate(all="ignore"):
            return value, self.pullback(theta, fit.mixing[0])


class _Conditional(Conditional):
    def __init__(self, solver: WhiteningSolver, thetas: Array) -> None:
        self._solver, self._thetas = solver, thetas
        self.scales = np.broadcast_to(solver.scales, (len(thetas), len(solver.scales)))
        with np.errstate(all="ignore"):
            factor, log_determinant = solver.whiten_or_recall(thetas)
            factor[~lapack.cholesky(factor)] = np.nan
            self.regression = Regression(np.triu(factor) @ solver.factored[1])
            self.log_likelihood = finite_or_impossible(
                self.regression.log_density
                - (log_determinant + len(solver.y) * np.log(2 * np.pi)) / 2
            )

    @cached_property
    def mixing(self) -> Array:
        """Turns the targets into y less its mean, and then a root of that mean's covariance."""
        R, fit = self._solver.factored[1], self.regression
        residual = R[:, -1] - fit.mean @ R[:, :-1].T
        return np.concatenate([residual[..., None], R[:, :-1] @ fit.root], axis=2)

    def _project(self, X: Array, of: Quantity) -> tuple[Array, Array, Array]:
        """The mean at X, its variance given the weights, and a root of what they add."""
        kriged, variance = self._solver.krige(self._thetas, X, of)
        kriged, design = kriged @ self.mixing, of.design(X) * self._solver.scales
        mean = of.offset + self.regression.mean @ design.T + kriged[..., 0]
        return mean, np.maximum(variance, 0), design @ self.regression.root - kriged[..., 1:]

    def moments(self, X: Array, of: Quantity | None = None) -> tuple[Array, Array]:
        mean, variance, root = self._project(X, of or self._solver.f)
        return mean, variance + squared_norms(root)

    def _inverse(self, k: int, rows: Array) -> tuple[Array, Array, Array]:
        """With the mean's covariance added to K, the inverse is K⁻¹ − U Uᵀ: α, U, its diagonal."""
        solved, diagonal = self._solver.solve(self._thetas[k], rows)
        solved = solved @ self.mixing[k]
        return solved[:, 0], solved[:, 1:], diagonal - squared_norms(solved[:, 1:])

    def leave_one_out(self, rows: Array) -> tuple[Array, Array]:
        """R&W eq. 5.12."""
        solver = self._solver
        mean, variance = np.empty((2, len(self._thetas), len(rows)))
        for k, theta in enumerate(self._thetas):
            alpha, _, precision = self._inverse(k, rows)
            noise = np.broadcast_to(solver.noise.variance(theta[None])[0], len(solver.y))[rows]
            mean[k], variance[k] = solver.y[rows] - alpha / precision, 1 / precision - noise
        return mean, np.maximum(variance, 0)

    def left_out_errors(self, Y: Array) -> tuple[Array, Array]:
        centred, rows = Y - self._solver.process.linear.offset, np.arange(Y.shape[1])
        _, U, precision = self._inverse(0, rows)
        alpha, _ = self._solver.solve(self._thetas[0], rows, centred.T)
        return (alpha.T - centred @ U @ U.T) / precision, precision**-0.5

    def draw(
        self, X: Array, count: int, rng: np.random.Generator, of: Quantity | None = None
    ) -> Array:
        (points, where), of = distinct_rows(X), of or self._solver.f
        [mean], _, [root] = self._project(points, of)
        from_mean = rng.standard_normal((count, root.shape[1])) @ root.T
        scatter = self._solver.scatter(self._thetas[0], points, of, count, rng)
        return (mean + from_mean + scatter)[:, where]
