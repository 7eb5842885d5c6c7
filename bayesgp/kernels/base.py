"""The kernels that users build: their amplitude, their sums and products, and binding to data."""

import math
import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial, reduce
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesgp.base.arguments import check_choice, check_count
from bayesgp.base.arrays import Array, Tensor, evenly_spaced
from bayesgp.base.errors import UnknownColumn, listing
from bayesgp.base.storable import replaced
from bayesgp.data.containers import is_several
from bayesgp.data.schema import Columns, Schema
from bayesgp.kernels.bound import BoundKernel, Composite, Leaf, Pairs, with_leaves
from bayesgp.kernels.evaluate import prior_variance
from bayesgp.kernels.for_pymc import KernelCovariance
from bayesgp.kernels.formula import Formula
from bayesgp.kernels.mapped import in_logs, refuse_without_logs, stretched
from bayesgp.kernels.scope import Scope
from bayesgp.parameters.declare import Declarations
from bayesgp.parameters.given import (
    Hyperparameter,
    Measured,
    check_hyperparameter,
    check_part_name,
    part_names,
)
from bayesgp.parameters.outside import GivenValues
from bayesgp.parameters.priors import describe, describe_call, is_prior
from bayesgp.parameters.settings import Free, Setting
from bayesgp.parameters.signature import (
    check_arguments,
    declare_arguments,
    further_arguments,
)

#: Names that mean something else to a kernel's constructor, or in a trace.
_RESERVED = (
    *("f", "y", "chain", "draw", "row", "column", "input", "weights", "mean_weights"),
    *("mean_feature", "noise", "noise_df", "noise_variation", "noise_weights", "noise_row"),
    "noise_feature",
)
#: A default amplitude follows the kernel's size at this many prior draws, and this many rows.
_SIZE_DRAWS, _SIZE_ROWS = 41, 1_000


