"""One input column: what it holds, and its values as floats and back."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from bayesgp.base.arguments import is_number
from bayesgp.base.arrays import Array
from bayesgp.base.storable import Storable
from bayesgp.data.units import DAY, AnyUnit, converted, on_time_scale, unit_text

CONVERT_TEXT = "Convert dates with pd.to_datetime and numbers with pd.to_numeric"
#: In a column that has this level, a missing value is no gap, and means that nothing happened.
BLANK = "(blank)"

#: So few distinct texts are taken for levels, whatever they look like.
_FEW_LEVELS = 4
#: As in 01/06/2020 or "Mon 1 6 2020", which pandas would read as the sixth of January.
_DAY_AND_MONTH_FIRST = r"(?i)\s*((mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?\d\d?[./ -]+\d\d?[./ -]"
_DAY = np.timedelta64(1, "D")
_MICROSECONDS_PER_DAY = 86_400e6
#: A twelfth of 365.25 days. Floats hold its multiples exactly, so equal lags stay equal.
_EVEN_MONTH, _SHORTEST_MONTH = 30.4375, 28
_NUMERIC = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_TEXT = {"string", "categorical", "mixed", "mixed-integer"}


@dataclass(frozen=True)
class Column(Storable):
    """Durations count in days, dates in days since `origin`, and text by its place in `levels`."""

    name: str
    kind: str = "numbers"
    origin: str | None = None
    levels: tuple[str, ...] = ()
    #: The unit that the training values came in, and the name of their time zone.
    unit: str | None = None
    zone: str | None = None
    #: Whether its days are stretched, so that each month from the origin on lasts as long.
    has_even_months: bool = False

    @classmethod
    def of(cls, name: str, series: pd.Series, unit: AnyUnit = None) -> "Column":
        """The column that holds the values in `series`."""
        kind, values = classify(series, f"column {name!r}")
        origin = str(np.sort(values)[0]) if kind.startswith("dates") else None
        zone = _zone(series) if kind == "dates with a time zone" else None
        return cls(name, kind, origin, (), unit_text(unit), zone).with_levels_of(series)

    @property
    def is_text(self) -> bool:
        """Whether it holds levels, and not measurements."""
        return self.kind == "text"

    @property
    def is_time(self) -> bool:
        """Whether it holds dates or durations, and so counts in days."""
        return self.kind not in ("numbers", "text")

    @property
    def counts_in(self) -> str | None:
        """The unit of its numbers, if that is known."""
        return DAY if self.is_time else self.unit

    def in_own_unit(self, series: pd.Series, unit: AnyUnit) -> pd.Series:
        """Values that are in `unit`, in the unit of the training values."""
        if unit is None or (self.is_time and series.dtype.kind in "iuf"):
            return series  # `to_numbers` refuses numbers for a time
        if self.origin and series.dtype.kind == "M":
            return pd.Series(on_time_scale(series.to_numpy(), unit, self.unit))
        return pd.Series(converted(f"column {self.name!r}", series, unit, self.unit))

    def with_levels_of(self, series: pd.Series) -> "Column":
        """A copy that also knows the levels in `series`. Those known already keep their places."""
        if not self.is_text:
            return self
        _, found = self._factorize(series)
        return replace(self, levels=tuple(dict.fromkeys([*self.levels, *found])))

    def with_blank(self) -> "Column":
        """A copy of a column of text that reads a missing value as the level `BLANK`."""
        return replace(self, levels=tuple(dict.fromkeys([*self.levels, BLANK])))

    def to_numbers(self, series: pd.Series) -> Array:
        """The values as floats, with NaN where one is missing."""
        if self.is_text:
            codes, found = self._factorize(series)
            places = pd.Index(self.levels).get_indexer(found)
            blank = self.levels.index(BLANK) if BLANK in self.levels else np.nan
            return np.append(places, float(blank))[codes]  # a missing value has the code -1
        kind, values = classify(series, f"column {self.name!r}")
        if kind != self.kind:
            remedy = f". {CONVERT_TEXT}" if kind == "text" else ""
            if kind == "dates" and self.origin:
                remedy = ". Use tz_localize; the dates in our own results are in UTC"
            raise TypeError(
                f"column {self.name!r} holds {kind}, but the model has {self.kind}{remedy}"
            )
        if self.origin is not None:
            # In two parts, because nanoseconds overflow after 292 years.
            (whole, rest), (origin, late) = map(_split, (values, np.datetime64(self.origin)))
            days = (whole - origin) / _DAY + (rest - late) / _DAY
            return np.interp(days, *self._months(days)) if self.has_even_months else days
        return values / _DAY if self.is_time else values

    def as_spelled(self, series: pd.Series) -> pd.Index:
        """Each row's label as this column spells it, so that two spellings make one series."""
        column = self.with_levels_of(series)
        if np.isnan(numbers := column.to_numbers(series)).any():
            raise ValueError(f"X has rows with no {self.name!r}, which says whose rows they are")
        return column.from_numbers(numbers)

    def number_of(self, name: str, value: Any) -> float:
        """The argument `name` as one of its numbers. A date may be text, and may lack the zone."""
        if self.is_time == is_number(value):
            raise TypeError(f"column {self.name!r} holds {self.kind}, and {name} is {value!r}")
        if self.origin:
            value = timestamp_of(name, value)
            if self.kind != "dates" and value.tz is None:
                value = value.tz_localize(self.zone or "UTC")
        elif self.is_time and isinstance(value, str | timedelta):
            value = pd.Timedelta(value)
        [number] = self.to_numbers(pd.Series([value]))
        if not np.isfinite(number):
            raise ValueError(f"{name} must be a time, not {value!r}")
        return float(number)

    def from_numbers(self, numbers: Array) -> pd.Index:
        """The inverse of `to_numbers`."""
        if self.is_text:
            return pd.Index(self.levels)[numbers.astype(int)]
        if not self.is_time:
            return pd.Index(numbers)
        if self.has_even_months:
            numbers = np.interp(numbers, *self._months(numbers)[::-1])
        elapsed = np.round(numbers * _MICROSECONDS_PER_DAY).astype("timedelta64[us]")
        if self.origin is None:
            return pd.Index(elapsed)
        dates = pd.DatetimeIndex(np.datetime64(self.origin, "us") + elapsed)
        return (
            dates
            if self.kind == "dates"
            else dates.tz_localize("UTC").tz_convert(self.zone or "UTC")
        )

    def to_coordinate(self, numbers: Array) -> Array:
        """`from_numbers` for xarray and matplotlib, which get dates with a time zone as UTC."""
        plain = replace(self, kind="dates") if self.origin else self
        return plain.from_numbers(numbers).to_numpy()

    def show(self, number: float) -> str:
        """One value as text, for a message or a label."""
        return _level(self.from_numbers(np.array([number]))[0]).removesuffix(" 00:00:00")

    def _months(self, days: Array) -> tuple[Array, Array]:
        """Whole months from the origin, past all these `days`: in true days, and in even ones."""
        reach = int(np.abs(days[np.isfinite(days)]).max(initial=0) / _SHORTEST_MONTH) + 1
        # A month's last day is counted from the next month's first, which it keeps in step with.
        first = (np.datetime64(self.origin, "s") + _DAY).astype("datetime64[M]")
        counts = np.arange(-reach, reach + 1)
        starts = (first + counts.astype("timedelta64[M]")).astype("datetime64[D]")
        return (starts - first) / _DAY, counts * _EVEN_MONTH

    def _factorize(self, series: pd.Series) -> tuple[Array, list[str]]:
        """The distinct values as levels, each spelled as it is known, and each row's code."""
        try:
            codes, found = pd.factorize(_plain(series), sort=True)
        except TypeError as error:
            raise TypeError(
                f"column {self.name!r} must hold one number, date or text in each row: {error}"
            ) from None
        # NumPy's scalars, unlike pandas' copies of them, print a float32 0.1 as 0.1.
        is_float32 = (values := np.asarray(found)).dtype == np.float32
        known = set(self.levels)
        levels = [
            _level(value if _level(value) in known else _without_rounding(value))
            for value in (values if is_float32 else found)
        ]
        return codes, respelled(levels, self.levels)


