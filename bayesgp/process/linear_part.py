"""The part of f that is linear in its weights, which solvers integrate out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.basis.base import Basis
from bayesgp.basis.feature_map import FeatureMap
from bayesgp.data.schema import Schema
from bayesgp.parameters.settings import Free, number_of
from bayesgp.runtime.memory import SharesPrograms


@dataclass(frozen=True, eq=False)
class LinearPart(SharesPrograms):
    """offset + h(x)ᵀw, where h is an optional intercept followed by optional features."""

    offset: float = 0.0
    intercept_scale: float | None = None
    features: FeatureMap | None = None
    #: The prior sd of each feature's weight: a setting, which only a linear model leaves free.
    feature_scale: Any = None

    @property
    def width(self) -> int:
        """The number of weights."""
        return (self.intercept_scale is not None) + (self.features.width if self.features else 0)

    @property
    def columns(self) -> set[int]:
        """The positions of the inputs that h depends on."""
        return self.features.columns if self.features else set()

    @property
    def bases(self) -> tuple[Basis, ...]:
        """The bound bases that give the features."""
        return self.features.basis.joined_parts() if self.features else ()

    def offset_at(self, X: Tensor) -> Tensor:
        """The offset, as a vector with an entry for each row of X, or one for all."""
        return pt.as_tensor(np.array([self.offset], float))

    def offset_values(self, X: Array) -> Array:
        """`offset_at` in numbers."""
        return np.array([self.offset], float)

    def design(self, X: Tensor) -> Tensor:
        """The design matrix H, of shape (rows, width), whose rows are h(x)."""
        ones = pt.ones((X.shape[0], int(self.intercept_scale is not None)))
        if self.features is None or self.features.width == 0:
            return ones
        return pt.concatenate([ones, self.features.expression(X)], axis=1)

    def design_values(self, X: Array) -> Array:
        """`design` in numbers."""
        ones = np.ones((len(X), int(self.intercept_scale is not None)))
        if self.features is None or self.features.width == 0:
            return ones
        return np.hstack([ones, self.features.values(X)])

    def scales(self, thetas: Array) -> Array:
        """The prior sd of each weight, with shape (batch, width)."""
        scales, first = np.empty((len(thetas), self.width)), int(self.intercept_scale is not None)
        scales[:, :first] = self.intercept_scale or 0.0
        if self.features is not None:
            scales[:, first:] = number_of(self.feature_scale, thetas)[..., None]
        return scales

    def weight_names(self, schema: Schema) -> list[str]:
        """A label for each entry of w."""
        names = self.features.names(schema) if self.features else []
        return names if self.intercept_scale is None else ["intercept", *names]

    def to_raw_weights(self, schema: Schema) -> tuple[Array, Array]:
        """The matrix and shift that turn w into the weights of the user's own features."""
        matrix, shift = np.eye(self.width), np.zeros(self.width)
        first = int(self.intercept_scale is not None)
        shift[:first] = self.offset
        if self.features is not None:
            matrix[:first, first:], matrix[first:, first:] = self.features.to_raw(schema)
        return matrix, shift

    def scales_pullback(self, theta: Array, in_logs: Array) -> Array:
        """The gradient in θ of Σ in_logs ∘ log scales."""
        gradient, own = np.zeros_like(theta), self.feature_scale
        if isinstance(own, Free):
            gradient[own.index] = (
                in_logs[self.intercept_scale is not None :].sum() / theta[own.index]
            )
        return gradient
