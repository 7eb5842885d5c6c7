"""Arrays and frames become checked float matrices, with the names and units to read them back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgp.common import Array, listing, warn
from bayesgp.structure import Structure

type Columns = str | int | Sequence[str | int] | None

_DAY = np.timedelta64(1, "D")
_MICROSECONDS_PER_DAY = 86_400e6
_NUMERIC = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass(frozen=True)
class Column(Structure):
    """One input. Durations count in days, and dates in days since `origin`, the first one."""

    name: str
    kind: str = "numbers"
    origin: str | None = None

    @property
    def is_time(self) -> bool:
        return self.kind != "numbers"

    def to_numbers(self, series: pd.Series) -> Array:
        kind, values = _classify(series, f"column {self.name!r}")
        if kind != self.kind:
            raise TypeError(f"column {self.name!r} holds {kind}, but the model has {self.kind}")
        if self.origin is not None:
            values = values - np.datetime64(self.origin)
        return values / _DAY if self.is_time else values

    def from_numbers(self, numbers: Array) -> pd.Index:
        if not self.is_time:
            return pd.Index(numbers)
        elapsed = np.round(numbers * _MICROSECONDS_PER_DAY).astype("timedelta64[us]")
        if self.origin is None:
            return pd.Index(elapsed)
        dates = pd.DatetimeIndex(np.datetime64(self.origin) + elapsed)
        return dates if self.kind == "dates" else dates.tz_localize("UTC")


class Rows(NamedTuple):
    """Complete rows of inputs: the matrix, their labels, and y where it was given."""

    X: Array
    labels: pd.Index
    y: Array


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
        columns = []
        for position, name in enumerate(names):
            kind, values = _classify(frame.iloc[:, position], f"column {name!r}")
            dated = kind.startswith("dates")
            columns.append(Column(name, kind, str(np.sort(values)[0]) if dated else None))
        target = None if y is None else _as_frame(y, "y")
        title = str(target.columns[0]) if target is not None and _has_names(target) else "y"
        return cls(tuple(columns), named, title)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def positions(self, on: Columns) -> tuple[int, ...]:
        """Where the columns given by name or position are; all of them for `None`."""
        if on is None:
            return tuple(range(len(self.columns)))
        keys = [on] if isinstance(on, str | int | np.integer) else list(on)
        found = tuple(map(self._position, keys))
        if not found or len(set(found)) < len(found):
            raise ValueError(f"on must name at least one column, and each once, not {on!r}")
        return found

    def _position(self, key: object) -> int:
        if isinstance(key, str) and key in self.names:
            return self.names.index(key)
        if isinstance(key, Integral) and -len(self.columns) <= int(key) < len(self.columns):
            return int(key) % len(self.columns)
        raise ValueError(f"there is no column {key!r}; the columns are {listing(self.names)}")

    def read(self, X: Any, y: Any = None, *, y_required: bool = False) -> Rows:
        """Check and convert. Incomplete rows are left out, with one warning."""
        frame = self._matching_columns(X)
        matrix = np.empty(frame.shape)
        for position, column in enumerate(self.columns):
            matrix[:, position] = column.to_numbers(frame.iloc[:, position])
            _refuse_infinite(matrix[:, position], f"column {column.name!r}", frame.index)
        target = np.full(len(frame), np.nan) if y is None else _read_target(X, y, frame.index)

        missing = np.isnan(matrix).any(axis=1) | (y_required & np.isnan(target))
        if missing.all():
            raise ValueError("every row has a missing value")
        if not missing.any():
            return Rows(matrix, frame.index, target)
        warn(
            f"left out {missing.sum():,} of {len(frame):,} rows for missing values: "
            f"{listing(frame.index[missing])}"
        )
        return Rows(matrix[~missing], frame.index[~missing], target[~missing])

    def _matching_columns(self, X: Any) -> pd.DataFrame:
        frame = _as_frame(X, "X")
        given = [str(name) for name in frame]
        absent = [name for name in self.names if name not in given]
        if not absent:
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
            coordinates[name] = ("row", column.from_numbers(numbers).values)  # zoned dates in UTC
        return coordinates


@dataclass(frozen=True, eq=False)
class Data:
    """What a model is fitted to."""

    schema: Schema
    X: Array
    labels: pd.Index
    y: Array

    @classmethod
    def of(cls, X: Any, y: Any) -> "Data":
        if y is None:
            raise TypeError("y must hold one number for each row of X, not None")
        schema = Schema.of(X, y)
        rows = schema.read(X, y, y_required=True)
        rows.X.flags.writeable = rows.y.flags.writeable = False
        return cls(schema, rows.X, storable_labels(rows.labels), rows.y)


def storable_labels(labels: pd.Index) -> pd.Index:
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


def _classify(series: pd.Series, what: str) -> tuple[str, Array]:
    """What kind of values a column holds, and those values as a NumPy array."""
    inferred = pd.api.types.infer_dtype(series, skipna=True)
    if inferred in _NUMERIC:
        return "numbers", series.to_numpy(dtype=float, na_value=np.nan)
    if inferred in ("timedelta", "timedelta64"):
        return "durations", pd.to_timedelta(series).to_numpy()
    if inferred == "period":
        return "dates", series.dt.to_timestamp().to_numpy()
    if inferred in ("date", "datetime", "datetime64"):
        if series.isna().all():
            raise ValueError(f"{what} has no values")
        zoned = getattr(series.dropna().iloc[0], "tzinfo", None) is not None
        dates = pd.to_datetime(series, utc=True).dt.tz_localize(None)
        return "dates with a time zone" if zoned else "dates", dates.to_numpy()
    example = next(iter(series.dropna()), None)
    raise TypeError(
        f"{what} holds {'text' if inferred == 'string' else f'{inferred} values'} such as "
        f"{example!r}. Convert dates with pd.to_datetime and numbers with pd.to_numeric, "
        "or leave the column out"
    )


def _read_target(X: Any, y: Any, labels: pd.Index) -> Array:
    frame = _as_frame(y, "y")
    if frame.shape != (len(labels), 1):
        raise ValueError(
            f"y must have one value for each of the {len(labels):,} rows of X, "
            f"but its shape is {np.shape(y)}"
        )
    indexed = all(isinstance(given, pd.Series | pd.DataFrame) for given in (X, y))
    if indexed and not frame.index.equals(labels) and frame.index.isin(labels).all():
        raise ValueError(
            "X and y have the same index in different orders: align them with y.loc[X.index], "
            "or pair them by position with y.to_numpy()"
        )
    kind, values = _classify(frame.iloc[:, 0], "y")
    if kind != "numbers":
        raise TypeError(f"y must hold numbers, not {kind}")
    _refuse_infinite(values, "y", labels)
    return values.copy()


def _refuse_infinite(values: Array, what: str, labels: pd.Index) -> None:
    if np.isinf(values).any():
        raise ValueError(f"{what} is infinite in rows {listing(labels[np.isinf(values)])}")


def _refuse_repeats(wanted: list[str], given: list[str]) -> None:
    if repeated := sorted({name for name in wanted if given.count(name) > 1}):
        raise ValueError(f"X has several columns called {listing(repeated)}")
