"""Arrays and frames become checked float matrices, with the names and units to read them back."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.traversal import explicit_graph_inputs

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing, warn
from bayesgp.base.storable import Storable
from bayesgp.data.columns import CONVERT_TEXT, Column
from bayesgp.data.frames import (
    as_frame,
    has_names,
    read_row_data,
    read_values,
    refuse_infinite,
    refuse_misaligned,
    storable_labels,
)
from bayesgp.runtime.numpy_graph import evaluate

type Columns = str | int | Sequence[str | int] | None


@dataclass(frozen=True)
class Schema(Storable):
    """The inputs that a model knows, and the name of its target."""

    columns: tuple[Column, ...]
    named: bool = False
    target: str = "y"

    @classmethod
    def of_width(cls, width: int) -> "Schema":
        """The schema of a plain matrix with this many columns."""
        names = ["x"] if width == 1 else [f"x{position}" for position in range(width)]
        return cls(tuple(map(Column, names)))

    @classmethod
    def of(cls, X: Any, y: Any = None) -> "Schema":
        """The names and kinds of X's columns, and the name of y."""
        frame = as_frame(X, "X")
        named = has_names(frame)
        names = [str(name) for name in frame] if named else cls.of_width(frame.shape[1]).names
        _refuse_repeats(names, names)
        columns = (Column.of(name, frame.iloc[:, place]) for place, name in enumerate(names))
        target = None if y is None else as_frame(y, "y")
        title = str(target.columns[0]) if target is not None and has_names(target) else "y"
        return cls(tuple(columns), named, title)

    @classmethod
    def of_any(cls, X: Any) -> "Schema":
        """The schema of X, which may also be a PyTensor variable."""
        return cls.of_width(_width(X)) if isinstance(X, pt.TensorVariable) else cls.of(X)

    @property
    def names(self) -> list[str]:
        """The columns' names, in order."""
        return [column.name for column in self.columns]

    def names_at(self, positions: Iterable[int]) -> list[str]:
        """The names of the columns at these positions."""
        return [self.columns[position].name for position in positions]

    def has_time(self, positions: Iterable[int]) -> bool:
        """Whether any of the columns at these positions holds dates or durations."""
        return any(self.columns[position].is_time for position in positions)

    def positions(self, on: Columns, *, text: bool = False) -> tuple[int, ...]:
        """Where the columns given by name or position are; for `None`, all but those of text."""
        if on is None:
            on = [column.name for column in self.columns if not column.is_text]
            if not on:
                raise ValueError("X holds only text, which needs bg.Group and no other kernel")
        keys = [on] if isinstance(on, str | int | np.integer) else list(on)
        found = tuple(map(self._position, keys))
        if not found or len(set(found)) < len(found):
            raise ValueError(f"on must name at least one column, and each once, not {on!r}")
        if not text and (words := [self.names[k] for k in found if self.columns[k].is_text]):
            raise TypeError(f"column {listing(words)} holds text, which only bg.Group can use")
        return found

    def with_levels(self, positions: Collection[int]) -> "Schema":
        """A copy that reads the numbers in these columns as text."""
        columns = (
            Column(column.name, "text") if k in positions and column.kind == "numbers" else column
            for k, column in enumerate(self.columns)
        )
        return replace(self, columns=tuple(columns))

    def refuse_unused_text(self, grouped: Collection[int]) -> None:
        """Raise an error for a column of text that is not among the `grouped` positions."""
        for position, column in enumerate(self.columns):
            if column.is_text and column.levels and position not in grouped:
                raise TypeError(
                    f"column {column.name!r} holds text such as {column.levels[0]!r}, and no Group "
                    f"uses it. {CONVERT_TEXT}; or add bg.Group(on={column.name!r}) to a GP's "
                    "kernel; or leave the column out"
                )

    def _position(self, key: object) -> int:
        if isinstance(key, str) and key in self.names:
            return self.names.index(key)
        if isinstance(key, Integral) and -len(self.columns) <= int(key) < len(self.columns):
            position = int(key) % len(self.columns)
            if str(key) in self.names and self.names[position] != str(key):
                raise ValueError(
                    f"{key} is the name of one column and the position of another: "
                    f"write {str(key)!r} or {self.names[position]!r}"
                )
            return position
        raise ValueError(f"there is no column {key!r}; the columns are {listing(self.names)}")

    def read(
        self,
        X: Any,
        y: Any = None,
        row_data: Mapping[str, Any] | None = None,
        *,
        y_required: bool = False,
        complete: bool = False,
    ) -> "Data":
        """Check and convert. Incomplete rows are left out with a warning, or refused if `complete`.

        The result has a schema of its own, which also knows any levels that are new.
        """
        frame = self._matching_columns(X)
        labels, matrix, columns = frame.index, np.empty(frame.shape), []
        for position, column in enumerate(self.columns):
            columns.append(column.with_levels_of(frame.iloc[:, position]))
            matrix[:, position] = columns[-1].to_numbers(frame.iloc[:, position])
            refuse_infinite(matrix[:, position], f"column {column.name!r}", labels)
        target = np.full(len(frame), np.nan) if y is None else read_values("y", y, labels)
        missing = np.isnan(matrix).any(axis=1) | (y_required & np.isnan(target))
        arguments, extras = {"X": X, "y": y}, {}
        for name, values in (row_data or {}).items():
            title = f"the {name.replace('_', ' ')}"
            arguments[title], extras[name] = values, read_row_data(title, values, labels)
            missing |= y_required & np.isnan(extras[name])
        refuse_misaligned(arguments)

        schema = replace(self, columns=tuple(columns))
        data = Data(schema, matrix, labels, storable_labels(labels), target, extras)
        if missing.all():
            raise ValueError("every row has a missing value")
        if not missing.any():
            return data
        if complete:
            raise ValueError(f"rows {listing(labels[missing])} have missing values: leave them out")
        warn(
            f"left out {missing.sum():,} of {len(frame):,} rows for missing values: "
            f"{listing(labels[missing])}"
        )
        return data.take(~missing)

    def tensor(self, X: Any) -> Tensor:
        """X as a (rows, columns) tensor. Incomplete rows are refused, as a graph needs them all."""
        if not isinstance(X, pt.TensorVariable):
            return pt.as_tensor(self.read(X, complete=True).X)
        if any(column.kind != "numbers" for column in self.columns):
            raise TypeError("the model has dates or text, which a PyTensor variable cannot hold")
        matrix = X[:, None] if X.ndim == 1 else X
        return pt.specify_shape(matrix, (None, len(self.columns))).astype("float64")

    def _matching_columns(self, X: Any) -> pd.DataFrame:
        frame = as_frame(X, "X")
        given = [str(name) for name in frame]
        if not self.named and set(frame) == set(range(len(self.columns))):
            return frame.sort_index(axis=1)  # pandas' own numbering, perhaps reordered
        absent = [name for name in self.names if name not in given]
        if not absent and (has_names(frame) or isinstance(X, pd.DataFrame | Mapping)):
            _refuse_repeats(self.names, given)
            return frame.iloc[:, [given.index(name) for name in self.names]]
        lone_series = np.ndim(X) == 1 and len(self.columns) == 1
        if self.named and has_names(frame) and not lone_series:
            raise ValueError(f"X lacks the columns {listing(absent)}; it has {listing(given)}")
        if frame.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {frame.shape[1]} column(s), but the model has {len(self.columns)}: "
                f"{listing(self.names)}. Give one row per point"
            )
        return frame

    def frame(self, X: Array) -> pd.DataFrame:
        """A matrix of floats as a frame of numbers, dates and text: the inverse of `read`."""
        pairs = zip(self.columns, X.T, strict=True)
        return pd.DataFrame(
            {column.name: column.from_numbers(numbers) for column, numbers in pairs}
        )

    def coordinates(self, X: Array, taken: Collection[str]) -> dict[str, Any]:
        """The inputs as xarray coordinates over `row`, renamed where xarray needs it."""
        coordinates: dict[str, Any] = {}
        for column, numbers in zip(self.columns, X.T, strict=True):
            name = column.name.replace("/", "_per_")
            while name in taken or name in coordinates or name == "row":
                name += "_input"
            coordinates[name] = ("row", column.to_coordinate(numbers))
        return coordinates