class Kernel(Formula):
    """A covariance function, k(x, x') = amplitude² · covariance(x, x'). `+` and `*` join kernels.

    To write your own, subclass this and define `covariance(self, x, x2, ...)` in PyTensor. The two
    inputs broadcast against each other, with the columns on their last axis. They are in your own
    units, with dates in days since the first. The result must be symmetric and positive
    semidefinite; a model tests that at draws from the priors.

    Further arguments of `covariance` are hyperparameters. Give each to the constructor, as a number
    or as a prior of any support. One that has a default keeps it unless you give it.

    Parameters
    ----------
    amplitude : hyperparameter
        By default its prior makes the function about as large as y.
    on : column name or position, or a list of them
        The columns to use; by default all numbers and dates.
    **hyperparameters
        A number or a prior for each further argument of `covariance`.

    Examples
    --------
    >>> import pymc as pm
    >>> import pytensor.tensor as pt
    >>> class Brownian(bg.Kernel):
    ...     def covariance(self, x, x2, start):
    ...         return pt.minimum(x[..., 0], x2[..., 0]) - start
    >>> model = bg.GP(x, y, Brownian(start=pm.Uniform.dist(-5, 0)))
    """

    amplitude: Hyperparameter = None
    name: str | None = None
    #: The user's own hyperparameters that the constructor was given.
    given_names: tuple[str, ...] = ()
    #: The hyperparameters that `declare_built_in` declares, with default priors of their own.
    built_in_hyperparameters: ClassVar[tuple[str, ...]] = ()
    #: Whether a constant times this kernel is only more of the mean's intercepts.
    is_like_intercepts: ClassVar[bool] = False

    def __init__(
        self, *, amplitude: Hyperparameter = None, on: Columns = None, **hyperparameters: Any
    ) -> None:
        if type(self).covariance is Formula.covariance:
            raise TypeError(f"{type(self).__name__} must define covariance(self, x, x2)")
        self.amplitude = check_hyperparameter("amplitude", amplitude)
        self.on = on
        wanted = self.further_hyperparameters(hyperparameters)
        if given := check_arguments(type(self), wanted, hyperparameters, _RESERVED):
            vars(self).update(given, given_names=tuple(given))

    def named(self, name: str) -> Self:
        """A copy whose hyperparameters are called `<name>_<parameter>` in a sum or product."""
        if check_part_name(name) == "mean":
            raise ValueError("the name 'mean' is kept for the model's mean: choose another")
        return replaced(self, name=name)

    def warped(self, how: str = "learned") -> "Kernel":
        """This kernel, of inputs that are first stretched in some places and squeezed in others.

        "learned" suits a function that changes quickly in one part of its range, and slowly in
        another. Each fifth of each column's range gets a `stretch`, and the larger that is beside
        the others, the quicker f changes there. The parts of a sum or a product share it. If most
        of a column's values are in its first fifth, the fifths are taken on a log scale.

        "log" takes logs, and lengthscales are then in logs too. It suits an input that spans
        decades, where a step from 1 to 2 matters as much as one from 100 to 200.

        To warp some columns only, multiply by a kernel of the others.

        Examples
        --------
        >>> bg.Matern52(on="time").warped() * bg.Matern52(on="dose").warped("log")
        Matern52(on='time').warped() * Matern52(on='dose').warped('log')
        """
        check_choice("how", how, ["learned", "log"])
        return Warping(self, how) if any(map(_measures_distances, leaves_of(self))) else self

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, _check_kernel(other))

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, _check_kernel(other))

    def __radd__(self, other: "Kernel") -> "Kernel":
        return _check_kernel(other) + self

    def __rmul__(self, other: "Kernel") -> "Kernel":
        return _check_kernel(other) * self

    def __call__(self, X: Any, X2: Any = None) -> Tensor:
        """The matrix k(X, X2) as a PyTensor expression. Every hyperparameter must be given.

        Examples
        --------
        >>> bg.SE(amplitude=2, lengthscale=1)([0.0, 1.0]).eval(mode="FAST_COMPILE").round(3)
        array([[4.   , 2.426],
               [2.426, 4.   ]])
        """
        schema = Schema.of_any(X)
        schema.refuse_unused_text(grouped_columns(self, schema))
        bound, left = bind_given(self, schema, None), schema.tensor(X)
        if not bound.is_shift_invariant and any(column.origin for column in schema.columns):
            raise ValueError(
                "outside a model dates have no origin, which this kernel needs: pass numbers"
            )
        return bound.covariance(Pairs(left, left if X2 is None else schema.tensor(X2)), pt.zeros(0))

    def to_pymc(self, input_dim: Any) -> pm.gp.cov.Covariance:
        """This kernel for `pm.gp.Marginal`, `Latent` or `HSGP`, on inputs of `input_dim` columns.

        Every hyperparameter must be a number or a PyTensor variable, and `on` takes positions.
        For names, dates or text, give the frame of inputs itself as `input_dim`.

        Examples
        --------
        >>> import pymc as pm
        >>> with pm.Model():
        ...     kernel = bg.Matern32(amplitude=1, lengthscale=pm.LogNormal("lengthscale"))
        ...     f = pm.gp.Latent(cov_func=kernel.to_pymc(1)).prior("f", x[:, None])
        """
        if is_several(input_dim):
            rows = Schema.of(input_dim).read(input_dim, complete=True)
            rows.schema.refuse_unused_text(grouped_columns(self, rows.schema))
            return KernelCovariance(partial(bind_given, self, rows.schema, rows.X), rows.schema)
        schema = Schema.of_width(check_count("input_dim", input_dim))
        try:
            return KernelCovariance(partial(bind_given, self, schema, None), schema)
        except UnknownColumn as error:
            raise ValueError(f"{error}. For a frame's own names, call to_pymc(frame)") from None

    def __repr__(self) -> str:
        return self.as_python() + (f".named({self.name!r})" if self.name else "")

    # The rest serves the package: how a kernel shows itself, and binds itself to a model.

    def as_python(self) -> str:
        """The call that builds it, without its name."""
        return describe_call(self)

    @property
    def carries_amplitudes(self) -> bool:
        """Whether its parts have amplitudes of their own, as a sum's terms do, so it needs none."""
        return False

    def further_hyperparameters(self, given: Collection[str]) -> dict[str, Any]:
        """The arguments of the user's own expression, each with its default."""
        arguments = further_arguments(self.covariance, skip=2).items()
        return {k: v for k, v in arguments if k not in self.built_in_hyperparameters}

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        """Where the kernel's columns are among the model's."""
        return schema.positions(self.on)

    def declare_built_in(self, scope: Scope, on: tuple[int, ...]) -> dict[str, Setting]:
        """Declare the `built_in_hyperparameters`, and return their settings by name."""
        return {}

    def bound_to(self, scope: Scope) -> BoundKernel:
        """Declare all the hyperparameters, the amplitude first, and return the bound kernel."""
        if self.amplitude is None and self.carries_amplitudes:
            return self.bound_at_unit_amplitude(self._rescaled(scope), has_default_amplitude=True)
        amplitude = self._rescaled(scope).declare_amplitude(self.amplitude)
        return replace(
            self.bound_at_unit_amplitude(scope, self.amplitude is None), amplitude=amplitude
        )

    def bound_at_unit_amplitude(self, scope: Scope, has_default_amplitude: bool) -> BoundKernel:
        """Declare all the hyperparameters but the amplitude, and return the bound kernel."""
        on = self.column_positions(scope.schema)
        settings = self.declare_built_in(scope, on)
        further, has_time = (
            self.further_hyperparameters(self.given_names),
            scope.schema.has_time(on),
        )
        settings |= declare_arguments(self, further, scope.declarations, scope.prefix, has_time)
        formula = replaced(self, on=on, amplitude=None, **settings)
        return Leaf(self.name_in(scope), 1.0, formula, settings)

    def typical_sd(self, scope: Scope) -> float:
        """√k(x, x) at an amplitude of 1: its root mean square over the rows, at a typical θ."""
        if self.is_normalised:
            return 1.0
        trial = replace(scope, declarations=Declarations())
        unit = self.bound_at_unit_amplitude(trial, has_default_amplitude=True)
        rows = scope.X[evenly_spaced(len(scope.X), min(len(scope.X), _SIZE_ROWS))]
        variances = prior_variance(unit, trial.declarations.draw(_SIZE_DRAWS), rows).mean(axis=1)
        usable = variances[(variances > 0) & np.isfinite(variances)]
        return float(np.sqrt(np.median(usable))) if usable.size else 1.0

    def _rescaled(self, scope: Scope) -> Scope:
        """So that a default amplitude makes f as large as y, whatever the covariance's units."""
        return replace(scope, scale=lambda: scope.scale() / self.typical_sd(scope))

    def name_in(self, scope: Scope) -> str:
        """What to call it, as a component."""
        return scope.name or _names_of([self])[0]


