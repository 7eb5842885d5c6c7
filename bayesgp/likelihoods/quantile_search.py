"""Inverts many distribution functions at once, in few evaluations, as each is an integral."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from bayesgp.base.arrays import Array

_MOST_STEPS = 200
#: A continuous quantile is found to this many sds of an equivalent Gaussian.
_TOLERANCE = 1e-5
#: A quantile beyond this counts as infinite.
_HUGE = 1e100


def search_quantile(
    cdf: Callable[[Array, Array], Array],
    probability: float,
    start: Array,
    step: Array,
    lowest: float,
    is_whole: bool,
) -> Array:
    """For each row, the least y whose `cdf(y, rows)` reaches the probability.

    It strides out from `start` until the quantile is bracketed, and then closes in by secants on
    the probit scale. No y lies below `lowest`.
    """
    count = len(start)
    ends = np.full((2, count), [[lowest - is_whole], [np.inf]])
    excesses, found = np.full((2, count), np.nan), np.full(count, np.nan)
    rows, y = np.arange(count), np.floor(start) if is_whole else start
    stride = np.maximum(step, 1) if is_whole else step.copy()
    for turn in range(_MOST_STEPS):
        excess = ndtri(np.clip(cdf(y, rows), 1e-12, 1 - 1e-12)) - ndtri(probability)
        side = (excess >= 0).astype(int)
        ends[side, rows], excesses[side, rows] = y, excess
        (low, high), is_lost = ends[:, rows], np.abs(y) > _HUGE
        is_close = (np.abs(excess) < _TOLERANCE) & (not is_whole)
        found[rows] = np.where(is_lost, np.copysign(np.inf, y), np.where(is_close, y, high))
        resolution = np.maximum(1e-12 * np.abs(y), is_whole)
        is_open = ~(is_lost | is_close | (high - low <= resolution))
        if not (rows := rows[is_open]).size:
            break

        (low, high), (below, above), y = ends[:, rows], excesses[:, rows], y[is_open]
        with np.errstate(invalid="ignore", over="ignore"):
            # A secant can creep towards a root from one side, so every third step is a bisection.
            share = 0.5 if turn % 3 == 2 else below / (below - above)
            outwards = np.where(np.isnan(above), y + stride[rows], y - stride[rows])
            y = np.where(np.isnan(below + above), outwards, low + share * (high - low))
            stride[rows] *= 2 + turn
        y = np.clip(np.round(y), low + 1, high - 1) if is_whole else np.maximum(y, low)
    return found
