"""The part of f that is linear in its weights, which solvers integrate out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Tensor
from bayesgp.basis.feature_map import FeatureMap
from bayesgp.parameters.settings import value_of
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

    def design(self, X: Tensor) -> Tensor:
        """The design matrix H, of shape (rows, width), whose rows are h(x)."""
        ones = pt.ones((X.shape[0], int(self.intercept_scale is not None)))
        if self.features is None or self.features.width == 0:
            return ones
        return pt.concatenate([ones, self.features.expression(X)], axis=1)

    def scales(self, theta: Tensor) -> Tensor:
        """The prior sd of each weight, as a vector of length `width`."""
        intercept = pt.as_tensor(np.array([self.intercept_scale or 0.0]))
        if self.features is None:
            return intercept[: self.width]
        others = value_of(self.feature_scale, theta) * np.ones(self.features.width)
        return others if self.intercept_scale is None else pt.concatenate([intercept, others])
