"""What all kernels share: an amplitude, sums and products, and binding to data.

A kernel as the user writes it holds column names and priors. Binding returns a copy that holds
column positions, fixed numbers and places in `theta`; only a bound kernel can be evaluated.
"""

import itertools
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesgp.base.arguments import check_count
from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import Unsuitable, listing
from bayesgp.base.storable import Structure
from bayesgp.data.schema import Columns, Schema
from bayesgp.kernels.derivatives import Jet
from bayesgp.kernels.state_space_form import Damped
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import (
    Declarations,
    Default,
    GivenValues,
    Hyperparameter,
    check_hyperparameter,
    describe,
    is_prior,
    value_of,
)


@dataclass(frozen=True)
class Scope:
    """What a part of a kernel needs to know in order to bind itself."""

    schema: Schema
    declarations: Declarations
    #: The training inputs; None outside a model, where nothing may depend on them.
    X: Any = None
    #: The size that a default amplitude should expect, and how many terms share it.
    scale: Callable[[], float] = lambda: 1.0
    terms: int = 1
    has_intercept: bool = False
    prefix: str = ""

    def declare(self, name: str, given: Hyperparameter, default: Default) -> Any:
        return self.declarations.scalar(self.prefix + name, given, default)

    def declare_amplitude(self, given: Hyperparameter) -> Any:
        return self.declare(
            "amplitude", given, lambda: default_priors.amplitude(self.scale(), self.terms)
        )

    def of_parts(self, parts: Sequence["Kernel"]) -> list["Scope"]:
        return [replace(self, prefix=f"{self.prefix}{name}_") for name in part_names(parts)]


