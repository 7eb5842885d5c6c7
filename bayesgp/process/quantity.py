"""What a prediction is about: f, some of its terms, or a derivative of either.

Each is linear in f, so it is Gaussian too, and one set of formulas serves all (R&W 9.4).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.base.storable import contents
from bayesgp.basis.base import Basis
from bayesgp.data.factor import Factor, factors_in, refuse_new_levels
from bayesgp.data.schema import Data
from bayesgp.kernels.bound import BoundKernel, Composite, Covariance, Leaf
from bayesgp.kernels.derivatives import along_column, elementwise_derivative
from bayesgp.kernels.dot_product import Constant
from bayesgp.kernels.evaluate import cross_covariance, prior_variance
from bayesgp.kernels.validity import why_not_differentiable
from bayesgp.process.linear_part import LinearPart
from bayesgp.process.process import Process
from bayesgp.runtime.memory import Remembers, compiled
from bayesgp.runtime.numpy_graph import Program, batched

type Component = str | Sequence[str] | None
type Derivative = bool | str | int | None

MEAN = "mean"
_NO_KERNEL = Leaf("none", 0.0, Constant(on=()), {})


@dataclass(frozen=True, eq=False)
class Quantity(Remembers):
    """A linear function of f. Get one from `quantity_of`, so that its programs are built once."""

    process: Process
    #: The names of the terms, and of the mean; None for all of them.
    components: tuple[str, ...] | None
    #: The column to differentiate along.
    column: int | None

    @property
    def is_f(self) -> bool:
        """Whether this is the whole of f, and not a component or a derivative."""
        return self.components is None and self.column is None

    @property
    def attrs(self) -> dict[str, str]:
        """The attributes by which a result says what it is about."""
        attrs = {} if self.components is None else {"component": " + ".join(self.components)}
        if self.column is not None:
            attrs["derivative"] = self.process.schema.names[self.column]
        return attrs

    @property
    def terms(self) -> dict[str, BoundKernel]:
        """The terms of the kernel that it includes, by name."""
        terms = self.process.terms.items()
        return {name: k for name, k in terms if self.components is None or name in self.components}

    @property
    def columns(self) -> set[int]:
        """The positions of the inputs that it depends on."""
        return self.kernel_columns.union(self.process.mean_columns if self._has_mean else ())

    @property
    def kernel_columns(self) -> set[int]:
        """The positions of the inputs that its terms of the kernel depend on."""
        return {column for term in self.terms.values() for column in term.columns}

    def offset(self, thetas: Array, X: Array) -> Array:
        """Its share of the offset m, in a shape that broadcasts to (batch, rows)."""
        if not self._has_mean:
            return np.zeros((1, 1))
        if not self.process.means:
            is_flat = self.column is not None
            return np.zeros((1, 1)) if is_flat else self.process.linear.offset_values(X)[None]
        return np.atleast_2d(self._offset()(X, thetas)[0])

    def design(self, X: Array) -> Array:
        """What multiplies the linear part's weights, with shape (rows, weights)."""
        linear = self.process.linear
        if not self._has_mean:
            return np.zeros((len(X), linear.width))
        if self.column is None:
            design = linear.design_values(X)
        else:
            [design] = _design_derivative(linear, self.column)(X)
        if not np.isfinite(design).all():
            raise ValueError("the basis gives a missing or infinite feature at some rows of X")
        return design

    @cached_property
    def with_f(self) -> Covariance:
        """The covariance of its kernel part with f."""
        if self.column is None:
            return self.kernel
        return self.kernel.differentiated(self.column, both=False)

    @cached_property
    def with_itself(self) -> Covariance:
        """The covariance of its kernel part with itself."""
        if self.column is None:
            return self.kernel
        return self.kernel.differentiated(self.column, both=True)

    def is_defined(self, thetas: Array, X: Array) -> Array:
        """For each row of X: whether its offset is finite, and its prior variance 0 or more."""
        variance = prior_variance(self.with_itself, thetas, X)
        return (np.isfinite(self.offset(thetas, X) + variance) & (variance >= 0)).all(axis=0)

    def refuse_outside(self, rows: Data) -> None:
        """Raise an error for rows at which one of our own parts of it is not defined."""
        for term in self.terms.values():
            for leaf in term.leaves:
                leaf.formula.refuse_outside(rows)
        factors, bases = self._parts
        refuse_new_levels(factors, rows)
        for basis in bases:
            basis.refuse_outside(rows)

    @cached_property
    def _parts(self) -> tuple[list[Factor], list[Basis]]:
        own = (self.terms, self.process.linear if self._has_mean else None)
        return factors_in(own), [part for part in contents(own) if isinstance(part, Basis)]

    def refuse_rough(self, thetas: Array, X: Array, extents: Array, remedy: str = "") -> None:
        """Raise an error if it is a derivative that some draw lacks at the rows X.

        `extents` holds each column's range in the training data.
        """
        if (column := self.column) is None:
            return
        for name, term in self.terms.items():
            for leaf in (leaf for leaf in term.leaves if column in leaf.formula.on):
                if why := why_not_differentiable(leaf, column, thetas, X, extents[column]):
                    where = ""
                    if len(self.process.terms) > 1:
                        where = f" in the term {name!r}"
                        remedy = remedy or ". component= can choose the other terms"
                    raise ValueError(
                        f"{leaf.title}{where} is too rough for a derivative along "
                        f"{self.attrs['derivative']!r}: {why}{remedy}"
                    )

    @property
    def _has_mean(self) -> bool:
        return self.components is None or MEAN in self.components

    @cached_property
    def kernel(self) -> BoundKernel:
        """The sum of its terms, before any derivative."""
        if self.components is None:
            return self.process.kernel or _NO_KERNEL
        terms = tuple(self.terms.values())
        return Composite("sum", 1.0, "sum", terms) if terms else _NO_KERNEL

    @compiled
    def _offset(self) -> Program:
        X, theta = pt.dmatrix("X"), pt.dvector("theta")
        offset = self.process.offset(X, theta)
        if self.column is not None:
            offset = elementwise_derivative(offset, X)[:, self.column]
        return batched(theta, [offset], [X])


