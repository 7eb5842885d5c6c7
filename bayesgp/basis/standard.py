"""The bases that come with the package."""

import itertools
import math
from collections import Counter
from typing import Any, Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy.special import comb

from bayesgp.base.arguments import check_count, is_number
from bayesgp.base.arrays import Array, Tensor, column_sds, extents, farthest_points
from bayesgp.base.errors import listing
from bayesgp.base.storable import replaced
from bayesgp.basis.base import Basis
from bayesgp.basis.cycles import bind_period
from bayesgp.data.schema import Columns, Schema
from bayesgp.parameters.given import check_hyperparameter

MOST_FEATURES = 2_000


class Identity(Basis):
    """φ(x) = x."""

    def features(self, x: Tensor) -> Tensor:
        return x

    def feature_labels(self, schema: Schema) -> list[str]:
        return schema.names_at(self.on)


class Polynomial(Basis):
    """All monomials up to `degree`: 1, x, x², … and, on several columns, their products.

    Under default priors the powers are taken of standardised inputs, so that years or map
    coordinates lose no digits. Weights are always reported for the raw powers.

    Examples
    --------
    >>> model = bg.LinearModel(x, y, bg.Polynomial(3))
    """

    stored_fields = ("on", "degree", "centre", "unit")
    fitted_fields = ("centre", "unit")
    centre: Any = 0.0
    unit: Any = 1.0

    def __init__(self, degree: int, *, on: Columns = None) -> None:
        self.degree = check_count("degree", degree, least=0)
        super().__init__(on=on)

    def features(self, x: Tensor) -> Tensor:
        u = (x - self.centre) / self.unit
        monomials = {(): pt.ones_like(u[:, 0])}
        for factors in self._monomials()[1:]:
            monomials[factors] = monomials[factors[:-1]] * u[:, factors[-1]]
        return pt.stack(list(monomials.values()), axis=1)

    def _monomials(self) -> list[Any]:
        """Each monomial as its factors' columns: x₀²x₁ is (0, 0, 1)."""
        columns = range(len(self.on))
        return [
            factors
            for order in range(self.degree + 1)
            for factors in itertools.combinations_with_replacement(columns, order)
        ]

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        bound = super().bound_to(schema, X, standardise)
        check_size(self, math.comb(len(bound.on) + self.degree, self.degree))
        if X is None or not standardise:
            return bound
        columns = X[:, bound.on]
        return replaced(bound, centre=columns.mean(axis=0), unit=column_sds(columns))

    def feature_labels(self, schema: Schema) -> list[str]:
        names = schema.names_at(self.on)
        return [
            "*".join(names[c] + (f"^{k}" if k > 1 else "") for c, k in Counter(factors).items())
            or "1"
            for factors in self._monomials()
        ]

    def to_raw_weights(self, schema: Schema) -> Array:
        # The binomial expansion of ((x − centre) / unit)^k, column by column.
        width = len(self.on)
        powers = np.array([[m.count(c) for c in range(width)] for m in self._monomials()])
        matrix = np.ones((len(powers), len(powers)))
        for k, centre, unit in zip(
            powers.T, self.centre * np.ones(width), self.unit * np.ones(width), strict=True
        ):
            raw = k[:, None]
            matrix *= comb(k, raw) * (-centre) ** np.maximum(k - raw, 0) / unit**k
        return matrix


class Fourier(Basis):
    """sin(2πkx/period) and cos(2πkx/period) for k = 1 … `harmonics`, on one column.

    `period` is a number in the column's units (days for dates), or a `pd.Timedelta`.

    Examples
    --------
    >>> model = bg.LinearModel(x, y, bg.Polynomial(1) + bg.Fourier(6.28, 2))
    """

    stored_fields = ("on", "period", "harmonics")
    has_comparable_features = True

    def __init__(self, period: Any, harmonics: int, *, on: Columns = None) -> None:
        if period is None or isinstance(period, pt.TensorVariable):
            raise TypeError("Fourier needs a fixed period; the Periodic kernel can learn one")
        self.period = check_hyperparameter("period", period)
        self.harmonics = check_count("harmonics", harmonics)
        check_size(self, 2 * self.harmonics)
        super().__init__(on=on)

    def features(self, x: Tensor) -> Tensor:
        period = np.float64(self.period)
        # The remainder is exact, so a distant origin such as Unix time's costs no digits.
        angles = x % period * (2 * np.pi / period * np.arange(1, self.harmonics + 1))
        return pt.stack([pt.sin(angles), pt.cos(angles)], axis=2).reshape((-1, 2 * self.harmonics))

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        on, period = bind_period("Fourier", self.period, schema, self.on, X)
        return replaced(self, on=on, period=period)

    def feature_labels(self, schema: Schema) -> list[str]:
        [name] = schema.names_at(self.on)
        return [
            f"{wave}{k}({name}, {self.period:g})"
            for k in range(1, self.harmonics + 1)
            for wave in ("sin", "cos")
        ]


