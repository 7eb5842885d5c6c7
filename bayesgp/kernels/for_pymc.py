"""Our kernels as PyMC covariance functions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesgp.base.arrays import Tensor
from bayesgp.data.schema import Schema
from bayesgp.kernels.bound import BoundKernel, Pairs
from bayesgp.parameters.settings import value_of

#: HSGP takes the density's square root, whose gradient is infinite once the density underflows.
_LEAST_LOG_POWER = -600.0
#: Stands for a frequency of zero, at which RQ's formula is 0 × ∞.
_LEAST_SQUARE = 1e-60


class KernelCovariance(pm.gp.cov.Covariance):
    """One of our kernels, behind the interface that `pm.gp` expects of a covariance.

    `bind` gives the bound kernel. Passed `GivenVariables`, it gathers the user's variables there.
    """

    def __init__(self, bind: Callable[..., BoundKernel], schema: Schema) -> None:
        self.bind, self._bound, self._schema = bind, bind(), schema
        super().__init__(len(schema.columns), sorted(self._bound.columns) or None)

    def full(self, X: Any, Xs: Any = None) -> Tensor:
        """The matrix k(X, Xs); without Xs, k(X, X)."""
        left, *right = self._tensors(*([X] if Xs is None else [X, Xs]))
        return self._bound.covariance(Pairs(left, right[0] if right else left), pt.zeros(0))

    def diag(self, X: Any) -> Tensor:
        """k(x, x) for each row of X."""
        [rows] = self._tensors(X)
        return self._bound.variance(rows, pt.zeros(0))

    def refuse_tensors(self) -> None:
        """Raise an error if it was made for a frame, whose names and dates a tensor has lost."""
        if self._schema != Schema.of_width(self.input_dim):
            raise TypeError(
                "the result of to_pymc(frame) reads frames, and cannot read a PyTensor variable or "
                "serve bg.Marginal: give bg.Marginal the kernel itself, or use to_pymc(input_dim)"
            )

    def _tensors(self, *inputs: Any) -> Iterator[Tensor]:
        """Each of the inputs in numbers. A new level gets the same code in all of them."""
        schema = self._schema
        for X in inputs:
            if isinstance(X, pt.TensorVariable):
                self.refuse_tensors()
                yield schema.tensor(X)
                continue
            try:
                rows = schema.read(X, complete=True)
            except TypeError as error:
                raise TypeError(f"{error}. For dates or levels, call to_pymc(frame)") from None
            schema = rows.schema
            yield pt.as_tensor(rows.X)

    def power_spectral_density(self, omega: Any) -> Tensor:
        """S(ω) at rows of angular frequencies, with a column for each of `active_dims`."""
        return self._power(self._bound, pt.maximum(pt.sqr(omega), np.float64(_LEAST_SQUARE)))

    def _power(self, kernel: BoundKernel, squares: Tensor) -> Tensor:
        if kernel.terms != (kernel,):
            return pt.add(*(self._power(term, squares) for term in kernel.terms))
        if (spectrum := kernel.spectrum(theta := pt.zeros(0))) is None:
            raise ValueError(
                f"{kernel.title} has no known spectral density: "
                "HSGP takes SE, Matern, RQ and their sums"
            )
        if len(on := kernel.leaves[0].formula.on) != self.n_dims:
            raise ValueError("for a spectral density, all terms must use the same columns")
        log_power = spectrum.log_power(squares[:, np.searchsorted(self.active_dims, on)])
        log_power += 2 * pt.log(value_of(kernel.amplitude, theta))
        return pt.exp(pt.maximum(log_power, _LEAST_LOG_POWER))
