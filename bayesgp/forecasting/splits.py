"""Cuts a series at several origins, into a past to learn from and a future to forecast."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array
from bayesgp.data.series import Series
from bayesgp.likelihoods.predictive import Normal
from bayesgp.process.outputs import Outputs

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
    #: Each has its own unit, and so its own naive error.
    outputs: Outputs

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
    def scale(self) -> Array:
        """For each future row: the naive forecast's mean error within the past, for the MASE."""
        errors = self._mean_by_output(self._naive_errors.abs())
        return np.where(errors > 0, errors, np.nan)

    @cached_property
    def naive(self) -> Normal:
        """The last value at the same point of the season, with a random walk's uncertainty.

        If that point was never seen, the last of the row's series serves, or else of its output.
        """
        known = self._levels.reset_index().sort_values("step")
        wanted = self._keys(self.future)
        known["phase"], wanted["phase"] = known["step"] % self.lag, wanted["step"] % self.lag
        found = pd.DataFrame(np.nan, wanted.index, ["y", "step"])
        for keys in (["stream", "phase"], ["stream"], ["output"]):
            last = known.groupby(keys)[["y", "step"]].last()
            found = found.fillna(wanted[keys].join(last, on=keys)[["y", "step"]])
        seasons = np.ceil((wanted["step"] - found["step"]) / self.lag).to_numpy()
        variance = self._mean_by_output(self._naive_errors**2)
        return Normal(found["y"].to_numpy()[None], np.sqrt(seasons * variance)[None])

    def output_of(self, rows: Array) -> Array:
        """The position of each row's output."""
        return self.outputs.codes(self.series.data.X[rows])

    def _keys(self, rows: Array) -> pd.DataFrame:
        streams, steps = self.series.streams[rows], self.series.steps[rows]
        return pd.DataFrame({"output": self.output_of(rows), "stream": streams, "step": steps})

    @cached_property
    def _levels(self) -> pd.Series:
        """The past's y by output, series and step. Rows at one time are averaged."""
        rows = self._keys(self.past).assign(y=self.series.data.y[self.past])
        return rows.groupby(["output", "stream", "step"])["y"].mean()

    def _changes(self, lag: int) -> pd.Series:
        outputs, streams, steps = map(self._levels.index.get_level_values, range(3))
        earlier = self._levels.reindex(pd.MultiIndex.from_arrays([outputs, streams, steps - lag]))
        return pd.Series(self._levels.to_numpy() - earlier.to_numpy(), outputs).dropna()

    @cached_property
    def _naive_errors(self) -> pd.Series:
        """Its errors within the past, by output.

        Where no two rows are a lag apart, successive rows serve, scaled as for a random walk.
        """
        errors, known = self._changes(self.lag), self._levels.reset_index().sort_values("step")
        for keys in (["stream"], ["output"]):
            gaps = known.groupby(keys)[["y", "step"]].diff().set_axis(known["output"])
            gaps = gaps[(gaps["step"] > 0) & ~gaps.index.isin(errors.index)]
            errors = pd.concat([errors, gaps["y"] * np.sqrt(self.lag / gaps["step"])])
        return errors

    def _mean_by_output(self, values: pd.Series) -> Array:
        """For each future row, the mean of its output's values."""
        return values.groupby(level=0).mean().reindex(self.output_of(self.future)).to_numpy()


def splits_of(series: Series, horizon: int, origins: int, outputs: Outputs) -> list[Split]:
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
            f"least {_LEAST_PAST}"
            + (f": the longest horizon that does is {most:,}" if most > 0 else "")
        )
    middle = taken[max((len(taken) - 1) // 2, _LEAST_PAST - 1)]
    earliest = min(max(latest - (origins - 1) * horizon, middle), latest)
    found = (
        Split(
            series,
            past=np.flatnonzero(steps <= k),
            future=np.flatnonzero((steps > k) & (steps <= k + horizon)),
            outputs=outputs,
        )
        for k in np.unique(np.linspace(latest, earliest, origins).round())
    )
    return [split for split in found if split.future.size]  # a long gap may hold a whole future