def timestamp_of(name: str, value: Any) -> pd.Timestamp:
    """The argument `name` as a date. Text must leave no doubt about its day and its month."""
    if isinstance(value, pd.Period):
        return value.to_timestamp()
    if isinstance(value, str) and re.match(_DAY_AND_MONTH_FIRST, value):
        raise ValueError(
            f"{name} is {value!r}, which may have its day or its month first: write it like "
            "1898-06-30"
        )
    try:
        return pd.Timestamp(value)
    except ValueError:
        raise ValueError(f"{name} is {value!r}, which is no date such as 1898-06-30") from None


def refuse_unread_text(column: Column, rows: int) -> None:
    """For text that gets levels unasked, which would hide that dates or numbers were not read."""
    if len(column.levels) <= _FEW_LEVELS:
        return
    with warnings.catch_warnings(action="ignore"):  # the order of day and month does not matter
        formats = (guess_datetime_format(level) or "" for level in column.levels)
        are_dates = all(re.search("%[mbB]", each) and re.search("%[yY]", each) for each in formats)
    if are_dates or len(column.levels) == rows:
        what = "dates as text" if are_dates else "another text in every row"
        raise TypeError(
            f"column {column.name!r} holds {what}, such as {column.levels[0]!r}. {CONVERT_TEXT}; "
            "or leave the column out"
        )


