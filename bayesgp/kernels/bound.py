"""A kernel that is bound to a model: it knows its columns' positions and its places in θ.

Users build a `Kernel`, which holds names and priors. Binding turns it into the tree here, which
is what solvers evaluate and what a trace stores. X always holds all of the model's columns.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal, NamedTuple

import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor, select_columns
from bayesgp.base.errors import Unsuitable
from bayesgp.base.storable import substituted
from bayesgp.kernels.derivatives import Derivatives, split_sites, unit_steps, velocity_of
from bayesgp.kernels.formula import Embedding, Formula, Spectrum
from bayesgp.kernels.state_space_form import StateSpaceForm, StateSpaceTerm
from bayesgp.parameters.settings import Setting, renumbered, value_of, values_of
from bayesgp.parameters.signature import with_arguments
from bayesgp.parameters.users_code import traced
from bayesgp.runtime.memory import Remembers, SharesPrograms, compiled


class Pairs(NamedTuple):
    """Where to evaluate a covariance: at each row of X with each row of X2, or with its own row."""

    X: Tensor
    X2: Tensor
    is_matched: bool = False

    def broadcasting(self, on: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Columns `on`, in shapes (n, 1, d) and (1, m, d); if matched, both in shape (1, n, d)."""
        x, x2 = select_columns(self.X, on), select_columns(self.X2, on)
        return x[None] if self.is_matched else x[:, None], x2[None]

    def shaped(self, values: Tensor) -> Tensor:
        """A result for those inputs, or a scalar, in shape (n, m); if matched, in shape (n,)."""
        values = pt.as_tensor(values).astype("float64")
        height = 1 if self.is_matched else self.X.shape[0]
        if values.ndim == 0 or values.broadcastable != (self.is_matched, False):
            values = values + pt.zeros((height, self.X2.shape[0]))
        return values[0] if self.is_matched else values

    def inner(self, a: Tensor, b: Tensor) -> Tensor:
        """The inner products of the features `a` of X with the features `b` of X2."""
        return (a * b).sum(axis=1) if self.is_matched else a @ b.T


@dataclass(frozen=True, eq=False)
class BoundKernel(SharesPrograms, ABC):
    """amplitude² times a formula, a sum or a product."""

    #: What users call it, as a component.
    name: str
    amplitude: Setting

    @property
    @abstractmethod
    def leaves(self) -> list["Leaf"]:
        """The kernels inside it that are neither sums nor products, from left to right."""

    @abstractmethod
    def combine[T](
        self, of_leaf: Callable[["Leaf"], T], constant: Callable[[Tensor], T], theta: Tensor
    ) -> T:
        """Add and multiply what `of_leaf` gives; `constant` gives an amplitude² that type."""

    @property
    def columns(self) -> set[int]:
        """The positions of the inputs that it depends on."""
        return {column for leaf in self.leaves for column in leaf.formula.on}

    @property
    def is_shift_invariant(self) -> bool:
        """Whether k is known to depend on x − x' alone."""
        return all(leaf.formula.is_shift_invariant for leaf in self.leaves)

    @property
    def terms(self) -> tuple["BoundKernel", ...]:
        """The terms of a sum; for any other kernel, itself."""
        return (self,)

    @compiled
    def summands(self) -> tuple["Summand", ...]:
        """Kernels that add up to it, each with a θ of its own.

        A summand does not know its place in the sum, so other sums can share its programs.
        """
        is_plain = isinstance(self.amplitude, float) and self.amplitude == 1
        return tuple(Summand(*renumbered(term)) for term in (self.terms if is_plain else [self]))

    def squared_amplitude(self, theta: Tensor) -> Tensor:
        """amplitude², as a scalar expression of θ."""
        return pt.sqr(value_of(self.amplitude, theta))

    def covariance(self, pairs: Pairs, theta: Tensor) -> Tensor:
        """k at these pairs of rows."""
        return self.combine(lambda leaf: leaf.unit_covariance(pairs, theta), pt.as_tensor, theta)

    def variance(self, X: Tensor, theta: Tensor) -> Tensor:
        """k(x, x) for each row of X."""
        return self.combine(lambda leaf: leaf.unit_variance(X, theta), pt.as_tensor, theta)

    def derivatives(
        self, pairs: Pairs, velocities: Pairs, moved: Collection[int], theta: Tensor
    ) -> Derivatives:
        """k at these pairs of rows, and its derivatives as they move along the columns `moved`."""

        def of_leaf(leaf: Leaf) -> Derivatives:
            if leaf.columns.isdisjoint(moved):
                return Derivatives(leaf.unit_covariance(pairs, theta))
            return leaf.unit_derivatives(pairs, velocities, theta)

        return self.combine(of_leaf, Derivatives, theta)

    @compiled
    def at_sites(self, moved: tuple[int, ...], first: "Observed") -> "SiteKernel":
        """The covariance of `first` with sites that may observe slopes along these columns."""
        return SiteKernel(self, moved, first)

    @compiled
    def differentiated(self, column: int, both: bool) -> "DerivativeKernel":
        """The covariance of its derivative along `column` with itself if `both`, else with g."""
        return DerivativeKernel(self, column, both)

    def state_space_form(self, theta: Tensor, harmonics: int) -> StateSpaceForm:
        """Terms that add up to k, with this many harmonics for each cycle; or `Unsuitable`."""
        return self.combine(
            lambda leaf: leaf.unit_state_space_form(theta, harmonics),
            StateSpaceForm.constant,
            theta,
        )

    def spectrum(self, theta: Tensor) -> Spectrum | None:
        """The spectral form at an amplitude of 1, if it is one kernel that declares that."""
        return None

    def features(self, X: Tensor) -> Tensor | None:
        """φ(X) such that k = amplitude² φ(x)ᵀφ(x'), if it is one kernel that declares that."""
        return None

    @property
    @abstractmethod
    def title(self) -> str:
        """What a message calls it."""


