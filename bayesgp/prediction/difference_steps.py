"""Steps for central differences of a prediction: small beside any detail of f, and no smaller."""

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.kernels.evaluate import correlation_spacings
from bayesgp.process.process import Process
from bayesgp.process.quantity import quantity_of

#: A step is at most this share of each kernel's spacing, and of a tenth of the data's range.
_SHARE = 1e-3
#: For the mean's sake it may be shortened by one of these factors.
_FACTORS = 8.0 ** -np.arange(7)
_TOLERANCE = 1e-6


def difference_steps(process: Process, theta: Array, X: Array, column: int, extent: float) -> Array:
    """A step for each row of X, along a column whose range in the training data is `extent`."""
    # Each kernel by itself, since a faint term can hold all of the slope.
    leaves = (leaf for leaf in process.leaves if column in leaf.columns)
    spacings = [correlation_spacings(leaf, theta, X, column, extent) for leaf in leaves]
    steps = _SHARE * np.min([np.full(len(X), extent / 10), *spacings], axis=0)
    if column not in process.mean_columns:
        return steps
    # A mean can be any function, so its step is the first that a shorter one agrees with.
    slopes = np.array([_mean_slopes(process, theta, X, column, f * steps) for f in _FACTORS])
    gaps = np.linalg.norm(np.diff(slopes, axis=0), axis=2)
    tolerated = _TOLERANCE * np.linalg.norm(slopes[1:], axis=2)
    return steps * _FACTORS[np.argmin(np.where(gaps <= tolerated, 0, gaps), axis=0)]


def _mean_slopes(process: Process, theta: Array, X: Array, column: int, steps: Array) -> Array:
    """Central differences of the offset and of each weight's share of f, as (rows, 1 + weights)."""
    f, shift = quantity_of(process), np.outer(steps, np.arange(X.shape[1]) == column)

    def parts(rows: Array) -> Array:
        offset = np.broadcast_to(f.offset(theta[None], rows)[0], len(rows))
        return np.column_stack([offset, f.design(rows) * process.weight_scales(theta[None])])

    above, below = X + shift, X - shift
    with np.errstate(all="ignore"):
        return np.nan_to_num((parts(above) - parts(below)) / (above - below)[:, [column]])
