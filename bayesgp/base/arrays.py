"""The array types, and small routines on rows that several layers share."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable
from scipy.spatial import KDTree

type Array = NDArray[Any]
type Tensor = TensorVariable

#: Values this many floats apart, such as 0.3 and 0.1 + 0.2, differ only by rounding. Unix times
#: that are a millisecond apart have 4,000 floats between them.
_ROUNDING_STEPS = 16


def blocks(total: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` items (at least one) that cover `total`."""
    size = max(size, 1)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def evenly_spaced(total: int, count: int) -> Array:
    """`count` positions spread over `range(total)`; they repeat if there are too few."""
    return np.arange(count) * total // count


def native(values: Array) -> Array:
    """`values` in this machine's byte order, which pandas needs and FITS files lack."""
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def extents(X: Array) -> Array:
    """Each column's range, which is 0 if its values differ only by rounding."""
    ranges = np.ptp(X, axis=0)
    return np.where(ranges > _rounding(X), ranges, 0.0)


def spacings(x: Array) -> Array:
    """The gaps between neighbouring values, without those that are only rounding."""
    gaps = np.diff(np.unique(x))
    real = gaps[gaps > _rounding(x)]
    # Many steps of a few floats each can still add up to a range.
    return real if real.size or not extents(x) else gaps


def _rounding(X: Array) -> Array:
    return _ROUNDING_STEPS * np.spacing(np.abs(X).max(axis=0))


def column_sds(X: Array) -> Array:
    """Each column's sd, to divide by. A constant column, whose sd is only rounding, gets 1."""
    return np.where(extents(X) > 0, X.std(axis=0), 1.0)


def combinations_in(X: Array, columns: Sequence[int]) -> Array:
    """For each row, a number from 0 up for its combination of values in these columns."""
    chosen = X[:, list(columns)]
    # Sorting whole rows, as np.unique would, takes ten times as long.
    order = np.lexsort(chosen.T[::-1]) if chosen.size else np.arange(len(X))
    codes = np.zeros(len(X), int)
    codes[order[1:]] = np.cumsum((chosen[order[1:]] != chosen[order[:-1]]).any(axis=1))
    return codes


def centred_within(values: Array, groups: Array) -> Array:
    """Each value less the mean of its group. `groups` is as from `combinations_in`."""
    return values - (np.bincount(groups, values) / np.bincount(groups))[groups]


def nearest_others(points: Array, rows: Array) -> Array:
    """For each of these rows of `points`, the position of the nearest other row."""
    first, second = KDTree(points).query(points[rows], k=2)[1].T
    return np.where(first == rows, second, first)


def farthest_points(points: Array, count: int) -> tuple[list[int], float]:
    """`count` rows, each the farthest from those before, and the last such distance."""
    chosen: list[int] = []
    distance = np.linalg.norm(points, axis=1)
    for _ in range(count):
        # Rounding settles ties on a grid the same way in any units.
        chosen.append(int(np.argmax(distance.round(8))))
        gap = float(distance[chosen[-1]])
        to_newest = np.linalg.norm(points - points[chosen[-1]], axis=1)
        distance = np.minimum(distance, to_newest) if len(chosen) > 1 else to_newest
    return chosen, gap


def select_columns(X: Tensor, on: Sequence[int]) -> Tensor:
    """The columns `on` of the matrix X, as a tensor whose width PyTensor knows."""
    return pt.specify_shape(X[:, np.array(on, dtype=int)], (None, len(on)))
