"""What the `forecast` command is asked for. Any fault in that is found before the fit begins."""

import math
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgp.base.errors import listing, warn
from bayesgp.cli.new_rows import rows_of_future
from bayesgp.cli.reading.options import Spelling
from bayesgp.data.series import Series
from bayesgp.forecasting.backtest import why_unscorable
from bayesgp.forecasting.forecast import next_times, rows_ahead, rows_ahead_of_each, why_unaligned
from bayesgp.forecasting.splits import TooShort, splits_of
from bayesgp.kernels.validity import TRIAL_DRAWS
from bayesgp.model.base import Model, contents_of
from bayesgp.prediction.moments import interval_mass
from bayesgp.prediction.new_rows import refuse_clock_changes
from bayesgp.process.outputs import Outputs
from bayesgp.report.outlook import PERIODS
from bayesgp.selection.many import Models


class ForecastRequest(NamedTuple):
    """The rows at which to forecast, and the series; or of many, the longest."""

    series: Series
    rows: pd.DataFrame
    ci_prob: float
    #: Why the series cannot be backtested, if it cannot.
    unscorable: str | None = None

    @classmethod
    def of(cls, model: Model | Models, options: Namespace) -> "ForecastRequest":
        """The request that the flags make of this model."""
        ci_prob = interval_mass(options.ci_prob)
        read = cls._of_many if isinstance(model, Models) else cls._of_one
        request = read(model, options, ci_prob)
        periods = list(PERIODS) if request.series.time.origin else []
        for name in options.total or ():
            if name not in (known := [*request.rows, *periods]):
                raise ValueError(f"--total takes any of {listing(known)}, not {name!r}")
        return request._replace(rows=_with_whole_numbers(request.rows))

    @classmethod
    def _of_one(cls, model: Any, options: Namespace, ci_prob: float) -> "ForecastRequest":
        problem = contents_of(model).problem
        data = problem.likelihood.data
        series = Series.of(data, problem.process.stream_columns, "a forecast")
        others = options.future and rows_of_future(options.future, series, [], Spelling.of(options))
        rows = rows_ahead(series, options.horizon, None, options.step, others)
        order = (future := data.schema.read(rows)).X[:, [*series.levels, series.column]]
        rows = rows.iloc[np.lexsort(order.T[::-1])].reset_index(drop=True)
        refuse_clock_changes(problem.process, problem.declarations.draw(TRIAL_DRAWS), data, future)
        if series.has_repeats and options.by is None:
            warn(
                f"rows with the same {series.time.name!r} count as repeated measurements. If they "
                "are several series, add the column that tells them apart to --x; for a total, "
                "add them up"
            )
        observed = problem.likelihood.observation_model
        unscorable = why_unscorable(observed, data) or observed.why_without("draws")
        return cls(series, rows, ci_prob, unscorable)

    @classmethod
    def _of_many(cls, models: Any, options: Namespace, ci_prob: float) -> "ForecastRequest":
        every = {label: Series.of(own, [], "a forecast") for label, own in models.rows.items()}
        longest, by = max(every.values(), key=lambda each: len(each.times)), models.labelling.by
        if options.total is not None and not options.total and (reason := why_unaligned(every)):
            raise ValueError(f"{reason}: give --total a label or a period to sum by")
        others = options.future and rows_of_future(
            options.future, longest, by, Spelling.of(options)
        )
        how_far = options.horizon, None, options.step
        return cls(longest, rows_ahead_of_each(models.labelling, every, *how_far, others), ci_prob)

    def testable_horizon(self, options: Namespace) -> int | None:
        """How far it reaches, in the series' own steps; None if it cannot be backtested."""
        if self.unscorable:
            warn(f"there is no backtest, because {self.unscorable}")
            return None
        series = self.series
        steps = options.horizon or self.rows[series.time.name].nunique()
        times = next_times(series, steps, None, options.step)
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


def _with_whole_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """So that the year 2020 is not written as 2020.0."""
    whole = table.select_dtypes(float).apply(lambda x: (x % 1 == 0) & (x.abs() < 2**53)).all()
    return table.astype(dict.fromkeys(whole.index[whole], int))
