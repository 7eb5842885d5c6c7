"""Inverts many distribution functions at once, in few evaluations, as each is an integral."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from bayesgp.base.arrays import Array

_MOST_STEPS = 200
#: A continuous quantile is found to this many sds of an equivalent Gaussian.
_TOLERANCE = 1e-5
#: A step gains ground if it passes the quantile, or leaves under this share of the gap.
_GAIN = 0.9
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

    It follows secants on the probit scale while those gain ground. Otherwise it strides out from
    `start` until the quantile is bracketed, and then bisects. No y lies below `lowest`.
    """
    count = len(start)
    ends = np.full((2, count), [[lowest - is_whole], [np.inf]])
    latest, found = np.full((2, count), np.nan), np.full(count, np.nan)
    is_tried = np.zeros((2, count), bool)
    rows, y = np.arange(count), np.floor(start) if is_whole else start
    stride = np.maximum(step, 1) if is_whole else step.copy()
    for turn in range(_MOST_STEPS):
        excess = ndtri(np.clip(cdf(y, rows), 1e-12, 1 - 1e-12)) - ndtri(probability)
        side = (excess >= 0).astype(int)
        ends[side, rows], is_tried[side, rows] = y, True
        (low, high), is_lost = ends[:, rows], np.abs(y) > _HUGE
        is_close = (np.abs(excess) < _TOLERANCE) & (not is_whole)
        found[rows] = np.where(is_lost, np.copysign(np.inf, y), np.where(is_close, y, high))
        resolution = np.maximum(1e-12 * np.abs(y), is_whole)
        is_open = ~(is_lost | is_close | (high - low <= resolution))
        if not (rows := rows[is_open]).size:
            break

        (low, high), y, excess = ends[:, rows], y[is_open], excess[is_open]
        (before, its_excess), latest[:, rows] = latest[:, rows], (y, excess)
        with np.errstate(all="ignore"):
            secant = y - excess * (y - before) / (excess - its_excess)
            gains = (excess / its_excess < _GAIN) & (low < secant) & (secant < high)
            outwards = y - np.copysign(stride[rows], excess)
            safe = np.where(is_tried[:, rows].all(axis=0), (low + high) / 2, outwards)
            stride[rows] *= 2 + turn
        y = np.where(gains, secant, safe)
        y = np.clip(np.round(y), low + 1, high - 1) if is_whole else np.maximum(y, low)
    return found
