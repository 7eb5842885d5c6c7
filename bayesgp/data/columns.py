"""One input column: what it holds, and its values as floats and back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array
from bayesgp.base.storable import Storable

CONVERT_TEXT = "Convert dates with pd.to_datetime and numbers with pd.to_numeric"

_DAY = np.timedelta64(1, "D")
_MICROSECONDS_PER_DAY = 86_400e6
_NUMERIC = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_TEXT = {"string", "categorical", "mixed", "mixed-integer"}


@dataclass(frozen=True)
class Column(Storable):
    """Durations count in days, dates in days since `origin`, and text by its place in `levels`."""

    name: str
    kind: str = "numbers"
    origin: str | None = None
    levels: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, series: pd.Series) -> "Column":
        """The column that holds the values in `series`."""
        kind, values = classify(series, f"column {name!r}")
        origin = str(np.sort(values)[0]) if kind.startswith("dates") else None
        return cls(name, kind, origin).with_levels_of(series)

    @property
    def is_text(self) -> bool:
        """Whether it holds levels, and not measurements."""
        return self.kind == "text"

    @property
    def is_time(self) -> bool:
        """Whether it holds dates or durations, and so counts in days."""
        return self.kind not in ("numbers", "text")

    def with_levels_of(self, series: pd.Series) -> "Column":
        """A copy that also knows the levels in `series`. Those known already keep their places."""
        if not self.is_text:
            return self
        _, found = _factorize(series)
        return replace(self, levels=tuple(dict.fromkeys([*self.levels, *found])))

    def to_numbers(self, series: pd.Series) -> Array:
        """The values as floats, with NaN where one is missing."""
        if self.is_text:
            codes, found = _factorize(series)
            places = pd.Index(self.levels).get_indexer(found)
            return np.append(places, np.nan)[codes]  # a missing value has the code -1
        kind, values = classify(series, f"column {self.name!r}")
        if kind != self.kind:
            remedy = f". {CONVERT_TEXT}" * (kind == "text")
            if kind == "dates" and self.origin:
                remedy = ". Use tz_localize; the dates in our own results are in UTC"
            raise TypeError(
                f"column {self.name!r} holds {kind}, but the model has {self.kind}{remedy}"
            )
        if self.origin is not None:
            # In two parts, because nanoseconds overflow after 292 years.
            (whole, rest), (origin, late) = map(_split, (values, np.datetime64(self.origin)))
            return (whole - origin) / _DAY + (rest - late) / _DAY
        return values / _DAY if self.is_time else values

    def from_numbers(self, numbers: Array) -> pd.Index:
        """The inverse of `to_numbers`."""
        if self.is_text:
            return pd.Index(self.levels)[numbers.astype(int)]
        if not self.is_time:
            return pd.Index(numbers)
        elapsed = np.round(numbers * _MICROSECONDS_PER_DAY).astype("timedelta64[us]")
        if self.origin is None:
            return pd.Index(elapsed)
        dates = pd.DatetimeIndex(np.datetime64(self.origin, "us") + elapsed)
        return dates if self.kind == "dates" else dates.tz_localize("UTC")

    def to_coordinate(self, numbers: Array) -> Array:
        """`from_numbers` for xarray and matplotlib, which get dates with a time zone as UTC."""
        plain = replace(self, kind="dates") if self.origin else self
        return plain.from_numbers(numbers).to_numpy()

    def show(self, number: float) -> str:
        """One value as text, for a message or a label."""
        return _level(self.from_numbers(np.array([number]))[0]).removesuffix(" 00:00:00")


def classify(series: pd.Series, what: str) -> tuple[str, Array]:
    """What kind of values a column holds, and those values as a NumPy array."""
    inferred = pd.api.types.infer_dtype(series, skipna=True)
    if inferred in _NUMERIC:
        return "numbers", series.to_numpy(dtype=float, na_value=np.nan)
    if inferred in _TEXT:
        return "text", series.to_numpy()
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
    raise TypeError(
        f"{what} holds {inferred} values such as {next(iter(series.dropna()), None)!r}, "
        "which are not numbers, dates or text"
    )


def _split(dates: Any) -> tuple[Array, Array]:
    """Whole seconds, and what is left."""
    whole = dates.astype("datetime64[s]")
    return whole, dates - whole


def _factorize(series: pd.Series) -> tuple[Array, list[str]]:
    codes, found = pd.factorize(series, sort=True)
    # NumPy's scalars, unlike pandas' copies of them, print a float32 0.1 as 0.1.
    is_float32 = (values := np.asarray(found)).dtype == np.float32
    return codes, [_level(value) for value in (values if is_float32 else found)]


def _level(value: object) -> str:
    # One missing value turns a column of whole numbers into floats; 1.0 is still the level 1.
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return f"{value:.0f}" if whole else str(value)