class Combination(Kernel):
    """Kernels joined by one operator. An unnamed combination of the same kind is merged in."""

    def __init__(self, *parts: Kernel) -> None:
        groups = [p.parts if isinstance(p, type(self)) and not p.name else (p,) for p in parts]
        self.parts: tuple[Kernel, ...] = tuple(part for group in groups for part in group)

    def warped(self, how: str = "learned") -> "Kernel":
        if how != "log":
            return super().warped(how)
        return replaced(self, parts=tuple(part.warped(how) for part in self.parts))

    @property
    def carries_amplitudes(self) -> bool:
        return any(part.carries_amplitudes for part in self.parts)

    def typical_sd(self, scope: Scope) -> float:
        return 1.0  # each part's own amplitude allows for its size


class Sum(Combination):
    """Independent functions added up. Each term has an amplitude, and the sum has none."""

    carries_amplitudes = True

    def as_python(self) -> str:
        text = " + ".join(map(repr, self.parts))
        return f"({text})" if self.name else text

    def bound_at_unit_amplitude(self, scope: Scope, has_default_amplitude: bool) -> BoundKernel:
        shared = replace(scope, terms=scope.terms * len(self.parts))
        scopes = map(shared.of_part, _names_of(self.parts))
        parts = tuple(part.bound_to(own) for part, own in zip(self.parts, scopes, strict=True))
        return Composite(self.name_in(scope), 1.0, "sum", parts)


class Product(Combination):
    """Kernels multiplied together. They share one amplitude, since only its product is seen."""

    def __init__(self, *parts: Kernel) -> None:
        super().__init__(*parts)
        given = [part.amplitude for part in self.parts if part.amplitude is not None]
        stands_alone = (is_prior(each) or isinstance(each, Measured | timedelta) for each in given)
        if len(given) > 1 and any(stands_alone):
            raise ValueError(
                "a product has one amplitude, so a prior on it goes with no other factor's "
                f"amplitude, nor does a unit; here they are {listing(map(describe, given))}"
            )
        self.amplitude = reduce(operator.mul, given) if given else None

    def as_python(self) -> str:
        text = " * ".join(
            f"({part!r})" if isinstance(part, Sum) and not part.name else repr(part)
            for part in self.parts
        )
        return f"({text})" if self.name else text

    def bound_to(self, scope: Scope) -> BoundKernel:
        return super().bound_to(scope if scope.prefix else scope.of_part(self.name_in(scope)))

    def bound_at_unit_amplitude(self, scope: Scope, has_default_amplitude: bool) -> BoundKernel:
        # Without an amplitude for the product, the first part with its own carries y's units.
        carries_units = has_default_amplitude
        parts = []
        for part, own in zip(self.parts, map(scope.of_part, _names_of(self.parts)), strict=True):
            others = (other for other in self.parts if other is not part)
            if not all(other.is_like_intercepts for other in others):
                own = replace(own, keeps_origin=True)
            if not carries_units:
                own = replace(own, scale=lambda: 1.0, terms=1)
            parts.append(part.bound_at_unit_amplitude(own, has_default_amplitude))
            carries_units &= not part.carries_amplitudes
        return Composite(self.name_in(scope), 1.0, "product", tuple(parts))

    def typical_sd(self, scope: Scope) -> float:
        return math.prod(part.typical_sd(scope) for part in self.parts)