@compiled
def _design_derivative(linear: LinearPart, column: int) -> Program:
    return Program([X := pt.dmatrix("X")], [along_column(linear.design(X), X, column)])


def quantity_of(
    process: Process, component: Component = None, derivative: Derivative = None
) -> Quantity:
    """The quantity that the user's arguments ask for; by default, f itself."""
    return _quantity(process, _components(process, component), _column(process, derivative))


@compiled
def _quantity(process: Process, components: tuple[str, ...] | None, column: int | None) -> Quantity:
    return Quantity(process, components, column)


def prior_covariance(process: Process, theta: Array, X: Array, X2: Array) -> Array:
    """The matrix k(X, X2); for a linear model, that of the kernel which its features imply."""
    if process.kernel is not None:
        return cross_covariance(process.kernel, theta[None], X, X2)[0]
    variances = process.linear.scales(theta[None])[0] ** 2
    variances[: int(process.linear.intercept_scale is not None)] = 0
    design = quantity_of(process).design
    return design(X) * variances @ design(X2).T


def _components(process: Process, component: Component) -> tuple[str, ...] | None:
    if component is None:
        return None
    if process.is_linear:
        raise ValueError(
            "a LinearModel has no components: see weight_posterior, or fit a GP whose kernel is "
            "a sum of Features"
        )
    known = [*process.terms, MEAN]
    names = list(component) if isinstance(component, list | tuple) else [component]
    if not names or any(name not in known for name in names):
        raise ValueError(f"component must be one or more of {listing(known)}, not {component!r}")
    return tuple(name for name in known if name in names)


def _column(process: Process, derivative: Derivative) -> int | None:
    schema = process.schema
    if isinstance(derivative, bool | np.bool_) and derivative:
        choices = [name for k, name in enumerate(schema.names) if k not in process.level_columns]
        if len(choices) != 1:
            raise ValueError(f"derivative must name a column: one of {listing(schema.names)}")
        [derivative] = choices
    if derivative is None or isinstance(derivative, bool | np.bool_):
        return None
    if pd.api.types.is_list_like(derivative):
        raise TypeError(
            f"derivative takes one column at a time, not {derivative!r}: make a call for each"
        )
    [column] = schema.positions([derivative], text=True)
    if schema.columns[column].is_text and not (process.kernel and column in process.kernel.columns):
        raise ValueError(f"column {schema.names[column]!r} holds levels, so it has no derivative")
    return column
