"""What a model's parts do with its columns: measure along them, or only tell their levels apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesgp.basis.base import Basis
from bayesgp.basis.events import Events
from bayesgp.basis.levels import Levels, level_columns_of
from bayesgp.basis.standard import Polynomial
from bayesgp.basis.terms import Terms
from bayesgp.data.outputs import OUTPUT, OutputSchema
from bayesgp.data.schema import Data, Schema
from bayesgp.data.series import Series
from bayesgp.kernels.base import Kernel, Sum, grouped_columns, leaves_of
from bayesgp.kernels.coregion import Coregion
from bayesgp.kernels.dot_product import Constant, Features, Group
from bayesgp.likelihoods.additive import Noise
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.parameters.spread import Spread
from bayesgp.process.mean import Mean, summands


@dataclass(frozen=True)
class Roles:
    """A model's parts, as the user gave them. A linear model has no kernel."""

    kernel: Kernel | None
    #: A basis, a `Mean`, or anything else that stands for neither.
    mean: Any
    noise: Any

    @property
    def _leaves(self) -> list[Kernel]:
        return leaves_of(self.kernel) if self.kernel else []

    @property
    def _mean_parts(self) -> tuple[Any, ...]:
        return summands(self.mean) if isinstance(self.mean, Basis | Mean) else ()

    def compared(self, schema: Schema) -> set[int]:
        """The columns whose levels some part tells apart."""
        return {
            *(grouped_columns(self.kernel, schema) if self.kernel else ()),
            *level_columns_of(self._mean_parts, schema),
            *(self.noise.level_columns(schema) if isinstance(self.noise, Noise) else ()),
        }

    def events(self, schema: Schema) -> list[int]:
        """The columns that the mean reads as `Events`."""
        return level_columns_of(self._mean_parts, schema, Events)

    def as_used(self, X: Any, schema: Schema) -> Schema:
        """X's schema without the columns that no part uses, and with codes read as levels."""
        schema = schema.with_levels(self._coded(schema))
        schema = schema.with_blanks(X, self.events(schema))
        used = self._used(schema)
        output = {len(schema.columns) - 1} if isinstance(schema, OutputSchema) else set()
        if not used - output:
            return schema
        return schema.keeping(used | output | _time_among(X, schema, used | output))

    def _used(self, schema: Schema) -> set[int]:
        """A part that names no columns takes them all, and then no text may be left over either."""
        parts = [*self._mean_parts, *([self.noise] if hasattr(self.noise, "on") else [])]
        for leaf in self._leaves:
            basis = leaf.basis if isinstance(leaf, Features) and leaf.on is None else None
            parts += summands(basis) if basis else [leaf]
        parts = [part for part in parts if part.on is not None or not _is_a_level(part)]
        is_linear = (
            self.mean == "linear"
            if isinstance(self.mean, str)
            else not (self.kernel or self._mean_parts)
        )
        if is_linear or any(part.on is None for part in parts):
            return set(range(len(schema.columns)))
        used = {k for part in parts for k in schema.positions(part.on, text=True)}
        text = {k for k, column in enumerate(schema.columns) if column.is_text}
        return used | text if used and self.kernel is None else used  # text adds its `Levels`

    def _coded(self, schema: Schema) -> set[int]:
        """The compared columns that no kernel measures, and that no other part names."""
        if not (compared := self.compared(schema)):
            return compared
        choices = [
            leaf.column_positions(schema) for leaf in self._leaves if not leaf.compares_levels
        ]
        bases = [part for part in self._mean_parts if isinstance(part, Basis)]
        choices += [tuple(basis.measured_columns(schema)) for basis in bases]
        others = [part for part in self._mean_parts if not isinstance(part, Basis)]
        if isinstance(self.noise, Noise) and not self.noise.level_columns(schema):
            others.append(self.noise)
        named = (on for other in others if (on := getattr(other, "on", None)) is not None)
        return compared.difference(*choices, *map(schema.positions, named))

    def in_groups(self, schema: Schema) -> set[int]:
        """The columns that a `Group` uses."""
        groups = (leaf for leaf in self._leaves if isinstance(leaf, Group))
        return {k for group in groups for k in group.column_positions(schema)}

    def spread(self, data: Data, observed: ObservationModel) -> Spread:
        """How much f varies over these rows: in all, within levels, and for each output."""
        offsets: list[tuple[int, ...]] = [
            (k,) for k in level_columns_of(self._mean_parts, data.schema, Levels | Terms)
        ]
        terms = _terms_of(self.kernel) if self.kernel else []
        offsets += [term.column_positions(data.schema) for term in terms if isinstance(term, Group)]
        coregions = (leaf for leaf in self._leaves if isinstance(leaf, Coregion))
        outputs = next((leaf.factor_in(data.schema, data.X) for leaf in coregions), None)
        if isinstance(data.schema, OutputSchema):
            outputs = Coregion(OUTPUT).factor_in(data.schema, data.X)
        return Spread(
            data.X,
            observed.guess_of_f(data),
            observed.variance_of_guess(data),
            offsets=tuple(dict.fromkeys(offsets)),
            outputs=outputs,
            transform_back=observed.transform.inverse,
        )


def _is_a_level(part: Any) -> bool:
    """Whether a kernel or a basis is the same at all inputs."""
    return type(part) is Constant or (type(part) is Polynomial and part.degree == 0)


def _time_among(X: Any, schema: Schema, used: set[int]) -> set[int]:
    """The position of a series' time, which forecasts need even if the model does not use it."""
    text = {k for k, column in enumerate(schema.columns) if column.is_text}
    if len(used | text) == len(schema.columns):
        return set()
    try:
        rows = schema.read_all(X, None, {}, y_required=False)
    except ValueError:  # an unused column may hold anything
        return set()
    rows = rows.take(~np.isnan(rows.X[:, sorted(used)]).any(axis=1))
    no_use = (text - used) | set(np.flatnonzero(np.isnan(rows.X).any(axis=0)).tolist())
    rows.X[:, sorted(no_use)] = 0
    series = Series.find(rows, text | no_use) if len(rows.X) else None
    return {series.column} if series and series.is_in_time else set()


def _terms_of(kernel: Kernel) -> list[Kernel]:
    if not isinstance(kernel, Sum):
        return [kernel]
    return [term for part in kernel.parts for term in _terms_of(part)]
