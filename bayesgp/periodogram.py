"""The periodogram of unevenly spaced data."""

import numpy as np

from bayesgp.common import Array, blocks

_OVERSAMPLING = 6
_MOST_FREQUENCIES = 20_000


def frequency_grid(x: Array, band: tuple[float, float] = (0, np.inf)) -> Array:
    """Frequencies within `band`, from one cycle over the range to one in two typical spacings."""
    distinct = np.unique(x)
    if len(distinct) < 4:
        return np.empty(0)
    extent = distinct[-1] - distinct[0]
    spacing = max(np.median(np.diff(distinct)), extent / (4 * len(distinct)))
    lowest, highest = max(band[0], 1 / extent), min(band[1], 0.5 / spacing)
    count = np.clip(np.ceil((highest - lowest) * extent * _OVERSAMPLING), 0, _MOST_FREQUENCIES)
    return np.linspace(lowest, highest, int(count))


def power(x: Array, series: Array, frequencies: Array) -> Array:
    """|Σ y exp(2πi f x)|² / n, with shape (len(series), len(frequencies))."""
    result = np.empty((len(series), len(frequencies)))
    for part in blocks(len(frequencies), 2**20 // len(x)):
        angles = 2 * np.pi * np.outer(x - x.min(), frequencies[part])
        result[:, part] = (series @ np.cos(angles)) ** 2 + (series @ np.sin(angles)) ** 2
    return result / len(x)


def strongest_periods(x: Array, y: Array, band: tuple[float, float], count: int) -> list[float]:
    """The periods of the highest peaks, once a slow trend is removed."""
    frequencies = frequency_grid(x, band)
    if len(frequencies) < 3:
        return []
    trend = np.polynomial.Polynomial.fit(x, y, 2)
    [heights] = power(x, (y - trend(x))[None], frequencies)
    peaks = 1 + np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
    return list(1 / frequencies[peaks[np.argsort(-heights[peaks])[:count]]])