@dataclass(frozen=True, eq=False)
class Leaf(BoundKernel):
    """One formula, with the positions of its columns in `formula.on`, and its settings by name."""

    formula: Formula
    settings: dict[str, Setting]

    @property
    def leaves(self) -> list["Leaf"]:
        return [self]

    @property
    def title(self) -> str:
        return type(self.formula.unwarped).__name__

    def combine[T](
        self, of_leaf: Callable[["Leaf"], T], constant: Callable[[Tensor], T], theta: Tensor
    ) -> T:
        return operator.mul(constant(self.squared_amplitude(theta)), of_leaf(self))

    def setting_for(self, role: str) -> Setting | None:
        """The setting of the hyperparameter that has this role, if it declares one."""
        name = (formula := self.formula.unwarped).hyperparameter_roles.get(role, "")
        return self.settings.get(name, getattr(formula, name, None))

    def unit_covariance(self, pairs: Pairs, theta: Tensor) -> Tensor:
        """k at these pairs of rows, at an amplitude of 1."""
        if (features := self.any_features(pairs.X, theta)) is not None:
            return pairs.inner(features, self.any_features(pairs.X2, theta))
        x, x2 = pairs.broadcasting(self.formula.on)
        return pairs.shaped(self._traced(self.formula.covariance, theta, x, x2))

    def unit_variance(self, X: Tensor, theta: Tensor) -> Tensor:
        """k(x, x) for each row of X, at an amplitude of 1."""
        pairs = Pairs(X, X, is_matched=True)
        x, _ = pairs.broadcasting(self.formula.on)
        return pairs.shaped(self._traced(self.formula.own_variance, theta, x))

    def unit_derivatives(self, pairs: Pairs, velocities: Pairs, theta: Tensor) -> Derivatives:
        """k and its derivatives as the rows move at these velocities, at an amplitude of 1."""
        if (a := self.features(pairs.X)) is not None:
            b = self.features(pairs.X2)
            da, db = velocity_of(a, pairs.X, velocities.X), velocity_of(b, pairs.X2, velocities.X2)
            return Derivatives(*map(pairs.inner, (a, da, a, da), (b, b, db, db)))
        derivatives, on = self._at(theta, self.formula.derivatives_along), self.formula.on
        return derivatives(*pairs.broadcasting(on), *velocities.broadcasting(on)).map(pairs.shaped)

    def unit_state_space_form(self, theta: Tensor, harmonics: int) -> StateSpaceForm:
        """The state-space form at an amplitude of 1; or `Unsuitable`."""
        if self.formula.compares_levels:
            return StateSpaceForm(StateSpaceTerm(of_levels=(replace(self, amplitude=1.0),)))
        if (form := self._at(theta, self.formula.state_space_form)(harmonics)) is None:
            moved = " of moved inputs" if self.formula.unwarped is not self.formula else ""
            raise Unsuitable(f"{self.title}{moved} has no state-space form")
        return form

    def spectrum(self, theta: Tensor) -> Spectrum | None:
        return self._at(theta, self.formula.spectral_form)()

    def features(self, X: Tensor) -> Tensor | None:
        return self.formula.finite_features(select_columns(X, self.formula.on))

    def embedding(self, x: Tensor, theta: Tensor) -> Embedding | None:
        """The formula's, at rows x of its own columns."""
        return self._at(theta, self.formula.embedding)(x)

    def any_features(self, X: Tensor, theta: Tensor) -> Tensor | None:
        """`features`, or those that follow its hyperparameters."""
        learned = self._at(theta, self.formula.learned_features)(select_columns(X, self.formula.on))
        return self.features(X) if learned is None else learned

    def _at[T](self, theta: Tensor, method: Callable[..., T]) -> Callable[..., T]:
        return with_arguments(method, values_of(self.settings, theta))

    def _traced(self, method: Callable[..., Any], theta: Tensor, *inputs: Tensor) -> Tensor:
        values = traced(f"the formula of {self.title}", self._at(theta, method), *inputs)
        if values.ndim not in (0, 2):
            raise ValueError(
                f"{self.title}.covariance must give one value for each pair of rows, and so drop "
                "the last axis of x and x2, which holds the columns: use x[..., 0] or .sum(axis=-1)"
            )
        return values


