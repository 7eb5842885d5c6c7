"""The structure that both models share, bound to the data's columns and free of priors:

    y = offset + h(x)ᵀw + g(x) + noise,    w ~ N(0, diag(scales²)),    g ~ GP(0, k).

A linear model has no g; for a GP the linear part is its mean. A trace stores this as JSON.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.storable import Structure, uses_foreign_class
from bayesgp.data.schema import Schema
from bayesgp.kernels.base import Kernel, Sum, part_names
from bayesgp.kernels.dot_product import Group
from bayesgp.likelihoods.noise import Noise
from bayesgp.parameters.declare import Variable
from bayesgp.process.mean import LinearPart
from bayesgp.runtime.numpy_graph import Program


@dataclass(frozen=True, eq=False)
class Process(Structure):
    schema: Schema
    kernel: Kernel | None
    linear: LinearPart
    noise: Noise
    variables: tuple[Variable, ...]
    #: The model and each hyperparameter in words.
    title: str
    priors: dict[str, str]
    #: A few rows, and what the user's own classes gave there when the model was built.
    witness: tuple[Array, Array] | None = None

    def witnessed(self, X: Array) -> "Process":
        """A copy that can tell later whether a user's class has changed under it."""
        if not uses_foreign_class(self):
            return self
        rows = X[evenly_spaced(len(X), 4)]
        return replace(self, witness=(rows, self._probe(rows)))

    def verify(self) -> None:
        if self.witness is None:
            return
        rows, expected = self.witness
        found = self._probe(rows)
        if found.shape != expected.shape or not np.allclose(found, expected, 1e-8, 1e-12, True):
            raise ValueError(
                "your kernel or basis class gives other values now than when this trace was "
                "fitted: restore its definition, or fit again"
            )

    def _probe(self, rows: Array) -> Array:
        X = pt.as_tensor(rows)
        parts = [self.linear.design(X)]
        if self.kernel is not None:
            # At least one of these is a lengthscale that shows the kernel's shape.
            sizes = [*np.ptp(rows, axis=0) + 1e-30, 1.0]
            parts += [self.kernel._matrix(X, X, pt.full(self.size, size)) for size in sizes]
        return np.concatenate([values.ravel() for values in Program([], parts)()])

    @property
    def size(self) -> int:
        """The length of `theta`."""
        return self.variables[-1].span.stop if self.variables else 0

    @property
    def hyperparameter_count(self) -> int:
        """How many entries of `theta` come before the latent ones."""
        return next((v.start for v in self.variables if v.latent), self.size)

    @property
    def entry_names(self) -> list[str]:
        """A name for each entry of `theta`."""
        return [
            f"{v.name}[{label}]" if v.dim else v.name
            for v in self.variables
            for label in v.labels or [""]
        ]

    @property
    def hyperparameter_names(self) -> list[str]:
        return self.entry_names[: self.hyperparameter_count]

    @property
    def terms(self) -> dict[str, Kernel]:
        """The kernel's terms, by name."""
        if self.kernel is None:
            return {}
        parts = self.kernel.parts if isinstance(self.kernel, Sum) else (self.kernel,)
        return dict(zip(part_names(parts), parts, strict=True))

    @property
    def measured_columns(self) -> set[int]:
        """Those along which the kernel measures distances."""
        leaves = self.kernel._leaves() if self.kernel else ()
        return {column for leaf in leaves if not isinstance(leaf, Group) for column in leaf.on}

    @property
    def level_columns(self) -> list[int]:
        """The columns that only a `Group` uses, so that nothing lies between their values."""
        used = self.kernel._columns() if self.kernel else set()
        return sorted(used - self.measured_columns - self.linear.columns)

    @property
    def weights_name(self) -> str:
        return "weights" if self.kernel is None else "mean_weights"

    @property
    def weights_dim(self) -> str:
        return "feature" if self.kernel is None else "mean_feature"

    @cached_property
    def weight_names(self) -> list[str]:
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

    def __str__(self) -> str:
        width = max(map(len, self.priors))
        lines = [f"  {name:<{width}}  {text}" for name, text in self.priors.items()]
        return "\n".join([self.title, *lines])