def respelled(texts: Iterable[str], known: Iterable[str]) -> list[str]:
    """Each text as `known` spells it, or else as it is first spelled here.

    Unicode can write ü as one character or as two, and the two look the same.
    """
    exact = {text: text for text in known}
    alike = {unicodedata.normalize("NFC", text): text for text in reversed(exact)}
    return [
        exact.get(text) or alike.setdefault(unicodedata.normalize("NFC", text), text)
        for text in texts
    ]


def classify(series: pd.Series, what: str) -> tuple[str, Array]:
    """What kind of values a column holds, and those values as a NumPy array."""
    series = _plain(series)
    inferred = pd.api.types.infer_dtype(series, skipna=True)
    if inferred in _NUMERIC:
        return "numbers", series.to_numpy(dtype=float, na_value=np.nan)
    if inferred in _TEXT:
        return "text", series.to_numpy()
    if inferred in ("timedelta", "timedelta64"):
        return "durations", pd.to_timedelta(series).to_numpy()
    if inferred == "period":
        return "dates", pd.PeriodIndex(series).to_timestamp().to_numpy()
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


def _plain(series: pd.Series) -> pd.Series:
    """The column's values, in a type that pandas can sort and infer the kind of."""
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
        return series.astype(pd.ArrowDtype(dtype.pyarrow_dtype.value_type)).astype("category")
    return series


def _zone(dates: pd.Series) -> str | None:
    """The name of the dates' time zone, whichever package it is from; None if it has none."""
    try:
        return pa.scalar(dates.dropna().iloc[0]).type.tz
    except pa.ArrowException:
        return None


def _without_rounding(value: object) -> object:
    """0.1 + 0.2 as 0.3. Any decimal of 15 digits survives the trip to a float and back."""
    is_fraction = isinstance(value, float) and not value.is_integer()
    return float(f"{value:.15g}") if is_fraction else value


def _level(value: object) -> str:
    # One missing value turns a column of whole numbers into floats; 1.0 is still the level 1.
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return f"{value:.0f}" if whole else str(value)
