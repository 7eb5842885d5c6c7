"""Arrays and frames become checked float matrices, with the names and units to read them back."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.traversal import explicit_graph_inputs

from bayesgp.base.arrays import Array, Tensor, extents, select_columns
from bayesgp.base.errors import UnknownColumn, listing, warn
from bayesgp.base.storable import Storable
from bayesgp.data.columns import CONVERT_TEXT, Column, respelled
from bayesgp.data.containers import Table, as_table, column_dim_of, is_several, with_rows_first
from bayesgp.data.frames import (
    in_order_of,
    read_values,
    refuse_infinite,
    refuse_misaligned,
    storable_labels,
)
from bayesgp.data.units import converted, converted_size, unit_text
from bayesgp.runtime.numpy_graph import evaluate

type Columns = str | int | Sequence[str | int] | None


@dataclass(frozen=True)
class Schema(Storable):
    """The inputs that a model knows, and the name of its target."""

    columns: tuple[Column, ...]
    named: bool = False
    target: str = "y"
    target_unit: str | None = None
    #: If X was a matrix of xarray's, the dimension that its columns lay along.
    column_dim: str | None = None
    #: If X had columns that are not among the inputs: the names of all of X's, in order.
    all_names: tuple[str, ...] = ()
    #: For any row data that X itself holds: its name, and its column's.
    row_columns: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of_width(cls, width: int) -> "Schema":
        """The schema of a plain matrix with this many columns."""
        names = ["x"] if width == 1 else [f"x{position}" for position in range(width)]
        return cls(tuple(map(Column, names)))

    @classmethod
    def of(cls, X: Any, y: Any = None) -> "Schema":
        """The names, kinds and units of X's columns, and the name and unit of y."""
        column_dim = column_dim_of(X, y)
        table = as_table(with_rows_first(X, column_dim, ()), "X")
        frame, named = table.frame, table.has_names
        names = [str(name) for name in frame] if named else cls.of_width(frame.shape[1]).names
        _refuse_repeats(names, names)
        columns = map(Column.of, names, (series for _, series in frame.items()), table.units)
        return cls(tuple(columns), named, column_dim=column_dim).with_target(y)

    @classmethod
    def of_any(cls, X: Any, y: Any = None) -> "Schema":
        """The schema of an X and a y that may also be PyTensor variables."""
        y = None if isinstance(y, pt.TensorVariable) else y
        is_symbolic = isinstance(X, pt.TensorVariable)
        return cls.of_width(_width(X)).with_target(y) if is_symbolic else cls.of(X, y)

    def with_target(self, y: Any) -> "Schema":
        """A copy that knows the name and the unit of y."""
        if y is None:
            return self
        table = as_table(y, "y")
        name = str(table.frame.columns[0]) if table.has_names else "y"
        return replace(self, target=name, target_unit=unit_text(table.units[0]))

    def at_row(self, row: Array) -> "Schema":
        """This schema, with y under the name that it has at this row of X."""
        return self

    def of_plain_target(self, name: str) -> "Schema":
        """A copy for a target that has this name and no unit, such as log y."""
        return replace(self, target=name, target_unit=None)

    def units_of_y(self, column: int, levels: int) -> Sequence[str | None]:
        """y's unit at each of so many levels of a column."""
        return [self.target_unit] * levels

    @property
    def names(self) -> list[str]:
        """The columns' names, in order."""
        return [column.name for column in self.columns]

    @property
    def layout(self) -> list[str]:
        """The names of X's columns, used or not. The user's positions count among these."""
        return list(self.all_names) or self.names

    def keeping(self, positions: Collection[int]) -> "Schema":
        """A copy whose inputs are only these. Any other column of X is then never read."""
        columns = tuple(column for k, column in enumerate(self.columns) if k in positions)
        is_whole = len(columns) == len(self.columns)
        return self if is_whole else replace(self, columns=columns, all_names=tuple(self.layout))

    def with_row_columns(self, named: Mapping[str, str]) -> "Schema":
        """A copy that takes these columns of X for row data, such as an exposure, and no inputs."""
        places = {name: self._position(column) for name, column in named.items()}
        if len(set(places.values())) == len(self.given_names):
            raise ValueError(f"X holds only the {' and '.join(named)}, and no input")
        pairs = tuple((name, self.names[k]) for name, k in places.items())
        inputs = set(range(len(self.columns))) - set(places.values())
        return replace(self, row_columns=pairs).keeping(inputs)

    @property
    def given_names(self) -> list[str]:
        """The names of the columns that the user gave as X."""
        return self.names

    @property
    def y_names(self) -> str:
        """What the user's y is called, or its columns."""
        return self.target

    @property
    def outcome(self) -> str:
        """What a likelihood gives the rate or the probability of."""
        return self.y_names

    def names_at(self, positions: Iterable[int]) -> list[str]:
        """The names of the columns at these positions."""
        return [self.columns[position].name for position in positions]

    def has_time(self, positions: Iterable[int]) -> bool:
        """Whether any of the columns at these positions holds dates or durations."""
        return any(self.columns[position].is_time for position in positions)

    def positions(self, on: Columns, *, text: bool = False) -> tuple[int, ...]:
        """Where the columns given by name, position or mask are; for `None`, all but text."""
        if on is None:
            on = [column.name for column in self.columns if not column.is_text]
            if not on:
                raise ValueError("X holds only text, which needs bg.Group and no other kernel")
        found = tuple(map(self._position, self._keys(on)))
        if not found or len(set(found)) < len(found):
            raise ValueError(f"on must name at least one column, and each once, not {on!r}")
        if not text and (words := [self.names[k] for k in found if self.columns[k].is_text]):
            raise TypeError(
                f"column {listing(words)} holds text, which has levels and no distances: use "
                "bg.Group or bg.Levels"
            )
        return found

    def with_levels(self, positions: Collection[int]) -> "Schema":
        """A copy that reads the numbers in these columns as text."""
        columns = (
            replace(column, kind="text") if k in positions and column.kind == "numbers" else column
            for k, column in enumerate(self.columns)
        )
        return replace(self, columns=tuple(columns))

    def with_blanks(self, X: Any, positions: Collection[int]) -> "Schema":
        """A copy in which a blank cell is a level, in any of these columns of text that has one."""
        if not positions:
            return self
        is_blank = self._split(X)[0].frame.isna().any().to_numpy()
        columns = (
            column.with_blank() if k in positions and is_blank[k] else column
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
                    f"kernel, or give mean=bg.Levels({column.name!r}); or leave the column out"
                )

    def _keys(self, on: Any) -> list[Any]:
        """The names or positions in `on`, or those at which it is true if it is a mask."""
        if isinstance(on, Mapping) and all(map(pd.api.types.is_bool, on.values())):
            on = pd.Series(on)
        names = self.layout
        is_one = not pd.api.types.is_list_like(on) or (type(on) is tuple and str(on) in names)
        keys = [on] if is_one else list(on)
        if not any(map(pd.api.types.is_bool, keys)):
            return keys
        if len(keys) != len(names) or not all(map(pd.api.types.is_bool, keys)):
            raise ValueError(
                f"a mask needs True or False for each of the columns {listing(names)}, not {on!r}"
            )
        return list(itertools.compress(names, in_order_of(names, keys if is_one else on, "on")))

    def _position(self, key: object) -> int:
        names = self.layout
        [name] = respelled([str(key)], names)
        if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
            if str(key) in names and names[int(key)] != str(key):
                raise ValueError(
                    f"{key} is the name of one column and the position of another: "
                    f"write {str(key)!r} or {names[int(key)]!r}"
                )
            name = names[int(key)]
        if name in self.names:
            return self.names.index(name)
        for role in (role for role, column in self.row_columns if column == name):
            raise ValueError(
                f"column {name!r} gives the {role}, and so is no input. For both, give its values "
                f"as the {role}, and not its name"
            )
        if name in names:
            raise ValueError(f"the model does not use column {name!r}")
        raise UnknownColumn(f"there is no column {key!r}; the columns are {listing(names)}")

    def read(
        self,
        X: Any,
        y: Any = None,
        row_data: Mapping[str, Any] | None = None,
        *,
        y_required: bool = False,
        complete: bool = False,
        slopes: Any = None,
    ) -> "Data":
        """Check and convert. Incomplete rows are left out with a warning, or refused if `complete`.

        The result has a schema of its own, which also knows any levels that are new.
        """
        if y is None and not (row_data or y_required) and self._is_ready(X):
            labels = pd.RangeIndex(len(X))
            return Data(
                self, X.reshape(len(X), -1).copy(), labels, labels, np.full(len(X), np.nan), {}
            )
        by_column = self._slopes_by_column(slopes)
        titles = {slope_title(name): name for name in by_column}
        by_title = {title: by_column[name] for title, name in titles.items()}
        data = self.read_all(X, y, {**(row_data or {}), **by_title}, y_required)
        others = {name: each for name, each in data.row_data.items() if name not in titles}
        slopes = {name: data.row_data[title] for title, name in titles.items()}
        data = replace(data, row_data=others, slopes=slopes)
        required = [data.y, *data.row_data.values()] if y_required else []
        missing = np.isnan(np.column_stack([data.X, *required])).any(axis=1)
        if missing.all():
            empty = self.names_at(np.flatnonzero(np.isnan(data.X).all(axis=0)).tolist())
            cause = f": column {listing(empty)} is empty" if empty else ""
            raise ValueError(f"every row has a missing value{cause}")
        if not missing.any():
            return data
        rows = listing(data.labels[missing])
        if complete:
            raise ValueError(f"rows {rows} have missing values: leave them out")
        warn(f"left out {missing.sum():,} of {len(missing):,} rows for missing values: {rows}")
        return data.take(~missing)

    def _slopes_by_column(self, given: Any) -> dict[str, Any]:
        """The argument `slopes`, by the columns' own names and in their order."""
        if given is None:
            return {}
        if not isinstance(given, Mapping | pd.DataFrame):
            raise TypeError(
                "slopes must give values by column, as in {'x': [...]}, and not as a "
                f"{type(given).__name__}"
            )
        if any(isinstance(given[key], str) for key in given):
            raise TypeError("slopes takes values, and not the name of a column that holds them")
        keys = list(given)
        pairs = sorted(zip(self.positions(keys, text=True) if keys else (), keys, strict=True))
        return {self.names[k]: given[key] for k, key in pairs}

    def read_all(self, X: Any, y: Any, row_data: Mapping[str, Any], y_required: bool) -> "Data":
        """Read new rows, and keep the incomplete ones among them."""
        table, in_columns = self._split(X)
        row_data = {**in_columns, **row_data}
        frame, tables = table.frame, {"X": table}
        labels, matrix, columns = frame.index, np.empty(frame.shape), []
        for position, column in enumerate(self.columns):
            series = column.in_own_unit(frame.iloc[:, position], table.units[position])
            columns.append(column.with_levels_of(series))
            matrix[:, position] = columns[-1].to_numbers(series)
            refuse_infinite(matrix[:, position], f"column {column.name!r}", labels)
        target, extras = np.full(len(frame), np.nan), {}
        if y is not None:
            tables["y"] = as_table(y, "y")
            target = self.read_target(tables["y"], labels)
            if (called := tables["y"].frame.columns[0]) != self.target and called in self.names:
                warn(f"y is called {called!r}, like an input, but the model's is {self.target!r}")
        for name, values in row_data.items():
            title = "the noise sd" if name == "noise_sd" else name
            tables[title] = as_table(values, title)
            numbers = read_values(
                title, tables[title], labels if is_several(values) else labels[:1]
            )
            convert = self._as_sizes if name == "noise_sd" else _without_unit
            extras[name] = convert(title, np.full(len(labels), numbers), tables[title], labels)
        refuse_misaligned(tables)
        schema = replace(self, columns=tuple(columns))
        return Data(schema, matrix, labels, storable_labels(labels), target, extras)

    def _is_ready(self, X: Any) -> bool:
        """Whether X is a plain array that needs no conversion, which would cost a millisecond."""
        return (
            type(X) is np.ndarray
            and X.dtype == np.float64
            and X.ndim in (1, 2)
            and X.size == len(X) * len(self.columns) > 0
            and all(column.kind == "numbers" for column in self.columns)
            and bool(np.isfinite(X).all())
        )

    def tensor(self, X: Any) -> Tensor:
        """X as a (rows, columns) tensor. Incomplete rows are refused, as a graph needs them all."""
        if not isinstance(X, pt.TensorVariable):
            return pt.as_tensor(self.read(X, complete=True).X)
        if others := [column.name for column in self.columns if column.kind != "numbers"]:
            raise TypeError(
                f"the model reads {listing(others)} as dates or text, which a PyTensor variable "
                "cannot hold: it takes a model of plain numbers, with no levels"
            )
        matrix, width = X[:, None] if X.ndim == 1 else X, len(self.layout)
        if matrix.ndim != 2 or matrix.type.shape[1] not in (None, width):
            raise ValueError(f"X must have the shape (rows, {width}), not {X.type.shape}")
        matrix = pt.specify_shape(matrix, (None, width)).astype("float64")
        places = list(map(self.layout.index, self.names))
        return select_columns(matrix, places) if self.all_names else matrix

    def read_target(self, table: Table, labels: pd.Index) -> Array:
        """y as numbers in the model's unit, with one for each of the rows that `labels` names."""
        return converted("y", read_values("y", table, labels), table.units[0], self.target_unit)

    def _as_sizes(self, name: str, numbers: Array, table: Table, labels: pd.Index) -> Array:
        """The table's numbers as sizes in y's unit, such as error bars."""
        if (numbers < 0).any():
            raise ValueError(f"{name} is negative in rows {listing(labels[numbers < 0])}")
        return converted_size(name, numbers, table.units[0], self.target_unit)

    def _split(self, X: Any) -> tuple[Table, dict[str, Table]]:
        """X's inputs, in the model's order, and any row data that it holds."""
        table = as_table(with_rows_first(X, self.column_dim, self.names), "X")
        if not table.has_names and table.frame.shape[1] == len(self.all_names):
            table = table.select(table.frame.columns.argsort())
            X = table = table._replace(frame=table.frame.set_axis(self.all_names, axis=1))
        given = respelled(map(str, table.frame), self.layout)
        held = {n: table.select([given.index(c)]) for n, c in self.row_columns if c in given}
        return self._matching_columns(X, table), held

    def _matching_columns(self, X: Any, table: Table) -> Table:
        frame = table.frame
        if not self.named and set(frame) == set(range(len(self.columns))):
            return table.select(frame.columns.argsort())  # pandas' own numbering, perhaps reordered
        given = respelled(map(str, frame), self.names)
        absent = [name for name in self.names if name not in given]
        if not absent and (table.has_names or isinstance(X, pd.DataFrame | Mapping | Table)):
            _refuse_repeats(self.names, given)
            return table.select([given.index(name) for name in self.names])
        lone_series = len(self.columns) == 1 and len(getattr(X, "shape", ())) == 1
        if len(self.columns) > 1 and isinstance(X, pd.Series) and set(self.names) <= set(X.index):
            raise ValueError("X is one row as a Series: give it as a frame, as in table.iloc[[0]]")
        if self.named and table.has_names and not lone_series:
            raise ValueError(f"X lacks the columns {listing(absent)}; it has {listing(given)}")
        if self.named and table.has_names:
            warn(f"X is called {given[0]!r}, and is taken for the model's {self.names[0]!r}")
        if frame.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {frame.shape[1]} column(s), but the model has {len(self.columns)}: "
                f"{listing(self.names)}. Give one row per point"
            )
        return table

    def numbered_after(self, old: pd.Index, new: "Data") -> pd.Index:
        """Labels for new rows that have none of their own, which carry on from the `old`."""
        first = int(old.max()) + 1 if old.dtype.kind in "iu" else len(old)
        return pd.Index(np.arange(first, first + len(new.y)))

    def frame(self, X: Array) -> pd.DataFrame:
        """A matrix of floats as a frame of numbers, dates and text: the inverse of `read`."""
        pairs = zip(self.columns, X.T, strict=True)
        return pd.DataFrame(
            {column.name: column.from_numbers(numbers) for column, numbers in pairs}
        )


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
    #: The positions of any inputs that new rows did without. Their values in X mean nothing.
    unused: tuple[int, ...] = ()
    #: The labels of any rows that were left out as copies of these.
    copies: tuple[Any, ...] = ()
    #: By a column's name: f's measured slope along it, or NaN.
    slopes: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        row_data: Mapping[str, Any],
        as_used: Callable[[Schema], Schema],
        schema_of: Callable[[Any, Any], Schema] = Schema.of,
        slopes: Any = None,
    ) -> "Data":
        """A model's training rows. `as_used` adapts X's schema to what the model does with it.

        X may also be rows that have been read already, with their y, as when a model is refitted.
        """
        if isinstance(X, Data):
            data = replace(X, X=X.X.copy(), y=X.y.copy())
        elif y is None:
            raise TypeError("y must hold one number for each row of X, not None")
        else:
            named = {name: each for name, each in row_data.items() if isinstance(each, str)}
            given = {name: each for name, each in row_data.items() if name not in named}
            schema = as_used(schema_of(X, y).with_row_columns(named))
            data = schema.read(X, y, given, y_required=True, slopes=slopes)
        # Made exactly constant here, such a column is constant for all that comes later.
        is_constant = extents(data.X) == 0
        data.X[:, is_constant] = data.X[0, is_constant]
        data.X.flags.writeable = data.y.flags.writeable = False
        return replace(data, labels=data.stored_labels)

    @property
    def arrays(self) -> list[Array]:
        """All the numbers that it holds."""
        return [self.X, self.y, *self.row_data.values(), *self.slopes.values()]

    def take(self, rows: Array | slice) -> "Data":
        """The data at these rows only."""
        row_data = {name: values[rows] for name, values in self.row_data.items()}
        labels = self.labels[rows], self.stored_labels[rows]
        slopes = {name: values[rows] for name, values in self.slopes.items()}
        X, y = self.X[rows], self.y[rows]
        return Data(self.schema, X, *labels, y, row_data, self.unused, slopes=slopes)

    def in_even_months(self) -> "Data":
        """The same rows, with dates counted so that every month is as long as any other."""
        columns, X = list(self.schema.columns), self.X.copy()
        if not (dated := [k for k, column in enumerate(columns) if column.origin]):
            raise ValueError(f"even_months needs dates, and {listing(self.schema.names)} has none")
        for k in dated:
            dates = pd.Series(columns[k].from_numbers(X[:, k]))
            columns[k] = replace(columns[k], has_even_months=True)
            X[:, k] = columns[k].to_numbers(dates)
        X.flags.writeable = False
        return replace(self, schema=replace(self.schema, columns=tuple(columns)), X=X)

    def coordinates(self, taken: Collection[str]) -> dict[str, Any]:
        """The inputs as xarray coordinates over `row`, renamed where xarray needs it."""
        coordinates: dict[str, Any] = {}
        for k, column in enumerate(self.schema.columns):
            name = column.name.replace("/", "_per_")
            while name in taken or name in coordinates or name == "row":
                name += "_input"
            if k not in self.unused:
                coordinates[name] = ("row", column.to_coordinate(self.X[:, k]))
                if column.zone not in (None, "UTC"):  # a trace cannot store a time zone
                    local = column.from_numbers(self.X[:, k]).tz_localize(None)
                    coordinates[f"{name}_local"] = ("row", local.to_numpy())
        return coordinates


def slope_title(column: str) -> str:
    """What messages call the measured slopes along this column."""
    return f"the slope along {column!r}"


def _without_unit(name: str, numbers: Array, table: Table, labels: pd.Index) -> Array:
    """Nothing records the unit of such values, so new rows could silently come in another."""
    if unit := unit_text(table.units[0]):
        raise TypeError(f"{name} has the unit {unit}: give plain numbers, always in the same unit")
    return numbers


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
