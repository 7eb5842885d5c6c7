"""The distribution of f or of y at each row: given the hyperparameters, and averaged over them.

Fields are arrays of one shape, (settings of the hyperparameters, rows).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, Protocol, cast

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import gammaln, logsumexp, ndtr, ndtri, stdtrit

from bayesgp.base.arrays import Array
from bayesgp.likelihoods.transforms import Link, Transform

#: Integrals over a Student-t error's weight stop where the integrand has fallen by e to this power.
_DEPTH = 16.0
_MOST_NODES = 400
_SECANT_STEPS, _ROOT_TOLERANCES = 8, {"xatol": 1e-11, "fatol": 1e-10}
#: An average over the draws counts if, in effect, at least this share of them take part in it.
_LEAST_EFFECTIVE_SHARE = 0.05


class Summarisable(Protocol):
    """What a `Mixture` needs of its parts, for its mean, its sd and its intervals."""

    @property
    def mean(self) -> Array: ...

    @property
    def variance(self) -> Array: ...

    @property
    def may_explode(self) -> bool:
        """Whether the moments grow exponentially with f's, so that their mean may be infinite."""

    def mixed_quantile(self, weights: Array, probability: float) -> Array:
        """For each row, the quantile of the parts' average under these weights."""


class Distribution(Summarisable, Protocol):
    """The distribution of an observation. These methods work entry by entry."""

    def log_density(self, y: Array) -> Array:
        """The log of the density at y; or of its probability, if it is a count or a limit."""

    def cdf(self, y: Array) -> Array:
        """The probability of a value at or below y."""

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Independent draws in `shape`, to which the fields broadcast."""


class Normal(NamedTuple):
    """N(mean, sd²)."""

    mean: Array
    sd: Array

    @property
    def may_explode(self) -> bool:
        return False

    @property
    def variance(self) -> Array:
        return self.sd**2

    def log_density(self, y: Array) -> Array:
        return -0.5 * ((y - self.mean) / self.sd) ** 2 - np.log(np.sqrt(2 * np.pi) * self.sd)

    def cdf(self, y: Array) -> Array:
        return ndtr((y - self.mean) / self.sd)

    def mixed_quantile(self, weights: Array, probability: float) -> Array:
        return _mixed_quantile(self, weights, probability)

    def quantile_bounds(self, probability: float) -> tuple[Array, Array]:
        """A lower and an upper bound on the quantile; here both are the quantile itself."""
        quantile = self.mean + ndtri(probability) * self.sd
        return quantile, quantile

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.mean + self.sd * rng.standard_normal(shape)

    def moments_under(self, link: Link) -> tuple[Array, Array]:
        """The mean and variance of μ, if this is the distribution of its link."""
        return link.moments(self.mean, self.sd)


class NormalPlusT(NamedTuple):
    """N(mean, sd²) + scale · t(df), which is N(mean, sd² + scale²/λ) for λ ~ Gamma(df/2, df/2)."""

    mean: Array
    sd: Array
    scale: Array
    df: Array

    @property
    def may_explode(self) -> bool:
        return False

    @property
    def variance(self) -> Array:
        with np.errstate(divide="ignore"):
            return self.sd**2 + self.scale**2 * self.df / np.maximum(self.df - 2, 0)

    def log_density(self, y: Array) -> Array:
        # An outlier is explained by a small λ, so the integral must reach down to that one.
        misfit = np.nan_to_num(((y - self.mean) / self.scale) ** 2)
        parts = self._given_weight(reach=np.log1p(misfit / self.df))
        return reduce(np.logaddexp, (log_mass + part.log_density(y) for log_mass, part in parts))

    def cdf(self, y: Array) -> Array:
        parts = self._given_weight(reach=0.0)
        return reduce(np.add, (np.exp(log_mass) * part.cdf(y) for log_mass, part in parts))

    def mixed_quantile(self, weights: Array, probability: float) -> Array:
        return _mixed_quantile(self, weights, probability)

    def quantile_bounds(self, probability: float) -> tuple[Array, Array]:
        """Bounds on the quantile, from those of the two terms at half the tail's probability.

        The sum can pass the sum of those quantiles only if a term passes its own.
        """
        tail = min(probability, 1 - probability) / 2
        reach = -ndtri(tail) * self.sd - stdtrit(self.df[:, :1], tail) * self.scale
        return self.mean - reach * (probability < 0.5), self.mean + reach * (probability > 0.5)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        error = self.scale * rng.standard_t(self.df, shape)
        return Normal(self.mean, self.sd).draw(rng, shape) + error

    def moments_under(self, link: Link) -> tuple[Array, Array]:
        if link.name == "log":  # a Student-t's tail outweighs exp(−z)
            return np.full_like(self.mean, np.inf), np.full_like(self.mean, np.inf)
        median, (first, second) = link.inverse(self.mean), np.zeros((2, *self.mean.shape))
        for log_mass, part in self._given_weight(reach=0.0):
            mean, variance = part.moments_under(link)
            first += np.exp(log_mass) * (mean - median)
            second += np.exp(log_mass) * (variance + (mean - median) ** 2)
        variance = np.maximum(second - first**2, 0)
        is_endless = np.isinf(link.limits[1]) & (self.df <= 2)
        return median + first, np.where(is_endless, np.inf, variance)

    def _given_weight(self, reach: Array | float) -> Iterator[tuple[Array, Normal]]:
        """The trapezoid rule in log λ: each node's log mass, and the distribution there."""
        half = self.df[:, :1] / 2
        depth = _DEPTH / half
        # Bounds on the two roots of e^u − 1 − u = depth.
        lowest = -depth - np.minimum(np.sqrt(2 * depth), 1) - reach
        width = np.log1p(depth + np.sqrt(2 * depth)) - lowest
        count = min(int(np.max(width * np.sqrt(2.5 + half))) + 1, _MOST_NODES)
        step, variance, squared_scale = width / count, self.sd**2, self.scale**2
        constant = np.log(step) + half * np.log(half) - gammaln(half)
        for node in range(count + 1):
            u = np.maximum(lowest + node * step, -600.0)
            sd = np.sqrt(variance + squared_scale * np.exp(-u))
            yield constant + half * (u - np.exp(u)), Normal(self.mean, sd)


