"""Checks on the residuals' size: overall, in the tails, and from place to place."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import log_ndtr, ndtri

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.checks.discrete import more_scatter
from bayesgp.checks.findings import Finding
from bayesgp.checks.randomised import errors_in_y
from bayesgp.checks.residuals import MANY_ROWS, Residuals, Test, centred_ranks
from bayesgp.data.factor import factors_in
from bayesgp.data.schema import Data
from bayesgp.likelihoods.noise import most_student_rows
from bayesgp.runtime.workers import Workers
from bayesgp.trace.posterior import Posterior

#: The chance that a right model has a row called a stray.
_STRAY_LEVEL = 0.001
_QUANTILES = np.array([0.01, 0.05, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.95, 0.99])
#: A covariate with at most this many values is described by them, and not in quarters.
_FEW_VALUES = 6
#: A noise model may have better ones of its own.
_REMEDIES = {
    "too narrow": "let the noise be estimated (noise=None), or widen its prior",
    "too wide": "Let a fixed noise be estimated (noise=None); for data without noise, use the "
    "smoothest kernel that you believe",
    "changing noise": "Use noise=bg.VaryingNoise()",
}
_LESS_SCATTER = (
    "y scatters less than the likelihood says, or in another shape: deal first with any failure "
    "below. Intervals that are too wide err on the safe side."
)


def loo_pit(posterior: Posterior, residuals: Residuals, has_weights: bool) -> Array:
    """Where each y falls in its leave-one-out distribution: ArviZ's, where its weights matter."""
    if residuals.is_randomised or not has_weights or len(residuals.pit) > MANY_ROWS:
        return residuals.pit
    import arviz_stats

    with warnings.catch_warnings(action="ignore"):  # loo_reliability reports on the weights
        return arviz_stats.loo_pit(posterior.left_out())["y"].to_numpy()


def calibration(residuals: Residuals, pit: Array, rows: int) -> Finding:
    """The finding on coverage, by the Anderson–Darling distance of the PIT values from uniform."""
    z = np.sort(residuals.z, axis=-1)
    weights = (2 * np.arange(z.shape[-1]) + 1) / z.shape[-1]
    test = Test.of(-(log_ndtr(z) + log_ndtr(-z[..., ::-1])) @ weights)
    half, most = (np.mean(np.abs(pit - 0.5) < mass / 2) for mass in (0.5, 0.9))
    size = np.sqrt(np.mean(residuals.z[:, 0] ** 2))
    remedies = _remedies(residuals)
    if residuals.formula is not None:
        remedy = more_scatter(residuals) if size > 1 else _LESS_SCATTER
    elif size > 1.2:
        remedy = f"They are too narrow: {remedies['too narrow']}."
    elif size < 0.8:
        remedy = f"They are too wide, which errs on the safe side. {remedies['too wide']}."
    else:
        remedy = (
            "The errors are not Gaussian: deal first with any failure below, or try "
            f"{residuals.transform_of_y}."
        )
    evidence = f"Leave-one-out 50% and 90% intervals cover {half:.0%} and {most:.0%} of the rows"
    if test.fails:  # those two can look right while the distribution is skewed or lumpy
        evidence += f", and {_worst_quantile(pit)}"
    if len(pit) < rows:
        evidence += f", in the subset of {len(pit):,} out of {rows:,} that these checks use"
    return test.finding(evidence, remedy)


def _remedies(residuals: Residuals) -> dict[str, str]:
    return {**_REMEDIES, **residuals.noise.remedies}


def _worst_quantile(pit: Array) -> str:
    """Names the quantile of the predictions that the rows disagree with most."""
    below = (pit[:, None] < _QUANTILES).mean(axis=0)
    worst = np.argmax((below - _QUANTILES) ** 2 / (_QUANTILES * (1 - _QUANTILES)))
    return f"{below[worst]:.0%} of the rows lie below where {_QUANTILES[worst]:.0%} should"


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
    named = residuals.data.take(rows if test.fails else rows[:1])
    evidence = (
        f"The residuals' kurtosis is {kurtosis[:, 0].mean():.1f}, against "
        f"{kurtosis[:, 1:].mean():.1f} expected; "
        f"{_worst(named, abs(residuals.observed[rows[0]]))}"
    )
    remedy = "If those rows are mistakes, set their y to NaN and fit again. If they are real, "
    if residuals.is_exact:
        remedy = _for_exact_rows(residuals)
    elif residuals.formula is not None:
        remedy += f"allow for more scatter. {more_scatter(residuals)}"
    elif own := residuals.noise.remedies.get("outliers"):
        remedy += f"{own}{residuals.rougher_kernel}."
    elif residuals.is_randomised or not _could_be_student(posterior):
        remedy += "add an input that marks them, or give them wider error bars with bg.KnownNoise."
    else:
        remedy += "use noise=bg.StudentTNoise(), once any changing noise is dealt with."
    has_unseen_rows = len(residuals.data.y) < len(posterior.data.y)
    if has_unseen_rows and not residuals.is_randomised and (strays := _strays(posterior)):
        return Finding("fail", strays, remedy)
    return test.finding(evidence, remedy)