class Kernel(Structure, ABC):
    """A covariance function k(x, x'). Combine kernels with `+` and `*`."""

    amplitude: Hyperparameter = None
    on: Any = None
    name: str | None = None
    #: Whether k depends on |x − x'| alone.
    _stationary = True

    def __init__(self, *, amplitude: Hyperparameter = None, on: Columns = None) -> None:
        self.amplitude = check_hyperparameter("amplitude", amplitude)
        self.on = on

    def named(self, name: str) -> Self:
        """A copy whose hyperparameters are called `<name>_<parameter>` in a sum or product."""
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"a kernel's name takes letters, digits and underscores, not {name!r}")
        if name == "mean":
            raise ValueError("the name 'mean' is kept for the model's mean: choose another")
        return self._replace(name=name)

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
        if not self._stationary and any(column.origin for column in schema.columns):
            raise ValueError("outside a model, features of dates have no origin: pass numbers")
        schema.refuse_unused_text(self._grouped(schema))
        bound = self._bind_given(schema, None)
        left = schema.tensor(X)
        return bound._matrix(left, left if X2 is None else schema.tensor(X2), pt.zeros(0))

    def to_pymc(self, input_dim: int) -> pm.gp.cov.Covariance:
        """This kernel for `pm.gp.Marginal`, `Latent` or `HSGP`, on inputs of `input_dim` columns.

        Every hyperparameter must be a number or a PyTensor variable; `on` takes positions.

        Examples
        --------
        >>> import pymc as pm
        >>> with pm.Model():
        ...     kernel = bg.Matern32(amplitude=1, lengthscale=pm.LogNormal("lengthscale"))
        ...     f = pm.gp.Latent(cov_func=kernel.to_pymc(1)).prior("f", x[:, None])
        """
        from bayesgp.kernels.for_pymc import KernelCovariance

        return KernelCovariance(self, Schema.of_width(check_count("input_dim", input_dim)))

    def __repr__(self) -> str:
        return self._formula() + (f".named({self.name!r})" if self.name else "")

    def _formula(self) -> str:
        shown = [
            f"{key}={_argument(value)}"
            for key, value in vars(self).items()
            if key != "name" and value is not None and value is not False
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _leaves(self) -> Iterator["Kernel"]:
        yield self

    def _columns(self) -> set[int]:
        return {column for leaf in self._leaves() for column in leaf.on}

    def _grouped(self, schema: Schema) -> set[int]:
        """The columns that are compared for equality."""
        return set()

    def _why_rough(self, column: int, thetas: Array) -> str | None:
        """For one leaf that uses `column`: why f may have no derivative along it."""
        return None

    def _bind_given(
        self, schema: Schema, X: Array | None, given: GivenValues | None = None
    ) -> "Kernel":
        given = given or GivenValues()
        bound = self._bind(Scope(schema, given, X))
        if given.missing:
            raise ValueError(
                f"outside a model a kernel needs a value for {listing(given.missing)}: "
                "give a number or a PyTensor variable"
            )
        return bound

    def _bind(self, scope: Scope) -> "Kernel":
        amplitude = scope.declare_amplitude(self.amplitude)
        return self._bind_shape(scope, self.amplitude is None)._replace(amplitude=amplitude)

    def _matrix(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        return pt.sqr(value_of(self.amplitude, theta)) * self._unit_matrix(X, X2, theta)

    def _diagonal(self, X: Tensor, theta: Tensor) -> Tensor:
        return pt.sqr(value_of(self.amplitude, theta)) * self._unit_diagonal(X, theta)

    def _jet(self, X: Tensor, X2: Tensor, theta: Tensor, column: int) -> Jet:
        if column not in self._columns():
            return Jet(self._matrix(X, X2, theta))
        return Jet(pt.sqr(value_of(self.amplitude, theta))) * self._unit_jet(X, X2, theta, column)

    def _pairs(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        """k between each row of X and the same row of X2."""
        return pt.sqr(value_of(self.amplitude, theta)) * self._unit_pairs(X, X2, theta)

    def _damped(self, theta: Tensor, harmonics: int) -> list[Damped]:
        """Terms that add up to k, with this many harmonics for each cycle."""
        variance = Damped(polynomial=(pt.sqr(value_of(self.amplitude, theta)),))
        return [variance * term for term in self._unit_damped(theta, harmonics)]

    @abstractmethod
    def _bind_shape(self, scope: Scope, default_amplitude: bool) -> "Kernel":
        """Bind everything but the amplitude."""

    @abstractmethod
    def _unit_matrix(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        """k(X, X2) at amplitude 1."""

    def _unit_diagonal(self, X: Tensor, theta: Tensor) -> Tensor:
        return pt.ones(X.shape[0])

    def _unit_jet(self, X: Tensor, X2: Tensor, theta: Tensor, column: int) -> Jet:
        return Jet(self._unit_matrix(X, X2, theta))

    def _unit_pairs(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        return self._unit_matrix(pt.zeros((1, X.shape[1])), X2 - X, theta)[0]

    def _unit_damped(self, theta: Tensor, harmonics: int) -> list[Damped]:
        raise Unsuitable(f"{type(self).__name__} has no state-space form")


class Combination(Kernel):
    """Kernels joined by one operator. An unnamed combination of the same kind is merged in."""

    _operator: Any

    def __init__(self, *parts: Kernel) -> None:
        groups = [p.parts if isinstance(p, type(self)) and not p.name else (p,) for p in parts]
        self.parts: tuple[Kernel, ...] = tuple(part for group in groups for part in group)

    @property
    def _stationary(self) -> bool:  # type: ignore[override]
        return all(part._stationary for part in self.parts)

    def _leaves(self) -> Iterator[Kernel]:
        for part in self.parts:
            yield from part._leaves()

    def _grouped(self, schema: Schema) -> set[int]:
        return {column for part in self.parts for column in part._grouped(schema)}

    def _unit_matrix(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        return reduce(self._operator, [part._matrix(X, X2, theta) for part in self.parts])

    def _unit_diagonal(self, X: Tensor, theta: Tensor) -> Tensor:
        return reduce(self._operator, [part._diagonal(X, theta) for part in self.parts])

    def _unit_jet(self, X: Tensor, X2: Tensor, theta: Tensor, column: int) -> Jet:
        return reduce(self._operator, [part._jet(X, X2, theta, column) for part in self.parts])

    def _unit_pairs(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        return reduce(self._operator, [part._pairs(X, X2, theta) for part in self.parts])


class Sum(Combination):
    """Independent functions added up. Each term has an amplitude, and the sum has none."""

    _operator = operator.add

    def _formula(self) -> str:
        text = " + ".join(map(repr, self.parts))
        return f"({text})" if self.name else text

    def _bind(self, scope: Scope) -> Kernel:
        return self._bind_shape(scope, default_amplitude=True)._replace(amplitude=1.0)

    def _bind_shape(self, scope: Scope, default_amplitude: bool) -> Kernel:
        scopes = replace(scope, terms=scope.terms * len(self.parts)).of_parts(self.parts)
        pairs = zip(self.parts, scopes, strict=True)
        return self._replace(parts=tuple(part._bind(inner) for part, inner in pairs))

    def _unit_damped(self, theta: Tensor, harmonics: int) -> list[Damped]:
        return [term for part in self.parts for term in part._damped(theta, harmonics)]


class Product(Combination):
    """Kernels multiplied together. They share one amplitude, since only its product is seen."""

    _operator = operator.mul

    def __init__(self, *parts: Kernel) -> None:
        super().__init__(*parts)
        given = [part.amplitude for part in self.parts if part.amplitude is not None]
        if len(given) > 1 and any(map(is_prior, given)):
            raise ValueError(
                "a product has one amplitude, so a prior on it goes with no other factor's "
                f"amplitude; here they are {listing(map(describe, given))}"
            )
        self.amplitude = reduce(operator.mul, given) if given else None

    def _formula(self) -> str:
        text = " * ".join(
            f"({part!r})" if isinstance(part, Sum) and not part.name else repr(part)
            for part in self.parts
        )
        return f"({text})" if self.name else text

    def _bind(self, scope: Scope) -> Kernel:
        if not scope.prefix:
            [scope] = scope.of_parts([self])
        if self.amplitude is None and self._holds_sum():
            return self._bind_shape(scope, default_amplitude=True)._replace(amplitude=1.0)
        return super()._bind(scope)

    def _holds_sum(self) -> bool:
        return any(map(_has_own_amplitudes, self.parts))

    def _bind_shape(self, scope: Scope, default_amplitude: bool) -> Kernel:
        # Unless the product's amplitude is given, the terms of its first sum carry y's units.
        carries_units = default_amplitude
        parts = []
        for part, inner in zip(self.parts, scope.of_parts(self.parts), strict=True):
            if not carries_units:
                inner = replace(inner, scale=lambda: 1.0, terms=1)
            parts.append(part._bind_shape(inner, default_amplitude)._replace(amplitude=1.0))
            carries_units &= not _has_own_amplitudes(part)
        return self._replace(parts=tuple(parts))

    def _unit_damped(self, theta: Tensor, harmonics: int) -> list[Damped]:
        choices = itertools.product(*(part._damped(theta, harmonics) for part in self.parts))
        return [reduce(operator.mul, factors) for factors in choices]


def part_names(parts: Sequence[Kernel]) -> list[str]:
    """Each part's own name or its class's, numbered when repeated."""
    names = [part.name or type(part).__name__.lower() for part in parts]
    seen: Counter[str] = Counter()
    for position, (part, name) in enumerate(zip(parts, tuple(names), strict=True)):
        if part.name is None and (seen[name] or names.count(name) > 1):
            seen[name] += 1
            names[position] = f"{name}{seen[name]}"
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"several parts of the kernel are named {listing(sorted(repeated))}")
    return names


def _check_kernel(other: object) -> Kernel:
    if not isinstance(other, Kernel):
        raise TypeError(
            f"+ and * join kernels, not a {type(other).__name__}: scale a kernel with amplitude=, "
            "and convert it with to_pymc to combine it with one of PyMC's covariances"
        )
    return other


def _has_own_amplitudes(kernel: Kernel) -> bool:
    return isinstance(kernel, Sum) or (isinstance(kernel, Product) and kernel._holds_sum())


def _argument(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_argument(v)}" for key, v in value.items()) + "}"
    if isinstance(value, tuple | list):
        return "[" + ", ".join(map(_argument, value)) + "]"
    if isinstance(value, np.ndarray):
        return f"<array of shape {value.shape}>"
    return repr(value) if isinstance(value, str) else describe(value)
