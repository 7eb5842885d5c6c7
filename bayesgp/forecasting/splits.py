"""Cuts a series at several origins, into a past to learn from and a future to forecast."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array
from bayesgp.data.series import Series
from bayesgp.likelihoods.predictive import Normal

#: No origin has fewer times before it than this.
_LEAST_PAST = 8


class TooShort(ValueError):
    """The series leaves too little to learn from, once the horizon is held out."""


@dataclass(frozen=True, eq=False)
class Split:
    """The positions of the rows up to one origin, and of those in the horizon after it."""

    series: Series
    past: Array
    future: Array

    @property
    def origin(self) -> str:
        """The last time of the past, as text."""
        return self.series.time.show(self.series.times[self.past].max())

    @cached_property
    def lag(self) -> int:
        """How many steps back the naive forecast looks: a season, if the past holds over one."""
        season = self.series.season
        return season if self._changes(season).size else 1

    @cached_property
    def scale(self) -> float:
        """The naive forecast's mean absolute error within the past, which MASE divides by."""
        changes = np.abs(self._changes(self.lag))
        return float(changes.mean()) if changes.any() else np.nan

    @cached_property
    def naive(self) -> Normal:
        """The last value at the same point of the season, with a random walk's uncertainty.

        If that point was never seen, the last value of the row's series serves, or else of any.
        """
        known = self._levels.reset_index().sort_values("step")
        wanted = self._keys(self.future)
        known["phase"], wanted["phase"] = known["step"] % self.lag, wanted["step"] % self.lag
        found = pd.DataFrame(np.nan, wanted.index, ["y", "step"])
        for keys in (["stream", "phase"], ["stream"]):
            last = known.groupby(keys)[["y", "step"]].last()
            found = found.fillna(wanted[keys].join(last, on=keys)[["y", "step"]])
        found = found.fillna(known.iloc[-1][["y", "step"]].to_dict())
        seasons = np.ceil((wanted["step"] - found["step"]) / self.lag).to_numpy()
        changes = self._changes(self.lag)
        variance = np.mean(changes**2) if changes.size else np.nan
        return Normal(found["y"].to_numpy()[None], np.sqrt(seasons * variance)[None])

    def _keys(self, rows: Array) -> pd.DataFrame:
        return pd.DataFrame({"stream": self.series.streams[rows], "step": self.series.steps[rows]})

    @cached_property
    def _levels(self) -> pd.Series:
        """The past's y by series and step. Rows at one time are averaged."""
        rows = self._keys(self.past).assign(y=self.series.data.y[self.past])
        return rows.groupby(["stream", "step"])["y"].mean()

    def _changes(self, lag: int) -> Array:
        streams, steps = map(self._levels.index.get_level_values, ["stream", "step"])
        earlier = self._levels.reindex(pd.MultiIndex.from_arrays([streams, steps - lag]))
        changes = self._levels.to_numpy() - earlier.to_numpy()
        return changes[~np.isnan(changes)]


def splits_of(series: Series, horizon: int, origins: int) -> list[Split]:
    """Up to `origins` splits, earliest first. The last one's future ends with the series.

    Origins are a horizon apart. If that would reach into the first half of the series, they move
    closer together, and their futures overlap.
    """
    steps = series.steps
    taken, latest = np.unique(steps), steps.max() - horizon
    if (count := (taken <= latest).sum()) < _LEAST_PAST:
        most = int(steps.max() - taken[:_LEAST_PAST][-1])
        raise TooShort(
            f"holding out {horizon:,} steps leaves {count} times to learn from, and it takes at "
            f"least {_LEAST_PAST}" + f": the longest horizon that does is {most:,}" * (most > 0)
        )
    middle = taken[max((len(taken) - 1) // 2, _LEAST_PAST - 1)]
    earliest = min(max(latest - (origins - 1) * horizon, middle), latest)
    found = (
        Split(series, *map(np.flatnonzero, [steps <= k, (steps > k) & (steps <= k + horizon)]))
        for k in np.unique(np.linspace(latest, earliest, origins).round())
    )
    return [split for split in found if split.future.size]  # a long gap may hold a whole future
