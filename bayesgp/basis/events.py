"""Effects of events, which are often too rare to be learned each by itself."""

from abc import abstractmethod
from collections import defaultdict
from typing import Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy.linalg import block_diag

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.base.storable import replaced
from bayesgp.basis.base import Basis
from bayesgp.data.calendar import Calendar, from_local
from bayesgp.data.columns import Column
from bayesgp.data.factor import Factor, only_column
from bayesgp.data.schema import Columns, Data, Schema

_MOST_EVENTS = 200
#: The prior sd of an event's departure from the others, where that of what they share is 1.
_OWN_SHARE = 1 / 3
#: A model knows the holidays of its data's years, and of so many before and after.
_YEARS_BEFORE, _YEARS_AFTER = 1, 25
#: By how many days each effect follows its holiday. A week's date may be either end of it, so
#: weekly rows also get the weeks on each side.
_DAYS_AROUND = {0: "{}", -1: "day before {}", 1: "day after {}"}
_WEEKS_AROUND = {-7: "week before {}", 7: "week after {}"}
_LEAST_MONTH = 28


class Pooled(Basis):
    """Counts of events, whose effects are a shared one plus a smaller one for each."""

    @property
    def scaled_features(self) -> int:
        return sum(self.pool_sizes)

    @property
    @abstractmethod
    def pool_sizes(self) -> tuple[int, ...]:
        """How many events in turn share an effect."""

    @abstractmethod
    def occurrences(self, x: Tensor) -> Tensor:
        """How often each event falls in each row, as (rows, events)."""

    def features(self, x: Tensor) -> Tensor:
        return self.occurrences(x) @ self._root

    def to_raw_weights(self, schema: Schema) -> Array:
        return self._root

    @property
    def _root(self) -> Array:
        pools = (1 + _OWN_SHARE**2 * np.eye(size) for size in self.pool_sizes)
        return block_diag(*map(np.linalg.cholesky, pools))


class Events(Pooled):
    """An effect for each event that a column names, against the column's commonest value.

    The effects share a part, so a rare event borrows from the others. A blank cell is no event.
    A forecast takes the column's future from `X`.

    Parameters
    ----------
    on : column name or position
        Text, a categorical, or numbers that stand for events.

    Examples
    --------
    >>> table = {"t": x, "offer": [None, None, None, "coupon", None] * 4}
    >>> idata = bg.fit(bg.GP(table, y, mean=bg.Events("offer")), "map", progressbar=False)
    >>> idata.posterior.mean_feature.values.tolist()
    ['intercept', 'offer[coupon]']
    """

    stored_fields = ("on", "factor", "usual")
    compares_levels = True
    factor: Factor
    #: The position among the levels of the one that is no event.
    usual: int

    def __init__(self, on: Columns) -> None:
        super().__init__(on=on)

    @property
    def pool_sizes(self) -> tuple[int, ...]:
        return (len(self.factor) - 1,)

    def occurrences(self, x: Tensor) -> Tensor:
        return self.factor.indicators(x) @ np.delete(np.eye(len(self.factor)), self.usual, axis=1)

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        return (only_column("Events", self.on, schema),)

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        factor = Factor.of("Events", self.on, schema, X, _MOST_EVENTS)
        if len(factor) < 2:
            raise ValueError(f"column {schema.names[factor.column]!r} names no event: leave it out")
        usual = 0 if X is None else int(np.bincount(factor.codes(X)).argmax())
        return replaced(self, on=(factor.column,), factor=factor, usual=usual)

    def feature_labels(self, schema: Schema) -> list[str]:
        name, levels = schema.names[self.factor.column], self.factor.labels(schema)
        return [f"{name}[{level}]" for k, level in enumerate(levels) if k != self.usual]


