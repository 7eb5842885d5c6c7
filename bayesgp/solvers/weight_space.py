"""The linear model (R&W 2.1), at a cost per evaluation that does not grow with the rows."""

import numpy as np
import pytensor.tensor as pt

from bayesgp.common import Array, Tensor, blocks
from bayesgp.noise import FLOOR
from bayesgp.process import Process
from bayesgp.program import Program, batched, compiled, gradient
from bayesgp.solvers.base import (
    BATCH_ENTRIES,
    Conditional,
    Regression,
    Solver,
    batch_size,
    finite_or_impossible,
    squared_norms,
)

# Nearer to 1 than this, a row's leverage has lost too many digits for the closed form.
_LEVERAGE_GAP = 1e-7


def _standard_deviations(process: Process, floor: Tensor, theta: Tensor) -> Tensor:
    """Those of the weights, then that of the noise."""
    noise = pt.sqrt(process.noise.variance(theta, floor))
    return pt.concatenate([process.linear.scales(theta), noise[None]])


@compiled
def _deviations(process: Process) -> Program:
    floor, theta = pt.dscalar("floor"), pt.dvector("theta")
    return batched(theta, [_standard_deviations(process, floor, theta)], data=[floor])


@compiled
def _pullback(process: Process) -> Program:
    floor, theta, slopes = pt.dscalar("floor"), pt.dvector("theta"), pt.dvector("slopes")
    total = (slopes * pt.log(_standard_deviations(process, floor, theta))).sum()
    return Program([theta, slopes], [gradient(total, theta)], data=[floor])


class WeightSpaceSolver(Solver):
    """One pass reduces [H, y] to the triangle of its QR factorisation, which stands in for it."""

    name = "weight_space"

    def __init__(self, process: Process, X: Array, y: Array) -> None:
        super().__init__(process, X, y)
        width = process.linear.width + 1
        self.batch = batch_size(2 * width**2)
        self.centred_y = y - process.linear.offset
        # This solver factorises standard deviations, not variances, so the floor applies to them.
        self.floor = np.array(FLOOR**2 * (np.mean(self.centred_y**2) or 1.0))
        self.triangle = self.reduce(np.arange(len(y)))

    def reduce(self, rows: Array) -> Array:
        width = self.process.linear.width + 1
        triangle = np.zeros((1, width))
        for block in blocks(len(rows), max(BATCH_ENTRIES // width, 4 * width)):
            part = rows[block]
            table = np.column_stack([self.process.design(self.X[part]), self.centred_y[part]])
            triangle = np.linalg.qr(np.vstack([table, triangle]), mode="r")
        return triangle

    def condition(self, thetas: Array) -> "_WeightSpaceConditional":
        return _WeightSpaceConditional(self, thetas, self.triangle)

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        fit = self.condition(theta[None])
        [value] = fit.log_likelihood
        if value == -np.inf:
            return value, np.zeros_like(theta)
        # Slopes in the log of each sd, by Fisher's identity: posterior means of the joint's slopes.
        [mean], [variance] = fit.regression.mean, squared_norms(fit.regression.root)
        misfit = squared_norms(fit.whitened[0] @ np.append(mean, -1))
        slopes = np.append(mean**2 + variance - 1, misfit + (1 - variance).sum() - len(self.y))
        return value, _pullback(self.process)(self.floor, theta, slopes)[0]


class _WeightSpaceConditional(Conditional):
    def __init__(self, solver: WeightSpaceSolver, thetas: Array, triangle: Array) -> None:
        self._solver, self._thetas = solver, thetas
        ones = np.ones((len(thetas), 1))
        deviations = _deviations(solver.process)(solver.floor, thetas)[0] * ones
        self.scales, noise = deviations[:, :-1], deviations[:, -1:]
        with np.errstate(all="ignore"):
            self.noise_variance = noise[:, 0] ** 2
            self.whitened = triangle * (np.hstack([self.scales, ones]) / noise)[:, None]
            self.regression = Regression(self.whitened)
            constant = len(solver.y) / 2 * np.log(2 * np.pi * self.noise_variance)
            self.log_likelihood = finite_or_impossible(self.regression.log_density - constant)

    def moments(self, X: Array) -> tuple[Array, Array]:
        process, (weights, root) = self._solver.process, self.weights()
        mean, variance = np.empty((2, len(weights), len(X)))
        for rows in blocks(len(X), BATCH_ENTRIES // weights.size):
            design = process.design(X[rows])
            mean[:, rows] = process.linear.offset + weights @ design.T
            variance[:, rows] = squared_norms(design @ root)
        return mean, variance

    def leave_one_out(self, rows: Array) -> tuple[Array, Array]:
        """By each row's leverage h: the residual and the variance both grow by 1/(1 − h)."""
        solver = self._solver
        mean, variance = self.moments(solver.X[rows])
        gap = 1 - variance / self.noise_variance[:, None]
        safe_gap = np.maximum(gap, _LEVERAGE_GAP)
        mean, variance = solver.y[rows] - (solver.y[rows] - mean) / safe_gap, variance / safe_gap
        for position in np.flatnonzero((gap < _LEVERAGE_GAP).any(axis=0)):
            others = solver.reduce(np.delete(np.arange(len(solver.y)), rows[position]))
            without = _WeightSpaceConditional(solver, self._thetas, others)
            mean[:, [position]], variance[:, [position]] = without.moments(
                solver.X[rows[[position]]]
            )
        return mean, variance

    def left_out_errors(self, Y: Array) -> tuple[Array, Array]:
        solver, [noise], [root] = self._solver, self.noise_variance, self.weights()[1]
        centred = Y - solver.process.linear.offset
        Q = solver.process.design(solver.X) @ root / np.sqrt(noise)  # the hat matrix is Q Qᵀ
        gap = np.maximum(1 - squared_norms(Q), _LEVERAGE_GAP)
        return (centred - centred @ Q @ Q.T) / gap, np.sqrt(noise / gap)

    def draw(self, X: Array, count: int, rng: np.random.Generator) -> Array:
        [mean], [root] = self.weights()
        weights = mean + rng.standard_normal((count, len(mean))) @ root.T
        return self._solver.process.linear.offset + weights @ self._solver.process.design(X).T
