"""What the solvers for many rows share: the mean, handled through a few products with K⁻¹.

K is k(X, X) plus the sites' variances. A subclass never forms it, and never hears of the mean. It
applies K⁻¹ to a few orthonormal columns Q, which span the mean's features and the residuals, and
R&W 2.7 gives the rest.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime import lapack
from bayesgp.runtime.memory import Remembers, Store
from bayesgp.solvers.base import (
    Conditional,
    Partials,
    Solver,
    finite_or_impossible,
    fixed_weight_scales,
    squared_norms,
)
from bayesgp.solvers.gaussian_draws import distinct_rows
from bayesgp.solvers.regression import Regression
from bayesgp.solvers.sites import Batch, FixedSites

#: Over all the values of θ, a centred variance rests on this many draws: its sd is good to 2%.
_CENTRING_DRAWS = 1_200


@dataclass(frozen=True, eq=False)
class Instance(Remembers):
    """One θ with its sites: the problem that a subclass solves. `latest` may keep its work."""

    batch: Batch
    solver: "InverseBasedSolver"

    @property
    def theta(self) -> Array:
        """The vector θ."""
        return self.batch.thetas[0]

    @property
    def variances(self) -> Array:
        """The floored site variances, with shape (rows,), or (1,) if all rows are alike."""
        return self.batch.variances[0]

    @property
    def columns(self) -> Array:
        """Q, of shape (rows, weights + 1). For fixed residuals it is always the same array."""
        return self.factors[0]

    @cached_property
    def factors(self) -> tuple[Array, Array]:
        """Q and R, where Q R = [H diag(scales), residuals]."""
        if self.batch.has_fixed_residuals:
            return self.solver.fixed_factors
        return _orthonormalised(self.solver.design, self.batch.residuals[0])


class InverseBasedSolver(Solver):
    """A solver that is defined by how it applies K⁻¹."""

    #: About how much memory it keeps with each instance.
    kept_bytes = 0

    def __init__(self, process: Process, X: Array, fixed: FixedSites, **settings: Any) -> None:
        super().__init__(process, X, fixed, **settings)
        assert process.kernel is not None
        self.kernel = process.kernel

    @cached_property
    def scales(self) -> Array:
        """The prior sd of each of the mean's weights."""
        return fixed_weight_scales(self.process)

    @cached_property
    def design(self) -> Array:
        """H diag(scales), of shape (rows, weights)."""
        return self.f.design(self.X) * self.scales

    @cached_property
    def fixed_factors(self) -> tuple[Array, Array]:
        """Q and R for the fixed residuals. If there are none, Q has no columns."""
        if (residuals := self.baseline.fixed_residuals) is None:
            return np.empty((len(self.X), 0)), np.empty((0, 0))
        return _orthonormalised(self.f.design(self.X) * self.scales, residuals)

    @abstractmethod
    def quadratic_forms(self, instances: Sequence[Instance]) -> Iterable[tuple[Array, float]]:
        """The upper triangle of QᵀK⁻¹Q, and log |K|, for each instance; NaN where they fail."""

    @abstractmethod
    def solve(self, instance: Instance, rows: Array, columns: Array) -> tuple[Array, Array]:
        """These rows of K⁻¹ columns, and of K⁻¹'s diagonal. `columns` has a row for each of X's."""

    def inverse_times(self, instance: Instance, columns: Array) -> Array:
        """All of K⁻¹ columns. Without the diagonal, there may be a quicker way than `solve`."""
        return self.solve(instance, np.arange(len(self.X)), columns)[0]

    @abstractmethod
    def pullback(self, instance: Instance, to_residuals: Array) -> tuple[Array, Array | None]:
        """The gradient of −(log |K| + Σ sᵀK⁻¹s)/2, over the columns s of Q @ to_residuals.

        It comes in two parts: in θ through the kernel, and in the variances. The second may be
        summed if the rows are alike, and may be None if the variances are fixed.
        """

    @abstractmethod
    def predict(self, instances: Sequence[Instance], X: Array, of: Quantity) -> tuple[Array, Array]:
        """k*ᵀK⁻¹Q, as (batch, len(X), Q's columns), and k** − k*ᵀK⁻¹k*, as (batch, len(X))."""

    @abstractmethod
    def draw_residual(
        self, instance: Instance, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        """Draws of N(0, k** − k*ᵀK⁻¹k*) at distinct rows, with shape (count, len(X))."""

    def draw_at_rows(self, theta: Array, rng: np.random.Generator) -> Array:
        """For a solver that `draws_errors`: one draw of the kernel's GP, as it takes that."""
        raise NotImplementedError

    def factorise(self, batch: Batch, store: Store | None) -> "InverseBasedConditional":
        instances = [Instance(single, self) for single in batch]
        forms = [store.get(each.theta) if store else None for each in instances]
        if new := [k for k, form in enumerate(forms) if form is None]:
            for k, form in zip(new, self.quadratic_forms([instances[k] for k in new]), strict=True):
                forms[k] = form
                if store:
                    store.put(instances[k].theta, form, form[0].nbytes)
        return InverseBasedConditional(
            self, batch, instances, *map(np.array, zip(*forms, strict=True))
        )

    def differentiate(self, conditional: "InverseBasedConditional", member: int) -> Partials:
        instance, to_residuals = conditional.instances[member], conditional.to_residuals[member]
        (in_theta, in_variances), in_values = self.pullback(instance, to_residuals), None
        if not instance.batch.has_fixed_residuals:
            in_values = -self.inverse_times(instance, instance.columns) @ to_residuals[:, 0]
        return in_theta, in_values, in_variances


def _orthonormalised(design: Array, residuals: Array) -> tuple[Array, Array]:
    # Products of Q's columns do not cancel, as those of nearly parallel columns would.
    Q, R = np.linalg.qr(np.column_stack([design, residuals]))
    return np.ascontiguousarray(Q), R


class InverseBasedConditional(Conditional):
    """The posterior of f, from each instance's QᵀK⁻¹Q and log |K|."""

    def __init__(
        self,
        solver: InverseBasedSolver,
        batch: Batch,
        instances: list[Instance],
        forms: Array,
        log_determinants: Array,
    ) -> None:
        self._solver, self.batch, self.instances = solver, batch, instances
        self.scales = np.broadcast_to(solver.scales, (len(batch), len(solver.scales)))
        self._R = np.array([instance.factors[1] for instance in instances])
        forms[~lapack.cholesky(forms)] = np.nan
        self.regression = Regression(np.triu(forms) @ self._R)
        self.log_likelihood = finite_or_impossible(
            self.regression.log_density - (log_determinants + len(solver.X) * np.log(2 * np.pi)) / 2
        )

    @property
    def nbytes(self) -> int:
        by_row = 2 * len(self.batch) * self.batch.sites.variances.shape[-1]
        if not self.batch.has_fixed_residuals:
            by_row += sum(2 * instance.columns.size for instance in self.instances)
        return 8 * by_row + 3 * self._R.nbytes + len(self.batch) * self._solver.kept_bytes

    @cached_property
    def to_residuals(self) -> Array:
        """M, of shape (batch, Q's columns, weights + 1), such that Q M = [r − H w̄, H S].

        Here r are the residuals, and the weights have posterior mean w̄ and covariance S Sᵀ.
        """
        of_design, of_residuals = self._R[..., :-1], self._R[..., -1]
        unexplained = of_residuals - np.matvec(of_design, self.regression.mean)
        return np.concatenate([unexplained[..., None], of_design @ self.regression.root], axis=2)

    def _project(self, X: Array, of: Quantity) -> tuple[Array, Array, Array]:
        """The mean at X, its variance given the weights, and a root of what they add."""
        predicted, variance = self._solver.predict(self.instances, X, of)
        predicted, design = predicted @ self.to_residuals, of.design(X) * self._solver.scales
        mean = of.offset(self.batch.thetas, X) + self.regression.mean @ design.T + predicted[..., 0]
        return mean, np.maximum(variance, 0), design @ self.regression.root - predicted[..., 1:]

    def moments(self, X: Array, of: Quantity | None = None) -> tuple[Array, Array]:
        mean, variance, root = self._project(X, of or self._solver.f)
        return mean, variance + squared_norms(root)

    def centred_moments(
        self, X: Array, anchors: Array, of: Quantity, settings: int
    ) -> tuple[Array, Array]:
        """The mean and the weights' share of the variance are exact. The rest is simulated.

        Its closed form is a small difference of large terms, which no approximation would survive.
        """
        points, where = distinct_rows(np.vstack([X, anchors]))
        own, others = where[: len(X)], where[len(X) :]

        def centred(values: Array) -> Array:
            return values[:, own] - values[:, others].mean(axis=1, keepdims=True)

        mean, _, root = self._project(points, of)
        variance, count = squared_norms(centred(root)), -(-_CENTRING_DRAWS // settings)
        for k, instance in enumerate(self.instances):
            rng = np.random.default_rng(np.frombuffer(instance.theta.tobytes(), np.uint32))
            drawn = self._solver.draw_residual(instance, points, of, count, rng)
            variance[k] += np.mean(centred(drawn) ** 2, axis=0)
        return centred(mean), variance

    def inverse(self, k: int, rows: Array) -> tuple[Array, Array]:
        """For instance k, these rows of α, and of the diagonal of C⁻¹ = K⁻¹ − U Uᵀ.

        C is K plus the covariance of the mean, and α = C⁻¹r (R&W eq. A.9).
        """
        instance = self.instances[k]
        solved, diagonal = self._solver.solve(instance, rows, instance.columns)
        solved = solved @ self.to_residuals[k]
        return solved[:, 0], diagonal - squared_norms(solved[:, 1:])

    def leave_one_out(self, rows: Array) -> tuple[Array, Array]:
        """R&W eq. 5.12."""
        errors, variance = np.empty((2, len(self.instances), len(rows)))
        for k, instance in enumerate(self.instances):
            alpha, precision = self.inverse(k, rows)
            noise = np.broadcast_to(instance.variances, len(self._solver.X))[rows]
            errors[k], variance[k] = alpha / precision, 1 / precision - noise
        return self.batch.sites.values[..., rows] - errors, np.maximum(variance, 0)

    def precision_times(self, vectors: Array) -> Array:
        [instance], [to_residuals] = self.instances, self.to_residuals
        columns = np.hstack([vectors.T, instance.columns @ to_residuals[:, 1:]])
        solved, U = np.hsplit(self._solver.inverse_times(instance, columns), [len(vectors)])
        return solved.T - vectors @ U @ U.T

    @cached_property
    def _precision(self) -> Array:
        """For a batch of one: the diagonal of C⁻¹."""
        return self.inverse(0, np.arange(len(self._solver.X)))[1]

    def draw_errors(self, member: int, rng: np.random.Generator) -> Array:
        solver, instance = self._solver, self.instances[member]
        errors = np.sqrt(instance.variances) * rng.standard_normal(len(solver.X))
        # With the weights drawn first, what is left is a GP without a mean.
        shares = np.append(1, rng.standard_normal(len(solver.scales)))
        gap = instance.columns @ (self.to_residuals[member] @ shares)
        gap -= solver.draw_at_rows(instance.theta, rng) + errors
        return errors + instance.variances * solver.inverse_times(instance, gap[:, None])[:, 0]

    def left_out_errors(self, Y: Array) -> tuple[Array, Array]:
        centred = Y - self._solver.baseline.offset(self.batch.thetas)
        return self.precision_times(centred) / self._precision, self._precision**-0.5

    def draw(
        self, X: Array, count: int, rng: np.random.Generator, of: Quantity | None = None
    ) -> Array:
        solver, of = self._solver, of or self._solver.f
        points, where = distinct_rows(X, solver.kernel.columns)
        normals = rng.standard_normal((count, len(solver.scales)))
        weights = self.regression.mean + normals @ self.regression.root[0].T
        [predicted] = solver.predict(self.instances, points, of)[0] @ self.to_residuals
        own = predicted[:, 0] - normals @ predicted[:, 1:].T
        own += solver.draw_residual(self.instances[0], points, of, count, rng)
        of_mean = of.offset(self.batch.thetas, X) + weights * solver.scales @ of.design(X).T
        return of_mean + own[:, where]
