"""Checks on the residuals' size: overall, in the tails, and from place to place."""

import warnings
from functools import partial

import numpy as np
import xarray as xr
from scipy.special import log_ndtr, ndtri

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.checks.findings import Finding
from bayesgp.checks.residuals import Residuals, Test, centred_ranks
from bayesgp.likelihoods.noise import MOST_STUDENT_ROWS, KnownNoise, StudentTNoise, VaryingNoise
from bayesgp.runtime.workers import Workers
from bayesgp.trace.posterior import Posterior

#: The chance that a right model has a row called a stray.
_STRAY_LEVEL = 0.001


def loo_pit(idata: xr.DataTree, residuals: Residuals, has_weights: bool) -> Array:
    """Where each y falls in its leave-one-out distribution: ArviZ's, where ArviZ can compute it."""
    if not has_weights:
        return residuals.pit
    import arviz_stats

    with warnings.catch_warnings(action="ignore"):  # loo_reliability reports on the weights
        return arviz_stats.loo_pit(idata)["y"].to_numpy()


def calibration(residuals: Residuals, pit: Array, rows: int) -> Finding:
    """The finding on coverage, by the Anderson–Darling distance of the PIT values from uniform."""
    z = np.sort(residuals.z, axis=-1)
    weights = (2 * np.arange(z.shape[-1]) + 1) / z.shape[-1]
    test = Test.of(-(log_ndtr(z) + log_ndtr(-z[..., ::-1])) @ weights)
    half, most = (np.mean(np.abs(pit - 0.5) < mass / 2) for mass in (0.5, 0.9))
    size = np.sqrt(np.mean(residuals.z[:, 0] ** 2))
    has_error_bars = isinstance(residuals.structure.observation_model, KnownNoise)
    if size > 1.2 and has_error_bars:
        remedy = "They are too narrow: allow for more scatter, with bg.KnownNoise(sd, extra=None)."
    elif size < 0.8 and has_error_bars:
        remedy = "They are too wide: see that each error bar is one sd, or use noise=None."
    elif size > 1.2:
        remedy = "They are too narrow: let the noise be estimated (noise=None), or widen its prior."
    elif size < 0.8:
        remedy = (
            "They are too wide, which errs on the safe side. Let a fixed noise be estimated "
            "(noise=None); for data without noise, use the smoothest kernel that you believe."
        )
    else:
        remedy = (
            "The errors are not Gaussian: deal first with any failure below, or transform y, "
            "for example with np.log."
        )
    evidence = f"Leave-one-out 50% and 90% intervals cover {half:.0%} and {most:.0%} of the rows"
    if len(pit) < rows:
        evidence += f", in the subset of {len(pit):,} out of {rows:,} that these checks use"
    return test.finding(evidence, remedy)


def outlying_rows(residuals: Residuals) -> Array:
    """The rows that stand out from the others' robust scale, worst first; at least one."""
    size = np.abs(residuals.observed)
    limit = ndtri(1 - 0.05 / len(size)) * np.median(size) / ndtri(0.75)
    return np.argsort(-size)[: max((size > limit).sum(), 1)]


def outliers(residuals: Residuals, posterior: Posterior) -> Finding:
    """The finding on outliers, by kurtosis. It ignores the scale, which outliers inflate."""
    squares = residuals.z**2
    with np.errstate(invalid="ignore"):  # a constant y can leave no residual at all
        kurtosis = np.nan_to_num((squares**2).mean(axis=-1) / squares.mean(axis=-1) ** 2)
    test, rows = Test.of(kurtosis), outlying_rows(residuals)
    labels = residuals.data.labels[rows if test.fails else rows[:1]]
    evidence = (
        f"The residuals' kurtosis is {kurtosis[:, 0].mean():.1f}, against "
        f"{kurtosis[:, 1:].mean():.1f} expected; "
        f"{_worst(labels, abs(residuals.observed[rows[0]]))}"
    )
    remedy = "If those rows are mistakes, set their y to NaN and fit again. If they are real, "
    if isinstance(residuals.structure.observation_model, StudentTNoise):
        remedy += f"lower df if you fixed it{residuals.rougher_kernel}."
    elif len(residuals.data.y) > MOST_STUDENT_ROWS:
        remedy += "add an input that marks them, or give them wider error bars with bg.KnownNoise."
    else:
        remedy += "use noise=bg.StudentTNoise(), once any changing noise is dealt with."
    if len(residuals.data.y) < len(posterior.data.y) and (strays := _strays(posterior)):
        return Finding("fail", strays, remedy)
    return test.finding(evidence, remedy)


def _strays(posterior: Posterior) -> str:
    """Names any outlier among all the rows, by Bonferroni's bound on standard normal z."""
    [errors], sd = (
        posterior.marginal.ready()
        .condition(posterior.spaced(1))
        .left_out_errors(posterior.data.y[None])
    )
    size = np.abs(errors / sd)
    rows = np.argsort(-size)[: (size > -ndtri(_STRAY_LEVEL / 2 / len(size))).sum()]
    if not rows.size:
        return ""
    return f"Of all {len(size):,} rows, {_worst(posterior.data.labels[rows], size.max())}."


def _worst(labels: Array, size: float) -> str:
    if len(labels) > 1:
        return f"the worst are rows {listing(labels, 8)}, up to {size:.1f} sd out"
    return f"the worst is row {listing(labels)}, {size:.1f} sd out"


def changing_noise(residuals: Residuals, workers: Workers) -> tuple[Finding, int]:
    """The finding on trends in the rank of |residual|, and the covariate with the strongest."""
    sizes = np.stack([centred_ranks(np.abs(z)) for z in residuals.z])
    trends = list(workers.map(partial(residuals.trend, sizes), range(residuals.covariate_count)))
    test, levelled = Test.of(*trends), residuals.process.level_columns
    if test.worst == len(trends) - 1:
        # A noisy level with a high or low mean shows along the fitted value too: name the level.
        noisy = (k for k in sorted(levelled) if Test.of(trends[k]).fails)
        test = test._replace(worst=next(noisy, test.worst))
    name, covariate = residuals.covariate_name(test.worst), residuals.observed_covariate(test.worst)
    if test.worst in levelled:
        column, levels = residuals.data.schema.columns[test.worst], np.unique(covariate)
        parts = [residuals.observed[covariate == level] for level in levels]
        places = [f"level {column.show(level)!r}" for level in levels]
        remedy = "Give each level its own error bar, with bg.KnownNoise(sd), or fit them apart"
    else:
        parts = np.array_split(residuals.observed[np.argsort(covariate, kind="stable")], 4)
        places = [f"the {place} quarter" for place in ("lowest", "second", "third", "highest")]
        varies = isinstance(residuals.structure.observation_model, VaryingNoise)
        remedy = "See that on= covers this input" if varies else "Use noise=bg.VaryingNoise()"
    spreads = [max(np.sqrt(np.mean(part**2)), 1e-12) for part in parts]
    evidence = (
        f"Residuals are {max(spreads) / min(spreads):.1f} times as large in "
        f"{places[np.argmax(spreads)]} of {name} as in the quietest"
    )
    remedy = (
        "Intervals are too wide in some places and too narrow in others. "
        f"{remedy}; or, if noise grows with y, fit np.log(y)."
    )
    return test.finding(evidence, remedy), test.worst
