"""The cycles that a series may have: those of the calendar, and others that its spectrum shows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.signal import find_peaks
from scipy.spatial import KDTree

from bayesgp.base.arrays import Array, spacings
from bayesgp.base.periodogram import fundamental, periodogram
from bayesgp.basis.cycles import bind_period
from bayesgp.data.calendar import DAYS_IN_YEAR
from bayesgp.data.series import Series
from bayesgp.parameters.given import check_hyperparameter

_CALENDAR = {"daily": 1.0, "weekly": 7.0, "yearly": DAYS_IN_YEAR}
#: A cycle that is known of in advance need only begin to repeat. Any other must be seen thrice.
_LEAST_KNOWN_REPEATS, _LEAST_REPEATS = 1.1, 3.0
#: 365 days are meant for a year.
_SAME_PERIOD = 0.002
_MOST_FOUND, _HARMONICS = 2, 6
_OVERSAMPLING, _MOST_BINS = 4, 2**18
#: A peak is set against this many independent frequencies on each side.
_FLANK = 12
#: A peak's frequency is known to about this many cycles over the whole series.
_RESOLUTION = 0.2
#: A peak reaches this far to each side, in the same units.
_PEAK_WIDTH = 1.5
#: So many like peaks are a crowd.
_CROWD = 10
#: A shape that changes over twenty periods or more adds peaks this near to each harmonic.
_SIDEBAND = 0.05


class Cycle(NamedTuple):
    """A period, in the time's units."""

    name: str
    period: float
    #: The sd of the log of the period, which is 0 if that is exact.
    log_sd: float = 0.0
    #: How many periods were looked through to find it.
    trials: float = 1.0


def typical_step(series: Series) -> float:
    """The usual interval between times."""
    return series.calendar.step if series.calendar else float(np.median(spacings(series.times)))


def calendar_cycles(series: Series) -> list[Cycle]:
    """The day, the week and the year, where the steps resolve them and the series repeats them."""
    step, periods = typical_step(series), _CALENDAR
    if not series.time.is_time:
        periods = {"yearly": series.season * step} if series.season > 1 else {}
    longest = (np.ptp(series.times) + step) / _LEAST_KNOWN_REPEATS
    return [Cycle(name, p) for name, p in periods.items() if 1.99 * step <= p <= longest]


def known_cycles(series: Series, periods: Sequence[Any]) -> list[Cycle]:
    """The calendar's cycles, and any others that the user gave."""
    cycles, data = calendar_cycles(series), series.data
    for given in periods:
        given = check_hyperparameter("period", given)
        _, period = bind_period("A period", given, data.schema, series.time.name, data.X)
        if not isinstance(period, float):
            raise TypeError("periods takes numbers or durations; bg.Periodic can learn a period")
        if not any(np.isclose(period, cycle.period, rtol=_SAME_PERIOD) for cycle in cycles):
            cycles.append(
                Cycle(f"period{sum(c.name not in _CALENDAR for c in cycles) + 1}", period)
            )
    return cycles


