"""The likelihoods of counts, of classes and of proportions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf

from bayesgp.base.arguments import check_choice
from bayesgp.base.arrays import Array, Tensor
from bayesgp.data.classes import ClassSchema
from bayesgp.likelihoods.ep.tilted import Tilted, tilted_by_step
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.transforms import Link, LogitTransform, LogTransform, ProbitLink
from bayesgp.parameters import default_priors
from bayesgp.parameters.given import Hyperparameter, check_hyperparameter

#: Beyond this, a float cannot hold every whole number.
MOST_COUNT = 2.0**53
#: Φ(f) is within 0.01 of the logistic function of this multiple of f.
LOGITS_PER_PROBIT = 1.7
_FOR_AMOUNTS = ": for amounts use likelihood=bg.Gamma(), or bg.Tweedie() if some are 0"


def link_of_chance(link: str) -> Link:
    """The link that a likelihood of classes calls "logit" or "probit"."""
    return LogitTransform() if link == "logit" else ProbitLink()


def log_chance(link: str, f: Tensor) -> Tensor:
    """The log probability of a success. That of a failure is the same at −f."""
    return -pt.softplus(-f) if link == "logit" else normal_lcdf(0.0, 1.0, f)


class _Counting(Likelihood):
    """y is 0, 1, 2 and so on."""

    discrete, may_floor_sites, lowest_y = True, True, 0.0

    def impossible_rows(self, y: Array, **row_data: Array) -> Iterator[tuple[Array, str]]:
        yield y < 0, "a count cannot be negative, and y is in rows {}"
        yield y % 1 > 0, "a count must be a whole number, and y is not in rows {}" + _FOR_AMOUNTS
        yield y > MOST_COUNT, f"a count can be at most {MOST_COUNT:.2g}, and y is more in rows {{}}"


class _OfRate(_Counting):
    """The mean of y is exposure · exp(f)."""

    row_data, mu_in_words = ("exposure",), "rate of {}"

    def inverse_link(self, f: Tensor) -> Tensor:
        return pt.exp(f)

    def known_link(self) -> Link:
        return LogTransform()

    def rough_f(self, y: Array, **row_data: Array) -> tuple[Array, Array]:
        """Each row gains one event, and the exposure that this takes on average."""
        exposure = row_data["exposure"]
        return np.log((y + 1) / (exposure + exposure.sum() / (y.sum() + 0.5))), 1 / (y + 1)

    def y_as_mu(self, y: Array, **row_data: Array) -> Array:
        return y / row_data["exposure"]

    def impossible_rows(self, y: Array, **row_data: Array) -> Iterator[tuple[Array, str]]:
        yield from super().impossible_rows(y)
        yield row_data["exposure"] <= 0, "the exposure must be above 0, and is not in rows {}"


class Poisson(_OfRate):
    """Counts of independent events: y ~ Poisson(exposure · exp f).

    Parameters
    ----------
    exposure : array, number, or the name of a column of X, optional
        How much each row had the chance to count, such as a time, an area or an expected number of
        cases. exp f is the rate for each unit of it. By default it is 1. A named column is no
        input, and new rows' exposures are read from it too.

    Examples
    --------
    >>> model = bg.GP([1, 2, 3, 4], [0, 3, 5, 2], likelihood=bg.Poisson(exposure=[1, 2, 2, 1]))
    """

    def __init__(self, exposure: Any = None, **more: Any) -> None:
        super().__init__(exposure=exposure, **more)

    def log_density(self, y: Tensor, f: Tensor, exposure: Tensor = 1) -> Tensor:
        # About the rate y, so that the terms which change with f stay small at huge counts.
        near = pt.maximum(y, 1)
        excess = f + pt.log(exposure / near)
        return y * excess - near * pt.expm1(excess) + (y * pt.log(near) - near - pt.gammaln(y + 1))

    def log_cdf(self, y: Tensor, f: Tensor, exposure: Tensor = 1) -> Tensor:
        return pt.log(pt.gammaincc(y + 1, exposure * pt.exp(f)))

    def draw(self, f: Array, rng: np.random.Generator, exposure: Any = 1) -> Array:
        return rng.poisson(np.minimum(exposure * np.exp(f), MOST_COUNT))

    def moments_of_y(self, mu: Array, variance: Array, **arguments: Array) -> tuple[Array, Array]:
        exposure = arguments["exposure"]
        return exposure * mu, exposure * mu + exposure**2 * variance


class NegativeBinomial(_OfRate):
    """Counts that scatter more than Poisson's.

    Their mean is m = exposure · exp f, and their variance m + dispersion · m².

    Parameters
    ----------
    exposure : array, number, or the name of a column of X, optional
        As for `Poisson`.
    dispersion : hyperparameter
        Near 0, the counts are Poisson. Its square root is the share by which the rate varies from
        row to row, beyond what f explains. PyMC's `alpha` is 1 / dispersion.

    Examples
    --------
    >>> model = bg.GP([1, 2, 3, 4], [0, 9, 1, 14], likelihood=bg.NegativeBinomial())
    """

    default_priors = {"dispersion": default_priors.DISPERSION}  # noqa: RUF012

    def __init__(
        self, exposure: Any = None, dispersion: Hyperparameter = None, **more: Any
    ) -> None:
        dispersion = check_hyperparameter("dispersion", dispersion)
        super().__init__(exposure=exposure, dispersion=dispersion, **more)

    def log_density(self, y: Tensor, f: Tensor, dispersion: Tensor, exposure: Tensor = 1) -> Tensor:
        size, log_odds = 1 / dispersion, f + pt.log(exposure * dispersion)
        ways = pt.gammaln(y + size) - pt.gammaln(size) - pt.gammaln(y + 1)
        return ways + y * log_odds - (y + size) * pt.softplus(log_odds)

    def log_cdf(self, y: Tensor, f: Tensor, dispersion: Tensor, exposure: Tensor = 1) -> Tensor:
        success = pt.sigmoid(-f - pt.log(exposure * dispersion))
        return pt.log(pt.betainc(1 / dispersion, y + 1, success))

    def draw(
        self, f: Array, rng: np.random.Generator, dispersion: Array, exposure: Any = 1
    ) -> Array:
        rate = exposure * np.exp(f) * rng.gamma(1 / dispersion, dispersion)
        return rng.poisson(np.fmin(rate, MOST_COUNT))

    def moments_of_y(self, mu: Array, variance: Array, **arguments: Array) -> tuple[Array, Array]:
        exposure, dispersion = arguments["exposure"], arguments["dispersion"]
        of_rate = variance + dispersion * (variance + mu**2)
        return exposure * mu, exposure * mu + exposure**2 * of_rate


class _OfProbability(_Counting):
    """y counts the successes of trials, which each succeed with the probability `inverse_link`."""

    stored_fields = ("link",)
    mu_in_words = "probability of {}"

    def __init__(self, link: str, **more: Any) -> None:
        check_choice("link", link, ["logit", "probit"])
        super().__init__(**more)
        self.link = link

    def inverse_link(self, f: Tensor) -> Tensor:
        return pt.sigmoid(f) if self.link == "logit" else pt.erfc(-f / np.sqrt(2)) / 2

    def known_link(self) -> Link:
        return link_of_chance(self.link)

    def draw(self, f: Array, rng: np.random.Generator, trials: Any = 1) -> Array:
        return rng.binomial(np.asarray(trials).astype(int), self.known_link().inverse(f))

    def moments_of_y(self, mu: Array, variance: Array, **arguments: Array) -> tuple[Array, Array]:
        trials = arguments.get("trials", 1)
        return trials * mu, trials * mu * (1 - mu) + trials * (trials - 1) * variance

    def rough_f(self, y: Array, **row_data: Array) -> tuple[Array, Array]:
        """Each row gains one of the rarer outcome, and as many of the other as go with that."""
        failures = row_data.get("trials", 1) - y
        odds = (y.sum() + 0.5) / (failures.sum() + 0.5)
        successes, failures = y + max(odds, 1), failures + max(1 / odds, 1)
        variance = 1 / successes + 1 / failures
        if self.link == "logit":
            return np.log(successes / failures), variance
        share = successes / (successes + failures)
        return ProbitLink().forward(share), variance / LOGITS_PER_PROBIT**2


class Bernoulli(_OfProbability):
    """Two classes: y is the second with probability 1 / (1 + exp(−f)), or Φ(f).

    y may hold 0 and 1, booleans, or any two values. The second class is the later in sorted order,
    or in that of a categorical's categories. Predictions and the trace code it as 1.

    Parameters
    ----------
    link : "logit" or "probit"
        With the first, f is the log odds.

    Examples
    --------
    >>> model = bg.GP(x, np.where(y > 0, "high", "low"), likelihood=bg.Bernoulli())
    """

    class_schema = ClassSchema

    def __init__(self, link: str = "logit", **more: Any) -> None:
        super().__init__(link, **more)

    def log_density(self, y: Tensor, f: Tensor) -> Tensor:
        return log_chance(self.link, (2 * y - 1) * f)

    def log_cdf(self, y: Tensor, f: Tensor) -> Tensor:
        return pt.where(y < 1, log_chance(self.link, -f), 0.0)

    def exact_tilted(self, y: Array, mean: Array, variance: Array) -> Tilted | None:
        if self.link == "logit":
            return None
        found = tilted_by_step((2 * y - 1) * mean, variance, 1.0)
        return found._replace(shift=(2 * y - 1) * found.shift)

    def impossible_rows(self, y: Array, **row_data: Array) -> Iterator[tuple[Array, str]]:
        yield np.abs(y * (1 - y)) > 0, "y must be one of two classes, and is neither in rows {}"


class Binomial(_OfProbability):
    """y successes out of so many trials, each with probability 1 / (1 + exp(−f)), or Φ(f).

    Parameters
    ----------
    trials : array, number, or the name of a column of X
        As for `Poisson`'s exposure.
    link : "logit" or "probit"
        With the first, f is the log odds.

    Examples
    --------
    >>> model = bg.GP([1, 2, 3, 4], [0, 3, 9, 8], likelihood=bg.Binomial([10, 10, 12, 8]))
    """

    row_data = ("trials",)

    def __init__(self, trials: Any, link: str = "logit", **more: Any) -> None:
        if trials is None:
            raise TypeError("Binomial needs trials, with a number for each row; or use Bernoulli")
        super().__init__(link, trials=trials, **more)

    def log_density(self, y: Tensor, f: Tensor, trials: Tensor = 1) -> Tensor:
        ways = pt.gammaln(trials + 1) - pt.gammaln(y + 1) - pt.gammaln(trials - y + 1)
        if self.link == "logit":  # the same, for half the work
            return ways + y * f - trials * pt.softplus(f)
        return ways + y * log_chance(self.link, f) + (trials - y) * log_chance(self.link, -f)

    def log_cdf(self, y: Tensor, f: Tensor, trials: Tensor = 1) -> Tensor:
        below = pt.betainc(pt.maximum(trials - y, 1), y + 1, self.inverse_link(-f))
        return pt.where(y < trials, pt.log(below), 0.0)

    def y_as_mu(self, y: Array, **row_data: Array) -> Array:
        return y / np.where(row_data["trials"] > 0, row_data["trials"], np.nan)

    def impossible_rows(self, y: Array, **row_data: Array) -> Iterator[tuple[Array, str]]:
        trials = row_data["trials"]
        yield (trials < 0) | (trials % 1 > 0), "trials must be a count, and is not in rows {}"
        yield y % 1 > 0, (
            "y must count the successes, and not give their share: it is fractional in rows {}. "
            "For a share that is out of no trials, use likelihood=bg.Beta()"
        )  # fmt: skip
        yield from super().impossible_rows(y)
        yield y > trials, "y has more successes than trials in rows {}"
