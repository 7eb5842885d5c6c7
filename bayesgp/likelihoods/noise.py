"""Noise models. Given its parameters each is a variance for each row, so f stays integrated out."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.base.storable import replaced
from bayesgp.data.containers import is_several
from bayesgp.data.schema import Columns, Data
from bayesgp.likelihoods.additive import Noise
from bayesgp.likelihoods.base import BoundLikelihood
from bayesgp.likelihoods.transforms import transform_named
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Declarations, Request
from bayesgp.parameters.given import Hyperparameter, check_hyperparameter
from bayesgp.parameters.priors import describe
from bayesgp.parameters.settings import Free, value_of
from bayesgp.parameters.spread import Spread
from bayesgp.parameters.support import NON_NEGATIVE, POSITIVE, REAL

#: Student-t noise takes the first number of rows with any solver and method. Gibbs sampling takes
#: the second, with a solver whose cost is linear in the rows.
FEW_STUDENT_ROWS, MOST_STUDENT_ROWS = 2_000, 20_000


def most_student_rows(solver: str) -> int:
    """How many rows Student-t noise takes under the kernels' solver of this name."""
    return MOST_STUDENT_ROWS if solver in ("state_space", "weight_space") else FEW_STUDENT_ROWS


class GaussianNoise(Noise):
    """One standard deviation for all rows."""

    in_words = "independent Gaussian noise"
    rows_are_alike = True

    def __init__(self, sd: Hyperparameter) -> None:
        self.level = check_hyperparameter("noise", sd, NON_NEGATIVE)

    def squared_scale(self, X: Tensor, error_bars: Tensor, theta: Tensor) -> Tensor:
        return pt.sqr(value_of(self.level, theta))[None]


class KnownNoise(Noise):
    """Error bars: row i has Gaussian noise of variance sd_i² + extra².

    To predict a new y, `predict` and `sample_functions` need its error bar, as `noise_sd`.

    Parameters
    ----------
    sd : array, number, or the name of a column of X
        One for each row, in y's units. A row where it is missing is left out, with a warning.
    extra : hyperparameter
        Scatter that the error bars leave out; None estimates it. The trace calls it `noise`.

    Examples
    --------
    >>> model = bg.GP(x, y, noise=bg.KnownNoise(0.05 + x / 100, extra=None))
    """

    in_words = "Gaussian noise of known size in each row"
    remedies: ClassVar = {
        "too narrow": "allow for more scatter, with bg.KnownNoise(sd, extra=None)",
        "too wide": "See that each error bar is one sd, or use noise=None",
    }
    row_data_names = ("noise_sd",)

    def __init__(self, sd: Any, extra: Hyperparameter = 0) -> None:
        if sd is None or isinstance(sd, pt.TensorVariable):
            raise TypeError(f"sd must hold an error bar for each row, not {sd!r}")
        self.sd = sd
        self.level = check_hyperparameter("extra", extra, NON_NEGATIVE)

    def __repr__(self) -> str:
        return f"KnownNoise(<error bars>, extra={describe(self.level)})"

    def without_row_data(self) -> Self:
        return replaced(self, sd=None)

    def training_row_data(self) -> dict[str, Any]:
        return {"noise_sd": self.sd}

    def guess_of_f(self, data: Data) -> Array:
        """y, with a row drawn towards the median if its error bar dwarfs the others' spread."""
        bars = data.row_data["noise_sd"]
        lower, middle, upper = np.quantile(data.y, [0.25, 0.5, 0.75])
        limit = 3 * max(upper - lower, np.median(bars)) or np.inf
        return data.y + (middle - data.y) * (1 - 1 / np.maximum(bars / limit, 1))

    def bound_to(self, data: Data, declarations: Declarations, spread: Spread) -> Self:
        # The error bars are data, and the trace holds them as such.
        return super().bound_to(data, declarations, spread).without_row_data()

    def squared_scale(self, X: Tensor, error_bars: Tensor, theta: Tensor) -> Tensor:
        return pt.sqr(error_bars) + pt.sqr(value_of(self.level, theta))


