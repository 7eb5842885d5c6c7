"""A fixed effect for each level of a column."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import helmert

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.storable import replaced
from bayesgp.basis.base import Basis, Joined
from bayesgp.basis.standard import MOST_FEATURES, Identity
from bayesgp.data.columns import refuse_unread_text
from bayesgp.data.factor import Factor, only_column
from bayesgp.data.schema import Columns, Schema


class Levels(Basis):
    """An offset for each level of a column: a categorical fixed effect.

    The offsets have one prior, so the fit does not depend on which level comes first. They are
    reported as an intercept, which is the first level's, and each other level's difference from it.
    A level that the fit did not see is refused; `Group` can serve those.

    Parameters
    ----------
    on : column name or position
        Text, a categorical, or numbers that stand for levels.

    Examples
    --------
    >>> table = {"t": x, "site": ["north", "south"] * 10}
    >>> idata = bg.fit(bg.GP(table, y, mean=bg.Levels("site")), "map", progressbar=False)
    >>> idata.posterior.mean_feature.values.tolist()
    ['intercept', 'site[south]']
    """

    stored_fields = ("on", "factor", "is_standardised")
    has_comparable_features = compares_levels = True
    factor: Factor
    is_standardised: bool

    def __init__(self, on: Columns) -> None:
        super().__init__(on=on)

    def features(self, x: Tensor) -> Tensor:
        return pt.concatenate(
            [pt.ones_like(x), self.factor.indicators(x) @ self._contrasts], axis=1
        )

    @property
    def _contrasts(self) -> Array:
        """Helmert's, with a row for each level. They set all the levels equally far apart.

        Standardised, a weight's sd is that of an offset. Otherwise it is that of a difference.
        """
        return helmert(len(self.factor)).T / (1 if self.is_standardised else np.sqrt(2))

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        return (only_column("Levels", self.on, schema),)

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        factor = Factor.of("Levels", self.on, schema, X, MOST_FEATURES)
        return replaced(self, on=(factor.column,), factor=factor, is_standardised=standardise)

    def feature_labels(self, schema: Schema) -> list[str]:
        name, (_, *others) = schema.names[self.factor.column], self.factor.labels(schema)
        return ["1", *(f"{name}[{level}]" for level in others)]

    def to_raw_weights(self, schema: Schema) -> Array:
        first, *others = np.column_stack([np.ones(len(self.factor)), self._contrasts])
        return np.array([first, *(level - first for level in others)])


def with_levels_of_text(
    basis: Basis | None, schema: Schema, X: Array, taken: Collection[int]
) -> Basis:
    """The basis, by default the inputs themselves, and `Levels` of any text that is not `taken`."""
    parts = [] if basis is None else list(basis.joined_parts())
    taken = {*taken, *level_columns_of(parts, schema)}
    text = [k for k, column in enumerate(schema.columns) if column.is_text and k not in taken]
    for k in text:
        refuse_unread_text(schema.columns[k], len(X))
    if not text:
        return basis or Identity()
    if basis is None and not all(column.is_text for column in schema.columns):
        parts = [Identity()]
    return Joined(*parts, *(Levels(schema.names[k]) for k in text))


def level_columns_of(parts: Collection[object], schema: Schema, kind: Any = Basis) -> list[int]:
    """The columns whose levels the bases of this kind, among these parts of a mean, tell apart."""
    return [k for part in parts if isinstance(part, kind) for k in part.level_columns(schema)]
