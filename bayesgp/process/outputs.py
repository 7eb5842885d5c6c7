"""The outputs of a model: levels that are different quantities, and may be in different units."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import block_diag

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.storable import Storable
from bayesgp.data.factor import Factor
from bayesgp.data.schema import Schema
from bayesgp.parameters.spread import Spread
from bayesgp.process.linear_part import LinearPart


@dataclass(frozen=True)
class Outputs(Storable):
    """The levels of a kernel's first `Coregion`; or without one, the model's only output."""

    factor: Factor | None = None
    #: Each one's spread, over that of all the rows. What is negligible for one output can dwarf
    #: another, so every tolerance follows these.
    sizes: tuple[float, ...] = (1.0,)

    @classmethod
    def of(cls, spread: Spread) -> "Outputs":
        """The outputs that the spread knows of."""
        if (factor := spread.outputs) is None:
            return cls()
        spreads = spread.by_level(factor) if np.ptp(spread.values) else np.ones(len(factor))
        typical = np.sqrt(np.mean(spreads[factor.codes(spread.X)] ** 2))
        return cls(factor, tuple((spreads / typical).tolist()))

    @property
    def columns(self) -> list[int]:
        """The position of the column that names the output, if there are several."""
        return [self.factor.column] if self.factor else []

    def codes(self, X: Array) -> Array:
        """The position of each row's output."""
        return self.factor.codes(X) if self.factor else np.zeros(len(X), int)

    def sizes_at(self, X: Array) -> Array:
        """The size of each row's output beside the others; with only one, a vector of one 1."""
        return np.array(self.sizes)[self.factor.codes(X) if self.factor else [0]]


@dataclass(frozen=True, eq=False, kw_only=True)
class PerOutput(LinearPart):
    """Each output has a copy of the linear part: its own centre, plus its own spread times that."""

    factor: Factor
    centres: tuple[float, ...]
    spreads: tuple[float, ...]

    @property
    def _each(self) -> LinearPart:
        return LinearPart(0.0, self.intercept_scale, self.features, self.feature_scale)

    @property
    def width(self) -> int:
        return len(self.factor) * self._each.width

    @property
    def columns(self) -> set[int]:
        return self._each.columns | {self.factor.column}

    def _indicators(self, X: Tensor) -> Tensor:
        return self.factor.indicators(X[:, self.factor.column, None])

    def offset_at(self, X: Tensor) -> Tensor:
        return self._indicators(X) @ np.array(self.centres)

    def offset_values(self, X: Array) -> Array:
        return np.array(self.centres)[self.factor.codes(X)]

    def design(self, X: Tensor) -> Tensor:
        blocks = self._indicators(X)[:, :, None] * self._each.design(X)[:, None]
        return pt.reshape(blocks, (X.shape[0], self.width))

    def design_values(self, X: Array) -> Array:
        blocks = np.zeros((len(X), len(self.factor), self._each.width))
        blocks[np.arange(len(X)), self.factor.codes(X)] = self._each.design_values(X)
        return blocks.reshape(len(X), self.width)

    def scales(self, thetas: Array) -> Array:
        return np.kron(self.spreads, self._each.scales(thetas))

    def weight_names(self, schema: Schema) -> list[str]:
        names = self._each.weight_names(schema)
        return [f"{output}: {name}" for output in self.factor.labels(schema) for name in names]

    def to_raw_weights(self, schema: Schema) -> tuple[Array, Array]:
        matrix, shift = self._each.to_raw_weights(schema)
        shifts = np.kron(self.centres, np.arange(len(shift)) == 0)
        return block_diag(*[matrix] * len(self.factor)), shifts
