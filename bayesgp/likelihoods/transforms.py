"""Increasing maps from y's own terms to the model's scale, which is that of f."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import bisect
from scipy.special import expit, logit, ndtr, ndtri, softmax

from bayesgp.base.arguments import check_choice, is_number
from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing, warn
from bayesgp.base.storable import Storable
from bayesgp.data.schema import Data

#: The trapezoid rule for a link's moments covers this many sds each way, in at most so many steps.
_REACH, _MOST_STEPS = 8.0, 400
#: So many sds from 0, a floor there changes no digit.
_FAR = 40.0
#: Beyond this z, exp overflows, and every other link has reached its limit.
_FARTHEST_Z = 700.0


class Link(ABC):
    """z = g(μ), for an increasing g, where μ is what f stands for in y's own terms."""

    #: None for the identity.
    name: ClassVar[str | None]
    #: μ lies strictly between these.
    limits: ClassVar[tuple[float, float]]
    #: Whether f is on μ's own scale.
    is_identity: ClassVar[bool] = False
    #: The longest step in z over which μ and its square are smooth enough for `moments`.
    longest_step: ClassVar[float] = 1.0

    @abstractmethod
    def inverse(self, z: Array) -> Array:
        """μ = g⁻¹(z)."""

    def moments(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        """The mean and variance of μ, entry by entry, where z ~ N(mean, sd²)."""
        # Those steps, if they are under 0.7 sds too, give about eight digits.
        steps = min(
            int(2 * _REACH * max(np.nanmax(sd) / self.longest_step, 1 / 0.7)) + 1, _MOST_STEPS
        )
        nodes = np.linspace(-_REACH, _REACH, steps + 1)
        masses = softmax(-(nodes**2) / 2)
        median, (first, second) = self.inverse(mean), np.zeros((2, *np.broadcast(mean, sd).shape))
        with np.errstate(over="ignore", invalid="ignore"):
            for node, mass in zip(nodes, masses, strict=True):
                offset = self.inverse(mean + node * sd) - median
                first += mass * offset
                second += mass * offset**2
            return median + first, np.maximum(second - first**2, 0)

    def threshold(self, value: float) -> float:
        """The z above which μ exceeds this value."""
        if self.is_identity:
            return value

        def excess(z: float) -> float:
            return float(self.inverse(np.array([z]))[0]) - value

        if excess(-_FARTHEST_Z) >= 0 or excess(_FARTHEST_Z) <= 0:
            return -np.inf if excess(-_FARTHEST_Z) >= 0 else np.inf
        return bisect(excess, -_FARTHEST_Z, _FARTHEST_Z)

    def label(self, target: str) -> str:
        """What to call z, if μ is called `target`."""
        return target if self.is_identity else f"{self.name} {target}"

    def warn_of_unit(self, name: str, given: Any, most: float) -> None:
        """Warn if a number is too large for the model's scale, and so is probably in y's units."""
        if not self.is_identity and is_number(given) and given > most:
            warn(
                f"{name} is on the scale of {self.label('y')}, where {given:g} is far beyond the "
                "data: is it in y's own units?"
            )


class Transform(Link, Storable):
    """A link that is applied to y itself. The model describes z = g(y), so p(y) = p(z) g′(y).

    Its `name` is the value of a model's argument `transform`.
    """

    #: Completes "y must be …", and says what to do where it is not.
    range_in_words: ClassVar[str]
    remedy: ClassVar[str]

    @abstractmethod
    def forward(self, y: Array) -> Array:
        """z = g(y)."""

    @abstractmethod
    def log_jacobian(self, y: Array) -> Array:
        """log g′(y), entry by entry."""

    def is_outside(self, y: Array) -> Array:
        """Whether each y is out of range. A missing one is not."""
        return (y <= self.limits[0]) | (y >= self.limits[1])

    def refuse_outside(self, rows: Data) -> None:
        """Raise an error that names the rows where y is out of range."""
        if (is_outside := self.is_outside(rows.y)).any():
            raise ValueError(
                f'with transform="{self.name}", y must be {self.range_in_words}, and it is not in '
                f"rows {listing(rows.labels[is_outside])}: {self.remedy}"
            )

    def on_model_scale(self, rows: Data) -> Data:
        """The rows with z, which has no unit, in place of y."""
        self.refuse_outside(rows)
        schema = rows.schema.of_plain_target(self.label(rows.schema.target))
        return replace(rows, schema=schema, y=self.forward(rows.y))


class NoTransform(Transform):
    """z = y."""

    name: ClassVar[str | None] = None
    limits, is_identity = (-np.inf, np.inf), True

    def forward(self, y: Array) -> Array:
        return y

    def inverse(self, z: Array) -> Array:
        return z

    def log_jacobian(self, y: Array) -> Array:
        return np.zeros_like(y)

    def moments(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        return mean, sd**2

    def on_model_scale(self, rows: Data) -> Data:
        return rows


class NonNegative(NoTransform):
    """y = max(z, 0), where a y of 0 is fitted as a z of 0. f keeps y's own scale."""

    name, range_in_words, remedy = "nonnegative", "0 or more", "use no transform"

    def inverse(self, z: Array) -> Array:
        return np.maximum(z, 0)

    def moments(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            u = np.clip(np.nan_to_num(mean / sd), -_FAR, _FAR)
        above, height = ndtr(u), np.exp(-(u**2) / 2) / np.sqrt(2 * np.pi)
        # What the floor adds to the mean, in sds. In these terms nothing large cancels.
        lift = height - u * ndtr(-u)
        variance = sd**2 * np.maximum(above - lift * (u + lift), 0)
        return np.where(u > 0, mean + sd * lift, sd * (height + u * above)), variance

    def is_outside(self, y: Array) -> Array:
        return y < 0


class LogTransform(Transform):
    """z = log y."""

    name, limits, range_in_words = "log", (0.0, np.inf), "above 0"
    remedy = (
        "for amounts with exact zeros use likelihood=bg.Tweedie(), for counts "
        "likelihood=bg.NegativeBinomial(), and for negative values no transform"
    )

    def forward(self, y: Array) -> Array:
        return np.log(y)

    def inverse(self, z: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(z)

    def log_jacobian(self, y: Array) -> Array:
        return -np.log(y)

    def moments(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.exp(mean + sd**2 / 2), np.exp(2 * mean + sd**2) * np.expm1(sd**2)


class LogitTransform(Transform):
    """z = log(y / (1 − y))."""

    name, limits, range_in_words = "logit", (0.0, 1.0), "above 0 and below 1"
    remedy = (
        "divide percentages by 100. If a share of so many trials reaches 0 or 1, give its count to "
        "bg.Binomial(trials); for small shares with zeros, use likelihood=bg.Tweedie()"
    )

    def forward(self, y: Array) -> Array:
        return logit(y)

    def inverse(self, z: Array) -> Array:
        return expit(z)

    def log_jacobian(self, y: Array) -> Array:
        return -np.log(y) - np.log1p(-y)


class ProbitLink(Link):
    """z = Φ⁻¹(probability)."""

    name, limits, longest_step = "probit", (0.0, 1.0), 0.5

    def forward(self, probability: Array) -> Array:
        """z."""
        return ndtri(probability)

    def inverse(self, z: Array) -> Array:
        return ndtr(z)


def transform_named(name: Any) -> Transform:
    """A model's argument `transform`, as a transform."""
    if name is None:
        return NoTransform()
    known = {"log": LogTransform(), "logit": LogitTransform(), "nonnegative": NonNegative()}
    check_choice("transform, unless it is None,", name, known)
    return known[name]
