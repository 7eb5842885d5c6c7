"""Each row beside what the other rows predict for it."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.likelihoods.predictive import Mixture
from bayesgp.prediction.left_out import Groups, LeftOut
from bayesgp.prediction.moments import interval_mass
from bayesgp.runtime.each_series import for_each_series
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Conditional
from bayesgp.trace.distinct import for_each_distinct
from bayesgp.trace.many import Many
from bayesgp.trace.posterior import Posterior

#: This many draws of θ are averaged, or fewer if they would make over so many values.
_DRAWS, _MOST_VALUES = 100, 2_000_000
_SECONDS_EACH = 0.1


@standard_settings
def residuals(
    idata: xr.DataTree, *, groups: Any = None, ci_prob: float | None = None
) -> pd.DataFrame:
    """A table of the data, with how surprising each y is, given all the other rows.

    The hyperparameters have seen every row, so a lone anomaly looks a little less extreme than it
    would to a fit without it.

    Parameters
    ----------
    idata : xarray.DataTree
        The trace from `fit` or `load`, of one model or of many series.
    groups : optional
        As for `loo`: each row's whole group is left out of its prediction.
    ci_prob : float, optional
        As for `predict`.

    Returns
    -------
    pandas.DataFrame
        Each row's inputs and y; the `median`, `lower` and `upper` of its leave-one-out prediction;
        and `p_tail`, the two-sided probability of a y at least as far out. Sort by that to find
        anomalies. A censored row has none.

    Examples
    --------
    >>> bg.residuals(idata).columns.tolist()
    ['x', 'y', 'median', 'lower', 'upper', 'p_tail']
    """
    of_one = partial(_residuals, interval_mass(ci_prob), groups)
    if (many := Many.of(idata)) is None:
        return of_one(idata, None)
    tables, _ = for_each_series(of_one, many.traces, Workers(), "Leaving one out", _SECONDS_EACH)
    first, *others = (table.index for table in tables.values())
    return many.labelling.joined(tables).set_axis(first.append(others))


def _residuals(ci_prob: float, groups: Any, idata: xr.DataTree, cores: int | None) -> pd.DataFrame:
    posterior = Posterior.of(idata)
    data, marginal = posterior.data, posterior.marginal.ready()
    (model := posterior.structure.observation_model).require("cdf", "table of residuals")
    if groups is None:
        thetas, *moments = _one_at_a_time(posterior, cores)
    else:
        thetas, *moments, _ = LeftOut.of(posterior, Groups.of(posterior, groups), _DRAWS)
    left_out = marginal.predictive(thetas, data, *moments)
    mixture, tail = Mixture(np.full(len(thetas), 1 / len(thetas)), left_out), (1 - ci_prob) / 2
    below, above = left_out.cdf(data.y), 1 - left_out.cdf(data.y - model.has_mass_at(data.y))
    p_tail = np.minimum(2 * np.minimum(below.mean(axis=0), above.mean(axis=0)), 1)
    shares = {"median": 0.5, "lower": tail, "upper": 1 - tail}
    found = {name: mixture.quantile(share) for name, share in shares.items()}
    found["p_tail"] = np.where(model.censoring(data), np.nan, p_tail)
    observed = [data.schema.frame(data.X), pd.Series(data.y, name=data.schema.target)]
    return pd.concat([*observed, pd.DataFrame(found)], axis=1).set_axis(data.labels.rename(None))


def _one_at_a_time(posterior: Posterior, cores: int | None) -> tuple[Array, ...]:
    """Some draws of θ, and under each, the mean and variance of f at each row given the others."""
    marginal, rows = posterior.marginal, np.arange(len(posterior.data.y))
    thetas = posterior.spaced(min(_DRAWS, len(posterior.thetas), _MOST_VALUES // len(rows) + 1))
    moments = np.empty((2, len(thetas), len(rows)))

    def store(conditional: Conditional, covered: Array, member: Array) -> None:
        moments[:, covered] = np.array(conditional.leave_one_out(rows))[:, member]

    with posterior.workers(cores) as workers:
        batches = marginal.condition, marginal.solver.batch_size, thetas
        list(for_each_distinct(*batches, store, workers))
    return thetas, *moments