class RadialBasis(Basis):
    """Gaussian bumps exp(−|(x − c)/width|²/2) at `count` centres c that span the data.

    On one column the centres are evenly spaced, and the width is their spacing. On several, they
    are rows of the data, each the farthest from those before, with columns scaled by their range.

    Examples
    --------
    >>> model = bg.LinearModel(x, y, bg.RadialBasis(8))
    """

    stored_fields = ("on", "count", "centres", "width")
    fitted_fields = ("centres", "width")
    has_comparable_features = True
    centres: Array
    width: Array

    def __init__(self, count: int, *, on: Columns = None) -> None:
        self.count = check_count("count", count, least=2)
        check_size(self, self.count)
        super().__init__(on=on)

    def features(self, x: Tensor) -> Tensor:
        offsets = (x[:, None, :] - self.centres) / self.width
        return pt.exp(-0.5 * pt.sqr(offsets).sum(axis=2))

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        if X is None:
            raise ValueError("RadialBasis takes its centres from a model's data: use it in one")
        bound = super().bound_to(schema, X, standardise)
        columns = X[:, bound.on]
        extent = extents(columns)
        if not extent.all():
            constant = itertools.compress(schema.names_at(bound.on), extent == 0)
            raise ValueError(f"RadialBasis cannot span the constant column {listing(constant)}")
        if len(bound.on) == 1:
            centres = np.linspace(columns.min(axis=0), columns.max(axis=0), self.count)
            return replaced(bound, centres=centres, width=extent / (self.count - 1))
        chosen, gap = farthest_points((columns - columns.mean(axis=0)) / extent, self.count)
        if gap == 0:
            raise ValueError(f"RadialBasis({self.count}) needs as many distinct rows of X")
        return replaced(bound, centres=columns[chosen], width=extent * gap)

    def feature_labels(self, schema: Schema) -> list[str]:
        return [f"bump{k}({', '.join(schema.names_at(self.on))})" for k in range(self.count)]


class Hinges(Basis):
    """max(x − knot, 0) at `count` quantiles of each column, so that a straight effect can bend.

    Examples
    --------
    >>> model = bg.LinearModel(x, y, bg.Polynomial(1) + bg.Hinges(3))
    """

    stored_fields = ("on", "count", "knots")
    fitted_fields = ("knots",)
    #: Of shape (columns, count).
    knots: Array

    def __init__(self, count: int, *, on: Columns = None) -> None:
        self.count = check_count("count", count)
        super().__init__(on=on)

    def features(self, x: Tensor) -> Tensor:
        return pt.maximum(x[:, :, None] - self.knots, 0).reshape((-1, len(self.on) * self.count))

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        if X is None:
            raise ValueError("Hinges takes its knots from a model's data: use it in one")
        bound = super().bound_to(schema, X, standardise)
        check_size(self, len(bound.on) * self.count)
        # Among distinct values, so that a column which is mostly 0 still gets distinct knots.
        shares = np.arange(1, self.count + 1) / (self.count + 1)
        knots = [np.quantile(np.unique(X[:, k]), shares) for k in bound.on]
        return replaced(bound, knots=np.array(knots))

    def feature_labels(self, schema: Schema) -> list[str]:
        pairs = zip(schema.names_at(self.on), self.knots, strict=True)
        return [f"{name} above {knot:.4g}" for name, knots in pairs for knot in knots]


class Shifts(Basis):
    """A step from 0 to 1 at each place in `at`, so that the level can shift there for good.

    To learn where the level shifts, use the kernel `ChangePoint`.

    Parameters
    ----------
    at : number or date, or a list of them
        Where each new level begins.
    on : column name or position, optional
        By default the only column of numbers or dates.

    Examples
    --------
    >>> model = bg.GP(x, y, mean=bg.Shifts([3, 7]))
    """

    stored_fields = ("on", "at")
    fitted_fields = ("at",)

    def __init__(self, at: Any, *, on: Columns = None) -> None:
        given = at if pd.api.types.is_list_like(at) else [at]
        self.at: Any = [float(place) if is_number(place) else str(place) for place in given]
        if not self.at:
            raise ValueError("Shifts needs at least one place")
        super().__init__(on=on)

    @property
    def scaled_features(self) -> int:
        return len(self.at)

    def features(self, x: Tensor) -> Tensor:
        return pt.ge(x, self.at)

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        if len(on := self.column_positions(schema)) != 1:
            raise ValueError(
                f"Shifts works on one column: choose from {listing(schema.names)} with on="
            )
        at = [schema.columns[on[0]].number_of("at", place) for place in self.at]
        return replaced(self, on=on, at=np.array(at))

    def feature_labels(self, schema: Schema) -> list[str]:
        return [f"shift at {schema.columns[self.on[0]].show(place)}" for place in self.at]


def check_size(basis: Basis, count: int) -> None:
    """Refuse a basis that would have too many features."""
    if count > MOST_FEATURES:
        raise ValueError(
            f"{type(basis).__name__} would have {count:,} features; the limit is {MOST_FEATURES:,}"
        )