@dataclass(frozen=True, eq=False)
class Data:
    """Complete rows: those that a model is fitted to, or new ones, where y may be NaN."""

    schema: Schema
    X: Array
    labels: pd.Index
    #: What a trace calls the rows: their labels, or else their positions among the rows given.
    stored_labels: pd.Index
    y: Array
    #: What the likelihood knows about each row besides y, such as its error bar, `noise_sd`.
    row_data: Mapping[str, Array]

    @classmethod
    def of(
        cls, X: Any, y: Any, row_data: Mapping[str, Any], coded: Callable[[Schema], Collection[int]]
    ) -> "Data":
        """A model's training rows. `coded` finds the columns whose numbers only name levels."""
        if y is None:
            raise TypeError("y must hold one number for each row of X, not None")
        schema = Schema.of(X, y)
        data = schema.with_levels(coded(schema)).read(X, y, row_data, y_required=True)
        data.X.flags.writeable = data.y.flags.writeable = False
        return replace(data, labels=data.stored_labels)

    def take(self, rows: Array | slice) -> "Data":
        """The same data at these rows only."""
        row_data = {name: values[rows] for name, values in self.row_data.items()}
        labels = self.labels[rows], self.stored_labels[rows]
        return Data(self.schema, self.X[rows], *labels, self.y[rows], row_data)


def _width(X: Tensor) -> int:
    if X.ndim == 1:
        return 1
    if X.ndim != 2:
        raise ValueError(f"X must have one or two dimensions, not {X.ndim}")
    if X.type.shape[1] is None and any(True for _ in explicit_graph_inputs(X)):
        raise ValueError("a symbolic X needs a known number of columns: use pt.specify_shape")
    return X.type.shape[1] or int(evaluate(X.shape[1]))


def _refuse_repeats(wanted: list[str], given: list[str]) -> None:
    if repeated := sorted({name for name in wanted if given.count(name) > 1}):
        raise ValueError(f"X has several columns called {listing(repeated)}")
