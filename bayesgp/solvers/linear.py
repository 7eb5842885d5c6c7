"""The linear model (R&W 2.1), at a cost that is linear in the rows."""

from functools import reduce

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, blocks
from bayesgp.data.schema import Data
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import Program, gradient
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

# Nearer to 1 than this, a row's leverage has lost too many digits for the closed form.
_LEVERAGE_GAP = 1e-7


@compiled
def _pullback(process: Process) -> Program:
    theta, slopes = pt.dvector("theta"), pt.dvector("slopes")
    total = (slopes * pt.log(process.linear.scales(theta))).sum()
    return Program([theta, slopes], [gradient(total, theta)])


class WeightSpaceSolver(Solver):
    """Works on the table [H, y], with each row divided by its noise sd.

    Unless theta changes the rows' noise unequally, one pass reduces the table to the triangle of
    its QR factorisation, and from then on an evaluation costs nothing per row.
    """

    name = "weight_space"

    def __init__(self, process: Process, data: Data) -> None:
        super().__init__(process, data)
        self._is_fixed = process.noise._is_fixed
        self._reduces = self._is_fixed or not process.noise._differs_by_row
        # Fixed noise is divided out here, once.
        fixed = self.noise.variance(np.ones((1, process.size)))[0] if self._is_fixed else 1.0
        self._fixed_sd = np.broadcast_to(np.sqrt(fixed), len(self.y))
        self.log_constant = -np.log(np.sqrt(2 * np.pi) * self._fixed_sd).sum()
        self.table = self.table_without(None)
        self.batch = batch_size(2 * self.table.size)
        self.task_bytes = 3 * self.batch * self.table.nbytes

    def table_without(self, row: int | None) -> Array:
        width, offset = self.process.linear.width + 1, self.process.linear.offset

        def piece(rows: slice) -> Array:
            weights = (np.arange(rows.start, rows.stop) != row) / self._fixed_sd[rows]
            table = np.column_stack([self.f.design(self.X[rows]), self.y[rows] - offset])
            return table * weights[:, None]

        def absorb(triangle: Array, rows: Array) -> Array:
            return np.linalg.qr(np.vstack([rows, triangle]), mode="r")

        pieces = map(piece, blocks(len(self.y), max(BATCH_ENTRIES // width, 4 * width)))
        return (
            reduce(absorb, pieces, np.zeros((1, width))) if self._reduces else np.vstack([*pieces])
        )

    def free_variance(self, thetas: Array) -> Array:
        """The noise that the table has not been divided by."""
        return np.ones((len(thetas), 1)) if self._is_fixed else self.noise.variance(thetas)

    def condition(self, thetas: Array) -> "_WeightSpaceConditional":
        return _WeightSpaceConditional(self, thetas, self.table)

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        fit = self.condition(theta[None])
        [value] = fit.log_likelihood
        if value == -np.inf:
            return value, np.zeros_like(theta)
        # Slopes in the log of each sd, by Fisher's identity: posterior means of the joint's slopes.
        [mean], [root], [whitened] = fit.regression.mean, fit.regression.root, fit.whitened
        [slope] = _pullback(self.process)(theta, mean**2 + squared_norms(root) - 1)
        if self._is_fixed:
            return value, slope
        squares = (whitened @ np.append(mean, -1)) ** 2 + squared_norms(whitened[:, :-1] @ root)
        excess = squares.sum(keepdims=True) - len(self.y) if self._reduces else squares - 1
        return value, slope + self.noise.pullback(theta, excess / (2 * fit.free_variance[0]))


class _WeightSpaceConditional(Conditional):
    def __init__(self, solver: WeightSpaceSolver, thetas: Array, table: Array) -> None:
        self._solver, self._thetas = solver, thetas
        ones = np.ones((len(thetas), 1))
        self.scales = weight_scales(solver.process, thetas)
        self.free_variance = solver.free_variance(thetas)
        with np.errstate(all="ignore"):
            noise = np.sqrt(self.free_variance)
            self.whitened = table * (np.hstack([self.scales, ones])[:, None] / noise[..., None])
            self.regression = Regression(self.whitened)
            constant = solver.log_constant - len(solver.y) * np.log(noise).mean(axis=1)
            self.log_likelihood = finite_or_impossible(self.regression.log_density + constant)

    def moments(self, X: Array, of: Quantity | None = None) -> tuple[Array, Array]:
        (weights, root), of = self.weights(), of or self._solver.f
        mean, variance = np.empty((2, len(weights), len(X)))
        for rows in blocks(len(X), BATCH_ENTRIES // weights.size):
            design = of.design(X[rows])
            mean[:, rows] = of.offset + weights @ design.T
            variance[:, rows] = squared_norms(design @ root)
        return mean, variance

    def _noise_variance(self, rows: Array | slice) -> Array:
        variance = self._solver.noise.variance(self._thetas)
        return variance if variance.shape[1] == 1 else variance[:, rows]

    def leave_one_out(self, rows: Array) -> tuple[Array, Array]:
        """By each row's leverage h: the residual and the variance both grow by 1/(1 − h)."""
        solver = self._solver
        mean, variance = self.moments(solver.X[rows])
        gap = 1 - variance / self._noise_variance(rows)
        safe_gap = np.maximum(gap, _LEVERAGE_GAP)
        mean, variance = solver.y[rows] - (solver.y[rows] - mean) / safe_gap, variance / safe_gap
        for k in np.flatnonzero((gap < _LEVERAGE_GAP).any(axis=0)):
            others = _WeightSpaceConditional(solver, self._thetas, solver.table_without(rows[k]))
            mean[:, [k]], variance[:, [k]] = others.moments(solver.X[rows[[k]]])
        return mean, variance

    def left_out_errors(self, Y: Array) -> tuple[Array, Array]:
        solver, [root] = self._solver, self.weights()[1]
        [sd] = np.sqrt(self._noise_variance(slice(None)))
        whitened = (Y - solver.process.linear.offset) / sd
        Q = solver.f.design(solver.X) @ root / sd[:, None]  # the hat matrix is Q Qᵀ
        gap = np.maximum(1 - squared_norms(Q), _LEVERAGE_GAP)
        return sd * (whitened - whitened @ Q @ Q.T) / gap, sd / np.sqrt(gap)

    def draw(
        self, X: Array, count: int, rng: np.random.Generator, of: Quantity | None = None
    ) -> Array:
        ([mean], [root]), of = self.weights(), of or self._solver.f
        weights = mean + rng.standard_normal((count, len(mean))) @ root.T
        return of.offset + weights @ of.design(X).T
