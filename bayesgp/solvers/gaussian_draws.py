"""Joint Gaussian draws that survive a singular covariance."""

from collections.abc import Collection

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpstrf

from bayesgp.base.arrays import Array, combinations_in

MOST_JOINT_ROWS = 10_000
#: Up to this many rows an exact joint draw is quick, and no solver need approximate it.
FEW_JOINT_ROWS = 2_000
#: A root leaves out at most this share of any row's variance.
_LEAST_SHARE = 1e-6


def refuse_too_many(points: Array) -> None:
    """Raise an error if the whole covariance matrix of these rows would be too large."""
    if len(points) > MOST_JOINT_ROWS:
        raise ValueError(
            f"under a kernel of your own or an Oscillator, joint draws take at most "
            f"{MOST_JOINT_ROWS:,} distinct rows, not {len(points):,}; predict gives moments and "
            "intervals at any number"
        )


def distinct_rows(X: Array, columns: Collection[int] | None = None) -> tuple[Array, Array]:
    """Rows that differ in these columns, by default all, and where each row of X is among them."""
    where = combinations_in(X, range(X.shape[1]) if columns is None else sorted(columns))
    return X[np.unique(where, return_index=True)[1]], where


def pivoted_root(covariance: Array) -> Array:
    """R, with as many columns as the rank, such that R Rᵀ is the covariance."""
    sd = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).tiny))
    factor, pivots, rank, _ = dpstrf(covariance / np.outer(sd, sd), _LEAST_SHARE, lower=True)
    return sd[:, None] * np.tril(factor)[np.argsort(pivots), :rank]


def correlated_noise(
    covariance: Array, count: int, rng: np.random.Generator, sizes: Array
) -> Array:
    """Draws of N(0, covariance), as (count, n).

    A pivoted Cholesky factorisation stops at the matrix's rank, so it needs no jitter. Only the
    lower triangle is read. The rank is judged in units of `sizes`, for each row or for all.
    """
    if len(sizes) > 1:
        return sizes * correlated_noise(covariance / np.outer(sizes, sizes), count, rng, np.ones(1))
    factor, pivots, rank, _ = dpstrf(covariance, lower=True)
    draws = rng.standard_normal((count, len(covariance)))
    draws[:, rank:] = 0
    draws[:, pivots - 1] = dtrmm(1.0, factor, draws.T, lower=True).T
    return draws