@dataclass(frozen=True)
class ThroughLink:
    """The distribution of μ, when g(μ) follows `inner` and g is the link."""

    inner: Normal | NormalPlusT
    link: Link

    @property
    def may_explode(self) -> bool:
        return self.link.name == "log"

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def variance(self) -> Array:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.inner.moments_under(self.link)

    def mixed_quantile(self, weights: Array, probability: float) -> Array:
        return self.link.inverse(self.inner.mixed_quantile(weights, probability))


@dataclass(frozen=True)
class Transformed(ThroughLink):
    """The distribution of y, when its transform follows `inner`."""

    link: Transform

    def log_density(self, y: Array) -> Array:
        return self.inner.log_density(self.link.forward(y)) + self.link.log_jacobian(y)

    def cdf(self, y: Array) -> Array:
        return self.inner.cdf(self.link.forward(y))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.link.inverse(self.inner.draw(rng, shape))


def transformed(inner: Normal | NormalPlusT, transform: Transform) -> Distribution:
    """A distribution on the model's scale, in y's units."""
    return inner if transform.name is None else Transformed(inner, transform)


class Mixture(NamedTuple):
    """The average of distributions, one for each θ. `weights` has an entry for each, and sums to 1.

    Each method gives a vector over the rows.
    """

    weights: Array
    parts: Summarisable

    def mean(self) -> Array:
        """Σ w μ, over the parts' weights w and means μ."""
        return self._average(self.parts.mean)

    def sd(self) -> Array:
        """√Σ w (σ² + (μ − mean)²), by the law of total variance."""
        means, variances = self.parts.mean, self.parts.variance
        with np.errstate(over="ignore", invalid="ignore"):
            squares = variances + (means - self.weights @ means) ** 2
        return np.sqrt(self._average(np.where(np.isinf(variances), np.inf, squares)))

    def _average(self, values: Array) -> Array:
        """Σ w v. Under a log, this is NaN where so few parts make the sum that it is only luck."""
        total = self.weights @ values
        if not self.parts.may_explode:
            return total
        with np.errstate(all="ignore"):
            shares = values / (self.weights @ np.abs(values))
            is_shared = self.weights @ shares**2 < 1 / _LEAST_EFFECTIVE_SHARE
        is_certain = (values == values[0]).all(axis=0)
        return np.where(is_shared | is_certain, total, np.nan)

    def log_density(self, y: Array) -> Array:
        """The log of the average density at y, for parts that are distributions of y."""
        terms = cast(Distribution, self.parts).log_density(y)
        return logsumexp(terms + np.log(self.weights)[:, None], axis=0)

    def quantile(self, probability: float) -> Array:
        """The value below which each row's mixture has this probability."""
        return self.parts.mixed_quantile(self.weights, probability)


def _mixed_quantile(parts: Normal | NormalPlusT, weights: Array, probability: float) -> Array:
    """By finding a root."""
    centre = weights @ parts.mean
    parts = parts._replace(mean=parts.mean - centre)
    # The mixture's quantile lies between those of its parts.
    lower, upper = parts.quantile_bounds(probability)
    start, width = lower.min(axis=0), upper.max(axis=0) - lower.min(axis=0)
    if not width.any():
        return centre + start
    unit = width + weights @ parts.sd
    safe_unit = np.where(unit > 0, unit, 1.0)
    parts = parts._replace(sd=np.maximum(parts.sd, 1e-12 * safe_unit))

    def excess(z: Array, rows: Array) -> Array:
        chosen = parts if len(rows) == len(unit) else type(parts)(*(a[:, rows] for a in parts))
        below = weights @ chosen.cdf(start[rows] + safe_unit[rows] * z)
        # On the probit scale the distribution function is nearly straight: few steps suffice.
        return ndtri(np.clip(below, 1e-300, 1 - 1e-16)) - ndtri(probability)

    return centre + start + unit * _roots(excess, width / safe_unit)


def _roots(rising: Callable[[Array, Array], Array], ends: Array) -> Array:
    """For each row, the root between 0 and its end, of a function of z and of the rows' positions.

    A few secant steps settle most rows, in less time than the safe method takes to start.
    """
    rows, lowest, highest = np.arange(len(ends)), np.full(len(ends), -1e-3), ends + 1e-3
    before, z = ends / 3, ends / 2 + 1e-3
    at_before, found = rising(before, rows), z.copy()
    for _ in range(_SECANT_STEPS):
        at_z, found[rows] = rising(z, rows), z
        with np.errstate(all="ignore"):
            after = np.nan_to_num(z - at_z * (z - before) / (at_z - at_before))
        is_open = ~(np.abs(at_z) <= _ROOT_TOLERANCES["fatol"])
        rows, before, at_before = rows[is_open], z[is_open], at_z[is_open]
        if not rows.size:
            return found
        z = np.clip(after[is_open], lowest[rows], highest[rows])
    bracket = lowest[rows], highest[rows]
    found[rows] = find_root(rising, bracket, args=(rows,), tolerances=_ROOT_TOLERANCES).x
    return found
