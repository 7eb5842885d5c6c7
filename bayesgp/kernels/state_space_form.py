"""A kernel of one input as a sum of decaying oscillations, which a Kalman filter can run."""

from dataclasses import dataclass
from typing import Self

from bayesgp.base.arrays import Tensor
from bayesgp.base.errors import Unsuitable


@dataclass(frozen=True)
class StateSpaceTerm:
    """exp(−rate τ) · Σ_k polynomial[k] τ^k · Σ_j shares[j] cos(j · frequency · τ), for τ ≥ 0."""

    rate: Tensor = 0.0
    polynomial: tuple[Tensor, ...] = (1.0,)
    frequency: Tensor = 0.0
    #: Each harmonic's share of the variance; None if the term does not oscillate.
    shares: Tensor | None = None

    def __mul__(self, other: "StateSpaceTerm") -> "StateSpaceTerm":
        if self.shares is not None and other.shares is not None:
            raise Unsuitable("a product takes at most one Periodic")
        polynomial: list[Tensor] = [0.0] * (len(self.polynomial) + len(other.polynomial) - 1)
        for i, ours in enumerate(self.polynomial):
            for j, theirs in enumerate(other.polynomial):
                polynomial[i + j] += ours * theirs
        cycle = other if self.shares is None else self
        rate = self.rate + other.rate
        return StateSpaceTerm(rate, tuple(polynomial), cycle.frequency, cycle.shares)


class StateSpaceForm:
    """Terms that add up to a kernel, at the lag τ = |x − x'|. `+` and `*` are the kernels'."""

    def __init__(self, *terms: StateSpaceTerm) -> None:
        self.terms = terms

    @classmethod
    def constant(cls, variance: Tensor) -> Self:
        """The form of k = variance."""
        return cls(StateSpaceTerm(polynomial=(variance,)))

    def __add__(self, other: "StateSpaceForm") -> "StateSpaceForm":
        return StateSpaceForm(*self.terms, *other.terms)

    def __mul__(self, other: "StateSpaceForm") -> "StateSpaceForm":
        return StateSpaceForm(*(ours * theirs for ours in self.terms for theirs in other.terms))
