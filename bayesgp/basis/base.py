"""What all bases share: their columns, their features' names, and `+`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import block_diag

from bayesgp.base.arrays import Array, Tensor, select_columns
from bayesgp.base.storable import Storable, replaced
from bayesgp.data.schema import Columns, Data, Schema
from bayesgp.runtime.numpy_graph import Program


class Basis(Storable, ABC):
    """A fixed set of features of the inputs. `+` joins bases.

    To write your own, subclass this and define `features`. Attributes that you set are saved with
    a trace, so they must be numbers, text, arrays or lists.

    Parameters
    ----------
    on : column name or position, or a list of them
        The columns to use; by default all numbers and dates.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> class Hinge(bg.Basis):
    ...     def features(self, x):
    ...         return pt.concatenate([x, pt.maximum(x - 5, 0)], axis=1)
    >>> model = bg.LinearModel(x, y, Hinge())
    """

    stored_fields: ClassVar[tuple[str, ...]] = ("on",)
    on: Any = None
    #: Features that are comparable as they stand get one common default prior.
    has_comparable_features = False
    #: Whether it may tell levels apart, so that its columns may hold text.
    compares_levels = False
    #: Whether a GP's mean adds an intercept to it.
    takes_intercept = True
    #: Whether it lists just the effects that are wanted, so that none is added, and none is pooled.
    lists_its_effects = False
    #: The arrays that `bound_to` takes from the data. A program gets them as inputs.
    fitted_fields: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *, on: Columns = None) -> None:
        self.on = on

    @abstractmethod
    def features(self, x: Tensor) -> Tensor:
        """The (rows, features) PyTensor expression of `x`, which is (rows, columns)."""

    def __add__(self, other: "Basis") -> "Basis":
        if not isinstance(other, Basis):
            return NotImplemented
        return Joined(*self.joined_parts(), *other.joined_parts())

    def __repr__(self) -> str:
        shown = [f"{name}={value!r}" for name, value in vars(self).items() if value is not None]
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def scaled_features(self) -> int:
        """None or all: how many come so scaled that each weight takes one effect's prior."""
        return 0

    def joined_parts(self) -> tuple["Basis", ...]:
        """The bases that `+` has joined into this one; for any other, itself."""
        return (self,)

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        """Where its columns are among the model's."""
        return schema.positions(self.on)

    def level_columns(self, schema: Schema) -> list[int]:
        """The positions of the columns whose levels it tells apart."""
        return list(self.column_positions(schema)) if self.compares_levels else []

    def measured_columns(self, schema: Schema) -> list[int]:
        """The positions of the columns that it names, and takes as numbers."""
        return [] if self.compares_levels or self.on is None else [*self.column_positions(schema)]

    def coupled_columns(self) -> list[set[int]]:
        """For a bound basis: the positions of the columns that each of its terms joins."""
        return [set(self.on)]

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        """A copy that knows its columns' positions, and whatever else it takes from the data."""
        return replaced(self, on=self.column_positions(schema))

    def features_at(self, X: Tensor) -> Tensor:
        """φ, of shape (rows, features), at rows X that hold all of the model's columns."""
        features = pt.as_tensor(self.features(select_columns(X, self.on))).astype("float64")
        if features.ndim != 2:
            raise ValueError(f"{type(self).__name__}.features must return (rows, features)")
        return features

    def refuse_outside(self, rows: Data) -> None:
        """For a bound basis: raise an error that names any rows at which it means nothing."""

    def feature_labels(self, schema: Schema) -> list[str]:
        """A name for each feature, which labels its weight in the trace."""
        X = pt.dmatrix("X")
        [row] = Program([X], [self.features_at(X)])(np.ones((1, len(schema.columns))))
        return [f"{type(self).__name__.lower()}{k}" for k in range(row.shape[1])]

    def to_raw_weights(self, schema: Schema) -> Array:
        """The matrix that turns weights of the bound features into weights of the raw ones."""
        return np.eye(len(self.feature_labels(schema)))


class Joined(Basis):
    """Several bases side by side."""

    stored_fields = ("on", "parts")

    def __init__(self, *parts: Basis) -> None:
        self.parts = parts

    def features(self, x: Tensor) -> Tensor:
        return pt.concatenate([part.features_at(x) for part in self.parts], axis=1)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def joined_parts(self) -> tuple[Basis, ...]:
        return self.parts

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        parts = tuple(part.bound_to(schema, X, standardise) for part in self.parts)
        return replaced(self, parts=parts, on=tuple(range(len(schema.columns))))

    def feature_labels(self, schema: Schema) -> list[str]:
        return [name for part in self.parts for name in part.feature_labels(schema)]

    def to_raw_weights(self, schema: Schema) -> Array:
        return block_diag(*(part.to_raw_weights(schema) for part in self.parts))
