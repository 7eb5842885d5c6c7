"""Noise models: a variance for each row, and the way from moments of f to y."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesgp.common import Array, Tensor
from bayesgp.hyperparameters import Free, value_of
from bayesgp.structure import Structure

#: The least noise, relative to the signal, in the quantity that a solver factorises.
FLOOR = 1e-10


@dataclass(frozen=True, eq=False)
class GaussianNoise(Structure):
    """Independent Gaussian noise with one standard deviation."""

    sd: Any

    def variance(self, theta: Tensor, floor: Tensor | float) -> Tensor:
        """A smooth maximum of sd² and `floor`, which leaves a larger variance as it is."""
        variance = pt.sqr(value_of(self.sd, theta))
        total = variance + floor  # dividing by this first keeps the squares from overflowing
        return total * pt.sqrt(pt.sqr(variance / total) + pt.sqr(floor / total))

    def stated_sd(self, theta: Array) -> float:
        """The standard deviation before the floor."""
        return theta[self.sd.index] if isinstance(self.sd, Free) else self.sd


def normal_log_density(y: Array, mean: Array, variance: Array) -> Array:
    return -0.5 * ((y - mean) ** 2 / variance + np.log(2 * np.pi * variance))
