"""The grid on which a free period is searched: all that its prior allows, as finely as needed."""

from functools import cached_property

import numpy as np
from scipy import fft

from bayesgp.base.arrays import Array
from bayesgp.inference.combs import Scan

#: The grid leaves out this much of the prior at each end, so it covers the central 99.9%.
_TAIL = 0.0004
#: Frequencies for each extra cycle over the data's span. The fourth harmonic still gets three.
_OVERSAMPLING, _HARMONICS = 12, 4
_MOST_FREQUENCIES = 2**21
#: Periods beyond the span are resolved by this many of the prior's quantiles.
_QUANTILES = 60
#: One scan may take about this long on one core, but always tries at least this many periods.
_SCAN_SECONDS, _LEAST_TRIALS = 2.0, 100
#: Measuring a tooth takes about this many evaluations, over all the settings that it is seen at.
_EVALUATIONS_PER_TOOTH = 25
_MOST_TEETH = 600
#: A peak of the periodogram is judged against this many independent frequencies around it.
_BAND = 32


class PeriodSearch:
    """The periods to try along column `column` of X, given many draws from the period's prior."""

    def __init__(self, X: Array, column: int, y: Array, prior_draws: Array) -> None:
        self._X, self._x, self._y = X, X[:, column] - X[:, column].min(), y
        self._quantiles = np.quantile(prior_draws, np.linspace(_TAIL, 1 - _TAIL, _QUANTILES))
        self._step = 1 / (_OVERSAMPLING * (self._x.max() or self._quantiles[-1]))
        highest, lowest = 1 / self._quantiles[[0, -1]]
        count = int(min((highest - lowest) / self._step + 1, _MOST_FREQUENCIES))
        self._frequencies = lowest + self._step * np.arange(count)
        is_cut = count == _MOST_FREQUENCIES
        self._unsearched = float(is_cut * np.mean(prior_draws < 1 / self._frequencies[-1]))

    def scan(self, place: int, base: Array, cost: float) -> Scan:
        """The scan of entry `place` of θ, for a solver whose `cost` is as given.

        It tries the whole grid if it can afford to, and otherwise the periodogram's peaks.
        """
        seconds = 2e-5 + 3 * cost  # the kernel's sines, and Python, come on top of the algebra
        budget = max(int(_SCAN_SECONDS / seconds), _LEAST_TRIALS)
        frequencies = self._frequencies
        periods = 1 / frequencies if len(frequencies) <= budget else self.peaks[:budget]
        gaps = np.gradient(self._quantiles)
        is_coarse = self._quantiles**2 * self._step > gaps  # where the grid is the coarser
        trials = np.unique(np.append(periods, self._quantiles[is_coarse]))
        spacings = np.minimum(trials**2 * self._step, np.interp(trials, self._quantiles, gaps))
        teeth = int(np.clip(budget // _EVALUATIONS_PER_TOOTH, 10, _MOST_TEETH))
        return Scan(place, trials, spacings, base, teeth, self._unsearched)

    @cached_property
    def peaks(self) -> Array:
        """The periods at the periodogram's peaks, best first: for a sine and any shape in turn."""
        residuals = self._detrended()
        powers = [self._power(residuals, harmonic) for harmonic in range(1, _HARMONICS + 1)]
        rankings = [_ranked_peaks(powers[0]), _ranked_peaks(np.sum(powers, axis=0))]
        ranks = np.concatenate([np.arange(len(ranking)) for ranking in rankings])
        in_turn = np.concatenate(rankings)[np.argsort(ranks, kind="stable")]
        return 1 / self._frequencies[in_turn[np.sort(np.unique(in_turn, return_index=True)[1])]]

    def _detrended(self) -> Array:
        """y less a parabola in x and a line in each other input, which would hide a weak cycle."""
        centred = np.column_stack([self._X, self._x**2])
        centred -= centred.mean(axis=0)
        design, y = centred / (np.abs(centred).max(axis=0) + 1e-300), self._y - self._y.mean()
        return y - design @ np.linalg.lstsq(design, y)[0]

    def _power(self, y: Array, harmonic: int) -> Array:
        """|Σ y exp(−2πi · harmonic · f x)|² at each frequency f, over its median nearby.

        With f = middle + j · step, the sum is a discrete Fourier transform in j, once each
        x · step is rounded to a cell.
        """
        count, turns = len(self._frequencies), harmonic * self._x
        cells = fft.next_fast_len(3 * count)
        binned = np.zeros(cells, np.complex64)
        places = np.round(turns * self._step * cells).astype(int) % cells
        np.add.at(binned, places, y * np.exp(-2j * np.pi * self._frequencies[count // 2] * turns))
        sums = fft.fft(binned / (np.abs(y).max() or 1), overwrite_x=True)
        power = np.abs(sums[np.arange(count) - count // 2]) ** 2
        bands = np.array_split(power, max(count // (_BAND * _OVERSAMPLING), 1))
        return np.concatenate([band / (np.median(band) or 1) for band in bands])


def _ranked_peaks(power: Array) -> Array:
    """The positions of the local maxima, the highest first."""
    padded = np.pad(power, 1, constant_values=-1)
    peaks = np.flatnonzero((power > padded[:-2]) & (power >= padded[2:]))
    return peaks[np.argsort(-power[peaks], kind="stable")]
