"""The prior of f that both models share, bound to the data's columns:

    f(x) = m(x) + h(x)ᵀw + g(x),    w ~ N(0, diag(scales²)),    g ~ GP(0, k).

m is the offset: a constant, plus any of the user's own means. A linear model has no g; for a GP,
all but g is its mean.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor, column_sds
from bayesgp.base.storable import Storable, contents
from bayesgp.basis.events import Events
from bayesgp.basis.standard import Fourier
from bayesgp.data.factor import factors_in
from bayesgp.data.globe import points_of
from bayesgp.data.schema import Schema
from bayesgp.kernels.bound import BoundKernel, Leaf
from bayesgp.kernels.dot_product import Group
from bayesgp.kernels.mapped import OnSphere
from bayesgp.parameters.settings import Free, free_places, number_of
from bayesgp.process.linear_part import LinearPart
from bayesgp.process.mean import BoundMean
from bayesgp.process.outputs import Outputs
from bayesgp.runtime.memory import Remembers


class Period(NamedTuple):
    """The free period of a kernel or a mean along `column`, and its place in θ."""

    column: int
    place: int
    part: Leaf | BoundMean

    def are_rivals(self, thetas: Array, X: Array) -> Array:
        """For each θ: whether its cycle drifts from the first's by half a turn over the rows."""
        turns = np.ptp(X[:, self.column]) / thetas[:, self.place]
        return np.abs(turns - turns[0]) > 0.5


class Change(NamedTuple):
    """A change along `column`, and the places in θ of its free location and of any free width."""

    column: int
    place: int
    widths: tuple[int, ...]

    def are_rivals(self, thetas: Array, X: Array) -> Array:
        """For each θ: whether it moves over a twentieth of the rows to the change's other side."""
        shares = np.mean(X[:, self.column] < thetas[:, [self.place]], axis=1)
        return np.abs(shares - shares[0]) > 0.05


