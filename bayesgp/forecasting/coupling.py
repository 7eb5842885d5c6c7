"""Ties together the draws of series that were fitted apart, as far as their past errors agree.

Each series keeps its own draws. Only their order changes, to follow a Gaussian copula.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from bayesgp.base.arrays import Array
from bayesgp.data.series import Series
from bayesgp.process.quantity import prior_covariance
from bayesgp.trace.posterior import Posterior

_MOST_TIMES = 1_000
#: Errors are summed over no more than this share of the past, so that several sums are apart.
_LONGEST_WINDOW = 1 / 6


def innovations(posterior: Posterior) -> pd.Series:
    """By time: the errors of a series' latest forecasts one step ahead, in their own sds."""
    process, theta = posterior.process, np.median(posterior.thetas, axis=0)[None]
    if (series := Series.find(posterior.data, process.stream_columns)) is None:
        return pd.Series(dtype=float)
    rows = np.argsort(series.times, kind="stable")[-_MOST_TIMES:]
    batch, X = posterior.marginal.ready().condition(theta).batch, posterior.data.X[rows]
    design = process.linear.design_values(X) * process.linear.scales(theta)
    covariance = design @ design.T + np.diag(np.resize(batch.variances, len(series.times))[rows])
    if process.kernel is not None:
        covariance += prior_covariance(process, theta[0], X, X)
    errors = solve_triangular(np.linalg.cholesky(covariance), batch.residuals[0, rows], lower=True)
    return pd.Series(errors).groupby(series.time.from_numbers(series.times[rows])).mean()


def error_correlation(errors: Sequence[pd.Series], steps: int) -> Array:
    """How the series' errors correlate, once each is summed over so many steps.

    A shared shock that lasts hides behind each series' own noise at one step, and shows in sums.
    Pairs shrink towards their average, and not towards 0, which would make a grand total too sure.
    """
    table = pd.concat(errors, axis=1, keys=range(len(errors)), sort=True).astype(float)
    window = int(np.clip(steps, 1, max(_LONGEST_WINDOW * len(table), 1)))
    sums = table.fillna(0).rolling(window, min_periods=1).sum().where(table.notna())
    present, values = sums.notna().to_numpy(float), sums.fillna(0).to_numpy()
    sizes, shared = (values**2).T @ present, present.T @ present
    is_known = (shared > 1) & (sizes * sizes.T > 0) & ~np.eye(len(errors), dtype=bool)
    if not is_known.any():
        return np.eye(len(errors))
    pairs = (values.T @ values)[is_known] / np.sqrt(sizes * sizes.T)[is_known]
    # As in Ledoit and Wolf, only the spread that chance does not explain is kept.
    average = pairs.mean()
    chance = (1 - average**2) ** 2 * (2 * window**2 + 1) / (3 * window) / shared[is_known]
    real = max(pairs.var() - chance.mean(), 0)
    correlation = np.full(shared.shape, average)
    correlation[is_known] += (pairs - average) * real / (real + chance + 1e-12)
    np.fill_diagonal(correlation, 1)
    return correlation


def copula_ranks(correlation: Array, count: int, rng: np.random.Generator) -> Array:
    """For each series, an order of `count` sorted draws under which they correlate so."""
    # Pairs that overlap for different times need not make a definite matrix.
    variances, axes = np.linalg.eigh(correlation)
    normals = (axes * np.sqrt(variances.clip(0))) @ rng.standard_normal((len(axes), count))
    return normals.argsort(axis=1).argsort(axis=1)
