"""Default priors, scaled to the data. `docs/priors.md` gives the reasons at more length.

Most are log-normal: scales are uncertain by factors, and the samplers work on the log scale.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesgp.base.arrays import Array, extents, spacings
from bayesgp.parameters.families import Prior

_Z_95 = 1.96
#: Up to this many inputs are usually coordinates, which all matter.
_FEW_INPUTS = 3
#: Places on the globe are the same if they agree to so many decimals of a km.
_SAME_PLACE = 7

#: The prior sd of the intercept and of each standardised mean coefficient, in spreads of y.
MEAN_WIDTH = 3.0


class LogNormal(NamedTuple):
    """A default prior: the log of the value is normal, about the log of `median`."""

    median: float
    log_sd: float

    @classmethod
    def between(cls, lower: float, upper: float) -> "LogNormal":
        """The log-normal with 95% of its mass between the two."""
        return cls(np.sqrt(lower) * np.sqrt(upper), np.log(upper / lower) / (2 * _Z_95))

    @property
    def stored(self) -> Prior:
        """This prior as a trace stores it."""
        arguments = {"mu": float(np.log(self.median)), "sigma": float(self.log_sd)}
        return Prior("LogNormal", arguments, is_default=True)

    def __str__(self) -> str:
        factor = np.exp(_Z_95 * self.log_sd)
        return (
            f"LogNormal({np.log(self.median):.3g}, {self.log_sd:.3g}), "
            f"95% between {self.median / factor:.3g} and {self.median * factor:.3g}"
        )


class HalfNormal(NamedTuple):
    """A default prior: the size of a draw of N(0, sigma²)."""

    sigma: float

    @property
    def stored(self) -> Prior:
        """This prior as a trace stores it."""
        return Prior("HalfNormal", {"sigma": float(self.sigma)}, is_default=True)

    def __str__(self) -> str:
        return f"HalfNormal({self.sigma:.3g}), 95% below {_Z_95 * self.sigma:.3g}"


type DefaultPrior = LogNormal | HalfNormal | Prior

PERIODIC_LENGTHSCALE = LogNormal(1.0, 0.75)
RQ_ALPHA = LogNormal(2.0, 1.0)
MATERN_NU = LogNormal(2.0, 1.0)
#: The sd of the log of a varying noise, from place to place.
NOISE_VARIATION = LogNormal(0.5, 0.7)
#: From very heavy tails to all but Gaussian ones.
STUDENT_DF = Prior("Gamma", {"alpha": 2.0, "beta": 0.1}, is_default=True)
#: An oscillator's: from one that never swings past its rest, to one that rings for tens of cycles.
QUALITY = LogNormal.between(0.25, 100.0)
#: How much one piece of a warped input is stretched. Two can differ by a factor of fifteen.
STRETCH = LogNormal(1.0, 1.0)
#: A negative binomial's: from a rate that varies by 3% between rows, to one that varies threefold.
DISPERSION = LogNormal.between(1e-3, 10.0)
#: From an sd that is three times the mean, to one that is 3% of it.
GAMMA_SHAPE = LogNormal.between(0.1, 1e3)
#: Rain, catches and claims have powers from about 1.2 to 1.8. Near 1 the density has many spikes.
TWEEDIE_POWER = Prior("TruncatedNormal", {"mu": 1.5, "sigma": 0.2, "lower": 1, "upper": 2}, True)
#: From an sd that is a tenth of the mean, to one of ten times it, where nearly all rows are 0.
RELATIVE_DISPERSION = LogNormal.between(0.01, 100.0)
#: From shares that pile up at both ends, to an sd of one percentage point.
BETA_PRECISION = LogNormal.between(1.0, 2_500.0)


def class_gap(classes: int, unit: float) -> LogNormal:
    """The prior of the distance between two cutpoints. `unit` is one logit, on the link's scale.

    Equally common classes span about six logits. A rare one may be ten times narrower, and a strong
    signal may make them all ten times wider.
    """
    return LogNormal(6 * unit / classes, 1.2)


def spread(y: Array, centre: float, variance: float, transform_back: Callable[[Any], Any]) -> float:
    """The root mean square of f about `centre`: the scale of all priors in f's units.

    y is a guess of f, whose errors have this `variance`.
    """
    value = float(np.sqrt(np.mean((y - centre) ** 2) + variance))
    if value <= 4 * np.spacing(abs(centre)):
        cause = (
            "there is only one row"
            if len(y) == 1
            else f"y is {transform_back(centre):g} in every row"
        )
        raise ValueError(
            f"{cause}, so default priors have no scale to follow: "
            "give the noise, and a GP's amplitude and mean, "
            "or a LinearModel's weight_scale with intercept=False"
        )
    return value


def amplitude(scale: float, terms: int) -> LogNormal:
    """The prior of the amplitude of one of `terms` terms, where y's spread is `scale`.

    A lone term is about as large as y; one of several may be a hundred times smaller.
    """
    return LogNormal(scale / terms, 1.0 if terms == 1 else 2.0)


def noise(scale: float) -> HalfNormal:
    """The prior of the noise's sd, where y's spread is `scale`.

    It is flat down to zero, so a simulator's rounding error is within reach, but is never presumed.
    """
    return HalfNormal(scale)


class Reach(NamedTuple):
    """How far apart the rows are along some columns: neighbours, and the farthest two."""

    spacing: float
    extent: float

    @classmethod
    def along(cls, X: Array, name: str, what: str = "a lengthscale") -> "Reach":
        """The reach of the columns X, which are called `name`, for the default prior of `what`."""
        extent = _refuse_constant(float(np.linalg.norm(extents(X))), len(X), name, what)
        if X.shape[1] == 1:
            return cls._clipped(np.median(spacings(X[:, 0])), extent, len(X))
        spacing = extent / len(np.unique(X, axis=0)) ** (1 / X.shape[1]) / 2
        return cls._clipped(spacing, extent, len(X))

    @classmethod
    def on_sphere(cls, points: Array, name: str) -> "Reach":
        """The reach of points in space, in km. No box is drawn, so that no rotation changes it."""
        radius = np.linalg.norm(points - points.mean(axis=0), axis=1).max().round(_SAME_PLACE)
        extent = _refuse_constant(2 * float(radius), len(points), name, "a lengthscale")
        places = len(np.unique(points.round(_SAME_PLACE) + 0.0, axis=0))
        return cls._clipped(extent / np.sqrt(places) / 2, extent, len(points))

    @classmethod
    def _clipped(cls, spacing: float, extent: float, rows: int) -> "Reach":
        # Near-duplicates must not drag it to zero, nor a few levels push it up to the range.
        return cls(float(np.clip(spacing, extent / (100 * rows), extent / 10)), extent)


def _refuse_constant(extent: float, rows: int, name: str, what: str) -> float:
    if extent == 0:
        cause = "there is only one row" if rows == 1 else f"column {name} is constant"
        raise ValueError(f"{cause}, so {what} has no default prior: leave it out, or give {what}")
    return extent


def lengthscale(reach: Reach, inputs: int) -> LogNormal:
    """The prior of a lengthscale: from the spacing of the points to well past their range.

    Below the spacing, f looks like noise. `inputs` counts the kernel's lengthscales. The more there
    are, the likelier that one hardly matters, so the further the prior reaches.

    Beyond a few inputs it also shrinks: the chance that any one of them is below its spacing stays
    2.5%, and so only a handful are expected to be below their range, however many there are.
    """
    shortest, extent = reach
    if inputs <= _FEW_INPUTS:
        return LogNormal.between(shortest, 4 * inputs * extent)
    below = -ndtri(0.025 / inputs)
    log_sd = np.log(4 * inputs**2 * extent / shortest) / (below + _Z_95)
    return LogNormal(shortest * np.exp(below * log_sd), log_sd)


def change_width(reach: Reach) -> LogNormal:
    """The prior of how long a change takes: from between two rows, to a fifth of the range.

    Any slower, and it is a trend and no longer an event.
    """
    return LogNormal.between(reach.spacing, reach.extent / 5)
