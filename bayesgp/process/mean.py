"""A mean function of the user's own, whose parameters are sampled with the kernel's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor, select_columns
from bayesgp.base.storable import Storable, replaced
from bayesgp.basis.base import Basis
from bayesgp.data.schema import Columns, Schema
from bayesgp.parameters.declare import Declarations
from bayesgp.parameters.given import check_part_name, part_names
from bayesgp.parameters.priors import describe_call
from bayesgp.parameters.settings import Setting, free_places, numbers_of, values_of
from bayesgp.parameters.signature import (
    check_arguments,
    declare_arguments,
    further_arguments,
    with_arguments,
)
from bayesgp.parameters.users_code import traced, why_no_gradient, why_unlike_numpy
from bayesgp.runtime.memory import Remembers, compiled
from bayesgp.runtime.numpy_graph import Program, batched, gradient

#: `mean_weights` and `mean_feature` are the trace's names for a basis's coefficients.
_RESERVED = ("weights", "feature")


class Mean(Storable):
    """A mean function m(x) of any form, for `GP(..., mean=)`.

    Subclass this and define `values(self, x, ...)` in PyTensor. Its further arguments are
    hyperparameters. Give each to the constructor, as a number or as a prior of any support; one
    that has a default keeps it unless you give it. The posterior calls them `mean_<argument>`.

    A `Mean` is the whole mean, so it gets no intercept. `+` adds it to another, or to a basis,
    whose coefficients are integrated out; `bg.Polynomial(0)` is an intercept.

    Parameters
    ----------
    on : column name or position, or a list of them
        The columns to use; by default all numbers and dates.
    **hyperparameters
        A number or a prior for each further argument of `values`.

    Examples
    --------
    >>> import pymc as pm
    >>> class Saturation(bg.Mean):
    ...     def values(self, x, top, half):
    ...         return top * x[:, 0] / (half + x[:, 0])
    >>> model = bg.GP(x, y, mean=Saturation(top=pm.Normal.dist(0, 2), half=0.5))
    >>> model.pymc_model.free_RVs
    [mean_top, amplitude, lengthscale, noise]
    """

    on: Any = None
    name: str | None = None

    def __init__(self, *, on: Columns = None, **hyperparameters: Any) -> None:
        if type(self).values is Mean.values:
            raise TypeError(f"{type(self).__name__} must define values(self, x)")
        self.on = on
        wanted = further_arguments(self.values, skip=1)
        vars(self).update(check_arguments(type(self), wanted, hyperparameters, _RESERVED))

    def values(self, x: Tensor, *args: Any, **hyperparameters: Any) -> Tensor:
        """m at each row of `x`, in y's units, as a PyTensor vector.

        `x` has shape (rows, columns). It is in your own units, with dates in days since the first.
        """
        raise TypeError(f"{type(self).__name__} has no values of its own")

    def named(self, name: str) -> Self:
        """A copy whose hyperparameters are called `mean_<name>_<argument>`."""
        return replaced(self, name=check_part_name(name))

    def __add__(self, other: "Mean | Basis") -> "Mean":
        return MeanSum(*summands(self), *summands(other))

    def __radd__(self, other: "Mean | Basis") -> "Mean":
        return MeanSum(*summands(other), *summands(self))

    def __repr__(self) -> str:
        return describe_call(self) + (f".named({self.name!r})" if self.name else "")


class MeanSum(Mean):
    """Means and bases, added up."""

    def __init__(self, *parts: Mean | Basis) -> None:
        self.parts = parts

    def named(self, name: str) -> Self:
        raise TypeError("a sum of means has no hyperparameters of its own: name each Mean in it")

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


@dataclass(frozen=True, eq=False)
class BoundMean(Storable, Remembers):
    """One `Mean`, with the positions of its columns in `formula.on`, and its settings by name."""

    formula: Mean
    settings: dict[str, Setting]

    @property
    def title(self) -> str:
        """What a message calls its formula."""
        return f"{type(self.formula).__name__}.values"

    def expression(self, X: Tensor, theta: Tensor) -> Tensor:
        """m at each row of X, which holds all of the model's columns."""
        function = with_arguments(self.formula.values, values_of(self.settings, theta))
        values = traced(self.title, function, select_columns(X, self.formula.on))
        if values.ndim > 1:
            raise ValueError(
                f"{self.title} must give a vector with one value for each "
                "row, and x is (rows, columns): use x[:, 0] for the first column"
            )
        return values + pt.zeros(X.shape[0])

    def at(self, thetas: Array, X: Array) -> Array:
        """m, of shape (batch, rows), once it is known to depend on each row alone."""
        program, some = self._program(), slice(len(X) // 2, None, 2)
        try:
            whole, part = (
                np.broadcast_to(program(rows, thetas)[0], (len(thetas), len(rows)))
                for rows in (X, X[some])
            )
            scale = np.abs(whole[np.isfinite(whole)]).max(initial=0)
            is_by_row = np.allclose(part, whole[:, some], 1e-8, 1e-12 * scale, equal_nan=True)
        except (ValueError, IndexError, AssertionError) as error:
            raise ValueError(f"{self.title} must give one value for each row: {error}") from None
        if not is_by_row:
            raise ValueError(
                f"{self.title} depends on which other rows are evaluated with a row, so its "
                "predictions would too: use only x[:, column], and numbers that you fix"
            )
        return whole

    def refuse_slips(self, thetas: Array, X: Array) -> None:
        """Raise an error if PyTensor misreads the formula at X, or cannot differentiate it."""
        values = self.at(thetas, X)
        formula = with_arguments(self.formula.values, numbers_of(self.settings, thetas[0]))
        reason = why_unlike_numpy(formula, [X[:, self.formula.on]], values[0])
        usable = thetas[np.isfinite(values).all(axis=1)]
        if not reason and free_places(self.settings) and len(usable):
            theta = pt.dvector("theta")
            total = self.expression(pt.as_tensor(X), theta).sum()
            program = Program([theta], [gradient(total, theta)])
            reason = why_no_gradient(self.settings, np.vstack(list(map(program, usable))))
        if reason:
            raise ValueError(f"{self.title} {reason}")

    @compiled
    def _program(self) -> Program:
        X, theta = pt.dmatrix("X"), pt.dvector("theta")
        return batched(theta, [self.expression(X, theta)], [X])


def summands(mean: object) -> tuple[Mean | Basis, ...]:
    """The means and bases that `+` has joined into `mean`."""
    if isinstance(mean, MeanSum):
        return mean.parts
    if isinstance(mean, Basis):
        return mean.joined_parts()
    if isinstance(mean, Mean):
        return (mean,)
    raise TypeError(
        f"+ adds a Mean to another or to a basis, not to {mean!r}: bg.Polynomial(0) is an intercept"
    )


def bind_means(
    means: Sequence[Mean], schema: Schema, declarations: Declarations
) -> tuple[BoundMean, ...]:
    """Declare each mean's hyperparameters. They carry its name if it has one, or if they clash."""
    arguments = [further_arguments(mean.values, skip=1) for mean in means]
    uses = Counter(
        name for mean, own in zip(means, arguments, strict=True) for name in own if not mean.name
    )
    names = part_names([(mean.name, type(mean).__name__) for mean in means])
    bound = []
    for mean, own, name in zip(means, arguments, names, strict=True):
        is_named = mean.name or any(uses[argument] > 1 for argument in own)
        prefix, on = f"mean_{name}_" if is_named else "mean_", schema.positions(mean.on)
        settings = declare_arguments(mean, own, declarations, prefix, schema.has_time(on))
        bound.append(BoundMean(replaced(mean, on=on, **settings), settings))
    return tuple(bound)
