"""The linear model (R&W 2.1), at a cost that is linear in the rows."""

from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime.memory import Store
from bayesgp.solvers.base import (
    BATCH_ENTRIES,
    Conditional,
    Partials,
    Solver,
    affordable_batch,
    finite_or_impossible,
    squared_norms,
)
from bayesgp.solvers.regression import Regression
from bayesgp.solvers.sites import Batch, FixedSites, floored

# Nearer to 1 than this, a row's leverage has lost too many digits for the closed form.
_LEVERAGE_GAP = 1e-7


class _Table(NamedTuple):
    """[H, residuals], or a triangle with the same inner products, for a batch."""

    rows: Array
    #: The variances that `rows` has yet to be divided by, as (batch, rows) or (batch, 1).
    variances: Array
    #: −Σ log(√(2π) sd), over the sds that it has been divided by already.
    log_constant: float


class LinearSolver(Solver):
    """Works on the table [H, residuals], with each row divided by its site's sd.

    Unless θ changes the residuals, or the rows' variances unequally, one pass reduces the table to
    the triangle of its QR factorisation, and from then on an evaluation costs nothing per row.
    """

    name = "weight_space"
    draws_errors = has_dual_form = True

    def __init__(self, process: Process, X: Array, fixed: FixedSites) -> None:
        super().__init__(process, X, fixed)
        can_reduce = fixed.has_pattern and self.baseline.fixed_residuals is not None
        # Either way the basis is evaluated now, so that one that is not finite is refused early.
        rows = len(self._reduced[0] if can_reduce else self.f.design(X))
        entries = rows * (process.linear.width + 1)
        self.batch_size = affordable_batch(2 * entries)
        self.task_bytes = 24 * self.batch_size * entries

    def _rows(self, residuals: Array) -> Array:
        rows = np.empty((*residuals.shape, self.process.linear.width + 1))
        rows[..., :-1], rows[..., -1] = self.f.design(self.X), residuals
        return rows

    @cached_property
    def _fixed_rows(self) -> Array:
        assert self.baseline.fixed_residuals is not None
        return self._rows(self.baseline.fixed_residuals)

    @cached_property
    def _reduced(self) -> tuple[Array, float]:
        return self._reduce(without=None)

    def _reduce(self, without: int | None) -> tuple[Array, float]:
        """The triangle for the fixed sites, and their log constant, a block of rows at a time."""
        width, residuals = self.process.linear.width + 1, self.baseline.fixed_residuals
        assert residuals is not None
        sd = np.broadcast_to(1.0, len(self.X))
        if self.fixed.variances is not None:
            sd = np.sqrt(floored(self.fixed.variances, self.baseline.floor(np.empty((1, 0)))[0]))

        def absorb(triangle: Array, rows: slice) -> Array:
            weights = (np.arange(rows.start, rows.stop) != without) / sd[rows]
            table = np.column_stack([self.f.design(self.X[rows]), residuals[rows]])
            return np.linalg.qr(np.vstack([table * weights[:, None], triangle]), mode="r")

        parts = blocks(len(self.X), max(BATCH_ENTRIES // width, 4 * width))
        return reduce(absorb, parts, np.zeros((1, width))), -np.log(np.sqrt(2 * np.pi) * sd).sum()

    def reduces(self, batch: Batch) -> bool:
        """Whether the triangle can stand for the rows, with these sites."""
        return batch.has_fixed_residuals and batch.has_fixed_pattern

    def table(self, batch: Batch, without: int | None = None) -> _Table:
        """The table for these sites; if a row is given, as if that row said nothing."""
        if self.reduces(batch):
            triangle, log_constant = self._reduced if without is None else self._reduce(without)
            left = np.ones((len(batch), 1)) if batch.has_fixed_variances else batch.variances
            return _Table(triangle, left, log_constant)
        rows = self._fixed_rows if batch.has_fixed_residuals else self._rows(batch.residuals)
        if without is not None:
            rows = rows * (np.arange(len(self.X)) != without)[:, None]
        return _Table(rows, batch.variances, -len(self.X) * np.log(2 * np.pi) / 2)

    def factorise(self, batch: Batch, store: Store | None) -> "_LinearConditional":
        return _LinearConditional(self, batch, self.table(batch))

    def differentiate(self, conditional: "_LinearConditional", member: int) -> Partials:
        """By Fisher's identity, each gradient is the posterior mean of that of log p(values, w)."""
        batch, whitened = conditional.batch, conditional.whitened[member]
        mean, root = conditional.regression.mean[member], conditional.regression.root[member]
        in_theta = self.process.linear.scales_pullback(
            batch.thetas[member], mean**2 + squared_norms(root) - 1
        )
        if self.reduces(batch) and batch.has_fixed_variances:
            return in_theta, None, None
        errors, variances = whitened @ np.append(mean, -1), batch.variances[member]
        squares = errors**2 + squared_norms(whitened[:, :-1] @ root)
        if self.reduces(batch):
            return in_theta, None, (squares.sum(keepdims=True) - len(self.X)) / (2 * variances)
        return in_theta, errors / np.sqrt(variances), (squares - 1) / (2 * variances)


class _LinearConditional(Conditional):
    def __init__(self, solver: LinearSolver, batch: Batch, table: _Table) -> None:
        self._solver, self.batch = solver, batch
        self.scales = solver.process.linear.scales(batch.thetas)
        sd, scales = np.sqrt(table.variances), np.hstack([self.scales, np.ones((len(batch), 1))])
        self.whitened = table.rows * (scales[:, None] / sd[..., None])
        self.regression = Regression(self.whitened)
        constant = table.log_constant - len(solver.X) * np.log(sd).mean(axis=1)
        self.log_likelihood = finite_or_impossible(self.regression.log_density + constant)

    @property
    def nbytes(self) -> int:
        return 2 * self.whitened.nbytes + self.batch.sites.variances.nbytes * len(self.batch)

    def moments(self, X: Array, of: Quantity | None = None) -> tuple[Array, Array]:
        (weights, root), of = self.weights(), of or self._solver.f
        mean, variance = np.empty((2, len(weights), len(X)))
        for rows in blocks(len(X), BATCH_ENTRIES // weights.size):
            design = of.design(X[rows])
            mean[:, rows] = of.offset(self.batch.thetas, X[rows]) + weights @ design.T
            variance[:, rows] = squared_norms(design @ root)
        return mean, variance

    def dual_form(self) -> tuple[Array, Array]:
        count, width = self.scales.shape
        return np.empty((count, 0, 1 + width)), np.empty((count, 0, 0))

    def centred_moments(
        self, X: Array, anchors: Array, of: Quantity, settings: int
    ) -> tuple[Array, Array]:
        (weights, root), thetas = self.weights(), self.batch.thetas
        design = of.design(X) - of.design(anchors).mean(axis=0)
        offset = of.offset(thetas, X) - of.offset(thetas, anchors).mean(axis=1, keepdims=True)
        return offset + weights @ design.T, np.array([squared_norms(design @ S) for S in root])

    def leave_one_out(self, rows: Array) -> tuple[Array, Array]:
        """By each row's leverage h: the residual and the variance both grow by 1/(1 − h)."""
        solver, batch = self._solver, self.batch
        values, noise = batch.sites.values[..., rows], batch.variances
        mean, variance = self.moments(solver.X[rows])
        gap = 1 - variance / (noise if noise.shape[1] == 1 else noise[:, rows])
        safe_gap = np.maximum(gap, _LEVERAGE_GAP)
        mean, variance = values - (values - mean) / safe_gap, variance / safe_gap
        for k in np.flatnonzero((gap < _LEVERAGE_GAP).any(axis=0)):
            others = _LinearConditional(solver, batch, solver.table(batch, without=rows[k]))
            mean[:, [k]], variance[:, [k]] = others.moments(solver.X[rows[[k]]])
        return mean, variance

    def draw_errors(self, member: int, rng: np.random.Generator) -> Array:
        assert not self._solver.reduces(self.batch), "that table has no rows"
        mean, root = self.regression.mean[member], self.regression.root[member]
        weights = mean + root @ rng.standard_normal(len(mean))
        return (
            self.whitened[member] @ np.append(-weights, 1) * np.sqrt(self.batch.variances[member])
        )

    def _hat_root(self) -> tuple[Array, Array]:
        """For a batch of one: Q, where Q Qᵀ is the hat matrix, and the sites' sds."""
        solver, [root], [sd] = self._solver, self.weights()[1], np.sqrt(self.batch.variances)
        return solver.f.design(solver.X) @ root / sd[:, None], sd

    def precision_times(self, vectors: Array) -> Array:
        return _precision_times(vectors, *self._hat_root())

    def left_out_errors(self, Y: Array) -> tuple[Array, Array]:
        centred, (Q, sd) = Y - self._solver.baseline.offset(self.batch.thetas), self._hat_root()
        variance = sd**2 / np.maximum(1 - squared_norms(Q), _LEVERAGE_GAP)
        return variance * _precision_times(centred, Q, sd), np.sqrt(variance)

    def draw(
        self, X: Array, count: int, rng: np.random.Generator, of: Quantity | None = None
    ) -> Array:
        ([mean], [root]), of = self.weights(), of or self._solver.f
        weights = mean + rng.standard_normal((count, len(mean))) @ root.T
        return of.offset(self.batch.thetas, X) + weights @ of.design(X).T


def _precision_times(vectors: Array, Q: Array, sd: Array) -> Array:
    return (vectors / sd - vectors / sd @ Q @ Q.T) / sd
