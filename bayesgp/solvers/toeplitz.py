"""On even steps a stationary kernel's matrix is Toeplitz, and its algebra takes n² operations.

Factors are stored as in `runtime/lapack.py`, and every array has a leading axis for the batch.
"""

import numpy as np
from scipy import fft

from bayesgp.base.arrays import Array
from bayesgp.runtime import lapack
from bayesgp.runtime.jit import inlined, native

#: With fewer rows, a whole matrix is factorised quickly enough for every step of a chain.
_LEAST_ROWS = 150
#: Steps that differ by no more than this share are equal but for rounding.
_ROUNDING = 1e-9


def suits(points: Array) -> bool:
    """Whether there are many rows, and each is the same step on from the one before it."""
    if len(points) < _LEAST_ROWS:
        return False
    steps = np.diff(points, axis=0)
    return bool((np.ptp(steps, axis=0) <= _ROUNDING * np.abs(steps[0])).all())


@native
def schur(first_rows: Array, factors: Array, vectors: Array) -> None:
    """Fill in the Cholesky factor L of the matrix that has each first row; NaN if it has none.

    This is Schur's algorithm, in the form that Bojanczyk et al. (1995) showed to be stable. Each
    of the `vectors` is multiplied by L⁻¹ on the way, while the factor's row is in the cache.
    """
    size = first_rows.shape[1]
    for member in range(len(factors)):
        factor, generator = factors[member], first_rows[member] / np.sqrt(first_rows[member, 0])
        factor[0] = generator
        _substitute(factor[0], vectors[member], 0)
        for k in range(1, size):
            above, row, rest = factor[k - 1, k - 1 : size - 1], factor[k, k:], generator[k:]
            reflection = rest[0] / above[0]
            shrinkage = np.sqrt((1 - reflection) * (1 + reflection))
            growth = 1 / shrinkage
            for j in range(size - k):
                row[j] = (above[j] - reflection * rest[j]) * growth
                rest[j] = shrinkage * rest[j] - reflection * row[j]
            _substitute(row, vectors[member], k)


@inlined
def _substitute(row: Array, vectors: Array, k: int) -> None:
    """Step k of forward substitution, given the factor's row from its diagonal on."""
    below = row[1:]
    for each in range(len(vectors)):
        vectors[each, k] = solved = vectors[each, k] / row[0]
        rest = vectors[each, k + 1 :]
        for j in range(len(rest)):
            rest[j] -= solved * below[j]


class Inverse:
    """K⁻¹ = A Aᵀ − B Bᵀ, where A and B are lower triangular and Toeplitz (Gohberg and Semencul)."""

    def __init__(self, factors: Array) -> None:
        last = np.zeros((len(factors), 1, factors.shape[1]))
        last[..., -1] = 1
        lapack.solve(factors, last, transpose=True)
        #: The first columns of A and of B.
        self._a, self._b = last[..., ::-1], np.roll(last, 1, axis=2)
        self._b[..., 0] = 0

    @property
    def diagonal(self) -> Array:
        """Its diagonal."""
        return np.cumsum(self._a**2 - self._b**2, axis=2)[:, 0]

    @property
    def lag_sums(self) -> Array:
        """The sum of its entries at each distance above the diagonal."""
        a, b, repeats = self._a, self._b, np.arange(self._a.shape[2], 0, -1)
        return lagged_products(a, repeats * a) - lagged_products(b, repeats * b)


def lagged_products(early: Array, late: Array) -> Array:
    """Σ early[i] late[i + lag] for each lag, summed over the middle axis too."""
    size = early.shape[2]
    padded = fft.next_fast_len(2 * size, real=True)
    spectra = fft.rfft(early, padded).conj() * fft.rfft(late, padded)
    return fft.irfft(spectra.sum(axis=1), padded)[:, :size]
