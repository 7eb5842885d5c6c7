"""A column's levels, for the parts of a model that learn a value for each."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.base.storable import Storable, contents
from bayesgp.data.schema import Columns, Data, Schema


@dataclass(frozen=True)
class Factor(Storable):
    """The position of a column, and the number that stands for each of its levels in X."""

    column: int
    values: tuple[float, ...]

    @classmethod
    def of(cls, owner: str, on: Columns, schema: Schema, X: Array | None, most: int) -> Self:
        """The levels of the one column `on`. `owner` names the part that asks, in errors."""
        column = only_column(owner, on, schema)
        if schema.columns[column].is_text:
            values = np.arange(float(len(schema.columns[column].levels)))
        elif X is None:
            raise ValueError(f"{owner} takes its levels from a model's data: use it in one")
        else:
            values = np.unique(X[:, column])
        if len(values) > most:
            raise ValueError(
                f"{owner} takes at most {most:,} levels, and column {schema.names[column]!r} has "
                f"{len(values):,}"
            )
        return cls(column, tuple(values.tolist()))

    def __len__(self) -> int:
        return len(self.values)

    def labels(self, schema: Schema) -> list[str]:
        """Each level's name."""
        return list(map(schema.columns[self.column].show, self.values))

    def indicators(self, x: Tensor) -> Tensor:
        """For the column's values, on a last axis of length 1: 1 at each one's level, else 0."""
        return pt.eq(x, np.array(self.values)).astype("float64")

    def codes(self, X: Array) -> Array:
        """For rows of all the model's columns: the position of each one's level, if it is known."""
        return np.searchsorted(self.values, X[:, self.column]).clip(max=len(self) - 1)

    def is_new(self, X: Array) -> Array:
        """Whether each of those rows has a level that is not among these."""
        return ~np.isin(X[:, self.column], self.values)


def only_column(owner: str, on: Columns, schema: Schema) -> int:
    """The position of the column `on`, which may hold text."""
    found = () if on is None else schema.positions(on, text=True)
    if len(found) != 1:
        raise ValueError(f"{owner} works on one column: choose from {listing(schema.names)}")
    return found[0]


def factors_in(part: object) -> list[Factor]:
    """The factors that a bound part of a model has values for."""
    return list(dict.fromkeys(item for item in contents(part) if isinstance(item, Factor)))


def refuse_new_levels(factors: list[Factor], rows: Data) -> None:
    """Raise an error if the rows have a level that one of the factors lacks."""
    for factor in factors:
        if (is_new := factor.is_new(rows.X)).any():
            column = rows.schema.columns[factor.column]
            new = map(column.show, np.unique(rows.X[is_new, factor.column]))
            raise ValueError(
                f"the fit has not seen {listing(new)} in column {column.name!r}, and has learned "
                f"values only for {listing(factor.labels(rows.schema))}. Of the parts that tell "
                "levels apart, only bg.Group serves new ones"
            )