class StudentTNoise(Noise):
    """Independent Student-t errors, whose heavy tails let the fit ignore outliers.

    Row i has the variance scale²/λ_i, with λ_i ~ Gamma(df/2, df/2). The λ_i are sampled, as
    `noise_weights`; a small one marks an outlier. It takes 2,000 rows; or 20,000, in a
    `LinearModel`, and where the "state_space" or "weight_space" solver serves.

    Parameters
    ----------
    scale : hyperparameter
        In y's units. The trace calls it `noise`.
    df : hyperparameter
        The degrees of freedom, `noise_df` in the trace. Above about 30 the noise is Gaussian.

    Examples
    --------
    >>> model = bg.GP(x, y, noise=bg.StudentTNoise(df=4))
    """

    in_words = "independent Student-t noise"
    remedies: ClassVar = {"outliers": "lower df if you fixed it"}
    stored_fields = (*Noise.stored_fields, "df", "weights")
    most_draws = 400
    weights: Free

    def __init__(self, scale: Hyperparameter = None, df: Hyperparameter = None) -> None:
        self.level = check_hyperparameter("scale", scale)
        self.df = check_hyperparameter("df", df)

    def __repr__(self) -> str:
        return _call("StudentTNoise", scale=self.level, df=self.df)

    def guess_of_f(self, data: Data) -> Array:
        return _clipped(super().guess_of_f(data))

    def bound_to(self, data: Data, declarations: Declarations, spread: Spread) -> Self:
        bound = super().bound_to(data, declarations, spread)
        df = declarations.scalar("noise_df", Request(self.df, lambda: default_priors.STUDENT_DF))
        if (count := len(data.y)) > MOST_STUDENT_ROWS:
            raise ValueError(
                f"StudentTNoise samples a weight for each row, and takes at most "
                f"{MOST_STUDENT_ROWS:,} rows, not {count:,}"
            )
        prior = partial(_row_weights_prior, df, count)
        labels = data.labels if data.labels.dtype.kind in "if" else data.labels.astype(str)
        text = "Gamma(noise_df/2, noise_df/2), for each row"
        weights = declarations.latent(
            "noise_weights", "noise_row", labels.tolist(), prior, text, POSITIVE, is_per_row=True
        )
        return replaced(bound, df=df, weights=weights)

    def squared_scale(self, X: Tensor, error_bars: Tensor, theta: Tensor) -> Tensor:
        return pt.sqr(value_of(self.level, theta))[None]

    def training_variance(self, X: Tensor, error_bars: Tensor, theta: Tensor) -> Tensor:
        return self.squared_scale(X, error_bars, theta) / value_of(self.weights, theta)

    def degrees_of_freedom(self, theta: Tensor) -> Tensor:
        return value_of(self.df, theta)


class WeightedNoise(Noise):
    """Student-t noise given its weights, each of which is held as the error bar 1 / √λ."""

    in_words, row_data_names = StudentTNoise.in_words, ("noise_sd",)

    def __init__(self, student: StudentTNoise) -> None:
        self.level, self.transform = student.level, student.transform

    def given_weights(self, data: Data, weights: Array) -> BoundLikelihood:
        """The likelihood of these rows, with a weight for each."""
        return self.likelihood_of(replace(data, row_data={"noise_sd": 1 / np.sqrt(weights)}))

    def guess_of_f(self, data: Data) -> Array:
        return _clipped(super().guess_of_f(data))

    def squared_scale(self, X: Tensor, error_bars: Tensor, theta: Tensor) -> Tensor:
        return pt.sqr(value_of(self.level, theta) * error_bars)


