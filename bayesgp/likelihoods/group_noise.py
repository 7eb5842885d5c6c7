"""Noise whose size depends on a row's level, such as its instrument or its output."""

from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.storable import replaced
from bayesgp.data.factor import Factor, only_column
from bayesgp.data.schema import Columns, Data, Schema
from bayesgp.likelihoods.additive import Noise, refuse_conflicts
from bayesgp.parameters import default_priors
from bayesgp.parameters.by_level import check_by_level, sizes_by_level
from bayesgp.parameters.declare import Declarations, Request
from bayesgp.parameters.priors import describe_argument
from bayesgp.parameters.settings import value_of
from bayesgp.parameters.spread import Spread
from bayesgp.parameters.support import NON_NEGATIVE

_MOST_LEVELS = 200


class GroupNoise(Noise):
    """Gaussian noise of its own for each level: a row's variance is its scale² + its error bar².

    With several outputs, each has a scale for each level. At a level that the fit did not see,
    f is predicted and y is NaN.

    Parameters
    ----------
    on : column name or position
        Text, a categorical, or numbers that stand for levels.
    scale : hyperparameter, or one for each level as a list or a dictionary
        In y's units. The trace calls it `noise`, along the dimension `noise_level`.
    error_bars : array, optional
        As for `KnownNoise`. The scale is then what astronomers call each instrument's jitter.

    Examples
    --------
    >>> table = {"t": x, "instrument": ["old", "new"] * 10}
    >>> model = bg.GP(table, y, noise=bg.GroupNoise("instrument", scale={"new": 0.1}))
    """

    in_words = "Gaussian noise whose size differs between levels"
    remedies: ClassVar = {
        "changing noise": "Fit the levels apart, each with noise=bg.VaryingNoise()"
    }
    stored_fields = (*Noise.stored_fields, "factors", "has_error_bars")
    #: The outputs, if those are not `on`, and then `on`. Each combination of levels has a scale.
    factors: tuple[Factor, ...]

    def __init__(self, on: Columns, *, scale: Any = None, error_bars: Any = None) -> None:
        if isinstance(error_bars, pt.TensorVariable):
            raise TypeError(f"error_bars must hold one for each row, not {error_bars!r}")
        self.on, self.level = on, check_by_level("scale", scale, NON_NEGATIVE)
        self.error_bars, self.has_error_bars = error_bars, error_bars is not None

    def __repr__(self) -> str:
        scale = f", scale={describe_argument(self.level)}" if self.level is not None else ""
        error_bars = ", error_bars=error_bars" if self.has_error_bars else ""
        return f"GroupNoise({self.on!r}{scale}{error_bars})"

    @property
    def row_data_names(self) -> tuple[str, ...]:
        return ("noise_sd",) * self.has_error_bars

    @property
    def columns(self) -> set[int]:
        return {factor.column for factor in self.factors}

    def without_row_data(self) -> Self:
        return replaced(self, error_bars=None)

    def training_row_data(self) -> dict[str, Any]:
        return dict.fromkeys(self.row_data_names, self.error_bars)

    def level_columns(self, schema: Schema) -> tuple[int, ...]:
        return (only_column("GroupNoise", self.on, schema),)

    def bound_to(self, data: Data, declarations: Declarations, spread: Spread) -> Self:
        factor = Factor.of("GroupNoise", self.on, data.schema, data.X, _MOST_LEVELS)
        given = sizes_by_level("noise", self.level, factor, self.on_model_scale(data).schema)

        def request(scale: Any, of: Factor, level: int) -> Request:
            self.transform.warn_of_unit("noise", scale, np.ptp(self.guess_of_f(data)) + 1)
            return Request(
                scale, lambda: default_priors.noise(spread.by_level(of)[level]), "y", NON_NEGATIVE
            )

        factors: tuple[Factor, ...] = (factor,)
        if (outputs := spread.outputs) is None or outputs == factor:
            requests = {name: request(given[name], factor, k) for k, name in enumerate(given)}
        else:
            factors = outputs, factor
            requests = {
                f"{output}: {name}": request(given[name], outputs, k)
                for k, output in enumerate(outputs.labels(data.schema))
                for name in given
            }
        scales = declarations.along("noise", "noise_level", requests)
        bound = replaced(self.without_row_data(), level=scales, factors=factors)
        refuse_conflicts(data.take(bound.exact_rows(data)))
        return bound

    def has_scale_of_zero(self, data: Data) -> Array:
        is_zero = np.reshape([scale == 0 for scale in self.level], list(map(len, self.factors)))
        return is_zero[*(factor.codes(data.X) for factor in self.factors)]

    def is_unknown_at(self, rows: Data) -> Array:
        return super().is_unknown_at(rows) | self.factors[-1].is_new(rows.X)

    def squared_scale(self, X: Tensor, error_bars: Tensor, theta: Tensor) -> Tensor:
        *outputs, indicators = (each.indicators(X[:, each.column, None]) for each in self.factors)
        for own in outputs:
            indicators = (own[:, :, None] * indicators[:, None]).reshape((-1, len(self.level)))
        variances = pt.sqr(value_of(self.level, theta)) @ indicators.T
        return variances + pt.sqr(error_bars) if self.has_error_bars else variances
