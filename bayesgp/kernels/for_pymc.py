"""Our kernels as PyMC covariance functions."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.storable import is_foreign
from bayesgp.data.schema import Schema
from bayesgp.kernels.base import Kernel, Sum
from bayesgp.kernels.stationary import Stationary

#: HSGP takes the density's square root, whose slope is infinite once the density underflows.
_LEAST_LOG_POWER = -600.0
#: Stands for a frequency of zero, at which RQ's formula is 0 × ∞.
_LEAST_SQUARE = 1e-60


class KernelCovariance(pm.gp.cov.Covariance):
    """`X` holds the training inputs, for a basis that places itself by them."""

    def __init__(self, kernel: Kernel, schema: Schema, X: Array | None = None) -> None:
        self.kernel, self.schema, self.X = kernel, schema, X
        self._bound = kernel._bind_given(schema, X)
        super().__init__(len(schema.columns), sorted(self._bound._columns()) or None)
        self._numbers = Schema.of_width(self.input_dim)

    def full(self, X: Any, Xs: Any = None) -> Tensor:
        left = self._numbers.tensor(X)
        right = left if Xs is None else self._numbers.tensor(Xs)
        return self._bound._matrix(left, right, pt.zeros(0))

    def diag(self, X: Any) -> Tensor:
        return self._bound._diagonal(self._numbers.tensor(X), pt.zeros(0))

    def power_spectral_density(self, omega: Any) -> Tensor:
        """At angular frequencies, with a column for each of `active_dims`."""
        return self._power(self._bound, pt.maximum(pt.sqr(omega), np.float64(_LEAST_SQUARE)))

    def _power(self, kernel: Kernel, squares: Tensor) -> Tensor:
        if isinstance(kernel, Sum):
            return pt.add(*(self._power(part, squares) for part in kernel.parts))
        if not isinstance(kernel, Stationary) or is_foreign(kernel):
            raise ValueError(
                f"{type(kernel).__name__} has no known spectral density: "
                "HSGP takes SE, Matern, RQ and their sums"
            )
        if len(kernel.on) != self.n_dims:
            raise ValueError("for a spectral density, all terms must use the same columns")
        in_order = squares[:, np.searchsorted(self.active_dims, kernel.on)]
        return pt.exp(pt.maximum(kernel._log_power(in_order, pt.zeros(0)), _LEAST_LOG_POWER))
