"""What a forecast's reader came for: the numbers, their totals, and what moves them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arguments import Seed
from bayesgp.basis.events import Pooled
from bayesgp.basis.standard import Hinges
from bayesgp.data.series import Series
from bayesgp.forecasting.total import total
from bayesgp.plots.forecast import leading_columns
from bayesgp.prediction.moments import predict, weight_posterior
from bayesgp.trace.many import Many
from bayesgp.trace.posterior import Posterior

#: The periods that dates can be summed by, as pandas calls them.
PERIODS = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
#: By default, steps shorter than so many days are summed by that period.
_USUAL_PERIODS = {0.9: "day", 27: "month", 360: "year"}


class Outlook:
    """The forecast of one trace, or of many series, at some rows."""

    def __init__(
        self,
        idata: xr.DataTree,
        rows: pd.DataFrame,
        ci_prob: float,
        random_seed: Seed = 0,
        cores: int | None = None,
    ) -> None:
        self.idata, self.ci_prob, self._seed = idata, ci_prob, random_seed
        self.many = Many.of(idata)
        self.found = predict(idata, rows.reset_index(drop=True), ci_prob=ci_prob, cores=cores)
        #: Those that have a forecast. A series that could not be fitted has none.
        self.rows = rows.iloc[self.found.row].reset_index(drop=True)
        self.found = self.found.assign_coords(row=self.rows.index)
        traces = list(self.many.traces.values()) if self.many else [idata]
        posteriors = list(map(Posterior.of, traces))
        self.posterior = first = posteriors[0]
        self.series = first.series("a forecast")
        #: The names of the columns that tell its series apart.
        self.labels = self.many.labelling.by if self.many else []
        self.labels = [*self.labels, *first.data.schema.names_at(self.series.levels)]
        #: The point forecast and its interval. The median of a small count is often just 0.
        self.leading = leading_columns(self.found)
        are_counts = any(each.structure.observation_model.is_discrete for each in posteriors)
        self.leading += ["y_mean"] * (are_counts and "y_mean" in self.found)

    @property
    def table(self) -> pd.DataFrame:
        """The rows, beside the point forecast and its interval."""
        return self.rows.join(self.found[self.leading].reset_coords(drop=True).to_dataframe())

    def totals(self, by: Sequence[str]) -> pd.DataFrame:
        """By these columns or `PERIODS`, with how many steps each total has."""
        times = self.rows[self.series.time.name]
        keys: Any = [self.rows[key] if key in self.rows else _periods(times, key) for key in by]
        found = total(
            self.idata, self.rows, by=keys or None, ci_prob=self.ci_prob, random_seed=self._seed
        )
        steps = times.groupby(keys).nunique() if keys else times.nunique()
        return found.assign(steps=steps)[["steps", *found]]

    @cached_property
    def usual_totals(self) -> list[pd.DataFrame]:
        """Over the whole forecast, and by the calendar. None, where a sum would mean nothing."""
        model, calendar = self.posterior.structure.observation_model, self.series.calendar
        times = self.rows.groupby(self.labels or (lambda row: 0))[self.series.time.name].min()
        can_sum = "y_median" in self.found and not model.why_without("draws")
        if not can_sum or self.posterior.process.outputs.factor or times.nunique() > 1:
            return []
        tables = [self.totals([])]
        steps = (name for most, name in _USUAL_PERIODS.items() if calendar and calendar.step < most)
        if self.series.time.origin and (period := next(steps, None)):
            tables += [table for table in [self.totals([period])] if len(table) > 1]
        return tables


def _periods(times: pd.Series, name: str) -> pd.Series:
    return times.dt.tz_localize(None).dt.to_period(PERIODS[name]).astype(str).rename(name)


def effects_in_mean(posterior: Posterior, series: Series, ci_prob: float) -> pd.DataFrame:
    """The `median`, `lower` and `upper` change for each event, and for one more of each input.

    They are in percent if `attrs["is_percent"]`, and otherwise on the model's scale.
    """
    from scipy.special import ndtri

    schema, bases = series.data.schema, posterior.process.linear.bases
    events = [n for part in bases if isinstance(part, Pooled) for n in part.feature_labels(schema)]
    bent = {k for part in bases if isinstance(part, Hinges) for k in part.on} | {series.column}
    straight = [name for k, name in enumerate(schema.names) if k not in bent]
    names = [name for name in posterior.process.weight_names if name in [*events, *straight]]
    table = pd.DataFrame(columns=["median", "lower", "upper"], dtype=float)
    if not names:
        return table
    mean, covariance = weight_posterior(posterior.idata)
    sd = pd.Series(np.diag(covariance) ** 0.5, mean.to_series().index)[names]
    median, reach = mean.to_series()[names], ndtri((1 + ci_prob) / 2) * sd
    table = pd.DataFrame({"median": median, "lower": median - reach, "upper": median + reach})
    link, y = posterior.structure.observation_model.link, posterior.data.y
    is_percent = link.name == "log" or (link.is_identity and float(y.min()) >= 0)
    if is_percent:
        table = 100 * (np.expm1(table) if link.name == "log" else table / y.mean())
    table.attrs["is_percent"] = is_percent
    return table.rename_axis(None)
