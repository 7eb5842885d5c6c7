"""What the `forecast` command is asked for. Any fault in that is found before the fit begins."""

import math
from argparse import Namespace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.base.errors import warn
from bayesgp.cli.new_rows import rows_of_future
from bayesgp.cli.reading.options import Spelling
from bayesgp.data.series import Series
from bayesgp.forecasting.backtest import why_unscorable
from bayesgp.forecasting.forecast import next_times
from bayesgp.forecasting.future import future_rows
from bayesgp.forecasting.splits import TooShort, splits_of
from bayesgp.kernels.validity import TRIAL_DRAWS
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.model.base import Model, contents_of
from bayesgp.plots.forecast import plot_forecast
from bayesgp.prediction.moments import interval_mass
from bayesgp.prediction.new_rows import refuse_clock_changes
from bayesgp.process.outputs import Outputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ForecastRequest(NamedTuple):
    """A series, and the times and the rows at which to forecast it."""

    series: Series
    observed: ObservationModel
    #: The positions of the inputs that tell several series apart.
    levels: list[int]
    times: Array
    rows: pd.DataFrame
    ci_prob: float
    #: Why the series cannot be backtested, if it cannot.
    unscorable: str | None

    @classmethod
    def of(cls, model: Model, options: Namespace) -> "ForecastRequest":
        """The request that the flags make of this model."""
        problem = contents_of(model).problem
        data, levels = problem.likelihood.data, problem.process.level_columns
        series, ci_prob = Series.of(data, levels, "a forecast"), interval_mass(options.ci_prob)
        times, spelling = (
            next_times(series, options.horizon, None, options.step),
            Spelling.of(options),
        )
        others = options.future and rows_of_future(options.future, series, levels, spelling)
        rows = pd.DataFrame(future_rows(series, levels, times, others))
        order = (future := data.schema.read(rows)).X[:, [*levels, series.column]]
        rows = rows.iloc[np.lexsort(order.T[::-1])].reset_index(drop=True)
        refuse_clock_changes(problem.process, problem.declarations.draw(TRIAL_DRAWS), data, future)
        if series.has_repeats:
            warn(
                f"rows with the same {series.time.name!r} count as repeated measurements. If they "
                "are several series, add the column that tells them apart to --x; for a total, "
                "add them up"
            )
        observed = problem.likelihood.observation_model
        unscorable = why_unscorable(observed, data) or observed.why_without("draws")
        return cls(series, observed, levels, times, _with_whole_numbers(rows), ci_prob, unscorable)

    def testable_horizon(self) -> int | None:
        """How far it reaches, in the series' own steps; None if it cannot be backtested."""
        if self.unscorable:
            warn(f"there is no backtest, because {self.unscorable}")
            return None
        series, times = self.series, self.times
        calendar, horizon = series.calendar, len(times)
        if calendar is None:
            horizon = int((series.times > 2 * series.times.max() - times[-1]).sum())
        elif not np.allclose(calendar.next_times(horizon), times):
            horizon = math.ceil((times[-1] - calendar.last) / calendar.step)
        try:
            splits_of(series, max(horizon, 1), 1, Outputs())
        except TooShort as error:
            warn(f"there is no backtest, because {error}")
            return None
        return max(horizon, 1)

    def plot(self, found: xr.Dataset) -> "Figure":
        """The predictions `found` at these rows, after the end of the series."""
        return plot_forecast(
            self.series, self.observed, self.series.data.schema.read(self.rows), self.levels, found
        )


def _with_whole_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """So that the year 2020 is not written as 2020.0."""
    whole = table.select_dtypes(float).apply(lambda x: (x % 1 == 0) & (x.abs() < 2**53)).all()
    return table.astype(dict.fromkeys(whole.index[whole], int))
