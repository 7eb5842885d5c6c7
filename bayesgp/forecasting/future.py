"""The rows that a forecast is made at: its times, beside each series' other inputs."""

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing, warn
from bayesgp.data.series import Series

#: A number that was rounded still matches its step, if it is within this share of one.
_ROUNDING = 0.1
_MOST_ROWS = 2_000_000
#: A future input is in doubt if it lies beyond its past by this share of its range.
_BEYOND = 0.25
_SECOND = 1 / 86_400


def future_rows(series: Series, times: Array, others: pd.DataFrame | None) -> pd.DataFrame:
    """The inputs and any row data, and then whatever other columns `others` has."""
    schema, time = series.data.schema, series.time
    rows = pd.DataFrame(index=range(len(times))) if others is None else others
    steps = _steps_of(series, times, rows)
    rows = rows[steps >= 0].assign(**{time.name: time.from_numbers(times[steps[steps >= 0]]).array})
    if absent := [k for k in series.levels if schema.names[k] not in rows]:
        every = schema.frame(series.data.X)[schema.names_at(absent)].drop_duplicates()
        if (count := len(every) * len(rows)) > _MOST_ROWS:
            raise ValueError(
                f"this horizon, for {len(every):,} series, makes {count:,} rows, and a forecast "
                f"takes at most {_MOST_ROWS:,}"
            )
        rows = every.merge(rows, how="cross")
    if lacking := [name for name in schema.names if name not in rows]:
        raise ValueError(f"a forecast needs the future of {listing(lacking)}: give it as X")
    _warn_of_new_values(series, rows)
    return rows[list(dict.fromkeys([*schema.names, *rows]))].reset_index(drop=True)


def _warn_of_new_values(series: Series, rows: pd.DataFrame) -> None:
    for column, known in zip(series.data.schema.columns, series.data.X.T, strict=True):
        if column.kind != "numbers" or column is series.time or column.unit:
            continue
        values, low, high = column.to_numbers(rows[column.name]), known.min(), known.max()
        beyond = np.nan_to_num(np.abs(values - values.clip(low, high)))
        if beyond.max(initial=0) > _BEYOND * (high - low):
            warn(
                f"the future of {column.name!r} reaches {values[beyond.argmax()]:g}, and the data "
                f"run only from {low:g} to {high:g}: its effect there is a guess"
            )


def steps_in(series: Series, others: pd.DataFrame) -> int:
    """How many steps these future inputs reach: the most rows that any one series has."""
    return max(map(len, _streams(series, others).values()), default=0)


def _steps_of(series: Series, times: Array, rows: pd.DataFrame) -> Array:
    """Each row's position in `times`, or −1: by its time if it has one, and otherwise in turn."""
    time, steps = series.time, np.full(len(rows), -1)
    if is_dated := time.name in rows:
        step = times[0] - series.times.max()
        tolerance = min(_ROUNDING * step, _SECOND if time.is_time else np.inf)
        given = time.to_numbers(rows[time.name])
        nearest = np.searchsorted(times, given - tolerance).clip(max=len(times) - 1)
        steps = np.where(np.abs(times[nearest] - given) <= tolerance, nearest, -1)
    for whose, own in _streams(series, rows).items():
        if not is_dated:
            if len(own) != len(times):
                raise ValueError(
                    f"X has {len(own):,} rows{whose}, but the forecast has {len(times):,} steps"
                )
            steps[own] = range(len(times))
        counts = np.bincount(steps[own] + 1, minlength=len(times) + 1)[1:]
        if (wrong := np.flatnonzero(counts != 1)).size:
            raise ValueError(
                f"X has {counts[wrong[0]]} rows{whose} where {time.name!r} is "
                f"{time.show(times[wrong[0]])}, and needs one for each of the next steps"
            )
    return steps


def _streams(series: Series, rows: pd.DataFrame) -> dict[str, Array]:
    """The positions of each series' rows, by the words that name it in a message."""
    columns = [series.data.schema.columns[k] for k in series.levels]
    labels = {c.name: c.as_spelled(rows[c.name]) for c in columns if c.name in rows}
    if not labels or rows.empty:
        return {"": np.arange(len(rows))}
    groups = pd.DataFrame(labels).groupby(list(labels))
    return {f" for {listing(key)}": own.index.to_numpy() for key, own in groups}
