"""What all bases share: their columns, their features' names, and `+`."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import block_diag

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.storable import Structure
from bayesgp.data.schema import Columns, Schema
from bayesgp.runtime.numpy_graph import Program


class Basis(Structure, ABC):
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

    on: Any = None
    #: Features that are comparable as they stand get one common default prior.
    _comparable = False

    def __init__(self, *, on: Columns = None) -> None:
        self.on = on

    @abstractmethod
    def features(self, x: Tensor) -> Tensor:
        """The (rows, features) PyTensor expression of `x`, which is (rows, columns)."""

    def __add__(self, other: "Basis") -> "Basis":
        if not isinstance(other, Basis):
            return NotImplemented
        return Joined(*self._parts(), *other._parts())

    def __repr__(self) -> str:
        shown = [f"{name}={value!r}" for name, value in vars(self).items() if value is not None]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _parts(self) -> tuple["Basis", ...]:
        return (self,)

    def _bind(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        """A copy that knows its columns' positions, and whatever else it takes from the data."""
        return self._replace(on=schema.positions(self.on))

    def _expression(self, X: Tensor) -> Tensor:
        columns = pt.specify_shape(X[:, list(self.on)], (None, len(self.on)))
        features = pt.as_tensor(self.features(columns)).astype("float64")
        if features.ndim != 2:
            raise ValueError(f"{type(self).__name__}.features must return (rows, features)")
        return features

    def _names(self, schema: Schema) -> list[str]:
        X = pt.dmatrix("X")
        [row] = Program([X], [self._expression(X)])(np.ones((1, len(schema.columns))))
        return [f"{type(self).__name__.lower()}{k}" for k in range(row.shape[1])]

    def _to_raw(self, schema: Schema) -> Array:
        """The matrix that turns weights of the bound features into weights of the raw ones."""
        return np.eye(len(self._names(schema)))

    def _columns(self, schema: Schema) -> list[str]:
        return [schema.names[position] for position in self.on]


class Joined(Basis):
    """Several bases side by side."""

    def __init__(self, *parts: Basis) -> None:
        self.parts = parts

    def features(self, x: Tensor) -> Tensor:
        return pt.concatenate([part._expression(x) for part in self.parts], axis=1)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def _parts(self) -> tuple[Basis, ...]:
        return self.parts

    def _bind(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        parts = tuple(part._bind(schema, X, standardise) for part in self.parts)
        return self._replace(parts=parts, on=tuple(range(len(schema.columns))))

    def _names(self, schema: Schema) -> list[str]:
        return [name for part in self.parts for name in part._names(schema)]

    def _to_raw(self, schema: Schema) -> Array:
        return block_diag(*(part._to_raw(schema) for part in self.parts))
