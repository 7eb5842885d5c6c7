"""What a prediction is about: f, some of its terms, or a derivative of either.

Each is linear in f, so it is Gaussian too, and one set of formulas serves all (R&W 9.4).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.kernels.base import Kernel, Sum
from bayesgp.kernels.derivatives import along_column
from bayesgp.kernels.dot_product import Constant
from bayesgp.process.process import Process
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import Program

type Component = str | Sequence[str] | None
type Derivative = bool | str | int | None

MEAN = "mean"
_NO_KERNEL = Constant()._replace(amplitude=0.0, on=())


class Slope(NamedTuple):
    """The covariance of ∂g/∂x with g, or with `both`, with itself."""

    kernel: Kernel
    column: int
    both: bool

    def _matrix(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        jet = self.kernel._jet(X, X2, theta, self.column)
        return pt.zeros((X.shape[0], X2.shape[0])) + (jet.both if self.both else jet.left)


@dataclass(frozen=True)
class Quantity:
    process: Process
    #: The names of the terms, and of the mean; None for all of them.
    components: tuple[str, ...] | None = None
    #: The column to differentiate along.
    column: int | None = None

    @classmethod
    def of(
        cls, process: Process, component: Component, derivative: Derivative, thetas: Array
    ) -> "Quantity":
        """From the user's arguments. `thetas` are the draws, all of which must have it."""
        quantity = cls(process, _components(process, component), _column(process, derivative))
        quantity._refuse_rough(thetas)
        return quantity

    @property
    def is_f(self) -> bool:
        return self.components is None and self.column is None

    @property
    def attrs(self) -> dict[str, str]:
        notes = {} if self.components is None else {"component": " + ".join(self.components)}
        if self.column is not None:
            notes["derivative"] = self.process.schema.names[self.column]
        return notes

    @property
    def columns(self) -> set[int]:
        """The inputs that it depends on."""
        own = [term._columns() for term in self.terms.values()]
        return set().union(*own, self.process.linear.columns if self._has_mean else ())

    @property
    def offset(self) -> float:
        return self.process.linear.offset if self._has_mean and self.column is None else 0.0

    def design(self, X: Array) -> Array:
        """What multiplies the linear part's weights, for each row."""
        [design] = self._design()(X)
        if not np.isfinite(design).all():
            raise ValueError("the basis gives a missing or infinite feature at some rows of X")
        return design

    @cached_property
    def with_f(self) -> Kernel | Slope:
        """The covariance of its kernel part with f."""
        return self._kernel() if self.column is None else Slope(self._kernel(), self.column, False)

    @cached_property
    def with_itself(self) -> Kernel | Slope:
        return self._kernel() if self.column is None else Slope(self._kernel(), self.column, True)

    @property
    def _has_mean(self) -> bool:
        return self.components is None or MEAN in self.components

    @property
    def terms(self) -> dict[str, Kernel]:
        terms = self.process.terms.items()
        return {name: k for name, k in terms if self.components is None or name in self.components}

    @compiled
    def _kernel(self) -> Kernel:
        if self.components is None:
            return self.process.kernel or _NO_KERNEL
        return Sum(*self.terms.values())._replace(amplitude=1.0) if self.terms else _NO_KERNEL

    @compiled
    def _design(self) -> Program:
        X = pt.dmatrix("X")
        design = self.process.linear.design(X)
        if self.column is not None:
            design = along_column(design, X, self.column)
        return Program([X], [design if self._has_mean else pt.zeros_like(design)])

    def _refuse_rough(self, thetas: Array) -> None:
        for name, term in self.terms.items():
            for leaf in term._leaves():
                if self.column in leaf.on and (why := leaf._why_rough(self.column or 0, thetas)):
                    several = len(self.process.terms) > 1
                    raise ValueError(
                        f"{type(leaf).__name__}{f' in the term {name!r}' * several} is too rough "
                        f"for a derivative along {self.attrs['derivative']!r}: {why}"
                        + ". component= can choose the other terms"
                        * several
                    )


def _components(process: Process, component: Component) -> tuple[str, ...] | None:
    if component is None:
        return None
    if process.kernel is None:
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
    return schema.positions([derivative], text=True)[0]
