"""A covariance together with its derivatives, as x moves at the velocity v and x' at v'."""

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
    def of(
        cls, covariance: Callable[..., Tensor], x: Tensor, x2: Tensor, v: Tensor, v2: Tensor
    ) -> Self:
        """By differentiating `covariance(x, x2)`. All four have the columns on their last axis."""
        x, x2, v, v2 = pt.broadcast_arrays(x, x2, v, v2)
        # Apart along two columns at once, a mixed derivative would drown in rounding.
        heading = pt.where(_moves(v2), v2, pt.where(_moves(v), v, 1))
        x, x2 = x.copy(), x2 + (pt.eq(x, x2) & pt.neq(heading, 0)) * nudges(x2)
        value = covariance(x, x2)
        left = _change(value, x, v)
        return cls(value, left, _change(value, x2, v2), _change(left, x2, v2))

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


def _moves(v: Tensor) -> Tensor:
    return pt.neq(v, 0).any(axis=-1, keepdims=True)


def _change(values: Tensor, x: Tensor, v: Tensor) -> Tensor:
    """A column that does not move need have no derivative."""
    return pt.where(pt.eq(v, 0), 0, v * elementwise_derivative(values, x)).sum(axis=-1)


def nudges(x: Any) -> Any:
    """Steps of a few units of rounding, for an array or a tensor.

    At x = x', terms such as |x − x'| have a corner even where k is smooth. Just beside it, the
    rules of calculus give the limit.
    """
    return _RELATIVE_NUDGE * abs(x) + _LEAST_NUDGE


def elementwise_derivative(values: Tensor, x: Tensor) -> Tensor:
    """The derivative, in x's shape, of values that each depend on their own entry or row of x."""
    return pt.grad(values.sum(), x, disconnected_inputs="ignore")


def velocity_of(features: Tensor, x: Tensor, v: Tensor) -> Tensor:
    """How fast φ(x) moves, as each x moves at its own velocity in v."""
    return pushforward(features, x, pt.zeros_like(x) + v, disconnected_outputs="ignore")


def unit_steps(X: Tensor, column: int | None) -> Tensor:
    """A velocity of 1 along this column for each row of X, or else of 0."""
    return pt.zeros_like(X) if column is None else pt.zeros_like(X)[:, column].set(1.0)


def along_column(features: Tensor, X: Tensor, column: int) -> Tensor:
    """∂φ/∂x along one column of X, where each row of `features` is φ of the same row of X."""
    return velocity_of(features, X, unit_steps(X, column))


def split_sites(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rows of inputs and then of velocities, as those two; and whether each stays where it is."""
    width = rows.shape[1] // 2
    return rows[:, :width], rows[:, width:], ~_moves(rows[:, width:])[:, 0]
