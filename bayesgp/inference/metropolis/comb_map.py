"""Bends one axis of a proposal's component, so that its draws land on the teeth of a comb."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, stdtrit

from bayesgp.base.arrays import Array
from bayesgp.inference.combs import Comb
from bayesgp.inference.result import normalised

#: The teeth's masses are raised to this power. They were measured at one setting of the other
#: parameters, and a light tooth gains most when those move.
_TEMPERING_EXPONENT = 0.7
_MOST_TEETH = 500
#: This share of the draws is spread over the whole range, for whatever lies between the teeth.
_BACKGROUND_SHARE = 0.2
_KNOTS_IN_SDS = np.sinh(np.linspace(-3, 3, 13))
_FAR = 1e6


class CombMap(NamedTuple):
    """An increasing, piecewise-linear map from u to the parameter x at position `axis`."""

    axis: int
    u_knots: Array
    x_knots: Array

    @classmethod
    def onto(cls, comb: Comb, df: int) -> "CombMap":
        """The map that turns a Student-t variable u into a mixture of a logistic for each tooth."""
        lowest, highest = comb.limits
        shares = normalised(_TEMPERING_EXPONENT * comb.log_masses[:_MOST_TEETH])
        shares = np.append((1 - _BACKGROUND_SHARE) * shares, _BACKGROUND_SHARE)
        centres = np.append(comb.centres[:_MOST_TEETH], (lowest + highest) / 2)
        scales = np.append(0.75 * comb.sds[:_MOST_TEETH], (highest - lowest) / 10)

        x = np.unique(centres + np.outer(_KNOTS_IN_SDS, scales))
        below = expit((x[:, None] - centres) / scales) @ shares
        u = stdtrit(df, np.clip(below, 1e-12, 1 - 1e-12))
        is_kept = np.diff(np.maximum.accumulate(u), prepend=-np.inf) > 1e-9
        u, x = (np.concatenate([[-_FAR], knots[is_kept], [_FAR]]) for knots in (u, x))
        return cls(comb.axis, u, x)

    def forward(self, u: Array) -> Array:
        """Return x for each u."""
        return np.interp(u, self.u_knots, self.x_knots)

    def backward(self, x: Array) -> tuple[Array, Array]:
        """Return u for each x, and log du/dx, which turns a density of u into one of x."""
        piece = np.clip(np.searchsorted(self.x_knots, x) - 1, 0, len(self.x_knots) - 2)
        slope = (np.diff(self.u_knots) / np.diff(self.x_knots))[piece]
        return self.u_knots[piece] + slope * (x - self.x_knots[piece]), np.log(slope)
