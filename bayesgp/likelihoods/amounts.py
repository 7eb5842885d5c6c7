"""The likelihoods of amounts and of shares, whose scatter follows their mean."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from scipy.special import expit, logit

from bayesgp.base.arrays import Array, Tensor
from bayesgp.data.schema import Data
from bayesgp.likelihoods.base import Reported
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.gamma_sums import GammaSum
from bayesgp.likelihoods.standard import MOST_COUNT
from bayesgp.likelihoods.transforms import Link, LogitTransform, LogTransform
from bayesgp.parameters import default_priors
from bayesgp.parameters.given import Hyperparameter, check_hyperparameter
from bayesgp.parameters.support import POSITIVE, Support

#: A draw that would round to an end of its range is kept inside it.
_ABOVE_ZERO, _BELOW_ONE = np.finfo(float).tiny, 1 - np.finfo(float).epsneg
_POWERS = Support(1.0, 2.0)


def _rough(values: Array) -> tuple[Array, Array]:
    """Guesses of f, of whose variance a quarter is taken to be error."""
    return values, np.full(len(values), values.var() / 4 or 1.0)


class _OfAmount(Likelihood):
    """y is 0 or more, and its mean is exp f."""

    discrete, may_floor_sites, lowest_y, mu_in_words = False, True, 0.0, "mean {}"

    def inverse_link(self, f: Tensor) -> Tensor:
        return pt.exp(f)

    def known_link(self) -> Link:
        return LogTransform()

    def impossible_rows(self, y: Array, **row_data: Array) -> Iterator[tuple[Array, str]]:
        yield y < 0, "an amount cannot be negative, and y is in rows {}: use Gaussian noise"


class Gamma(_OfAmount):
    """Positive amounts, such as costs or waiting times, with mean exp f.

    Unlike `transform="log"`, whose curve is the median, it models the mean, which adds up.

    Parameters
    ----------
    shape : hyperparameter
        y's sd is its mean over √shape. At 1, y is exponential.

    Examples
    --------
    >>> model = bg.GP([1, 2, 3, 4], [0.3, 2.5, 1.2, 14.0], likelihood=bg.Gamma())
    """

    default_priors = {"shape": default_priors.GAMMA_SHAPE}  # noqa: RUF012

    def __init__(self, shape: Hyperparameter = None, **more: Any) -> None:
        super().__init__(shape=check_hyperparameter("shape", shape), **more)

    def log_density(self, y: Tensor, f: Tensor, shape: Tensor) -> Tensor:
        # About the mean y, so that the terms which change with f stay small at a huge shape.
        excess, at_y = pt.log(y) - f, shape * (pt.log(shape) - 1) - pt.gammaln(shape) - pt.log(y)
        return shape * (excess - pt.expm1(excess)) + at_y

    def log_cdf(self, y: Tensor, f: Tensor, shape: Tensor) -> Tensor:
        return pt.log(pt.gammainc(shape, shape * pt.maximum(y, 0) * pt.exp(-f)))

    def draw(self, f: Array, rng: np.random.Generator, shape: Array) -> Array:
        return np.maximum(np.exp(f) * rng.gamma(shape, 1 / shape), _ABOVE_ZERO)

    def moments_of_y(self, mu: Array, variance: Array, **arguments: Array) -> tuple[Array, Array]:
        return mu, variance + (variance + mu**2) / arguments["shape"]

    def rough_f(self, y: Array, **row_data: Array) -> tuple[Array, Array]:
        return _rough(np.log(y))

    def impossible_rows(self, y: Array, **row_data: Array) -> Iterator[tuple[Array, str]]:
        yield from super().impossible_rows(y)
        yield y == 0, "Gamma takes no zeros, and y is 0 in rows {}: use likelihood=bg.Tweedie()"


class Tweedie(_OfAmount):
    """Amounts with exact zeros, such as rain or catches, with mean m = exp f.

    y is the sum of a Poisson number of Gamma amounts. Its variance is dispersion · m^power.

    Parameters
    ----------
    power : hyperparameter
        Between 1, where y is a multiple of a Poisson count, and 2, where it is Gamma.
    dispersion : hyperparameter
        Its unit depends on the power. So by default the prior is on `relative_dispersion`, the
        variance over m² where m is y's average, and the posterior has both.

    Examples
    --------
    >>> model = bg.GP([1, 2, 3, 4], [0.0, 2.5, 0.0, 14.0], likelihood=bg.Tweedie())
    """

    has_mass_at_zero = True
    default_priors = {  # noqa: RUF012
        "power": default_priors.TWEEDIE_POWER,
        "relative_dispersion": default_priors.RELATIVE_DISPERSION,
    }

    def __init__(
        self, power: Hyperparameter = None, dispersion: Hyperparameter = None, **more: Any
    ) -> None:
        power = check_hyperparameter("power", power, _POWERS)
        dispersion = check_hyperparameter("dispersion", dispersion)
        super().__init__(power=power, dispersion=dispersion, **more)

    def support_of(self, name: str) -> Support | None:
        return _POWERS if name == "power" else POSITIVE

    def adapted_to(self, data: Data, given: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        if "dispersion" in given:
            return self, given
        if not data.y.any():
            raise ValueError("y is 0 in every row, so its dispersion has no scale: give that")
        return self, given | {
            "relative_dispersion": given.get("relative_dispersion"),
            "average_y": float(data.y.mean()),
        }

    def reported(self, **arguments: Array) -> Reported:
        is_derived = "dispersion" not in arguments
        return {"dispersion": (None, _dispersion(**arguments))} if is_derived else {}

    def log_density(
        self, y: Tensor, f: Tensor, power: Tensor, dispersion: Tensor = None, **relative: Tensor
    ) -> Tensor:
        return GammaSum(power, _dispersion(power, dispersion, **relative)).log_density(y, f)

    def log_cdf(self, y: Tensor, f: Tensor, power: Tensor, **scatter: Tensor) -> Tensor:
        return pt.log(GammaSum(power, _dispersion(power, **scatter)).cdf(y, f))

    def draw(self, f: Array, rng: np.random.Generator, power: Array, **scatter: Array) -> Array:
        terms = GammaSum(power, _dispersion(power, **scatter))
        count = rng.poisson(np.fmin(np.exp(terms.log_rate(f, np)), MOST_COUNT))
        amounts = rng.gamma(count * terms.shape) * np.exp(terms.log_scale(f, np))
        return np.where(count > 0, np.maximum(amounts, _ABOVE_ZERO), 0)

    def moments_of_y(self, mu: Array, variance: Array, **arguments: Array) -> tuple[Array, Array]:
        power = arguments["power"]  # exp f is log-normal, so two moments give any other
        moment = mu**power * (1 + variance / mu**2) ** (power * (power - 1) / 2)
        return mu, variance + _dispersion(**arguments) * moment

    def rough_f(self, y: Array, **row_data: Array) -> tuple[Array, Array]:
        """As for counts, each row gains one event: here the size of a middling amount."""
        event = np.median(y[y > 0]) if y.any() else 1.0
        return np.log((y + event) / (1 + event / (y.mean() or event))), event / (y + event)


def _dispersion(power: Any, dispersion: Any = None, **relative: Any) -> Any:
    if dispersion is not None:
        return dispersion
    return relative["relative_dispersion"] * relative["average_y"] ** (2 - power)


class Beta(Likelihood):
    """Shares between 0 and 1, with mean m = 1 / (1 + exp(−f)).

    Parameters
    ----------
    precision : hyperparameter
        y's variance is m (1 − m) / (1 + precision).

    Examples
    --------
    >>> model = bg.GP([1, 2, 3, 4], [0.1, 0.35, 0.3, 0.8], likelihood=bg.Beta())
    """

    # Far from y the density is not log-concave. Such a site gets no precision, and only a pull.
    discrete, may_floor_sites, lowest_y, mu_in_words = False, True, 0.0, "mean {}"
    default_priors = {"precision": default_priors.BETA_PRECISION}  # noqa: RUF012

    def __init__(self, precision: Hyperparameter = None, **more: Any) -> None:
        super().__init__(precision=check_hyperparameter("precision", precision), **more)

    def inverse_link(self, f: Tensor) -> Tensor:
        return pt.sigmoid(f)

    def known_link(self) -> Link:
        return LogitTransform()

    def log_density(self, y: Tensor, f: Tensor, precision: Tensor) -> Tensor:
        a, b, log_rest = precision * pt.sigmoid(f), precision * pt.sigmoid(-f), pt.log1p(-y)
        at_y = pt.gammaln(precision) + (precision - 1) * log_rest - pt.log(y)
        return a * (pt.log(y) - log_rest) - pt.gammaln(a) - pt.gammaln(b) + at_y

    def log_cdf(self, y: Tensor, f: Tensor, precision: Tensor) -> Tensor:
        a, b = (pt.maximum(precision * pt.sigmoid(side), _ABOVE_ZERO) for side in (f, -f))
        return pt.log(pt.betainc(a, b, pt.clip(y, 0, 1)))

    def draw(self, f: Array, rng: np.random.Generator, precision: Array) -> Array:
        a, b = (np.maximum(precision * expit(side), _ABOVE_ZERO) for side in (f, -f))
        return np.clip(rng.beta(a, b), _ABOVE_ZERO, _BELOW_ONE)

    def moments_of_y(self, mu: Array, variance: Array, **arguments: Array) -> tuple[Array, Array]:
        return mu, variance + (mu * (1 - mu) - variance) / (1 + arguments["precision"])

    def rough_f(self, y: Array, **row_data: Array) -> tuple[Array, Array]:
        return _rough(logit(y))

    def impossible_rows(self, y: Array, **row_data: Array) -> Iterator[tuple[Array, str]]:
        yield y < 0, "a share cannot be negative, and y is in rows {}: use Gaussian noise"
        yield y > 1, (
            "y is above 1 in rows {}, and so is no share: divide percentages by 100, or for "
            "amounts use likelihood=bg.Gamma()"
        )  # fmt: skip
        yield (y == 0) | (y == 1), (
            "y is 0 or 1 in rows {}, which Beta does not take: for a share of so many trials, give "
            "the count to bg.Binomial(trials); for small shares with zeros, use "
            "likelihood=bg.Tweedie(); and if they were rounded, move them in by half a last digit"
        )  # fmt: skip
