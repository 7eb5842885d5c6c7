"""Checks on the residuals' size: overall, in the tails, and from place to place."""

import warnings

import numpy as np
import xarray as xr
from scipy.special import log_ndtr, ndtr, ndtri

from bayesgp.checks.findings import Finding
from bayesgp.checks.residuals import Residuals, Test, centred_ranks, smooth_trend
from bayesgp.common import Array, listing
from bayesgp.workers import Workers


def loo_pit(idata: xr.DataTree, residuals: Residuals, has_weights: bool) -> Array:
    """Where each y falls in its leave-one-out distribution: ArviZ's, where ArviZ can compute it."""
    if not has_weights:
        return ndtr(residuals.z[:, 0]).mean(axis=0)
    import arviz_stats

    with warnings.catch_warnings(action="ignore"):  # loo_reliability reports on the weights
        return arviz_stats.loo_pit(idata)["y"].to_numpy()


def calibration(residuals: Residuals, pit: Array) -> Finding:
    """The Anderson–Darling distance of the PIT values from uniform."""
    z = np.sort(residuals.z, axis=-1)
    weights = (2 * np.arange(z.shape[-1]) + 1) / z.shape[-1]
    test = Test.of(-(log_ndtr(z) + log_ndtr(-z[..., ::-1])) @ weights)
    half, most = (np.mean(np.abs(pit - 0.5) < mass / 2) for mass in (0.5, 0.9))
    size = np.sqrt(np.mean(residuals.z[:, 0] ** 2))
    if size > 1.2:
        remedy = "They are too narrow: let the noise be estimated (noise=None), or widen its prior."
    elif size < 0.8:
        remedy = (
            "They are too wide: let the noise be estimated (noise=None), or, for data without "
            "noise, try a smoother kernel such as bg.SE()."
        )
    else:
        remedy = (
            "The errors are not Gaussian: deal first with any failure below, or transform y, "
            "for example with np.log."
        )
    evidence = f"Leave-one-out 50% and 90% intervals cover {half:.0%} and {most:.0%} of the rows"
    return test.finding(evidence, remedy)


def outlying_rows(residuals: Residuals) -> Array:
    """The rows that stand out from the others' robust scale, worst first; at least one."""
    size = np.abs(residuals.observed)
    limit = ndtri(1 - 0.05 / len(size)) * np.median(size) / ndtri(0.75)
    return np.argsort(-size)[: max((size > limit).sum(), 1)]


def outliers(residuals: Residuals) -> Finding:
    """Kurtosis, which ignores the scale: outliers inflate the noise, and so hide behind it."""
    squares = residuals.z**2
    with np.errstate(invalid="ignore"):  # a constant y can leave no residual at all
        kurtosis = np.nan_to_num((squares**2).mean(axis=-1) / squares.mean(axis=-1) ** 2)
    test, rows = Test.of(kurtosis), outlying_rows(residuals)
    labels = residuals.data.labels[rows if test.fails else rows[:1]]
    evidence = (
        f"The residuals' kurtosis is {kurtosis[:, 0].mean():.1f}, against "
        f"{kurtosis[:, 1:].mean():.1f} expected; the worst "
        f"{'are rows' if len(labels) > 1 else 'is row'} {listing(labels, 8)}, "
        f"{'up to ' * (len(labels) > 1)}{abs(residuals.observed[rows[0]]):.1f} sd out"
    )
    remedy = (
        "If those rows are mistakes, set their y to NaN and fit again. If they are real, look for "
        "changing noise or a missing input, or try a rougher kernel such as bg.Matern12()."
    )
    return test.finding(evidence, remedy)


def changing_noise(residuals: Residuals, workers: Workers) -> tuple[Finding, int]:
    """Trends in the rank of |residual|, which outliers cannot sway; and the worst covariate."""
    sizes = centred_ranks(np.abs(residuals.z))
    covariates = map(residuals.covariate, range(residuals.covariate_count))
    test = Test.of(*workers.map(lambda covariate: smooth_trend(sizes, covariate), covariates))
    name = residuals.covariate_name(test.worst)
    order = np.argsort(residuals.observed_covariate(test.worst), kind="stable")
    parts = np.array_split(residuals.observed[order], 4)
    spreads = [max(np.sqrt(np.mean(part**2)), 1e-12) for part in parts]
    quarter = ["lowest", "second", "third", "highest"][np.argmax(spreads)]
    evidence = (
        f"Residuals are {max(spreads) / min(spreads):.1f} times as large in the {quarter} quarter "
        f"of {name} as in the quietest"
    )
    remedy = (
        "One noise level makes intervals too wide in some places and too narrow in others. If "
        "noise grows with y, fit np.log(y); otherwise fit the quiet and the noisy range separately."
    )
    return test.finding(evidence, remedy), test.worst
