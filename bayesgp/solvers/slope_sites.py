"""The prior at sites of which some observe a slope of f (R&W 9.4).

Each site has a row that holds its inputs, and then the step along which it observes f's change. A
site of f itself takes no step.
"""

from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.kernels.bound import Covariance, SiteKernel
from bayesgp.kernels.derivatives import elementwise_derivative, split_sites
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity, quantity_of
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import BoundProgram, Program, batched, gradient
from bayesgp.solvers.sites import Baseline, FixedSites


def baseline_of(process: Process, X: Array, fixed: FixedSites) -> Baseline:
    """The baseline of the sites at the rows X, and of any slopes after them."""
    return (Baseline if fixed.slopes is None else SlopeBaseline)(process, X, fixed)


class SlopeBaseline(Baseline):
    """`X` holds the inputs of all the sites, and `rows` their steps too."""

    def __init__(self, process: Process, X: Array, fixed: FixedSites) -> None:
        assert fixed.slopes is not None
        rows = np.vstack([np.hstack([X, np.zeros_like(X)]), fixed.slopes])
        inputs, self._steps = np.hsplit(rows, 2)
        super().__init__(process, np.ascontiguousarray(inputs), fixed)
        self.rows, self.moved = rows, tuple(np.flatnonzero(self._steps.any(axis=0)).tolist())

    @property
    def kernel(self) -> SiteKernel:
        assert self.process.kernel is not None
        return self.process.kernel.at_sites(self.moved, "sites")

    def covariance_with(self, of: Quantity) -> Covariance:
        return of.kernel.at_sites(self.moved, of.column)

    @property
    def design(self) -> Array:
        design = quantity_of(self.process).design(self.X) * ~self._steps.any(axis=1, keepdims=True)
        for k in self.moved:
            slope = quantity_of(self.process, derivative=self.process.schema.names[k])
            design += self._steps[:, [k]] * slope.design(self.X)
        return design

    def offset(self, thetas: Array) -> Array:
        return np.atleast_2d(self._offset(thetas)[0])

    @cached_property
    def _offset(self) -> BoundProgram:
        return _offset(self.process).bind(self.rows)

    @cached_property
    def _offset_pullback(self) -> BoundProgram:
        return _offset_pullback(self.process).bind(self.rows)


def _offset_at(process: Process, rows: Tensor, theta: Tensor) -> Tensor:
    X, steps, is_of_f = split_sites(rows)
    offset = process.offset(X, theta) + pt.zeros(X.shape[0])
    # A mean may have no slope at a row where none is asked for, as a root has none at 0.
    changes = pt.where(pt.eq(steps, 0), 0, steps * elementwise_derivative(offset, X))
    return is_of_f * offset + changes.sum(axis=1)


@compiled
def _offset(process: Process) -> Program:
    rows, theta = pt.dmatrix("rows"), pt.dvector("theta")
    return batched(theta, [_offset_at(process, rows, theta)], [rows])


@compiled
def _offset_pullback(process: Process) -> Program:
    rows, theta, weights = pt.dmatrix("rows"), pt.dvector("theta"), pt.dvector("weights")
    total = (weights * _offset_at(process, rows, theta)).sum()
    return Program([theta, weights], [gradient(total, theta)], [rows])