def found_cycles(series: Series, known: list[Cycle]) -> Iterator[Cycle]:
    """The periodogram's clearest peaks that are no harmonics of a known cycle or of each other."""
    x, span = series.times, np.ptp(series.times)
    y = _without_trend(series)
    frequencies, [power] = periodogram(x, y[None], _OVERSAMPLING, _MOST_BINS)
    if (trials := len(frequencies) / _OVERSAMPLING) < 2 * _LEAST_REPEATS:
        return
    # Power is exponential about its level, so the highest of n ratios is about log n by chance.
    level = median_filter(power, 2 * _FLANK * _OVERSAMPLING + 1, mode="reflect") / np.log(2)
    ratios = power / np.maximum(level, 1e-12 * power.max() or 1)
    is_open = (ratios > np.log(trials) + 1) & (frequencies * span >= _LEAST_REPEATS)
    for cycle in known:
        is_open &= ~_is_sideband(frequencies * cycle.period, power)
    if is_weekly := {"daily", "weekly"} <= {cycle.name for cycle in known}:
        is_open &= ~_is_of_the_week(frequencies, power, span)
    explained = [1 / cycle.period for cycle in known]
    for number in range(1, _MOST_FOUND + 1):
        is_open &= ~_is_harmonic(frequencies, explained, span)
        if not is_open.any():
            return
        peak = int(np.argmax(power * is_open))
        frequency = fundamental(x, y, frequencies[peak], _LEAST_REPEATS)
        # A month divides the half-year, but the yearly term is too smooth to follow it.
        # And the week has so many harmonics that they would pass for those of any longer period.
        if is_weekly or _is_harmonic(np.array([frequency]), explained, span).item():
            frequency = fundamental(x, y, frequencies[peak], least_cycles=np.inf)
        explained.append(frequency)
        multiples, width = frequencies / frequency, _PEAK_WIDTH / (frequency * span)
        # Uneven times give even a true cycle a crowd of aliases.
        if series.calendar and _is_one_of_a_crowd(ratios * is_open, peak, multiples, width):
            return
        period, log_sd = 1 / frequency, _RESOLUTION / (frequency * span)
        yield _in_whole_steps(series, Cycle(f"cycle{number}", period, log_sd, trials))


def _is_harmonic(frequencies: Array, fundamentals: list[float], span: float) -> Array:
    """Which frequencies are low harmonics of these, as far as a series of this span can tell."""
    harmonics = np.outer(fundamentals, range(1, _HARMONICS + 1)).reshape(-1, 1)
    return (np.abs(frequencies - harmonics) <= _PEAK_WIDTH / span + 0.01 * harmonics).any(axis=0)


def _is_of_the_week(frequencies: Array, power: Array, span: float) -> Array:
    """Which frequencies, per day, lie on a peak at any harmonic of the week, however high.

    A day whose shape differs at weekends shows at 7/8 and 7/13 of a day, and at dozens more.
    """
    peaks, week = frequencies[find_peaks(power)[0]], _CALENDAR["weekly"]
    peaks = peaks[np.abs(peaks - np.rint(peaks * week) / week) < 2 * _RESOLUTION / span]
    return KDTree(peaks[:, None]).query(frequencies[:, None])[0] <= _PEAK_WIDTH / span


def _is_one_of_a_crowd(ratios: Array, peak: int, multiples: Array, width: float) -> bool:
    """Whether many peaks are nearly as clear as this one, and not within `width` of its harmonics.

    Holidays raise dozens of peaks across the spectrum, and none of them is a cycle.
    """
    others = ratios * (np.abs(multiples - np.rint(multiples)) > width)
    rivals, _ = find_peaks(others, height=ratios[peak] / 3)
    return len(rivals) >= _CROWD


def _is_sideband(multiples: Array, power: Array) -> Array:
    """Which multiples of a cycle's frequency lie beside a stronger harmonic of it.

    A week that differs with the season shows at 6.87 and 7.14 days. That is drift, not a new cycle.
    """
    found = np.zeros(len(power), bool)
    for harmonic in range(1, _HARMONICS + 1):
        distances = np.abs(multiples - harmonic)
        found |= (distances < _SIDEBAND) & (power < power[distances.argmin()])
    return found


def _without_trend(series: Series) -> Array:
    """y less each series' level and a cubic in time, whose leakage would drown a weak cycle."""
    y = series.data.y
    y = y - (np.bincount(series.streams, y) / np.bincount(series.streams))[series.streams]
    powers = np.vander(2 * (series.times - series.times.min()) / np.ptp(series.times) - 1, 4)
    return y - powers @ np.linalg.lstsq(powers, y)[0]


def _in_whole_steps(series: Series, cycle: Cycle) -> Cycle:
    """People's cycles last a whole number of steps. Take that, if just one number is in reach."""
    if series.calendar is None:
        return cycle
    steps = cycle.period / series.calendar.step
    if abs(steps - round(steps)) <= steps * cycle.log_sd < 0.5:
        return cycle._replace(period=round(steps) * series.calendar.step, log_sd=0.0)
    return cycle
