"""A covariance together with its derivatives along one column."""

from dataclasses import dataclass

import pytensor.tensor as pt
from pytensor.gradient import pushforward

from bayesgp.base.arrays import Tensor


@dataclass(frozen=True)
class Jet:
    """k, ∂k/∂x, ∂k/∂x' and ∂²k/∂x∂x' (R&W eq. 9.1). `+` and `*` follow the rules of calculus."""

    value: Tensor
    left: Tensor = 0.0
    right: Tensor = 0.0
    both: Tensor = 0.0

    def __add__(self, other: "Jet") -> "Jet":
        a, b = self, other
        return Jet(a.value + b.value, a.left + b.left, a.right + b.right, a.both + b.both)

    def __mul__(self, other: "Jet") -> "Jet":
        a, b = self, other
        return Jet(
            a.value * b.value,
            a.left * b.value + a.value * b.left,
            a.right * b.value + a.value * b.right,
            a.both * b.value + a.left * b.right + a.right * b.left + a.value * b.both,
        )


def slope(values: Tensor, x: Tensor) -> Tensor:
    """The derivative of an elementwise function."""
    return pt.grad(values.sum(), x, disconnected_inputs="ignore")


def along_column(features: Tensor, X: Tensor, column: int) -> Tensor:
    """The derivative of each row's features along one column of that row."""
    direction = pt.zeros_like(X)[:, column].set(1.0)
    return pushforward(features, X, direction, disconnected_outputs="ignore")