class Holidays(Pooled):
    """An effect for each public holiday of a place, and for the day before and the day after it.

    The holidays share a part of their effect, and so do the days before and the days after. A
    weekly row stands for the seven days from its date. Monthly and quarterly rows get only the
    holidays that move among them, such as Easter. A trace keeps the dates for 25 years ahead.

    Parameters
    ----------
    place : str
        A code of the package holidays, such as "US", "DE" or "AU-VIC".
    on : column name or position, optional
        The dates; by default the only column of them.

    Examples
    --------
    >>> days = np.arange("2024-12-15", "2025-01-04", dtype="datetime64[D]")
    >>> model = bg.GP(days, y, mean=bg.Holidays("GB-ENG"))
    """

    stored_fields = ("on", "place", "names", "sizes", "spans", "known")
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    #: A row for each occurrence: the times that it affects, from and until, and its event's place.
    spans: Array
    #: The times between which it knows every holiday.
    known: tuple[float, float]

    def __init__(self, place: str, *, on: Columns = None) -> None:
        holidays_of(place, range(0))
        self.place = place
        super().__init__(on=on)

    def __repr__(self) -> str:
        return f"Holidays({self.place!r}" + (")" if self.on is None else f", on={self.on!r})")

    @property
    def pool_sizes(self) -> tuple[int, ...]:
        return self.sizes

    def occurrences(self, x: Tensor) -> Tensor:
        starts, ends, events = self.spans.T
        is_within = (pt.ge(x, starts) & pt.lt(x, ends)).astype("float64")
        return is_within @ np.eye(len(self.names))[events.astype(int)]

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        dated = [k for k in schema.positions(self.on) if schema.columns[k].origin]
        if len(dated) != 1:
            raise ValueError(
                f"holidays need one column of dates, and {listing(schema.names)} has {len(dated)}"
            )
        return tuple(dated)

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        if X is None:
            raise ValueError("Holidays takes its years from a model's data: use it in one")
        [k] = self.column_positions(schema)
        column, calendar = schema.columns[k], Calendar.of(schema.columns[k], X[:, k])
        first, last = column.from_numbers(np.array([X[:, k].min(), X[:, k].max()])).year
        years = range(first - _YEARS_BEFORE, last + _YEARS_AFTER + 1)
        pools = _pools(holidays_of(self.place, years), calendar.step if calendar else 1.0)
        events = {name: spans for pool in pools for name, spans in pool.items()}
        if not events:
            raise ValueError(
                f"no holiday of {self.place!r} moves from one step of {column.name!r} to another, "
                "so the yearly cycle holds them all: leave holidays out"
            )
        spans = [
            np.column_stack([*(_times(column, days) for days in own), np.full(len(own[0]), n)])
            for n, own in enumerate(events.values())
        ]
        limits = pd.to_datetime([f"{years.start}-01-01", f"{years.stop}-01-01"])
        return replaced(
            self,
            on=(k,),
            names=tuple(events),
            sizes=tuple(len(pool) for pool in pools if pool),
            spans=np.vstack(spans),
            known=tuple(from_local(column, limits).tolist()),
        )

    def feature_labels(self, schema: Schema) -> list[str]:
        return list(self.names)

    def refuse_outside(self, rows: Data) -> None:
        [k], (first, last) = self.on, self.known
        if (is_unknown := (rows.X[:, k] < first) | (rows.X[:, k] >= last)).any():
            show = rows.schema.columns[k].show
            raise ValueError(
                f"the model knows the holidays from {show(first)} until {show(last)}, which leaves "
                f"out rows {listing(rows.labels[is_unknown])}"
            )


def holidays_of(place: str, years: range) -> dict[str, pd.DatetimeIndex]:
    """The dates of each of a place's holidays, by its English name."""
    import holidays

    if not isinstance(place, str):
        raise TypeError(f'holidays takes a code such as "US" or "AU-VIC", not {place!r}')
    country, _, region = place.partition("-")
    try:
        known = holidays.country_holidays(country.upper(), region or None, years, language="en_US")
    except NotImplementedError:
        regions = holidays.list_supported_countries().get(country.upper())
        choices = f"its regions are {listing(regions, 60)}" if regions else 'try "US" or "AU-VIC"'
        raise ValueError(f"the package holidays has no place {place!r}: {choices}") from None
    dates = defaultdict(list)
    for day in sorted(known):
        for name in known.get_list(day):
            dates[name].append(day)
    return {name: pd.DatetimeIndex(days) for name, days in dates.items()}


type Spans = tuple[pd.DatetimeIndex, pd.DatetimeIndex]


def _pools(holidays: dict[str, pd.DatetimeIndex], step: float) -> list[dict[str, Spans]]:
    """For each event: from and until when a row of so many days holds each of its occurrences."""
    if step >= _LEAST_MONTH:
        unit = "M" if step < 2 * _LEAST_MONTH else "Q" if step < 4 * _LEAST_MONTH else "Y"
        periods = {name: days.to_period(unit) for name, days in holidays.items()}
        moving = {name: own for name, own in periods.items() if own.month.nunique() > 1}
        return [{name: (own.start_time, (own + 1).start_time) for name, own in moving.items()}]
    length, day = max(round(step), 1), pd.Timedelta(days=1)
    return [
        {
            label.format(name): (days + (lag + 1 - length) * day, days + (lag + 1) * day)
            for name, days in holidays.items()
        }
        for lag, label in (_DAYS_AROUND | (_WEEKS_AROUND if length > 1 else {})).items()
    ]


def _times(column: Column, midnights: pd.DatetimeIndex) -> Array:
    """The starts of these local days, a little early so that rounding cannot put a row before."""
    return from_local(column, midnights) - 1e-7
