"""How much f varies, which is the scale of every default prior that is in y's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array, centred_within, combinations_in
from bayesgp.data.factor import Factor
from bayesgp.parameters import default_priors

#: Offsets of crossed columns are found by taking out each one's means in turn, this many times.
_SWEEPS = 20
#: The spread within levels counts only if it rests on this many degrees of freedom.
_LEAST_FREEDOM = 5


@dataclass(frozen=True, eq=False)
class Spread:
    """Each figure is worked out only if a prior needs it, since the data may have none to give."""

    X: Array
    #: A rough value of f at each row of X, and how much more f may vary, as a variance.
    values: Array
    unseen_variance: float = 0.0
    centre: float = 0.0
    #: Each entry holds the columns whose levels have offsets of their own.
    offsets: tuple[tuple[int, ...], ...] = ()
    #: The levels that are different quantities, and so may differ in their units.
    outputs: Factor | None = None
    #: From the values' scale to y's own, for messages.
    transform_back: Callable[[Any], Any] = float

    def about(self, centre: float) -> "Spread":
        """The spread of these values about another centre."""
        return replace(self, centre=centre)

    def about_its_mean(self) -> "Spread":
        """The spread of these values about their own mean."""
        return self.about(float(self.values.mean()))

    @cached_property
    def whole(self) -> float:
        """The root mean square about the centre: the scale of the offsets."""
        return default_priors.spread(
            self.values, self.centre, self.unseen_variance, self.transform_back
        )

    @cached_property
    def within(self) -> float:
        """What the offsets leave: the scale of all the rest. If that cannot be told, `whole`."""
        if not self.offsets:
            return self.whole
        codes = [combinations_in(self.X, on) for on in self.offsets]
        left = self.values - self.values.mean()
        for own in codes * (_SWEEPS if len(codes) > 1 else 1):
            left = centred_within(left, own)
        freedom = len(left) - 1 - sum(int(own.max()) for own in codes)
        if freedom < _LEAST_FREEDOM or np.abs(left).max() <= 1e-12 * np.abs(self.values).max():
            return self.whole
        return float(np.sqrt(left @ left / freedom + self.unseen_variance))

    def by_level(self, factor: Factor) -> Array:
        """The scale of each level's own priors. An output has its own; other levels share one."""
        if factor != self.outputs:
            return np.full(len(factor), self.within)
        has_offset = (factor.column,) in self.offsets
        centres = self.means_of(factor) if has_offset else np.full(len(factor), self.centre)
        mean_squares = self._averages(factor, (self.values - centres[factor.codes(self.X)]) ** 2)
        spreads = np.sqrt(mean_squares + self.unseen_variance)
        # An output that never varies has only its size to go by.
        sizes = np.where(centres != 0, np.abs(centres), self.within)
        return np.where(spreads > 4 * np.spacing(np.abs(centres)), spreads, sizes)

    def means_of(self, factor: Factor) -> Array:
        """The mean of each level's values; 0 for one that has no rows."""
        return self._averages(factor, self.values)

    def _averages(self, factor: Factor, values: Array) -> Array:
        codes, count = factor.codes(self.X), len(factor)
        return np.bincount(codes, values, count) / np.maximum(np.bincount(codes, None, count), 1)