@dataclass(frozen=True, eq=False)
class Process(Storable, Remembers):
    """The prior of f given θ. It knows nothing of y, of the noise, or of θ's own priors."""

    schema: Schema
    kernel: BoundKernel | None
    linear: LinearPart
    means: tuple[BoundMean, ...] = ()
    outputs: Outputs = field(default_factory=Outputs)

    def offset(self, X: Tensor, theta: Tensor) -> Tensor:
        """m at each row of X; if it is the same everywhere, a vector of one value."""
        return pt.add(self.linear.offset_at(X), *(mean.expression(X, theta) for mean in self.means))

    @cached_property
    def has_free_offset(self) -> bool:
        """Whether m depends on θ."""
        return bool(free_places(tuple(mean.settings for mean in self.means)))

    @property
    def is_linear(self) -> bool:
        """Whether this is a linear model, which has no kernel."""
        return self.kernel is None

    @property
    def terms(self) -> dict[str, BoundKernel]:
        """The kernel's terms, by name."""
        return {term.name: term for term in self.kernel.terms} if self.kernel else {}

    @property
    def leaves(self) -> list[Leaf]:
        """The kernel's parts that are neither sums nor products."""
        return self.kernel.leaves if self.kernel else []

    @property
    def mean_columns(self) -> set[int]:
        """The positions of the inputs that m or h depends on."""
        return self.linear.columns.union(*(mean.formula.on for mean in self.means))

    @property
    def measured_columns(self) -> set[int]:
        """The positions of the inputs along which the kernel measures distances."""
        measuring = (leaf.formula for leaf in self.leaves if not leaf.formula.compares_levels)
        return {column for formula in measuring for column in formula.on}

    @property
    def level_columns(self) -> list[int]:
        """The columns that are only compared for equality, so that nothing lies between values."""
        used = self.kernel.columns if self.kernel else set()
        text = {k for k, column in enumerate(self.schema.columns) if column.is_text}
        return sorted(text | (used - self.measured_columns - self.mean_columns))

    def is_surface(self, name: str) -> bool:
        """Whether this term of the kernel is of just two columns, and measures them both."""
        term = self.terms[name]
        return len(term.columns) == 2 and not any(
            leaf.formula.compares_levels for leaf in term.leaves
        )

    @property
    def random_terms(self) -> dict[str, set[int]]:
        """The terms with a `Group` of columns that the mean has no levels of; and those columns."""
        groupings = (
            {k for leaf in term.leaves if isinstance(leaf.formula, Group) for k in leaf.columns}
            for term in self.terms.values()
        )
        fixed = {factor.column for factor in factors_in(self.linear)}
        pairs = zip(self.terms, groupings, strict=True)
        return {name: columns - fixed for name, columns in pairs if columns - fixed}

    @property
    def grouping_columns(self) -> list[int]:
        """The columns that label the groups of the random terms."""
        return sorted(set().union(*self.random_terms.values()))

    @property
    def stream_columns(self) -> list[int]:
        """The level columns that tell one series from another, as a column of events does not."""
        events = {part.on[0] for part in self.linear.bases if isinstance(part, Events)}
        return [k for k in self.level_columns if k not in events]

    @property
    def places(self) -> list[tuple[int, ...]]:
        """The positions of each longitude and latitude that a kernel takes to be on the sphere."""
        on_sphere = (leaf.formula for leaf in self.leaves if isinstance(leaf.formula, OnSphere))
        return list(dict.fromkeys(formula.on for formula in on_sphere))

    def points(self, X: Array, columns: Collection[int]) -> Array:
        """These columns in sds, with places as points in space, for finding rows that are close."""
        places = [place for place in self.places if set(place) <= set(columns)]
        flat = X[:, [k for k in columns if not any(k in place for place in places)]]
        round_ = (points_of(X, place) for place in places)
        scaled = (each / (np.sqrt(each.var(axis=0).sum() / 2) or 1) for each in round_)
        return np.hstack([flat / column_sds(flat), *scaled])

    @cached_property
    def _cyclic_bases(self) -> list[Fourier]:
        return [part for part in contents((self.kernel, self.linear)) if isinstance(part, Fourier)]

    def periods(self, thetas: Array) -> list[tuple[int, Array]]:
        """For each cycle in the kernel or in the mean: its column, and its period at these θ."""
        found = [(basis.on[0], np.array([basis.period])) for basis in self._cyclic_bases]
        cycles = [(leaf.formula.on, leaf.setting_for("period")) for leaf in self.leaves]
        cycles += [(mean.formula.on, mean.settings.get("period")) for mean in self.means]
        for on, period in cycles:
            if period is not None and len(on) == 1:
                found.append((on[0], np.abs(number_of(period, thetas)).reshape(-1)))
        return found

    @property
    def scanned_parameters(self) -> list[Period | Change]:
        """The free periods and locations. Their many peaks need a scan, and defeat local steps."""
        found: list[Period | Change] = []
        parts: list[Leaf | BoundMean] = [*self.leaves, *self.means]
        for part in parts:
            declared = part.setting_for("period") if isinstance(part, Leaf) else None
            period = declared or part.settings.get("period")
            if isinstance(period, Free) and len(part.formula.on) == 1:
                found.append(Period(part.formula.on[0], period.index, part))
        for leaf in self.leaves:
            if isinstance(at := leaf.setting_for("location"), Free):
                widths = tuple(free_places(leaf.setting_for("width")))
                found.append(Change(leaf.formula.on[0], at.index, widths))
        return list(dict.fromkeys(found))

    @property
    def free_changes(self) -> list[Change]:
        """The scanned parameters that are locations of changes."""
        return [each for each in self.scanned_parameters if isinstance(each, Change)]

    @property
    def weights_name(self) -> str:
        """What the trace calls w."""
        return "weights" if self.is_linear else "mean_weights"

    @property
    def weights_dim(self) -> str:
        """What the trace calls the dimension of w."""
        return "feature" if self.is_linear else "mean_feature"

    @cached_property
    def weight_names(self) -> list[str]:
        """A label for each entry of w."""
        return self.linear.weight_names(self.schema)

    @cached_property
    def to_raw_weights(self) -> tuple[Array, Array]:
        """The matrix and shift that turn w into the weights of the user's own features."""
        return self.linear.to_raw_weights(self.schema)
