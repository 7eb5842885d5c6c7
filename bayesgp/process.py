"""The structure that both models share, bound to the data's columns and free of priors:

    y = offset + h(x)ᵀw + g(x) + noise,    w ~ N(0, diag(scales²)),    g ~ GP(0, k).

A linear model has no g; for a GP the linear part is its mean. A trace stores this as JSON.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesgp.common import Array, Tensor, evenly_spaced
from bayesgp.data import Schema
from bayesgp.features import FeatureMap
from bayesgp.hyperparameters import Variable, value_of
from bayesgp.kernels import Group, Kernel
from bayesgp.kernels.base import Sum, part_names
from bayesgp.noise import Noise
from bayesgp.program import Program
from bayesgp.structure import Structure, uses_foreign_class


@dataclass(frozen=True, eq=False)
class LinearPart(Structure):
    """offset + h(x)ᵀw, where h is an optional intercept followed by optional features."""

    offset: float = 0.0
    intercept_scale: float | None = None
    features: FeatureMap | None = None
    feature_scale: Any = None

    @property
    def width(self) -> int:
        return (self.intercept_scale is not None) + (self.features.width if self.features else 0)

    @property
    def columns(self) -> set[int]:
        parts = self.features.basis._parts() if self.features else ()
        return {column for part in parts for column in part.on}

    def design(self, X: Tensor) -> Tensor:
        ones = pt.ones((X.shape[0], int(self.intercept_scale is not None)))
        if self.features is None or self.features.width == 0:
            return ones
        return pt.concatenate([ones, self.features.expression(X)], axis=1)

    def scales(self, theta: Tensor) -> Tensor:
        intercept = pt.as_tensor(np.array([self.intercept_scale or 0.0]))
        if self.features is None:
            return intercept[: self.width]
        others = value_of(self.feature_scale, theta) * np.ones(self.features.width)
        return others if self.intercept_scale is None else pt.concatenate([intercept, others])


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
