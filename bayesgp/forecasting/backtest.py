"""Forecasts of a series' own past, each from a model that has seen nothing after its origin."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import xarray as xr

from bayesgp.base.arguments import check_count, generator
from bayesgp.base.errors import FitWarning, warn
from bayesgp.data.schema import Data
from bayesgp.data.series import Series
from bayesgp.fitting.fit import fit
from bayesgp.fitting.rebuild import rebuilt
from bayesgp.forecasting.scores import Quantiles, Trial, score_table
from bayesgp.forecasting.splits import Split, splits_of
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.model.base import Model, additions_to, contents_of
from bayesgp.model.recipe import Recipe
from bayesgp.prediction.moments import interval_mass, predictive_mixture
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.posterior import Posterior

ORIGINS, _MOST_ORIGINS = 5, 10_000


@standard_settings
def backtest(
    model: Model, horizon: int, *, origins: int = ORIGINS, **arguments_of_fit: Any
) -> pd.DataFrame:
    """How well this model would have forecast the end of its own series.

    At each origin the model is built and fitted anew from the rows up to there. It derives its
    default priors again, and repeats `auto_gp`'s choice.

    Parameters
    ----------
    model : GP or LinearModel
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
        whose mass is `attrs["ci_prob"]`. Several outputs have a row each, under both.

    Examples
    --------
    >>> table = bg.backtest(bg.GP(x, y, bg.SE()), 2, origins=2, method="map", progressbar=False)
    >>> table.columns.tolist()
    ['mae', 'mase', 'crps', 'coverage']
    """
    if not isinstance(model, Model):
        raise TypeError(f"backtest takes a model such as bg.GP, not {type(model).__name__}")
    additions_to(model).refuse("backtest")
    contents, ci_prob = contents_of(model), interval_mass(None)
    data, process = contents.problem.likelihood.data, contents.structure.process
    refuse_unscorable(contents.structure.observation_model, data)
    series = Series.of(data, process.level_columns, "a backtest")
    horizon, origins = (
        check_count("horizon", horizon),
        check_count("origins", origins, most=_MOST_ORIGINS),
    )
    splits = splits_of(series, horizon, origins, process.outputs)
    assert contents.recipe is not None
    trials = [trial for trial, _ in refits(contents.recipe, splits, ci_prob, arguments_of_fit)]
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
) -> Iterator[tuple[Trial, xr.DataTree]]:
    """For each split, the forecast of its future and the fit to its past."""
    arguments: dict[str, Any] = {"predictive": False} | arguments_of_fit
    streams = generator(arguments.pop("random_seed", None)).spawn(len(splits))
    for split, rng in zip(splits, streams, strict=True):
        data = split.series.data
        with _naming_origin(split):
            model = rebuilt(recipe, data.take(split.past))
            idata = fit(model, random_seed=rng, **arguments)
        mixture = predictive_mixture(Posterior.of(idata), data.take(split.future))
        yield Trial(split, Quantiles(mixture, ci_prob)), idata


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
