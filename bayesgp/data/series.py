"""Rows seen as a series: which input is the time, and which rows follow on from which."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from bayesgp.base.arrays import Array, combinations_in
from bayesgp.base.errors import listing
from bayesgp.data.calendar import Calendar
from bayesgp.data.columns import Column
from bayesgp.data.schema import Data


@dataclass(frozen=True, eq=False)
class Series:
    """One series, or one for each level of some columns, along a shared time."""

    data: Data
    #: The position of the time among the inputs, and its calendar, unless the times are uneven.
    column: int
    calendar: Calendar | None
    #: The positions of the inputs that tell several series apart.
    levels: list[int]
    #: For each row, the number of the series that it belongs to.
    streams: Array

    @classmethod
    def find(cls, data: Data, level_columns: Collection[int]) -> "Series | None":
        """The time is the one input of dates, the one measured input, or the one in even steps."""
        columns, X = data.schema.columns, data.X
        measured = [k for k in range(len(columns)) if k not in level_columns]
        streams = combinations_in(X, sorted(level_columns))
        times = [k for k in measured if columns[k].is_time] or measured
        if len(times) > 1:
            times = [k for k in times if _is_a_clock(data, k, streams)]
        if len(times) != 1:
            return None
        [k] = times
        return cls(data, k, Calendar.of(columns[k], X[:, k]), sorted(level_columns), streams)

    @classmethod
    def of(cls, data: Data, level_columns: Collection[int], purpose: str) -> "Series":
        """The series in these data, or an error that says what `purpose` lacks."""
        if (series := cls.find(data, level_columns)) is None:
            raise ValueError(
                f"{purpose} needs to know which of {listing(data.schema.names)} is the time: "
                "make it the only input of dates, or the only one in even steps"
            )
        return series

    @property
    def time(self) -> Column:
        """The input that it runs along."""
        return self.data.schema.columns[self.column]

    @property
    def is_in_time(self) -> bool:
        """Whether it holds dates or even steps. Other numbers may as well be doses or depths."""
        return self.calendar is not None or self.time.is_time

    @property
    def times(self) -> Array:
        """Each row's time, in the column's units."""
        return self.data.X[:, self.column]

    @property
    def steps(self) -> Array:
        """How many steps each row comes after the first. Uneven times count one step each."""
        if self.calendar is None:
            return np.unique(self.times, return_inverse=True)[1]
        return self.calendar.step_numbers

    @property
    def season(self) -> int:
        """The steps in the calendar's shortest cycle, or 1 if it has none."""
        return self.calendar.season if self.calendar else 1

    @property
    def has_repeats(self) -> bool:
        """Whether any one series has two rows at a time."""
        return _has_repeats(self.streams, self.times)


def _has_repeats(streams: Array, times: Array) -> bool:
    return len(np.unique(np.column_stack([streams, times]), axis=0)) < len(times)


def _is_a_clock(data: Data, k: int, streams: Array) -> bool:
    column, values = data.schema.columns[k], data.X[:, k]
    return not _has_repeats(streams, values) and Calendar.of(column, values) is not None
