"""The Matérn correlation with a gradient in ν, which the Bessel function lacks.

It is a scale mixture of SE kernels: ρ(r) = E exp(−r²/2s), with s ~ Gamma(ν, ν). The trapezoid rule
in log s makes that a weighted sum of fixed SEs. Each of those is tabulated once, as polynomials
over pieces of the distance, so the table for any ν is one product of a matrix and the weights.
"""

from functools import cache

import numpy as np
import pytensor.tensor as pt
from numpy.polynomial import chebyshev, polynomial

from bayesgp.base.arrays import Array, Tensor

# Nodes in log s: dense near 0, where a large ν puts its mass, and far out where a small one does.
_STEP = 0.02
_GRID = _STEP * np.arange(-228, 63)
_NODES, _WIDTHS = 5 * np.sinh(_GRID), 5 * np.cosh(_GRID) * _STEP

# Pieces are even in log(_POLE − log r): short where ρ falls, and long on the slow approach to 1.
_POLE = 8.0
_NEAREST, _FARTHEST = 1e-22, 90.0
_START = np.log(_POLE - np.log(_FARTHEST))
_PIECE = 0.02
_PIECES = int((np.log(_POLE - np.log(_NEAREST)) - _START) / _PIECE) + 1
_DEGREE = 7


@cache
def _squared_exponentials() -> Array:
    """A column for each node, of coefficients: by power, and within that by piece."""
    within = (chebyshev.chebpts2(_DEGREE + 1) + 1) / 2  # includes the ends, so the pieces join
    log_r = _POLE - np.exp(_START + _PIECE * (np.arange(_PIECES) + within[:, None]))
    values = np.exp(-0.5 * np.exp(2 * log_r[..., None] - _NODES)).reshape(_DEGREE + 1, -1)
    coefficients = np.linalg.solve(polynomial.polyvander(within, _DEGREE), values)
    # Subnormal numbers would slow every product with this matrix.
    return np.where(np.abs(coefficients) > 1e-30, coefficients, 0).reshape(-1, len(_NODES))


def tabulated_form(nu: Tensor, r: Tensor) -> Tensor:
    """ρ(r), elementwise, for a scalar ν. It is right to 10⁻⁸ for ν from 0.2 to 50."""
    masses = _WIDTHS * pt.exp(pt.maximum(nu * (1 + _NODES - np.exp(_NODES)), -200.0))
    # Scales below the first node act as white noise: they count only towards the total.
    remainder = pt.exp(nu * (1 + _NODES[0] - _WIDTHS[0] / 2)) / nu
    weights = masses / (masses.sum() + remainder)
    table = (weights @ _squared_exponentials().T).reshape((_DEGREE + 1, _PIECES))

    log_r = pt.log(pt.clip(r.ravel(), _NEAREST, np.float64(_FARTHEST)))
    place = (pt.log(_POLE - log_r) - _START) / _PIECE
    piece = pt.clip(place.astype("int64"), 0, _PIECES - 1)  # a NaN must not become an index
    within, total = place - piece, table[_DEGREE][piece]
    for power in reversed(range(_DEGREE)):
        total = total * within + table[power][piece]
    return pt.switch(r < _NEAREST, 1.0, total.reshape(r.shape))
