"""Sums and averages over rows, times and series, from joint draws."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayesgp.base.arguments import Seed, check_choice, check_flag, generator
from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing, warn
from bayesgp.data.containers import Table, as_table
from bayesgp.data.schema import Data
from bayesgp.forecasting.coupling import copula_ranks, error_correlation, innovations
from bayesgp.forecasting.forecast import future_table
from bayesgp.likelihoods.row_data import why_without_y
from bayesgp.prediction.draws import observing, summarised_draws
from bayesgp.prediction.groupings import DRAWS, described, weights_by_group
from bayesgp.prediction.moments import interval_mass
from bayesgp.prediction.new_rows import read_rows
from bayesgp.process.quantity import quantity_of
from bayesgp.runtime.each_series import for_each_series, with_generators
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.workers import Workers
from bayesgp.trace.many import Many
from bayesgp.trace.posterior import Posterior

_SECONDS_EACH = 0.2


class _Share(NamedTuple):
    """What one trace adds to the totals."""

    idata: xr.DataTree
    #: None for its own training rows.
    rows: Table | None
    #: Each row's weight in each total that it adds to, as (totals, rows).
    weights: sparse.csr_array
    rng: np.random.Generator


@standard_settings
def total(
    idata: xr.DataTree,
    X: Any = None,
    *,
    horizon: int | None = None,
    by: Any = None,
    weights: Any = None,
    average: bool = False,
    of: str = "y",
    ci_prob: float | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """The sum over some rows or over a forecast, whose interval is no sum of their intervals.

    Across many series, errors are correlated as their past errors were.

    Parameters
    ----------
    idata : xarray.DataTree
        The trace from `fit` or `load`, of one model or of many series.
    X : optional
        As for `predict`; or with a `horizon`, as for `forecast`.
    horizon : int, optional
        Sum a forecast of so many steps.
    by : optional
        Whatever `DataFrame.groupby` takes, such as a column of X, a series' label, or
        `pd.Grouper(key="date", freq="QS")`.
    weights : column name or array, optional
        What to multiply each row by, such as a price or an area.
    average : bool
        Whether to divide by the sum of the weights, or by the number of rows.
    of : "y" or "mu"
        New observations, or the curve in y's units, which leaves the noise out.
    ci_prob, random_seed, progressbar : optional
        As for `predict` and `sample_functions`.

    Returns
    -------
    pandas.DataFrame
        A row for each group, with the `median`, `mean`, `sd`, `lower` and `upper` of 4,000 draws.

    Examples
    --------
    >>> bg.total(idata, horizon=3, random_seed=1).columns.tolist()
    ['median', 'mean', 'sd', 'lower', 'upper']
    """
    check_choice("of", of, ["y", "mu"])
    ci_prob, rng, many = interval_mass(ci_prob), generator(random_seed), Many.of(idata)
    table = _rows_to_sum(idata, many, X, horizon)
    names, matrix = weights_by_group(table, by, weights, check_flag("average", average))
    is_training = X is None and horizon is None

    def share(trace: xr.DataTree, rows: Array, rng: np.random.Generator) -> _Share:
        own = None if is_training else table._replace(frame=table.frame.iloc[rows])
        return _Share(trace, own, matrix[:, rows].tocsr(), rng)

    if many is None:
        draws = np.zeros((len(names), DRAWS))
        groups, sums = _subtotals(of, share(idata, np.arange(len(table.frame)), rng), progressbar)
        draws[groups] = sums
    else:
        places = many.labelling.rows_of(table.frame)
        jobs = with_generators(places, rng).items()
        shares = {label: share(many.traces[label], *own) for label, own in jobs}
        draws = _coupled(of, shares, 1 if is_training else max(map(len, places.values())), rng)
        if many.failures:
            warn(f"the total lacks the series {listing(many.failures)}, which could not be fitted")
    return described(draws, names, ci_prob)


def _rows_to_sum(idata: xr.DataTree, many: Many | None, X: Any, horizon: int | None) -> Table:
    """Every row, with the label of its series."""

    def training(trace: xr.DataTree) -> pd.DataFrame:
        data = Posterior.of(trace).data
        return data.schema.frame(data.X).set_axis(data.labels)

    if horizon is not None:
        frame = future_table(idata, horizon, X=X, must_align=True)
        return as_table(frame, "X")._replace(has_index=False)
    if many is None:
        return as_table(training(idata) if X is None else X, "X")
    if X is None:
        tables = {label: training(trace) for label, trace in many.traces.items()}
    else:
        table = as_table(X, "X")
        places = many.labelling.rows_of(table.frame)
        if len(np.unique(np.concatenate(list(places.values())))) < len(table.frame):
            raise ValueError("a total needs a fit for every row's series: leave the others out")
        if sum(map(len, places.values())) == len(table.frame):
            return table
        tables = {label: table.frame.iloc[rows] for label, rows in places.items()}
    return as_table(many.labelling.joined(tables), "X")._replace(has_index=False)


def _subtotals(of: str, share: _Share, progressbar: bool = False) -> tuple[Array, Array]:
    """The totals that one trace adds to, and draws of what it adds, as (those totals, draws)."""
    posterior = Posterior.of(share.idata)
    rows = read_rows(posterior, f := quantity_of(posterior.process), share.rows, None, {})
    _refuse_unsummable(posterior, rows, share, of)
    groups = np.flatnonzero(np.diff(share.weights.indptr))
    weights, link = share.weights[groups], posterior.structure.observation_model.link

    def sums(theta: Array, f: Array, rng: np.random.Generator) -> Array:
        values = observing(posterior, rows)(theta, f, rng) if of == "y" else link.inverse(f)
        return values @ weights.T

    return groups, summarised_draws(posterior, f, rows.X, sums, DRAWS, share.rng, progressbar).T


def _refuse_unsummable(posterior: Posterior, rows: Data, share: _Share, of: str) -> None:
    if len(rows.y) < share.weights.shape[1]:
        raise ValueError("a total needs every row's inputs: fill those in, or leave the rows out")
    if of == "y" and (why := why_without_y(posterior.structure.observation_model, rows)):
        raise ValueError(f'there is no total of y, because {why}. Or give of="mu"')
    outputs = posterior.process.outputs.codes(rows.X)
    own_rows = np.split(share.weights.indices, share.weights.indptr[1:-1])
    if any(len(set(outputs[own])) > 1 for own in own_rows):
        [name] = rows.schema.names_at(posterior.process.outputs.columns)
        raise ValueError(f"each output has a unit of its own: give by={name!r}, with that in X")


def _with_errors(of: str, share: _Share, cores: int | None) -> tuple[Array, Array, pd.Series]:
    groups, sums = _subtotals(of, share)
    return groups, np.sort(sums, axis=1), innovations(Posterior.of(share.idata))


def _coupled(of: str, shares: dict[str, _Share], steps: int, rng: np.random.Generator) -> Array:
    """Draws of each total over many series, so many steps ahead."""
    job = partial(_with_errors, of)
    found, failures = for_each_series(job, shares, Workers(), "Summing", _SECONDS_EACH)
    for label, reason in failures.items():
        raise ValueError(f"in the series {label!r}, {reason}")
    correlation = error_correlation([errors for *_, errors in found.values()], steps)
    draws = np.zeros((next(iter(shares.values())).weights.shape[0], DRAWS))
    orders = copula_ranks(correlation, DRAWS, rng)
    for share, (groups, sums, _), order in zip(
        shares.values(), found.values(), orders, strict=True
    ):
        # A series that is subtracted is high where its share is low.
        is_subtracted = share.weights[groups].sum(axis=1)[:, None] < 0
        draws[groups] += np.where(is_subtracted, sums[:, ::-1], sums)[:, order]
    return draws
