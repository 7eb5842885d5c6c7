"""The distribution of y when f is Gaussian, and y follows a `Likelihood` given f."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from bayesgp.base.arrays import Array, blocks
from bayesgp.likelihoods.entries import Entries, flat
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.predictive import Mixture, Normal
from bayesgp.likelihoods.quantile_search import search_quantile
from bayesgp.parameters.signature import with_arguments

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(36)
#: Beyond this many sds, f has too little mass to change a probability in its seventh digit.
_REACH, _SATURATED = 5.5, 1e-7
#: The trapezoid rule on these is as good, if the step rises by no more than this between two.
_EVEN_NODES, _GENTLE_RISE = np.linspace(-5.4, 5.4, 19), 0.25
_MOST_ZOOMS, _HELD_ENTRIES = 12, 2_048


@dataclass(frozen=True, eq=False)
class Compound:
    """∫ p(y | f) N(f) df. The `arguments` broadcast against the fields of `f`."""

    formula: Likelihood
    f: Normal
    arguments: Mapping[str, Array]
    #: A typical y and a typical gap between two, from which a search for a quantile can start.
    landmarks: tuple[float, float]

    @property
    def may_explode(self) -> bool:
        link = self.formula.known_link()
        return not self.formula.possible_y and (link is None or np.isinf(link.limits[1]))

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def variance(self) -> Array:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        if values := self.formula.possible_y:
            chances = np.exp([self.log_density(np.array(float(each))) for each in values])
            mean = np.tensordot(values, chances, 1)
            return mean, (chances * np.subtract.outer(values, mean) ** 2).sum(axis=0)
        link = self.formula.known_link()
        assert link is not None
        with np.errstate(all="ignore"):
            return self.formula.moments_of_y(*link.moments(*self.f), **self.arguments)

    @cached_property
    def _entries(self) -> Entries:
        return Entries.of(self.formula, self.arguments, self.f.mean.shape)

    def log_density(self, y: Array) -> Array:
        shape, mean, variance = self.f.mean.shape, self.f.mean.ravel(), self.f.variance.ravel()
        is_missing = np.isnan(y := flat(y, shape))
        found = self._entries.tilted(y, np.where(is_missing, np.nan, mean), variance)
        return np.where(is_missing, np.nan, found.log_mass).reshape(shape)

    def cdf(self, y: Array) -> Array:
        shape = self.f.mean.shape
        return self._cdf(flat(y, shape), np.arange(self.f.mean.size)).reshape(shape)

    def _cdf(self, y: Array, among: Array) -> Array:
        mean, sd = self.f.mean.ravel(), self.f.sd.ravel()

        def given_f(z: Array, own: Array) -> Array:
            return np.exp(self._entries.evaluate("log_cdf", y, mean[own] + sd[own] * z, own))

        parts = blocks(len(among), _HELD_ENTRIES)
        return np.clip(np.concatenate([_average_of_step(given_f, among[p]) for p in parts]), 0, 1)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        given = {name: np.broadcast_to(values, shape) for name, values in self.arguments.items()}
        given |= {"f": self.f.draw(rng, shape), "rng": rng}  # type: ignore[dict-item]
        with np.errstate(over="ignore", invalid="ignore"):
            y = np.asarray(with_arguments(self.formula.draw, given)())
        if y.shape != shape:
            raise ValueError(
                f"{type(self.formula).__name__}.draw must give one y for each entry of f, in the "
                f"shape {shape}, not {y.shape}"
            )
        return y.astype(np.int64 if self.formula.discrete else float)

    def mixed_quantile(self, weights: Array, probability: float) -> Array:
        """For counts, the least whole number at or below which lies so much probability."""
        shape, (typical, gap) = self.f.mean.shape, self.landmarks
        places = np.arange(self.f.mean.size).reshape(shape)

        def cdf(y: Array, rows: Array) -> Array:
            everywhere = np.empty(shape[1])
            everywhere[rows] = y
            found = self._cdf(flat(everywhere, shape), places[:, rows].ravel())
            # A formula may give NaN outside the range of y.
            return np.where(np.isnan(p := weights @ found.reshape(shape[0], -1)), y > typical, p)

        start, step = np.full(shape[1], typical), np.full(shape[1], gap)
        if self.formula.defines("moments_of_y"):
            start, step = self._gamma_quantile(weights, probability, start, step)
        lowest, is_whole = self.formula.lowest_y, self.formula.discrete
        return search_quantile(cdf, probability, start, step, lowest, is_whole)

    def _gamma_quantile(
        self, weights: Array, probability: float, start: Array, step: Array
    ) -> tuple[Array, Array]:
        """Wilson and Hilferty's guess from the moments, where those are finite, and its error."""
        with np.errstate(all="ignore"):
            mean, sd = (mixture := Mixture(weights, self)).mean(), mixture.sd()
            third = sd / (3 * mean)
            guess = mean * np.maximum(1 - third**2 + ndtri(probability) * third, 0) ** 3
        is_usable = np.isfinite(guess) & (third < 1)
        return np.where(is_usable, guess, start), np.where(is_usable, sd / 10, step)


def _average_of_step(step: Callable[[Array, Array], Array], entries: Array) -> Array:
    """E step(z), for z ~ N(0, 1), where a step is a probability that only rises or falls.

    A few even nodes serve a gentle step. But it can be far sharper than the Gaussian, and then
    Gauss–Legendre's nodes close in on where it changes.
    """
    values = step(_EVEN_NODES[:, None], entries)
    results = softmax(-(_EVEN_NODES**2) / 2) @ values
    open_ = np.flatnonzero(np.abs(np.diff(values, axis=0)).max(axis=0, initial=0) > _GENTLE_RISE)
    lower, upper = np.full((2, len(open_)), [[-_REACH], [_REACH]])
    for _ in range(_MOST_ZOOMS):
        if not open_.size:
            break
        half = (upper - lower) / 2
        values = step(z := lower + half * (1 + _NODES[:, None]), entries[open_])
        # Less its first value, a step that is flat integrates to exactly 0.
        rises = values - values[0]
        within = half * (_WEIGHTS @ (rises * np.exp(-(z**2) / 2))) / np.sqrt(2 * np.pi)
        results[open_] = values[0] + within + rises[-1] * ndtr(-upper)

        columns, last = np.arange(len(open_)), len(_NODES) - 1
        first_change = (np.abs(rises) > _SATURATED).argmax(axis=0)
        last_change = last - (np.abs(values - values[-1]) > _SATURATED)[::-1].argmax(axis=0)
        lower = z[np.maximum(first_change - 1, 0), columns]
        upper = z[np.minimum(last_change + 1, last), columns]
        is_sharp = upper - lower < 1.4 * half
        open_, lower, upper = open_[is_sharp], lower[is_sharp], upper[is_sharp]
    return results