def _could_be_student(posterior: Posterior) -> bool:
    """Whether the same model would take Student-t noise."""
    is_few = len(posterior.data.y) <= most_student_rows(posterior.run.solver)
    return is_few and not factors_in(posterior.structure.observation_model)


def _strays(posterior: Posterior) -> str:
    """Names any outlier among all the rows, by Bonferroni's bound on standard normal z."""
    conditional = (marginal := posterior.marginal.ready()).condition(posterior.spaced(1))
    values = np.atleast_2d(conditional.batch.sites.values)
    _, [errors], sd = errors_in_y(marginal, conditional, values)
    size = np.abs(errors / sd)
    rows = np.argsort(-size)[: (size > -ndtri(_STRAY_LEVEL / 2 / len(size))).sum()]
    if not rows.size:
        return ""
    return f"Of all {len(size):,} rows, {_worst(posterior.data.take(rows), size.max())}."


def _worst(rows: Data, size: float) -> str:
    names = listing(rows.labels, 8)
    for column, values in zip(rows.schema.columns, rows.X.T, strict=True):
        if column.is_time:
            names += f" ({listing([*map(column.show, values)], 8)})"
    if len(rows.y) > 1:
        return f"the worst are rows {names}, up to {size:.1f} sd out"
    return f"the worst is row {names}, {size:.1f} sd out"


def changing_noise(residuals: Residuals, workers: Workers) -> tuple[Finding, int]:
    """The finding on trends in the rank of |residual|, and the covariate with the strongest."""
    sizes = np.stack([centred_ranks(np.abs(z)) for z in residuals.z])
    trends = list(workers.map(partial(residuals.trend, sizes), range(residuals.covariate_count)))
    test, levelled = Test.of(*trends), residuals.process.level_columns
    if test.worst == len(trends) - 1:
        # A noisy level with a high or low mean shows along the fitted value too: name the level.
        noisy = (k for k in sorted(levelled) if Test.of(trends[k]).fails)
        test = test._replace(worst=next(noisy, test.worst))
    places, parts = zip(*_stretches(residuals, test.worst), strict=True)
    spreads = [max(np.sqrt(np.mean(part**2)), 1e-12) for part in parts]
    evidence = (
        f"Residuals are {max(spreads) / min(spreads):.1f} times as large where "
        f"{residuals.covariate_name(test.worst)} is {places[np.argmax(spreads)]} as where it is "
        f"{places[np.argmin(spreads)]}"
    )
    if test.worst in levelled:
        name = residuals.data.schema.names[test.worst]
        remedy = (
            f"Give each level its own noise, with noise=bg.GroupNoise({name!r}, error_bars=sd)"
            if "noise_sd" in residuals.data.row_data
            else f"Give each level its own noise, with noise=bg.GroupNoise({name!r})"
        )
        if test.worst in (factor.column for factor in factors_in(residuals.noise)):
            remedy = "Let each level's scale be estimated, or widen its prior"
    else:
        remedy = _remedies(residuals)["changing noise"]
    remedy = (
        "Intervals are too wide in some places and too narrow in others. "
        f"{remedy}; or, if the noise depends on y's size, try {residuals.transform_of_y}."
    )
    if residuals.is_exact:
        remedy = _for_exact_rows(residuals)
    elif residuals.formula is not None:
        remedy = f"y's scatter does not change as the likelihood says. {more_scatter(residuals)}"
    return test.finding(evidence, remedy), test.worst


def _for_exact_rows(residuals: Residuals) -> str:
    """The remedy where there is no noise to model, as in the runs of a simulator."""
    return (
        "The rows have next to no noise, so keep them all: f is only harder to predict in some "
        f"places than in others. Try {residuals.smoother_kernel}a transform of y or the inputs."
    )


def _stretches(residuals: Residuals, k: int) -> Iterator[tuple[str, Array]]:
    """The levels or quarters of covariate k, each in words and with its residuals."""
    covariate, columns = residuals.observed_covariate(k), residuals.data.schema.columns
    column = columns[k] if k < len(columns) else None

    def show(value: float) -> str:
        if column is None or column.kind == "numbers":
            return np.format_float_positional(value, _digits(covariate), fractional=False, trim="-")
        return repr(column.show(value)) if column.is_text else column.show(value)

    starts = np.unique(covariate)
    if len(starts) > _FEW_VALUES and k not in residuals.process.level_columns:
        # A quarter ends with a value, so that equal values stay together.
        edges = np.quantile(covariate, [0.25, 0.5, 0.75], method="lower")
        starts = starts[np.unique([0, *np.searchsorted(starts[:-1], edges, "right")])]
    stretch = np.searchsorted(starts, covariate, "right")
    for rows in (stretch == each for each in np.unique(stretch)):
        ends = covariate[rows].min(), covariate[rows].max()
        words = " to ".join(dict.fromkeys(map(show, ends)))
        if column is None and residuals.process.outputs.factor:  # their shared scale is in no unit
            first, last = np.mean(covariate < ends[0]), np.mean(covariate <= ends[1])
            words = f"at percentiles {100 * first:.0f} to {100 * last:.0f}"
        yield words, residuals.observed[rows]


def _digits(values: Array) -> int:
    """Enough significant digits to show a hundredth of the range."""
    return 3 + max(int(np.log10((np.abs(values).max() or 1) / (np.ptp(values) or 1))), 0)
