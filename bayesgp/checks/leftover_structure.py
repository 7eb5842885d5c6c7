"""Dependence that is left in the residuals: a cycle, a trend, or likeness of neighbours."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array, nearest_others
from bayesgp.base.periodogram import fundamental, periodogram
from bayesgp.checks.findings import Finding
from bayesgp.checks.residuals import LEVEL, Residuals, Test, relative
from bayesgp.runtime.workers import Workers

#: Fewer repeats than this over the data's range make a curve, not a cycle.
_LEAST_CYCLES = 2.5
#: Shared among the inputs.
_BINS = 30_000
_OVERSAMPLING = 3
#: A peak is set against this many independent frequencies on each side.
_FLANK = 12


class Periodogram(NamedTuple):
    """Power in the residuals along one input, as a multiple of what the model expects."""

    frequencies: Array
    observed: Array
    #: The highest peak for each setting and data set.
    peaks: Array

    @classmethod
    def along(cls, residuals: Residuals, column: int) -> "Periodogram":
        X, observed, peaks = residuals.data.X, [], []
        x = X[:, column] * (column not in residuals.process.level_columns)  # levels do not cycle
        for z in residuals.z:
            frequencies, power = periodogram(x, z, _OVERSAMPLING, max(_BINS // X.shape[1], 300))
            [power] = relative(power[None])
            observed.append(power[0])
            peaks.append(power.max(axis=1, initial=0))
        return cls(frequencies, np.mean(observed, axis=0), np.array(peaks))

    @property
    def has_sharp_peak(self) -> bool:
        """Correlated noise lifts a whole band, and the band's highest point is no cycle."""
        top, reach = self.observed.argmax(), _FLANK * _OVERSAMPLING
        # Power is exponential about its level, and a median ignores the peak itself.
        level = np.median(self.observed[max(top - reach, 0) : top + reach + 1]) / np.log(2)
        return bool(self.observed[top] > level * np.quantile(self.peaks[:, 1:], 1 - LEVEL / 3))


class Pattern(NamedTuple):
    """Where the residuals look least random, for the plots."""

    covariate: int
    column: int
    spectrum: Periodogram


def leftover(residuals: Residuals, workers: Workers) -> tuple[Finding, Pattern]:
    """The finding on cycles, trends and likeness of neighbours, and where it is strongest."""
    columns = range(residuals.data.X.shape[1])
    spectra = list(workers.map(lambda column: Periodogram.along(residuals, column), columns))
    covariates, is_linear = range(residuals.covariate_count), residuals.process.is_linear
    cycle = Test.of(*(spectrum.peaks for spectrum in spectra))
    trend = Test.of(*workers.map(partial(residuals.trend, residuals.z), covariates))
    correlation = _neighbour_correlation(residuals)
    likeness = Test.of(correlation - correlation.mean(axis=1, keepdims=True))
    overall = Test(min(3 * min(cycle.p_value, trend.p_value, likeness.p_value), 1.0))

    evidence = (
        f"Neighbouring residuals have correlation {correlation[:, 0].mean():.2f}, against "
        f"{correlation[:, 1:].mean():.2f} expected"
    )
    flexible = "Use a bg.GP, or a richer basis such as bg.RadialBasis(10)."
    remedy = (
        flexible
        if is_linear
        else (
            "Add a term with a short lengthscale, or let a fixed lengthscale be estimated"
            f"{residuals.rougher_kernel}."
        )
    )
    period = _period(residuals, cycle, spectra[cycle.worst])
    if period is not None:
        column = residuals.data.schema.columns[cycle.worst]
        unit, on = (
            (" days" if column.is_time else ""),
            (f", on={column.name!r}" if len(columns) > 1 else ""),
        )
        evidence = f"The residuals repeat along {column.name!r} with a period of {period:.4g}{unit}"
        remedy = f"Add bg.Periodic(period={period:.4g}{on}) to the kernel."
        if is_linear:
            remedy = f"Add bg.Fourier({period:.4g}, 2{on}) to the basis."
        remedy += " If you know the exact period, use that."
    elif 3 * trend.p_value < LEVEL:
        by_level = trend.worst in residuals.process.level_columns
        shape = "differ between the levels of" if by_level else "follow a curve in"
        evidence = f"The residuals {shape} {residuals.covariate_name(trend.worst)}. {evidence}"
    elif 3 * cycle.p_value < LEVEL:
        evidence = f"The residuals swing along {residuals.covariate_name(cycle.worst)}. {evidence}"
    if not (residuals.is_chosen or residuals.process.outputs.factor or residuals.structure.slopes):
        # A cycle that was missed is seldom all: added by hand, it leaves a series with no trend.
        choose = "let bg.auto_gp(X, y) choose the model"
        by_hand = f"{remedy} Or {choose}."
        remedy = f"First {choose}, trend and all. Or by hand: {remedy}" if period else by_hand
    pattern = Pattern(
        trend.worst if period is None else cycle.worst, cycle.worst, spectra[cycle.worst]
    )
    return overall.finding(evidence, remedy), pattern


def _period(residuals: Residuals, cycle: Test, spectrum: Periodogram) -> float | None:
    """The period of the highest peak, if it is real and repeats often enough to be a cycle."""
    if 3 * cycle.p_value >= LEVEL or not spectrum.has_sharp_peak:
        return None
    x = residuals.data.X[:, cycle.worst]
    frequency = spectrum.frequencies[spectrum.observed.argmax()]
    frequency = fundamental(x, residuals.observed, frequency, _LEAST_CYCLES)
    return float(1 / frequency) if frequency * np.ptp(x) >= _LEAST_CYCLES else None


def _neighbour_correlation(residuals: Residuals) -> Array:
    """Between each residual and that of the nearest other row, over all the inputs at once."""
    X, z, process = residuals.data.X, residuals.z, residuals.process
    levels = process.level_columns
    measured = process.points(X, [k for k in range(X.shape[1]) if k not in levels])
    apart = 1e6 * process.points(X, levels)  # a neighbour is of the same level
    points = np.hstack([measured - measured.mean(axis=0), apart])
    nearest = nearest_others(points, np.arange(len(X)))
    return np.vecdot(z, z[..., nearest]) / np.maximum(np.vecdot(z, z), np.finfo(float).tiny)