@dataclass(frozen=True, eq=False)
class Composite(BoundKernel):
    """A sum or a product of kernels."""

    operation: Literal["sum", "product"]
    parts: tuple[BoundKernel, ...]

    @property
    def leaves(self) -> list[Leaf]:
        return [leaf for part in self.parts for leaf in part.leaves]

    @property
    def terms(self) -> tuple[BoundKernel, ...]:
        return self.parts if self.operation == "sum" else (self,)

    @property
    def title(self) -> str:
        return self.operation.capitalize()

    def combine[T](
        self, of_leaf: Callable[[Leaf], T], constant: Callable[[Tensor], T], theta: Tensor
    ) -> T:
        join = operator.add if self.operation == "sum" else operator.mul
        total = reduce(join, [part.combine(of_leaf, constant, theta) for part in self.parts])
        return operator.mul(constant(self.squared_amplitude(theta)), total)


def with_leaves(kernel: BoundKernel, changes: dict[Leaf, Leaf]) -> BoundKernel:
    """A copy of the kernel, with some of its leaves replaced."""
    return substituted(kernel, Leaf, lambda leaf: changes.get(leaf, leaf))


@dataclass(frozen=True, eq=False)
class DerivativeKernel(Remembers):
    """For g ~ GP(0, kernel): the covariance of ∂g/∂x with g or, with `both`, with itself."""

    kernel: BoundKernel
    column: int
    both: bool

    def covariance(self, pairs: Pairs, theta: Tensor) -> Tensor:
        """∂k/∂x or ∂²k/∂x∂x' at these pairs of rows (R&W eq. 9.1)."""
        V, V2 = (unit_steps(X, self.column) for X in pairs[:2])
        velocities = Pairs(V, V2, pairs.is_matched)
        derivatives = self.kernel.derivatives(pairs, velocities, [self.column], theta)
        return pairs.shaped(0.0) + (derivatives.both if self.both else derivatives.left)

    def variance(self, X: Tensor, theta: Tensor) -> Tensor:
        """The derivative's covariance between each row of X and itself."""
        return self.covariance(Pairs(X, X, is_matched=True), theta)

    @compiled
    def summands(self) -> tuple["Summand", ...]:
        """The derivative of each of the kernel's summands."""
        return tuple(
            Summand(kernel.differentiated(self.column, self.both), places)
            for kernel, places in self.kernel.summands()
        )


#: Sites; or at plain rows, the derivative along this column, or else the function itself.
type Observed = Literal["sites"] | int | None


@dataclass(frozen=True, eq=False)
class SiteKernel(Remembers):
    """For g ~ GP(0, kernel): the covariance of `first` with sites, as `split_sites` reads them."""

    kernel: BoundKernel
    moved: tuple[int, ...]
    first: Observed

    def covariance(self, pairs: Pairs, theta: Tensor) -> Tensor:
        """For all pairs. A row that does not move has no derivatives, and counts by its value."""
        X2, V2, stays2 = split_sites(pairs.X2)
        if self.first == "sites":
            (X, V, stays), moved = split_sites(pairs.X), self.moved
        else:
            X, V = pairs.X, unit_steps(pairs.X, self.first)
            moved = self.moved if self.first is None else (*self.moved, self.first)
        k = self.kernel.derivatives(Pairs(X, X2), Pairs(V, V2), moved, theta)
        of_value, of_slope = k.value * stays2 + k.right, k.left * stays2 + k.both
        if self.first == "sites":
            return pairs.shaped(stays[:, None] * of_value + of_slope)
        return pairs.shaped(of_value if self.first is None else of_slope + pairs.shaped(0.0))

    @compiled
    def summands(self) -> tuple["Summand", ...]:
        """The same for each of the kernel's summands."""
        return tuple(
            Summand(kernel.at_sites(self.moved, self.first), places)
            for kernel, places in self.kernel.summands()
        )


type Covariance = BoundKernel | DerivativeKernel | SiteKernel


class Summand(NamedTuple):
    """One term of a covariance, whose own θ is the model's at `places`."""

    kernel: Any
    places: Array | slice
