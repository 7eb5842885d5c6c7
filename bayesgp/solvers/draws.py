"""The prior's covariance, and joint Gaussian draws that survive a singular one."""

import numpy as np
from scipy.linalg.lapack import dpstrf

from bayesgp.common import Array
from bayesgp.process import Process
from bayesgp.quantity import Quantity
from bayesgp.solvers.base import weight_scales
from bayesgp.solvers.covariance import cross_covariance

MOST_JOINT_ROWS = 10_000


def distinct_rows(X: Array) -> tuple[Array, Array]:
    """The rows to draw at, and where each row of X is among them: equal inputs, equal values."""
    points, where = np.unique(X, axis=0, return_inverse=True)
    if len(points) > MOST_JOINT_ROWS:
        raise ValueError(
            f"joint draws of a GP take at most {MOST_JOINT_ROWS:,} distinct rows, not "
            f"{len(points):,}; predict gives moments and intervals at any number"
        )
    return points, where


def correlated_noise(covariance: Array, count: int, rng: np.random.Generator) -> Array:
    """Draws of N(0, covariance). Pivoted Cholesky stops at the rank, so it needs no jitter."""
    factor, pivots, rank, _ = dpstrf(covariance, lower=True)
    draws = np.empty((count, len(covariance)))
    draws[:, pivots - 1] = rng.standard_normal(draws.shape)[:, :rank] @ np.tril(factor[:, :rank]).T
    return draws


def prior_covariance(process: Process, theta: Array, X: Array, X2: Array) -> Array:
    """The kernel's matrix; for a linear model, that of the kernel which its features imply."""
    if process.kernel is not None:
        return cross_covariance(process.kernel, theta[None], X, X2)[0]
    variances = weight_scales(process, theta[None])[0] ** 2
    variances[: int(process.linear.intercept_scale is not None)] = 0
    design = Quantity(process).design
    return design(X) * variances @ design(X2).T


def draw_prior(
    process: Process, theta: Array, X: Array, count: int, rng: np.random.Generator
) -> Array:
    """`count` joint draws of f at X, before any data."""
    [scales] = weight_scales(process, theta[None])
    weights = scales * rng.standard_normal((count, len(scales)))
    f = process.linear.offset + weights @ Quantity(process).design(X).T
    if process.kernel is not None:
        points, where = distinct_rows(X)
        [covariance] = cross_covariance(process.kernel, theta[None], points, points)
        f += correlated_noise(covariance, count, rng)[:, where]
    return f
