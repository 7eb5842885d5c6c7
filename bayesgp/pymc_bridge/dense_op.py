"""The dense solver's method, for a covariance, noise and mean that come from the user's graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.kernels.bound import BoundKernel
from bayesgp.pymc_bridge.ops import LeadingGradients
from bayesgp.runtime import lapack
from bayesgp.solvers.base import squared_norms
from bayesgp.solvers.dense import covariance_gradient, factorise_in_place
from bayesgp.solvers.gram import Gram, gram


class NormalDensity(LeadingGradients):
    """log N(residual | 0, K + diag(variance)), and its gradients in the first three inputs.

    Those are (residual, variance, K). Given a bound kernel they are (residual, variance, θ, X),
    and K is worked out here, on one triangle and outside the graph.
    """

    __props__ = ("kernel", "with_gradient")
    differentiated = 3

    def __init__(self, kernel: BoundKernel | None, with_gradient: bool = True) -> None:
        self.kernel, self.with_gradient = kernel, with_gradient

    def value_and_gradients(self, *inputs: Array) -> list[Any]:
        residual, variance, *covariance = inputs
        return self.evaluate(self.upper(len(residual), *covariance), residual, variance, covariance)

    def evaluate(
        self, factor: Array, residual: Array, variance: Array, covariance: Sequence[Array]
    ) -> list[Any]:
        """`value_and_gradients`, given the result of `upper` as `factor`, which is overwritten."""
        factorise_in_place(factor, variance)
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
        weights, [diagonal] = covariance_gradient(factor, rows)
        gradients = [-rows[0, 0], diagonal]
        if self.kernel is None:
            return [value, *gradients, np.triu(weights[0])]
        theta, X = covariance
        return [value, *gradients, *self._gram(X).pullback(theta[None], weights)]

    def upper(self, rows: int, *covariance: Array) -> Array:
        """A new stack of one matrix, with K in its upper triangle, for a y of so many rows."""
        if self.kernel is None:
            K = np.array(covariance, order="C")
        else:
            K = self._gram(covariance[1]).upper(covariance[0][None])
        if K.shape != (1, rows, rows):
            raise ValueError(f"X has {K.shape[1]:,} rows, but y has {rows:,}")
        return K

    def _gram(self, X: Array) -> Gram:
        # `pm.set_data` can change the inputs under a compiled graph, so compare them each time.
        assert self.kernel is not None
        known, found = self.kernel.latest.get(NormalDensity, (None, None))
        if known is None or not np.array_equal(known, X):
            known, found = self.kernel.latest[NormalDensity] = X.copy(), gram(self.kernel, X.copy())
        return found


def left_out(K: Array, residual: Array, variance: Array) -> tuple[Array, Array]:
    """Each value less its prediction from the others, and the variance of that (R&W eq. 5.12).

    K is a stack of one upper triangle, to whose diagonal `variance` is added. It is kept as it is.
    """
    inverse = np.triu(K)
    factorise_in_place(inverse, variance)
    lapack.invert_factor(inverse)
    precision = squared_norms(inverse[0])
    return inverse[0] @ (residual @ inverse[0]) / precision, 1 / precision
