"""A kernel of one input as damped waves, the form that a state-space model needs."""

from dataclasses import dataclass

from bayesgp.base.arrays import Tensor
from bayesgp.base.errors import Unsuitable


@dataclass(frozen=True)
class Damped:
    """exp(−rate τ) · Σ_k polynomial[k] τ^k · Σ_j shares[j] cos(j · frequency · τ), for τ ≥ 0."""

    rate: Tensor = 0.0
    polynomial: tuple[Tensor, ...] = (1.0,)
    frequency: Tensor = 0.0
    #: Of the variance, for each harmonic; None if it does not oscillate.
    shares: Tensor | None = None

    def __mul__(self, other: "Damped") -> "Damped":
        if self.shares is not None and other.shares is not None:
            raise Unsuitable("a product takes at most one Periodic")
        polynomial: list[Tensor] = [0.0] * (len(self.polynomial) + len(other.polynomial) - 1)
        for i, ours in enumerate(self.polynomial):
            for j, theirs in enumerate(other.polynomial):
                polynomial[i + j] += ours * theirs
        wave = other if self.shares is None else self
        return Damped(self.rate + other.rate, tuple(polynomial), wave.frequency, wave.shares)
