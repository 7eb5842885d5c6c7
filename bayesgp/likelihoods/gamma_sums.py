"""Tweedie's distribution, as a series over how many Gamma amounts make up y.

Only the terms near the largest count (Dunn and Smyth 2005). Where thousands do, they lie on a
smooth bell, and a few dozen evenly spaced ones give the same sum.
"""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor import wrap_py
from scipy.special import gammainc, gammaln

from bayesgp.base.arrays import Array, Tensor

#: A series covers this many sds of its bell each way, and a few more terms for its skew.
_REACH, _SKEW_TERMS = 7.5, 8
#: It skips terms only where each sd keeps this many, so that it never skips near the first.
_TERMS_PER_SD = 4
#: A distribution function's terms end where they fall below this.
_NEGLIGIBLE = 1e-9


class GammaSum(NamedTuple):
    """The sum of a Poisson number of Gamma amounts, whose mean is exp f. It has y's unit."""

    power: Any
    dispersion: Any

    @property
    def shape(self) -> Any:
        """Each amount's."""
        return (2 - self.power) / (self.power - 1)

    def log_rate(self, f: Any, library: Any = pt) -> Any:
        """The log of the mean number of amounts."""
        return (2 - self.power) * f - library.log(self.dispersion * (2 - self.power))

    def log_scale(self, f: Any, library: Any = pt) -> Any:
        """The log of each amount's scale."""
        return (self.power - 1) * f + library.log(self.dispersion * (self.power - 1))

    def log_density(self, y: Tensor, f: Tensor) -> Tensor:
        """For a vector y; at 0, the log of its probability. The series is the same for every f."""
        is_zero = pt.eq(y, 0)
        log_y = pt.log(pt.where(is_zero, self.dispersion ** (1 / (2 - self.power)), y))
        log_likeliest = self.log_rate(log_y)
        counts, stride = _counts_near(pt.exp(log_likeliest), self.shape)
        log_ratio = log_likeliest + self.shape * (log_y - self.log_scale(log_y))
        terms = counts * log_ratio - pt.gammaln(counts + 1) - pt.gammaln(counts * self.shape)
        series = pt.where(is_zero, 0, pt.logsumexp(terms, axis=0) + pt.log(stride) - log_y)
        return series - pt.exp(self.log_rate(f)) - y * pt.exp(-self.log_scale(f))

    def cdf(self, y: Tensor, f: Tensor) -> Tensor:
        """For a vector y, and a matrix f."""
        return _cdf(self.log_rate(f), y * pt.exp(-self.log_scale(f)), self.shape)


def _counts_near(likeliest: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    """The counts whose terms matter, with a column for each y, and the stride between them."""
    sd = pt.sqrt(likeliest / (1 + shape))
    stride = pt.maximum(pt.floor(sd / _TERMS_PER_SD), 1)
    first = pt.maximum(pt.floor(likeliest - _REACH * sd), 1)
    needed = (likeliest + _REACH * sd - first) / stride
    length = pt.where(needed < 1e3, needed, 0).max()  # an absurd θ gives no number
    return first + stride * pt.arange(pt.ceil(length).astype(int) + _SKEW_TERMS)[:, None], stride


@wrap_py([pt.dmatrix, pt.dmatrix, pt.dvector], [pt.dmatrix])
def _cdf(log_rate: Array, limit: Array, shape: Array) -> Array:
    """Σ Poisson(count) P(count · shape, limit), where each entry stops by itself."""
    size = limit.shape
    log_rate, limit, shape = map(np.ravel, np.broadcast_arrays(log_rate, limit, shape))
    rate = np.minimum(np.exp(log_rate), 1e12)
    stride = np.maximum(np.floor(np.sqrt(rate / (1 + shape)) / 2), 1)
    count = np.floor(rate - _REACH * np.sqrt(rate))
    stride[count < 1], count[count < 1] = 1, 1
    total, open_ = np.exp(-rate) * (limit >= 0), np.flatnonzero(limit > 0)
    while open_.size:
        own, mean = count[open_], rate[open_]
        below = gammainc(own * shape[open_], limit[open_])
        term = stride[open_] * below * np.exp(own * np.log(mean) - mean - gammaln(own + 1))
        total[open_] += term
        count[open_] += stride[open_]
        open_ = open_[np.where(own < mean, below, term) > _NEGLIGIBLE]
    return np.minimum(total, 1).reshape(size)
