"""Arrays and frames become checked float matrices, with the names and units to read them back."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.traversal import explicit_graph_inputs

from bayesgp.base.arguments import is_number
from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing, warn
from bayesgp.base.storable import Structure
from bayesgp.data.columns import CONVERT_TEXT, Column, classify
from bayesgp.runtime.numpy_graph import evaluate

type Columns = str | int | Sequence[str | int] | None


@dataclass(frozen=True)
class Schema(Structure):
    """The inputs that a model knows, and the name of its target."""

    columns: tuple[Column, ...]
    named: bool = False
    target: str = "y"

    @classmethod
    def of_width(cls, width: int) -> "Schema":
        names = ["x"] if width == 1 else [f"x{position}" for position in range(width)]
        return cls(tuple(map(Column, names)))

    @classmethod
    def of(cls, X: Any, y: Any = None) -> "Schema":
        frame = _as_frame(X, "X")
        named = _has_names(frame)
        names = [str(name) for name in frame] if named else cls.of_width(frame.shape[1]).names
        _refuse_repeats(names, names)
        columns = (Column.of(name, frame.iloc[:, place]) for place, name in enumerate(names))
        target = None if y is None else _as_frame(y, "y")
        title = str(target.columns[0]) if target is not None and _has_names(target) else "y"
        return cls(tuple(columns), named, title)

    @classmethod
    def of_any(cls, X: Any) -> "Schema":
        """X may also be a PyTensor variable."""
        return cls.of_width(_width(X)) if isinstance(X, pt.TensorVariable) else cls.of(X)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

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
        noise_sd: Any = None,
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
            _refuse_infinite(matrix[:, position], f"column {column.name!r}", labels)
        target = np.full(len(frame), np.nan) if y is None else _read_values("y", y, labels)
        missing = np.isnan(matrix).any(axis=1) | (y_required & np.isnan(target))
        error_bars = None
        if noise_sd is not None:
            error_bars = _read_error_bars(noise_sd, labels)
            missing |= y_required & np.isnan(error_bars)
        _refuse_misaligned({"X": X, "y": y, "the noise sd": noise_sd})

        schema = replace(self, columns=tuple(columns))
        data = Data(schema, matrix, labels, _storable(labels), target, error_bars)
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
        """For a PyTensor graph, whose other parts count on every row."""
        if not isinstance(X, pt.TensorVariable):
            return pt.as_tensor(self.read(X, complete=True).X)
        if any(column.kind != "numbers" for column in self.columns):
            raise TypeError("the model has dates or text, which a PyTensor variable cannot hold")
        matrix = X[:, None] if X.ndim == 1 else X
        return pt.specify_shape(matrix, (None, len(self.columns))).astype("float64")

    def _matching_columns(self, X: Any) -> pd.DataFrame:
        frame = _as_frame(X, "X")
        given = [str(name) for name in frame]
        if not self.named and set(frame) == set(range(len(self.columns))):
            return frame.sort_index(axis=1)  # pandas' own numbering, perhaps reordered
        absent = [name for name in self.names if name not in given]
        if not absent and (_has_names(frame) or isinstance(X, pd.DataFrame | Mapping)):
            _refuse_repeats(self.names, given)
            return frame.iloc[:, [given.index(name) for name in self.names]]
        lone_series = np.ndim(X) == 1 and len(self.columns) == 1
        if self.named and _has_names(frame) and not lone_series:
            raise ValueError(f"X lacks the columns {listing(absent)}; it has {listing(given)}")
        if frame.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {frame.shape[1]} column(s), but the model has {len(self.columns)}: "
                f"{listing(self.names)}. Give one row per point"
            )
        return frame

    def frame(self, X: Array) -> pd.DataFrame:
        """The inverse of `read`."""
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
    #: Error bars, where the user has given them.
    noise_sd: Array | None = None

    @classmethod
    def of(
        cls, X: Any, y: Any, noise_sd: Any, coded: Callable[[Schema], Collection[int]]
    ) -> "Data":
        """`coded` finds the columns whose numbers only name levels."""
        if y is None:
            raise TypeError("y must hold one number for each row of X, not None")
        schema = Schema.of(X, y)
        data = schema.with_levels(coded(schema)).read(X, y, noise_sd, y_required=True)
        data.X.flags.writeable = data.y.flags.writeable = False
        return replace(data, labels=data.stored_labels)

    def take(self, rows: Array | slice) -> "Data":
        noise_sd = None if self.noise_sd is None else self.noise_sd[rows]
        labels = self.labels[rows], self.stored_labels[rows]
        return Data(self.schema, self.X[rows], *labels, self.y[rows], noise_sd)


def _width(X: Tensor) -> int:
    if X.ndim == 1:
        return 1
    if X.ndim != 2:
        raise ValueError(f"X must have one or two dimensions, not {X.ndim}")
    if X.type.shape[1] is None and any(True for _ in explicit_graph_inputs(X)):
        raise ValueError("a symbolic X needs a known number of columns: use pt.specify_shape")
    return X.type.shape[1] or int(evaluate(X.shape[1]))


def _storable(labels: pd.Index) -> pd.Index:
    """Row labels that netCDF can hold and ArviZ can align on; failing that, positions."""
    plain = labels.inferred_type in ("integer", "floating", "string", "datetime64")
    if plain and labels.is_unique and not labels.hasnans and getattr(labels, "tz", None) is None:
        return pd.Index(labels.to_numpy())
    return pd.Index(np.arange(len(labels)))


def _as_frame(values: Any, argument: str) -> pd.DataFrame:
    if hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if isinstance(values, Mapping):
        values = {name: v if np.ndim(v) else [v] for name, v in values.items()}
    elif np.ndim(values) == 0:
        values = [np.asarray(values)[()]]
    try:
        frame = pd.DataFrame(values)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{argument} must be a 1-D or 2-D array or a table: {error}") from None
    if frame.empty:
        raise ValueError(f"{argument} is empty: its shape is {frame.shape}")
    return frame


def _has_names(frame: pd.DataFrame) -> bool:
    return list(frame.columns) != list(range(frame.shape[1]))


def _read_values(name: str, values: Any, labels: pd.Index) -> Array:
    """One number for each row of X."""
    frame = _as_frame(values, name)
    if frame.shape != (len(labels), 1):
        raise ValueError(
            f"{name} must have one value for each of the {len(labels):,} rows of X, "
            f"but its shape is {np.shape(values)}"
        )
    kind, numbers = classify(frame.iloc[:, 0], name)
    if kind != "numbers":
        raise TypeError(f"{name} must hold numbers, not {kind}")
    _refuse_infinite(numbers, name, labels)
    return numbers.copy()


def _read_error_bars(noise_sd: Any, labels: pd.Index) -> Array:
    given = np.full(len(labels), noise_sd) if is_number(noise_sd) else noise_sd
    numbers = _read_values("the noise sd", given, labels)
    if (numbers < 0).any():
        raise ValueError(f"the noise sd is negative in rows {listing(labels[numbers < 0])}")
    return numbers


def _refuse_misaligned(arguments: dict[str, Any]) -> None:
    """Rows are paired by position, so those arguments that have an index must have the same."""
    indexes = [
        (name, _as_frame(given, name).index)
        for name, given in arguments.items()
        for parts in [given.values() if isinstance(given, Mapping) else [given]]
        if any(isinstance(part, pd.Series | pd.DataFrame) for part in parts)
    ]
    for (first, ours), (second, theirs) in itertools.pairwise(indexes):
        if not ours.equals(theirs):
            is_shuffled = theirs.isin(ours).all()
            cause = "the same index in different orders" if is_shuffled else "different indexes"
            raise ValueError(
                f"{first} and {second} have {cause}: align them with .reindex, "
                "or pair them by position with .to_numpy()"
            )


def _refuse_infinite(values: Array, what: str, labels: pd.Index) -> None:
    if np.isinf(values).any():
        raise ValueError(f"{what} is infinite in rows {listing(labels[np.isinf(values)])}")


def _refuse_repeats(wanted: list[str], given: list[str]) -> None:
    if repeated := sorted({name for name in wanted if given.count(name) > 1}):
        raise ValueError(f"X has several columns called {listing(repeated)}")
