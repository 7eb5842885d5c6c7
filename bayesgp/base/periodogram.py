"""The periodogram of unevenly spaced data, by binning and one FFT."""

import numpy as np
from scipy import fft, sparse

from bayesgp.base.arrays import Array, blocks

_BINS_PER_SPACING = 3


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
