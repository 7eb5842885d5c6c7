"""One kernel that gives way to another."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesgp.base.arrays import Tensor
from bayesgp.base.errors import listing, warn
from bayesgp.base.storable import replaced
from bayesgp.data.columns import Column, timestamp_of
from bayesgp.data.schema import Columns, Schema
from bayesgp.kernels.base import Combination, Kernel
from bayesgp.kernels.bound import BoundKernel, Composite, Leaf
from bayesgp.kernels.scope import Scope
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Request
from bayesgp.parameters.default_priors import Reach
from bayesgp.parameters.families import Prior
from bayesgp.parameters.given import Hyperparameter, check_hyperparameter, in_unit, part_names
from bayesgp.parameters.priors import central_range, describe_argument, is_prior
from bayesgp.parameters.settings import Setting
from bayesgp.parameters.support import REAL, Support


class ChangePoint(Combination):
    """f = (1 − s) · f_before + s · f_after, for independent functions, where s rises from 0 to 1.

        s(x) = logistic(4 (x − location) / width)

    With two `Constant` kernels this is a shift of the level. For two changes, make `after` another
    `ChangePoint`. The sides' hyperparameters start with `before_` and `after_`.

    Parameters
    ----------
    before, after : Kernel
        They may use any columns.
    on : column name or position
        The column to change along; by default the only one of numbers, or of dates.
    location : number, date, pair of either, or prior
        By default it is equally likely anywhere in the data's range, and a pair narrows that range.
        For dates, a prior and the posterior count days since the first date, and the trace's group
        `posterior_dates` holds the same draws as dates.
    width : hyperparameter
        How long s takes to go from 12% to 88%, in the column's units (days for dates).

    Examples
    --------
    >>> model = bg.GP(x, y, bg.ChangePoint(bg.SE(), bg.Matern12(), location=(2, 8), width=0.5))
    >>> model.pymc_model.free_RVs
    [location, before_amplitude, before_lengthscale, after_amplitude, after_lengthscale, noise]
    """

    carries_amplitudes = True

    def __init__(
        self,
        before: Kernel,
        after: Kernel,
        *,
        on: Columns = None,
        location: Any = None,
        width: Hyperparameter = None,
    ) -> None:
        for name, side in {"before": before, "after": after}.items():
            if not isinstance(side, Kernel):
                raise TypeError(f"{name} must be a kernel such as bg.Constant(), not {side!r}")
        self.parts = Step(on, location, width), before, after

    def bound_at_unit_amplitude(self, scope: Scope, has_default_amplitude: bool) -> BoundKernel:
        step, *sides = self.parts
        rising = step.bound_at_unit_amplitude(scope, has_default_amplitude)
        assert isinstance(rising, Leaf)
        falling = replace(rising, formula=replaced(rising.formula, rises=False))
        names = part_names([(sides[0].name, "before"), (sides[1].name, "after")])
        terms = tuple(
            Composite(name, 1.0, "product", (weight, side.bound_to(scope.of_part(name))))
            for name, weight, side in zip(names, (falling, rising), sides, strict=True)
        )
        return Composite(self.name_in(scope), 1.0, "sum", terms)

    def as_python(self) -> str:
        step, before, after = self.parts
        given = ((name, getattr(step, name)) for name in ("on", "location", "width"))
        shown = [f"{name}={describe_argument(value)}" for name, value in given if value is not None]
        return f"ChangePoint({', '.join([repr(before), repr(after), *shown])})"


class Step(Kernel):
    """s(x) s(x'), or the same of 1 − s: times a kernel, it turns that kernel on or off."""

    stored_fields = ("on", "rises")
    built_in_hyperparameters = ("location", "width")
    is_normalised = True
    hyperparameter_roles: ClassVar[Mapping[str, str]] = {"location": "location", "width": "width"}
    rises = True

    def __init__(self, on: Columns, location: Any, width: Hyperparameter) -> None:
        super().__init__(on=on)
        is_range = isinstance(location, tuple | list) and len(location) == 2
        self.location = tuple(map(_checked, location)) if is_range else _checked(location)
        self.width = check_hyperparameter("width", width)

    def covariance(self, x: Tensor, x2: Tensor, location: Tensor, width: Tensor) -> Tensor:
        return pt.mul(*(self.learned_features(z, location, width)[..., 0] for z in (x, x2)))

    def learned_features(self, x: Tensor, /, location: Tensor, width: Tensor) -> Tensor:
        return pt.sigmoid((x - location) * ((4 if self.rises else -4) / width))

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        on = schema.positions(self.on)
        if self.on is None:
            on = tuple(k for k in on if schema.columns[k].is_time) or on
        if len(on) != 1:
            raise ValueError(
                f"ChangePoint works along one column: choose from {listing(schema.names)} with on="
            )
        return on

    def declare_built_in(self, scope: Scope, on: tuple[int, ...]) -> dict[str, Setting]:
        column, unit = scope.schema.columns[on[0]], scope.unit_of(on)

        def reach(what: str) -> Reach:
            return Reach.along(scope.X[:, on], repr(column.name), what)

        request = Request(self._location_along(column), unit=unit, support=None)
        if scope.X is not None:
            lowest, highest = np.quantile(scope.X[:, on], [0, 1]).tolist()
            if self.location is None:
                reach("a location")
                anywhere = Prior("Uniform", {"lower": lowest, "upper": highest}, is_default=True)
                request = Request(None, lambda: anywhere, unit, Support(lowest, highest))
        location = scope.declare("location", request)
        if scope.X is not None and self.location is not None:
            _check_placing(request.given, is_prior(self.location), column, lowest, highest)
        if column.origin and scope.X is not None:
            scope.declarations.text[f"{scope.prefix}location"] += (
                f", in days since {column.show(0)}"
            )
        width = in_unit("width", self.width, column.counts_in)
        usual = Request(width, lambda: default_priors.change_width(reach("a width")), unit)
        return {"location": location, "width": scope.declare("width", usual)}

    def _location_along(self, column: Column) -> Hyperparameter:
        """What was given, as a number or a prior in the column's own numbers."""
        if not isinstance(self.location, tuple):
            return _number_of(self.location, column)
        first, last = (_number_of(end, column) for end in self.location)
        if not (isinstance(first, float) and isinstance(last, float) and first < last):
            raise ValueError(
                "a pair for location gives the first and then the last value that it may have, "
                f"not {describe_argument(self.location)}"
            )
        return pm.Uniform.dist(np.float64(first), np.float64(last))


def _checked(location: Any) -> Any:
    """A date as text, which a trace can store; or else a hyperparameter."""
    if not isinstance(location, str | date | np.datetime64 | pd.Period):
        return check_hyperparameter("location", location, REAL)
    return timestamp_of("location", location).isoformat().removesuffix("T00:00:00")


def _number_of(location: Any, column: Column) -> Hyperparameter:
    if isinstance(location, str) or (column.origin and isinstance(location, float)):
        return column.number_of("location", location)
    return in_unit("location", location, column.counts_in)


def _check_placing(
    given: Any, is_own_prior: bool, column: Column, lowest: float, highest: float
) -> None:
    counts_days = is_own_prior and bool(column.origin)
    first, last = central_range(given) if is_prior(given) else (given, given)
    hint = f": on dates, its prior counts days since {column.show(0)}. Give a pair of dates instead"
    if counts_days:
        earliest, latest = column.from_numbers(np.array([lowest, highest])).year
        if earliest <= (first + last) / 2 <= latest + 1 and last - first < first / 2:
            raise ValueError(f"the change's location looks like a year{hint}")
    if last < lowest or first > highest:
        warn(
            f"the change's location is outside the range of {column.name!r}, "
            f"{column.show(lowest)} to {column.show(highest)}{hint * counts_days}"
        )
