"""Gaussian noise, where some rows give only a limit on y and not its value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.base.storable import Storable, replaced
from bayesgp.data.containers import as_table
from bayesgp.data.schema import Data
from bayesgp.likelihoods.additive import Noise
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.likelihoods.ep.loop import Cavities, Propagated
from bayesgp.likelihoods.ep.tilted import Tilted, tilted_by_step
from bayesgp.likelihoods.predictive import Distribution, Normal
from bayesgp.likelihoods.rough_f import shrunk_estimates
from bayesgp.likelihoods.transforms import Transform
from bayesgp.parameters.declare import Declarations
from bayesgp.parameters.spread import Spread
from bayesgp.solvers.base import Gradients
from bayesgp.solvers.sites import Sites

_MASKS = ("is_below", "is_above")
#: EM is slow where nearly all the rows are censored, and its rounds are cheap.
_ROUNDS = 200


class Censored(Storable):
    """Gaussian noise, where y is a limit in some rows: the true value lies somewhere beyond it.

    The model's `noise` and `transform` apply as usual, except for Student-t noise. Predictions are
    of the true values, which no limit hides.

    Parameters
    ----------
    is_below : array of bool, or the name of a column of X, optional
        The rows whose true value is below y, as under a detection limit.
    is_above : array of bool, or the name of a column of X, optional
        The rows whose true value is above y, as when a gauge is at the end of its scale.

    Examples
    --------
    >>> model = bg.GP(x, np.maximum(y, -0.5), likelihood=bg.Censored(is_below=y < -0.5))
    """

    row_data = _MASKS

    def __init__(self, *, is_below: Any = None, is_above: Any = None) -> None:
        if is_below is None and is_above is None:
            raise TypeError("Censored needs is_below or is_above, with True or False for each row")
        self.is_below, self.is_above = is_below, is_above

    def without(self, names: tuple[str, ...]) -> Self:
        """A copy that has forgotten these masks."""
        return replaced(self, **dict.fromkeys(names))

    def __repr__(self) -> str:
        given = (name for name in _MASKS if getattr(self, name) is not None)
        return f"Censored({', '.join(f'{name}={name}' for name in given)})"


def _sides(rows: Data) -> Array:
    """1 where the true value is above y, −1 where it is below, and 0 where it is y."""
    return rows.row_data["is_above"] - rows.row_data["is_below"]


@dataclass(frozen=True, eq=False)
class CensoredNoise(ObservationModel):
    """The true values have this noise."""

    noise: Noise

    @property
    def title(self) -> str:
        return "Censored"

    @property
    def in_words(self) -> str:
        return f"{self.noise.in_words}, and known in some rows only to lie beyond a limit"

    @property
    def transform(self) -> Transform:  # type: ignore[override]
        return self.noise.transform

    @property
    def row_data_names(self) -> tuple[str, ...]:
        return (*self.noise.row_data_names, *_MASKS)

    @property
    def row_defaults(self) -> dict[str, float]:
        return dict.fromkeys(_MASKS, 0.0)

    @property
    def columns(self) -> set[int]:
        return self.noise.columns

    @property
    def flags(self) -> tuple[str, ...]:
        return _MASKS

    def censoring(self, rows: Data) -> Array:
        return _sides(rows)

    def is_unknown_at(self, rows: Data) -> Array:
        return self.noise.is_unknown_at(rows)

    def refuse_dropping(self, X: Any, y: Any, row_data: Mapping[str, Any]) -> None:
        values = as_table(y, "y").frame
        for name in row_data.keys() & set(_MASKS):
            if isinstance(given := row_data[name], str):
                given = as_table(X, "X").frame.get(given, False)
            mask = as_table(given, name).frame.isin([1, True])
            mask = mask[values.columns] if set(mask) == set(values) else mask
            if mask.shape != values.shape:
                continue
            if (is_blank := (mask.to_numpy() & values.isna().to_numpy()).any(axis=1)).any():
                raise ValueError(
                    f"rows {listing(values.index[is_blank])} are censored, but their y is missing. "
                    "Leaving them out would bias the fit: put each one's limit in y"
                )

    def refuse_impossible(self, rows: Data) -> None:
        lower, upper = self.transform.limits
        if (is_bad := (np.abs(_sides(rows)) > 0) & ((rows.y <= lower) | (rows.y >= upper))).any():
            raise ValueError(
                f"rows {listing(rows.labels[is_bad])} are censored, and their y is not "
                f"{self.transform.range_in_words}: put each one's limit in y"
            )
        super().refuse_impossible(rows)
        below, above = (rows.row_data[name] for name in _MASKS)
        for is_bad, complaint in [
            (np.abs(below * (1 - below)) > 0, "is_below must be True or False, and is neither"),
            (np.abs(above * (1 - above)) > 0, "is_above must be True or False, and is neither"),
            (below + above == 2, "y cannot be both below and above its limit, as it is"),
        ]:
            if is_bad.any():
                raise ValueError(f"{complaint} in rows {listing(rows.labels[is_bad])}")

    def guess_of_f(self, data: Data) -> Array:
        return self.rough_values(data)[0]

    def variance_of_guess(self, data: Data) -> float:
        return float(self.rough_values(data)[1].mean())

    def rough_values(self, data: Data) -> tuple[Array, Array]:
        """The mean and variance of each true value, if all were draws of one Gaussian."""
        y, sides = self.noise.guess_of_f(data), _sides(data)
        if not np.ptp(y):
            return y, np.zeros(len(y))

        def tilt(mean: Array, variance: Array) -> Tilted:
            log_mass, shift, ratio = tilted_by_step(sides * (mean - y), variance, 0.0)
            shift = np.where(sides, sides * shift, (y - mean) / np.sqrt(variance))
            return Tilted(log_mass, shift, ratio * (sides != 0))

        return shrunk_estimates(tilt, len(y), y.mean(), y.var(), _ROUNDS)

    def bound_to(self, data: Data, declarations: Declarations, spread: Spread) -> Self:
        noise = self.noise.bound_to(data, declarations, spread)
        if _sides(data)[noise.exact_rows(data)].any():
            raise ValueError(
                "a censored row needs some noise: let it be estimated, or make it small"
            )
        return replaced(self, noise=noise)

    def likelihood_of(self, data: Data) -> "CensoredLikelihood":
        return CensoredLikelihood(self, data)


class CensoredLikelihood(Propagated):
    """A measured row's site is exact. A censored row's likelihood is a smooth step in f."""

    observation_model: CensoredNoise

    def __init__(self, model: CensoredNoise, data: Data) -> None:
        self.observation_model, self.data = model, data
        self._noise, self.rows = model.noise.likelihood_of(data), np.flatnonzero(_sides(data))
        self._sides, transform = _sides(data)[self.rows], model.transform
        with np.errstate(all="ignore"):  # PyMC may ask for the density of a y that is out of range
            self._limits = transform.forward(data.y[self.rows])
            log_jacobian = np.delete(transform.log_jacobian(data.y), self.rows).sum()
        self._log_jacobian = float(log_jacobian) if np.isfinite(log_jacobian) else -np.inf

    @cached_property
    def _rough(self) -> tuple[Array, Array]:
        return self.observation_model.rough_values(self.data)

    def first_sites(self, thetas: Array) -> Sites:
        exact, (means, variances) = self._noise.first_sites(thetas), self._rough
        values = exact.values.copy()
        values[self.rows] = means[self.rows]
        return Sites(values, exact.variances + variances, self._log_jacobian)

    def _noise_variances(self, thetas: Array) -> Array:
        variances = self._noise.first_sites(thetas).variances
        return variances if variances.shape[-1] == 1 else variances[..., self.rows]

    def tilted(
        self, thetas: Array, cavities: Cavities, expected: tuple[Array, Array] | None = None
    ) -> Tilted:
        margin = self._sides * (cavities.mean - self._limits)
        found = tilted_by_step(margin, cavities.variance, self._noise_variances(thetas))
        return found._replace(shift=self._sides * found.shift)

    def log_densities(self, theta: Array, among: Array) -> Callable[[Array], Array]:
        variances = np.broadcast_to(self._noise_variances(theta[None]), (1, len(self.rows)))
        steepness, limits = self._sides[among] / np.sqrt(variances[:, among]), self._limits[among]
        return lambda f: log_ndtr(steepness * (f - limits))

    def pullback(self, theta: Array, mean: Array, variance: Array, gradients: Gradients) -> Array:
        """More noise is the same as a wider cavity, in which a matched site has the same slope."""
        return self._noise.pullback(theta, gradients)

    def predictive(
        self, thetas: Array, rows: Data, mean: Array, variance: Array | float, floor: Array
    ) -> Distribution:
        true = self._noise.predictive(thetas, rows, mean, variance, floor)
        modelled = getattr(true, "inner", true)
        assert isinstance(modelled, Normal)
        return _BeyondLimits(true, modelled, self.observation_model.transform, _sides(rows))

    def simulate(self, theta: Array, f: Array, floor: Array, rng: np.random.Generator) -> Array:
        return self._noise.simulate(theta, f, floor, rng)


@dataclass(frozen=True, eq=False)
class _BeyondLimits:
    """The distribution of the true values, which scores a censored row by the mass of its tail."""

    true: Distribution
    #: The same, on the model's scale.
    modelled: Normal
    transform: Transform
    sides: Array

    @property
    def may_explode(self) -> bool:
        return self.true.may_explode

    @property
    def mean(self) -> Array:
        return self.true.mean

    @property
    def variance(self) -> Array:
        return self.true.variance

    def _log_tail(self, y: Array) -> Array:
        mean, sd = self.modelled
        return log_ndtr(self.sides * (mean - self.transform.forward(y)) / sd)

    def log_density(self, y: Array) -> Array:
        return np.where(self.sides, self._log_tail(y), self.true.log_density(y))

    def cdf(self, y: Array) -> Array:
        return self.true.cdf(y)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.true.draw(rng, shape)

    def mixed_quantile(self, weights: Array, probability: float) -> Array:
        return self.true.mixed_quantile(weights, probability)
