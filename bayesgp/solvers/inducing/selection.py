"""Chooses inducing points among the rows, by a Cholesky factorisation that picks its own pivots.

Each pivot is a row that the earlier ones leave much unexplained. Picking at random, and not the
very worst, keeps them from crowding into the corners (Chen, Epperly, Tropp and Webber 2022).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from bayesgp.base.arrays import Array
from bayesgp.kernels.bound import BoundKernel
from bayesgp.kernels.evaluate import cross_covariance, prior_variance

#: Pivots are picked this many at a time, from a pool of this many rows for each.
_BLOCK, _POOL_ROWS_PER_POINT = 25, 6
_LEAST_POOL = 2_000
#: A row whose variance is explained to within this share has nothing to add but rounding.
_EXPLAINED = 1e-11


class Selection(NamedTuple):
    """Inducing points, in the order in which they were picked."""

    points: Array
    #: For each point: the variance of f that it and those before it leave, at an average row.
    #: It ends early if nothing is left.
    remainders: Array


def select(kernel: BoundKernel, theta: Array, X: Array, count: int) -> Selection:
    """`count` distinct rows of X, or as many as there are, that explain much of f under this θ."""
    rng, thetas = np.random.default_rng(0), theta[None]
    pool = X[rng.permutation(len(X))[: max(_POOL_ROWS_PER_POINT * count, _LEAST_POOL)]]
    [remainder] = prior_variance(kernel, thetas, pool)
    least = _EXPLAINED * remainder.max()
    factor, chosen, remainders = np.empty((count, len(pool))), list[int](), list[float]()
    while (done := len(chosen)) < count and (remainder > least).any():
        # Sorting by these keys samples without replacement, in proportion to the squared remainder.
        keys = rng.exponential(size=len(pool)) / np.maximum(remainder / least, 1e-3) ** 2
        offered = np.argsort(keys)[: min(_BLOCK, count - done)]
        [unexplained] = cross_covariance(kernel, thetas, pool[offered], pool)
        unexplained -= factor[:done, offered].T @ factor[:done]
        useful, root = _independent(unexplained[:, offered], least)
        if not useful.size:
            break
        new = factor[done : done + len(useful)]
        new[:] = solve_triangular(root, unexplained[useful], lower=True)
        remainders += list(remainder.mean() - np.cumsum(np.mean(new**2, axis=1)))
        remainder, chosen = remainder - np.sum(new**2, axis=0), chosen + list(offered[useful])
    # Rows that add nothing under this θ will under a rougher one, so they make up the number.
    rows = np.vstack([pool[chosen], pool])
    _, firsts = np.unique(rows, axis=0, return_index=True)
    return Selection(rows[np.sort(firsts)[:count]], np.maximum(remainders or [0.0], 0))


def _independent(covariance: Array, least: float) -> tuple[Array, Array]:
    """The rows that the others leave more than `least` of, and their Cholesky factor."""
    root, order, rank, _ = lapack.dpstrf(covariance, tol=least, lower=True)
    return order[:rank] - 1, root[:rank, :rank]
