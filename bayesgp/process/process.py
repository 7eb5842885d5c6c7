"""The prior of f that both models share, bound to the data's columns:

    f(x) = m(x) + h(x)ᵀw + g(x),    w ~ N(0, diag(scales²)),    g ~ GP(0, k).

m is the offset: a constant, plus any of the user's own means. A linear model has no g; for a GP,
all but g is its mean.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.storable import Storable, contents
from bayesgp.basis.standard import Fourier
from bayesgp.data.schema import Schema
from bayesgp.kernels.bound import BoundKernel, Leaf
from bayesgp.parameters.settings import Free, free_places
from bayesgp.process.linear_part import LinearPart
from bayesgp.process.mean import BoundMean
from bayesgp.runtime.memory import Remembers


@dataclass(frozen=True, eq=False)
class Process(Storable, Remembers):
    """The prior of f given θ. It knows nothing of y, of the noise, or of θ's own priors."""

    schema: Schema
    kernel: BoundKernel | None
    linear: LinearPart
    means: tuple[BoundMean, ...] = ()

    def offset(self, X: Tensor, theta: Tensor) -> Tensor:
        """m at each row of X; without a mean of the user's own, a vector of one value."""
        constant = pt.as_tensor(np.array([self.linear.offset], float))
        return pt.add(constant, *(mean.expression(X, theta) for mean in self.means))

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
        return sorted(used - self.measured_columns - self.mean_columns)

    @cached_property
    def _cyclic_bases(self) -> list[Fourier]:
        return [part for part in contents((self.kernel, self.linear)) if isinstance(part, Fourier)]

    def periods(self, thetas: Array) -> list[tuple[int, Array]]:
        """For each cycle in the kernel or in a basis: its column, and its period at these θ."""
        found = [(basis.on[0], np.array([basis.period])) for basis in self._cyclic_bases]
        for leaf in self.leaves:
            if (period := leaf.setting_for("period")) is not None:
                values = thetas[:, period.index] if isinstance(period, Free) else np.array([period])
                found.append((leaf.formula.on[0], values))
        return found

    @property
    def free_periods(self) -> list[tuple[Leaf | BoundMean, int]]:
        """Each kernel or mean of one column that has a free `period`, and that one's place in θ."""
        parts: list[Leaf | BoundMean] = [*self.leaves, *self.means]
        found = []
        for part in parts:
            declared = part.setting_for("period") if isinstance(part, Leaf) else None
            period = declared or part.settings.get("period")
            if isinstance(period, Free) and len(part.formula.on) == 1:
                found.append((part, period.index))
        return found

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
        names = self.linear.features.names(self.schema) if self.linear.features else []
        return names if self.linear.intercept_scale is None else ["intercept", *names]

    @cached_property
    def to_raw_weights(self) -> tuple[Array, Array]:
        """The matrix and shift that turn w into the weights of the user's own features."""
        linear = self.linear
        matrix, shift = np.eye(linear.width), np.zeros(linear.width)
        first = int(linear.intercept_scale is not None)
        shift[:first] = linear.offset
        if linear.features is not None:
            matrix[:first, first:], matrix[first:, first:] = linear.features.to_raw(self.schema)
        return matrix, shift
