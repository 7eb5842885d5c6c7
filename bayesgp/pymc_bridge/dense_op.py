"""The dense solver's method, for a covariance, noise and mean that come from the user's graph."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply

from bayesgp.base.arrays import Array, Tensor
from bayesgp.kernels.bound import BoundKernel
from bayesgp.pymc_bridge.ops import DensityOp
from bayesgp.runtime import lapack
from bayesgp.solvers.base import squared_norms
from bayesgp.solvers.dense import covariance_gradient, factorise_in_place
from bayesgp.solvers.gram import Gram, gram


class NormalDensity(DensityOp):
    """log N(residual | 0, K + diag(variance)), and its gradients in the first three inputs.

    Those are (residual, variance, K). Given a bound kernel they are (residual, variance, θ, X),
    and K is worked out here, on one triangle and outside the graph.
    """

    __props__ = ("kernel", "with_gradient")

    def __init__(self, kernel: BoundKernel | None, with_gradient: bool = True) -> None:
        self.kernel, self.with_gradient = kernel, with_gradient

    def make_node(self, *inputs: Tensor) -> Apply:
        doubles = [pt.as_tensor(given).astype("float64") for given in inputs]
        return Apply(self, doubles, [pt.dscalar(), *(given.type() for given in doubles[:3])])

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [(), *shapes[:3]]

    def results(self, *inputs: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            value, *gradients = self._evaluate(*inputs)
        return [np.array(value), *(gradients or [np.zeros(given.shape) for given in inputs[:3]])]

    def _evaluate(self, residual: Array, variance: Array, *covariance: Array) -> list[Any]:
        factor = self._factorise(residual, variance, *covariance)
        rows = np.array(residual, ndmin=3)
        lapack.solve(factor, rows)
        constant = len(residual) / 2 * np.log(2 * np.pi)
        value = -squared_norms(rows).item() / 2 - np.log(np.diag(factor[0])).sum() - constant
        if not np.isfinite(value):
            return [-np.inf]
        if not self.with_gradient:
            return [value]

        # The rows become α, and ∂/∂K = (ααᵀ − K⁻¹)/2 (R&W eq. 5.9).
        lapack.solve(factor, rows, transpose=True)
        weights, diagonal = covariance_gradient(factor, rows)
        gradients = [-rows[0, 0], diagonal.copy()]
        if self.kernel is None:
            return [value, *gradients, np.triu(weights)]
        theta, X = covariance
        return [value, *gradients, self._gram(X).pullback(theta, weights)]

    def left_out(self, residual: Array, variance: Array, *covariance: Array) -> tuple[Array, Array]:
        """Each value less its prediction from the others, and the sd of that (R&W eq. 5.12)."""
        inverse = np.triu(self._factorise(residual, variance, *covariance))
        lapack.invert_factor(inverse)
        precision = squared_norms(inverse[0])
        return inverse[0] @ (residual @ inverse[0]) / precision, precision**-0.5

    def _factorise(self, residual: Array, variance: Array, *covariance: Array) -> Array:
        """A stack of one Cholesky factor, with NaN on its diagonal if there is none."""
        if self.kernel is None:
            factor = np.array(covariance, order="C")
        else:
            factor = self._gram(covariance[1]).upper(covariance[0][None])
        if factor.shape != (1, len(residual), len(variance)):
            raise ValueError(f"X has {factor.shape[1]:,} rows, but y has {len(residual):,}")
        factorise_in_place(factor, variance)
        return factor

    def _gram(self, X: Array) -> Gram:
        # `pm.set_data` can change the inputs under a compiled graph, so compare them each time.
        assert self.kernel is not None
        known, found = self.kernel.latest.get(NormalDensity, (None, None))
        if known is None or not np.array_equal(known, X):
            known, found = self.kernel.latest[NormalDensity] = X.copy(), gram(self.kernel, X.copy())
        return found
