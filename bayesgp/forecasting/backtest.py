"""Forecasts of a series' own past, each from a model that has seen nothing after its origin."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arguments import check_count, generator
from bayesgp.base.arrays import extents
from bayesgp.base.errors import FitWarning, warn
from bayesgp.data.schema import Data
from bayesgp.data.series import Series
from bayesgp.fitting.fit import fit
from bayesgp.fitting.many import FIT_SECONDS, Member, members_of
from bayesgp.fitting.rebuild import rebuilt
from bayesgp.forecasting.scores import Quantiles, Trial, score_table
from bayesgp.forecasting.splits import Split, TooShort, splits_of
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.model.base import Model, additions_to, contents_of
from bayesgp.model.recipe import Recipe
from bayesgp.prediction.moments import interval_mass, predictive_mixture
from bayesgp.runtime.each_series import for_each_series
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.workers import Workers
from bayesgp.selection.many import as_model
from bayesgp.trace.posterior import Posterior

ORIGINS, _MOST_ORIGINS = 5, 10_000


@standard_settings
def backtest(
    model: Model | Mapping[Any, Model],
    horizon: int,
    *,
    origins: int = ORIGINS,
    **arguments_of_fit: Any,
) -> pd.DataFrame:
    """How well this model would have forecast the end of its own series.

    At each origin the model is built and fitted anew from the rows up to there. It derives its
    default priors again, and repeats `auto_gp`'s choice.

    Parameters
    ----------
    model : GP or LinearModel, or a mapping from labels to them
        Of a series. Any other inputs count as known in advance.
    horizon : int
        How many steps to forecast from each origin. Uneven times count one step each.
    origins : int
        How many origins to try, in the second half of the series. A short one may allow fewer.
    **arguments_of_fit
        Such as `method` or `random_seed`.

    Returns
    -------
    pandas.DataFrame
        The rows `model` and `naive`, where the naive forecast repeats the last season or the last
        value. The columns are `mae`, the median's mean absolute error; `mase`, the same over the
        naive error within each past; `crps`; and `coverage`, the share of rows in the interval
        whose mass is `attrs["ci_prob"]`. Several outputs have a row each, under both, and so
        do many series.

    Examples
    --------
    >>> table = bg.backtest(bg.GP(x, y, bg.SE()), 2, origins=2, method="map", progressbar=False)
    >>> table.columns.tolist()
    ['mae', 'mase', 'crps', 'coverage']
    """
    if not isinstance(model, Model | Mapping) or isinstance(model, xr.DataTree):
        raise TypeError(f"backtest takes a model such as bg.GP, not {type(model).__name__}")
    check_count("horizon", horizon)
    check_count("origins", origins, most=_MOST_ORIGINS)
    test = partial(_backtest, horizon, origins, ci_prob := interval_mass(None))
    if isinstance(model, Model):
        return test(model, arguments_of_fit)
    take = arguments_of_fit.pop
    _, members = members_of(model, take("random_seed", None))
    workers = Workers(
        take("cores", None), take("progressbar", True), executor=take("executor", None)
    )
    job = partial(_of_member, test, arguments_of_fit)
    tables, _ = for_each_series(job, members, workers, "Backtesting", origins * FIT_SECONDS)
    table = pd.concat(tables, names=["series"]).swaplevel(0, 1).loc[["model", "naive"]]
    table.attrs = {"ci_prob": ci_prob}
    return table


def _of_member(
    test: Callable[..., pd.DataFrame], arguments: dict[str, Any], member: Member, cores: int | None
) -> pd.DataFrame:
    own = {"random_seed": member[1], "cores": cores, "progressbar": False}
    return test(as_model(member[0]), arguments | own)


def _backtest(
    horizon: int, origins: int, ci_prob: float, model: Model, arguments_of_fit: dict[str, Any]
) -> pd.DataFrame:
    additions_to(model).refuse("backtest")
    contents = contents_of(model)
    data, process = contents.problem.likelihood.data, contents.structure.process
    refuse_unscorable(contents.structure.observation_model, data)
    series = Series.of(data, process.stream_columns, "a backtest")
    splits = splits_of(series, horizon, origins, process.outputs)
    assert contents.recipe is not None
    trials = [trial for trial, *_ in refits(contents.recipe, splits, ci_prob, arguments_of_fit)]
    return score_table(trials, ci_prob)


def why_unscorable(model: ObservationModel, data: Data) -> str | None:
    """The reason why forecasts of these rows have no error to measure, if there is one."""
    if model.censoring(data).any():
        return "a censored row has no value for a forecast to be compared with"
    return model.why_without("cdf")


def refuse_unscorable(model: ObservationModel, data: Data) -> None:
    """Raise an error that gives that reason."""
    if reason := why_unscorable(model, data):
        raise ValueError(f"there can be no backtest, because {reason}")


def refits(
    recipe: Recipe, splits: list[Split], ci_prob: float, arguments_of_fit: dict[str, Any]
) -> Iterator[tuple[Trial, Posterior, Data]]:
    """For each split: the forecast of its future, the fit to its past, and the future's rows.

    An origin before which y or an input never varies has nothing to learn from, and is left out.
    """
    arguments: dict[str, Any] = {"predictive": False} | arguments_of_fit
    streams = generator(arguments.pop("random_seed", None)).spawn(len(splits))
    for split, rng in zip(splits, streams, strict=True):
        data, past = split.series.data, split.series.data.take(split.past)
        try:
            with _naming_origin(split):
                posterior = Posterior.of(fit(rebuilt(recipe, past), random_seed=rng, **arguments))
        except ValueError as error:
            if _varying(past) == _varying(data):
                raise
            if split is splits[-1]:
                raise TooShort(str(error)) from error
            warn(f"{error}. The backtest leaves that origin out")
            continue
        model = posterior.structure.observation_model
        rows = model.completed(data.take(split.future), posterior.data)
        yield Trial(split, Quantiles(predictive_mixture(posterior, rows), ci_prob)), posterior, rows


def _varying(data: Data) -> int:
    return int(np.count_nonzero(extents(np.column_stack([data.X, data.y]))))


@contextmanager
def _naming_origin(split: Split) -> Iterator[None]:
    """A message about the rows up to an origin would mislead if it seemed to be about them all."""
    where = f"on the rows up to {split.origin}"
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{where}, {error}") from error
    for warning in caught:
        warn(f"{where}, {warning.message}", warning.category)