class Warping(Combination):
    """What `warped` returns. Binding it moves the inputs of each kernel that measures distances."""

    def __init__(self, inner: Kernel, how: str) -> None:
        if any(isinstance(part, Warping) or getattr(part, "sphere", 0) for part in parts_of(inner)):
            raise ValueError(f"{inner!r} moves its inputs already, so it cannot be warped")
        self.parts, self.how, self.name = (replaced(inner, name=None),), how, inner.name
        self.amplitude = inner.amplitude

    @property
    def unwarped(self) -> Kernel:
        return replaced(self.parts[0], name=self.name)

    def warped(self, how: str = "learned") -> "Kernel":
        return Kernel.warped(self, how)

    def bound_to(self, scope: Scope) -> BoundKernel:
        return self._moved(self.unwarped.bound_to(self._seen_by_inner(scope)), scope)

    def bound_at_unit_amplitude(self, scope: Scope, has_default_amplitude: bool) -> BoundKernel:
        own = self._seen_by_inner(scope)
        return self._moved(self.unwarped.bound_at_unit_amplitude(own, has_default_amplitude), scope)

    def typical_sd(self, scope: Scope) -> float:
        return self.unwarped.typical_sd(self._seen_by_inner(scope))

    def _seen_by_inner(self, scope: Scope) -> Scope:
        if self.how != "log":
            return scope
        refuse_without_logs(scope.rows, on := self.unwarped.column_positions(scope.schema))
        return scope.in_logs(on)

    def _moved(self, bound: BoundKernel, scope: Scope) -> BoundKernel:
        moving = [
            leaf for leaf in bound.leaves if leaf.columns and _measures_distances(leaf.formula)
        ]
        if any(isinstance(leaf.settings.get("period"), Free) for leaf in moving):
            raise ValueError("a warped kernel cannot search for a period: give it a fixed one")
        if self.how == "log":
            return with_leaves(bound, {leaf: in_logs(leaf) for leaf in moving})
        if not moving:
            raise ValueError(f"{self.unwarped!r} measures no distances for a warp to stretch")
        return with_leaves(bound, stretched(moving, scope))

    def as_python(self) -> str:
        [inner] = self.parts
        text = f"({inner!r})" if isinstance(inner, Sum | Product) else repr(inner)
        return f"{text}.warped({'' if self.how == 'learned' else repr(self.how)})"


def parts_of(kernel: Kernel) -> list[Kernel]:
    """`kernel`, and all the kernels inside it, from left to right."""
    inner = kernel.parts if isinstance(kernel, Combination) else ()
    return [kernel, *(each for part in inner for each in parts_of(part))]


def leaves_of(kernel: Kernel) -> list[Kernel]:
    """The kernels inside this one that are not made of others."""
    return [part for part in parts_of(kernel) if not isinstance(part, Combination)]


def grouped_columns(kernel: Kernel, schema: Schema) -> set[int]:
    """The positions of the columns that some part of `kernel` compares for equality."""
    comparing = (leaf for leaf in leaves_of(kernel) if leaf.compares_levels)
    return {column for leaf in comparing for column in leaf.column_positions(schema)}


def bind_given(
    kernel: Kernel, schema: Schema, X: Array | None, given: GivenValues | None = None
) -> BoundKernel:
    """Bind a kernel outside our models, where each hyperparameter is a number or a variable."""
    given = given or GivenValues()
    bound = kernel.bound_to(Scope(schema, given, X))
    if given.missing:
        raise ValueError(
            f"outside a model a kernel needs a value for {listing(given.missing)}: "
            "give a number or a PyTensor variable"
        )
    return bound


def _names_of(parts: Sequence[Kernel]) -> list[str]:
    return part_names([(part.name, type(part.unwarped).__name__) for part in parts])


def _measures_distances(formula: Formula) -> bool:
    """Levels have none, and the location of a change must stay in the column's own units."""
    return not (formula.compares_levels or "location" in formula.hyperparameter_roles)


def _check_kernel(other: object) -> Kernel:
    if not isinstance(other, Kernel):
        raise TypeError(
            f"+ and * join kernels, not a {type(other).__name__}: scale a kernel with amplitude=, "
            "and convert it with to_pymc to combine it with one of PyMC's covariances"
        )
    return other