class VaryingNoise(Noise):
    """Gaussian noise whose log standard deviation is a smooth function of the inputs.

        log sd(x) = log noise + Σ_d Σ_k w_dk √2 cos(πk u_d),    w_dk ~ N(0, (c · variation / k)²),

    where u_d runs from 0 to 1 over column d's range and stays there outside it, and c makes
    `noise_variation` the typical size of the sum. The trace holds w as `noise_weights`.

    Parameters
    ----------
    on : column name or position, or a list of them
        The columns that the noise follows; by default all numbers and dates.
    scale : hyperparameter
        The geometric mean of the sd, in y's units. The trace calls it `noise`.
    variation : hyperparameter
        The typical size of the log sd's changes. The trace calls it `noise_variation`.

    Examples
    --------
    >>> model = bg.GP(x, y, noise=bg.VaryingNoise())
    """

    in_words = "Gaussian noise whose size changes smoothly with the inputs"
    remedies: ClassVar = {"changing noise": "See that on= covers this input"}
    stored_fields = (
        *Noise.stored_fields,
        "variation",
        "positions",
        "lowest",
        "extent",
        "cosines",
        "weights",
    )
    positions: tuple[int, ...]
    lowest: Array
    extent: Array
    cosines: int
    weights: Free

    def __init__(
        self, on: Columns = None, *, scale: Hyperparameter = None, variation: Hyperparameter = None
    ) -> None:
        self.on, self.level = on, check_hyperparameter("scale", scale)
        self.variation = check_hyperparameter("variation", variation)

    def __repr__(self) -> str:
        on = None if self.on is None else repr(self.on)
        return _call("VaryingNoise", on=on, scale=self.level, variation=self.variation)

    @property
    def columns(self) -> set[int]:
        return set(self.positions)

    def bound_to(self, data: Data, declarations: Declarations, spread: Spread) -> Self:
        on = list(data.schema.positions(self.on))
        columns, names = data.X[:, on], pd.Index(data.schema.names)[on]
        if not (extent := np.ptp(columns, axis=0)).all():
            raise ValueError(
                f"the noise cannot vary along the constant column {listing(names[extent == 0])}: "
                "choose others with VaryingNoise(on=...)"
            )
        bound = super().bound_to(data, declarations, spread)
        variation = declarations.scalar(
            "noise_variation", Request(self.variation, lambda: default_priors.NOISE_VARIATION)
        )
        cosines = int(np.clip(24 // len(on), 3, 12))
        box = {"positions": tuple(on), "lowest": columns.min(axis=0), "extent": extent}
        decay = np.tile(1 / np.arange(1, cosines + 1), len(names))
        prior = partial(_cosine_weights_prior, variation, decay, len(data.y))
        labels = [f"cos{k}({name})" for name in names for k in range(1, cosines + 1)]
        text = f"Normal, for {len(labels)} cosines in log noise, of total sd noise_variation"
        weights = declarations.latent("noise_weights", "noise_feature", labels, prior, text, REAL)
        return replaced(bound, variation=variation, cosines=cosines, weights=weights, **box)

    def squared_scale(self, X: Tensor, error_bars: Tensor, theta: Tensor) -> Tensor:
        u = pt.clip((X[:, list(self.positions)] - self.lowest) / self.extent, 0.0, 1.0)
        waves = np.sqrt(2) * pt.cos(u[:, :, None] * (np.pi * np.arange(1, self.cosines + 1)))
        log_ratio = value_of(self.weights, theta) @ waves.reshape((X.shape[0], -1)).T
        return pt.sqr(value_of(self.level, theta)) * pt.exp(2 * log_ratio)


def _clipped(y: Array) -> Array:
    """y, clipped so that a few wild values cannot set the scale of the priors."""
    lower, upper = np.quantile(y, [0.1, 0.9])
    margin = 3 * (upper - lower) or np.inf
    return np.clip(y, lower - margin, upper + margin)


# These two are not local functions, because a model that holds those cannot be pickled.


def _row_weights_prior(df: Any, rows: int, theta: Tensor) -> tuple[Tensor, Transform]:
    half = value_of(df, theta) / 2
    return pm.Gamma.dist(half, half, shape=rows), _ScaledLog()


def _cosine_weights_prior(
    variation: Any, decay: Array, rows: int, theta: Tensor
) -> tuple[Tensor, Transform]:
    sd = value_of(variation, theta) * (decay / np.linalg.norm(decay))
    # Each row's Fisher information about the log of its sd is 2.
    return pm.Normal.dist(0.0, sd), _ScaledByInformation(2.0 * rows)


# Both transforms give a latent value a posterior sd near 1 whatever the hyperparameter above it.
# That takes the funnel out of NUTS's way, and puts the joint mode near the marginal one.


class _ScaledLog(Transform):
    """√(α + 1/2) log λ, for λ ~ Gamma(α, α)."""

    name, ndim_supp = "scaledlog", 0  # PyMC takes a name to end at its last underscore

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(value) * pt.sqrt(inputs[-2] + 0.5)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.exp(value / pt.sqrt(inputs[-2] + 0.5))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value / pt.sqrt(inputs[-2] + 0.5) - pt.log(inputs[-2] + 0.5) / 2


class _ScaledByInformation(Transform):
    """w √(1/σ² + information), for w ~ N(0, σ²)."""

    name, ndim_supp = "standardised", 0

    def __init__(self, information: float) -> None:
        self._information = information

    def _sd(self, inputs: tuple[Tensor, ...]) -> Tensor:
        return inputs[-1] / pt.sqrt(1 + self._information * pt.sqr(inputs[-1]))

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value / self._sd(inputs)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * self._sd(inputs)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(self._sd(inputs))


def noise_model(noise: Any, transform: Any = None) -> Noise:
    """A model's arguments `noise` and `transform`, as a noise model. An array holds error bars."""
    if isinstance(noise, str | type):
        raise TypeError(
            "noise must be None, a number, a prior, error bars or a noise model such as "
            f"bg.StudentTNoise(), not {noise!r}"
        )
    if not isinstance(noise, Noise):
        has_rows = not isinstance(noise, pt.TensorVariable) and is_several(noise)
        noise = KnownNoise(noise) if has_rows else GaussianNoise(noise)
    chosen = transform_named(transform)
    if noise.row_data_names and not chosen.is_identity:
        values, bars = {
            "log": ("np.log(y)", "sd / y"),
            "logit": ("scipy.special.logit(y)", "sd / (y * (1 - y))"),
        }[transform]
        raise ValueError(
            f'error bars ({noise.title}) are in y\'s units, so transform="{transform}" cannot use '
            f"them: fit {values} with the error bars {bars}, and no transform"
        )
    return replaced(noise, transform=chosen)


def _call(name: str, **given: Any) -> str:
    shown = (f"{key}={describe(value)}" for key, value in given.items() if value is not None)
    return f"{name}({', '.join(shown)})"
