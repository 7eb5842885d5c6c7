"""Which columns tell the series of a table apart, where its times repeat."""

from itertools import combinations

import numpy as np

from bayesgp.base.arrays import Array, combinations_in
from bayesgp.data.schema import Data
from bayesgp.data.series import Series

#: Series that are shorter than this have too little to say alone, and share one model.
_LEAST_TYPICAL_ROWS = 12
_MOST_LABELS, _MOST_CANDIDATES = 3, 12
#: A few rows that were entered twice do not hide the series.
_MOST_REPEATED_SHARE = 0.05


def repeated_share(data: Data, time: int, labels: list[int]) -> float:
    """The share of the rows whose time and labels an earlier row has too."""
    return 1 - (combinations_in(data.X, [time, *labels]).max() + 1) / len(data.y)


def text_columns(data: Data) -> list[int]:
    """The positions of the inputs that hold text."""
    return [k for k, column in enumerate(data.schema.columns) if column.is_text]


def label_columns(data: Data) -> list[int] | None:
    """The fewest columns that make the rows into series; None unless just one way does.

    Text can label series, and beside dates so can whole numbers. One series needs no label.
    """
    text = text_columns(data)
    if (series := Series.find(data, text)) is None or not series.calendar:
        return None
    is_whole = (data.X % 1 == 0).all(axis=0) & series.time.is_time
    codes = [k for k in np.flatnonzero(is_whole).tolist() if k not in (series.column, *text)]
    for size in range(_MOST_LABELS + 1):
        readings: dict[bytes, list[int]] = {}
        for labels in map(list, combinations([*text, *codes][:_MOST_CANDIDATES], size)):
            if repeated_share(data, series.column, labels) > _MOST_REPEATED_SHARE:
                continue
            streams = combinations_in(data.X, labels)
            if not labels or np.median(np.bincount(streams)) >= _LEAST_TYPICAL_ROWS:
                readings.setdefault(_first_of_each(streams).tobytes(), labels)
        if readings:
            return next(iter(readings.values())) if len(readings) == 1 else None
    return None


def _first_of_each(streams: Array) -> Array:
    """For each row, its series' first. A name and a code for the same series agree in this."""
    return np.unique(streams, return_index=True)[1][streams]
