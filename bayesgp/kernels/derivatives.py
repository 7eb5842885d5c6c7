"""A covariance together with its derivatives along one column."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import pushforward

from bayesgp.base.arrays import Tensor

#: Equal inputs are moved apart by a few units of rounding, or by the second figure at zero.
_RELATIVE_NUDGE, _LEAST_NUDGE = np.float64(1e-15), np.float64(1e-30)


@dataclass(frozen=True)
class Derivatives:
    """k, ∂k/∂x, ∂k/∂x' and ∂²k/∂x∂x' (R&W eq. 9.1). `+` and `*` follow the rules of calculus."""

    value: Tensor
    left: Tensor = 0.0
    right: Tensor = 0.0
    both: Tensor = 0.0

    @classmethod
    def of(cls, covariance: Callable[..., Tensor], x: Tensor, x2: Tensor, axis: int) -> Self:
        """By differentiating `covariance(x, x2)` along entry `axis` of the last dimension."""
        x, x2 = pt.broadcast_arrays(x, x2)
        first, second = x[..., axis], x2[..., axis]
        second = second + pt.eq(first, second) * nudges(second)
        first = first.copy()
        value = covariance(x[..., axis].set(first), x2[..., axis].set(second))
        left = elementwise_derivative(value, first)
        right, both = (elementwise_derivative(each, second) for each in (value, left))
        return cls(value, left, right, both)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Derivatives":
        """`function` of each of the four."""
        return Derivatives(*map(function, (self.value, self.left, self.right, self.both)))

    def __add__(self, other: "Derivatives") -> "Derivatives":
        a, b = self, other
        return Derivatives(a.value + b.value, a.left + b.left, a.right + b.right, a.both + b.both)

    def __mul__(self, other: "Derivatives") -> "Derivatives":
        a, b = self, other
        return Derivatives(
            a.value * b.value,
            a.left * b.value + a.value * b.left,
            a.right * b.value + a.value * b.right,
            a.both * b.value + a.left * b.right + a.right * b.left + a.value * b.both,
        )


def nudges(x: Any) -> Any:
    """Steps of a few units of rounding, for an array or a tensor.

    At x = x', terms such as |x − x'| have a corner even where k is smooth. Just beside it, the
    rules of calculus give the limit.
    """
    return _RELATIVE_NUDGE * abs(x) + _LEAST_NUDGE


def elementwise_derivative(values: Tensor, x: Tensor) -> Tensor:
    """The derivative, in x's shape, of values that each depend on their own entry or row of x."""
    return pt.grad(values.sum(), x, disconnected_inputs="ignore")


def along_column(features: Tensor, X: Tensor, column: int) -> Tensor:
    """∂φ/∂x along one column of X, where each row of `features` is φ of the same row of X."""
    direction = pt.zeros_like(X)[:, column].set(1.0)
    return pushforward(features, X, direction, disconnected_outputs="ignore")
