"""The values that a hyperparameter can take, and a scale on which they have no bounds."""

from dataclasses import dataclass

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.base.storable import Storable


@dataclass(frozen=True)
class Support(Storable):
    """An open interval. None stands for no bound on that side."""

    lower: float | None = None
    upper: float | None = None
    #: Whether the lower bound itself may be given, as for a noise of 0.
    includes_lower: bool = False

    @property
    def is_positive(self) -> bool:
        """Whether this is the half-line above 0, on which logs are the natural scale."""
        return self.lower == 0 and self.upper is None

    def check(self, name: str, value: float) -> float:
        """`value` as a float, or an error that names the hyperparameter and its range."""
        lower = -np.inf if self.lower is None else self.lower
        upper = np.inf if self.upper is None else self.upper
        if lower < value < upper or (self.includes_lower and value == lower):
            return float(value)
        wanted = "finite" if self == REAL else f"between {lower:g} and {upper:g}"
        raise ValueError(
            f"{name} must be {'positive and finite' if self.is_positive else wanted}, not {value}"
        )

    def unconstrain(self, values: Array) -> Array:
        """x for real values; else log(x − lower) − log(upper − x), over the bounds that exist."""
        tiny, total = np.finfo(float).tiny, values * (self == REAL)
        if self.lower is not None:
            total += np.log(np.maximum(values - self.lower, tiny))
        if self.upper is not None:
            total -= np.log(np.maximum(self.upper - values, tiny))
        return total


REAL = Support()
POSITIVE = Support(lower=0.0)
NON_NEGATIVE = Support(lower=0.0, includes_lower=True)
