"""The periodogram of unevenly spaced data, by binning and one FFT."""

import numpy as np
from scipy import fft, sparse, special

from bayesgp.base.arrays import Array, blocks

_BINS_PER_SPACING = 3
#: A peak may be up to this harmonic of a longer cycle.
_MOST_HARMONIC = 6
#: A frequency is set against this many independent ones on each side.
_FLANK = 6
#: The chance that noise alone passes for one given longer cycle.
_FALSE_ALARM = 0.002


def periodogram(x: Array, series: Array, oversampling: int, most_bins: int) -> tuple[Array, Array]:
    """Frequencies, and |Σ y exp(2πi f x)|² at each, for each row y of `series`.

    They run from one cycle over the range of x to one in two typical spacings, if `most_bins`
    resolves that, with `oversampling` of them for each extra cycle over the range.
    """
    distinct = np.unique(x)
    if len(distinct) < 5:
        return np.empty(0), np.empty((len(series), 0))
    extent = distinct[-1] - distinct[0]
    spacings = min(round(extent / np.median(np.diff(distinct))), 2 * len(distinct))
    bins = min(_BINS_PER_SPACING * spacings, most_bins)
    place = np.round((x - distinct[0]) / extent * bins).astype(int)
    binning = sparse.csr_array((np.ones(len(x)), (np.arange(len(x)), place)))

    length = fft.next_fast_len(oversampling * bins, real=True)
    band = slice(length // bins, length // (2 * _BINS_PER_SPACING) + 1)
    frequencies = fft.rfftfreq(length, extent / bins)[band]
    power = np.empty((len(series), len(frequencies)))
    for rows in blocks(len(series), 2**20 // length):
        power[rows] = np.abs(fft.rfft(series[rows] @ binning, length)[:, band]) ** 2
    return frequencies, power


def fundamental(x: Array, residuals: Array, peak: float, least_cycles: float = 2.5) -> float:
    """The frequency of the cycle that has the frequency `peak` as a harmonic; often `peak` itself.

    A cycle that is not a sine has power at every multiple of its frequency, and a smooth fit
    absorbs the lowest multiples most. So peak/k is the answer if its multiples that no shorter
    cycle explains stand out from the frequencies around them. It must repeat `least_cycles` times
    over the range of x. The result is refined to keep all its harmonics in phase.
    """
    x, residuals, extent = x - x.min(), residuals - residuals.mean(), np.ptp(x)
    highest = max(0.5 / np.median(np.diff(np.unique(x))), peak) + 0.25 / extent

    def power(frequencies: Array) -> Array:
        return np.array([abs(np.exp(2j * np.pi * f * x) @ residuals) ** 2 for f in frequencies])

    def level(frequency: float) -> float:
        """Power is exponential about its level, and a median ignores other peaks."""
        around = frequency + np.delete(np.arange(-_FLANK, _FLANK + 1), _FLANK) / extent
        typical = np.median(power(around[around > 0.5 / extent])) / np.log(2)
        return max(float(typical), 1e-3 * strongest)  # less may be the peak's own leakage

    def stands_out(frequencies: Array) -> bool:
        ratios = power(frequencies) / [level(frequency) for frequency in frequencies]
        # The levels are estimates, so a ratio follows an F distribution and not a χ².
        tails = np.maximum(special.fdtrc(2, 2 * _FLANK, ratios), np.finfo(float).tiny)
        return bool(special.chdtrc(2 * len(tails), -2 * np.log(tails).sum()) < _FALSE_ALARM)

    def multiples(order: int) -> Array:
        every = np.arange(1, max(_MOST_HARMONIC, order + 1) + 1)
        return every[every * peak / order <= highest]

    nearby = peak + np.linspace(-0.4, 0.4, 41) / extent
    peak, strongest, found = nearby[(powers := power(nearby)).argmax()], powers.max(), 1
    for order in range(2, _MOST_HARMONIC + 1):
        if peak / order * extent >= least_cycles:
            own = multiples(order)[np.gcd(multiples(order), order) == 1]
            found = order if stands_out(own * peak / order) else found
    nearby = (peak + np.linspace(-0.2, 0.2, 41) / extent) / found
    # A frequency at the sampling limit overlaps its own mirror image, which moves its peak.
    clear = [k for k in multiples(found) if k == 1 or k * peak / found < highest - 1 / extent]
    return float(nearby[np.sum([power(k * nearby) for k in clear], axis=0).argmax()])
