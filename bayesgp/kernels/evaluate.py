"""Evaluates a bound kernel, and gradients through it, in pieces that fit in the cache.

`thetas` is a matrix with one value of θ in each row, and results have a leading axis to match.
"""

from functools import reduce

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, blocks
from bayesgp.kernels.bound import BoundKernel, Covariance, Pairs
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import Program, batched, gradient

#: About this many pairs of rows are evaluated at one time.
BLOCK_ENTRIES = 24_000


@compiled
def matrix_program(kernel: Covariance) -> Program:
    """The program X, X2, thetas ↦ k(X, X2), for each row of thetas."""
    X, X2, theta = pt.dmatrix("X"), pt.dmatrix("X2"), pt.dvector("theta")
    return batched(theta, [kernel.covariance(Pairs(X, X2), theta)], data=[X, X2])


@compiled
def matched_program(kernel: Covariance) -> Program:
    """The program X, X2, θ ↦ k between each row of X and the same row of X2."""
    X, X2, theta = pt.dmatrix("X"), pt.dmatrix("X2"), pt.dvector("theta")
    return Program([theta], [kernel.covariance(Pairs(X, X2, True), theta)], data=[X, X2])


@compiled
def pullback_program(kernel: BoundKernel, is_matched: bool) -> Program:
    """The program X, X2, θ, G ↦ the gradient in θ of Σ G ∘ k, over all or matched pairs."""
    X, X2, theta = pt.dmatrix("X"), pt.dmatrix("X2"), pt.dvector("theta")
    weights = pt.dvector("G") if is_matched else pt.dmatrix("G")
    total = (weights * kernel.covariance(Pairs(X, X2, is_matched), theta)).sum()
    return Program([theta, weights], [gradient(total, theta)], data=[X, X2])


@compiled
def _variance_program(kernel: Covariance) -> Program:
    X, theta = pt.dmatrix("X"), pt.dvector("theta")
    return batched(theta, [kernel.variance(X, theta)], data=[X])


def cross_covariance(kernel: Covariance, thetas: Array, X: Array, X2: Array) -> Array:
    """k(X, X2), with shape (batch, len(X), len(X2))."""
    result = np.empty((len(thetas), len(X), len(X2)))
    program = matrix_program(kernel)
    for rows in blocks(len(X), 4 * BLOCK_ENTRIES // (max(len(thetas), 2) * len(X2))):
        [result[:, rows]] = program(X[rows], X2, thetas)
    return result


def average_covariance(kernel: Covariance, thetas: Array, X: Array, X2: Array) -> Array:
    """k(X, X2) averaged over the rows of X, with shape (batch, len(X2))."""
    parts = blocks(len(X), max(8 * BLOCK_ENTRIES // (len(thetas) * len(X2)), 1))
    sums = (cross_covariance(kernel, thetas, X[rows], X2).sum(axis=1) for rows in parts)
    return reduce(np.add, sums) / len(X)


def matched_covariance(kernel: Covariance, thetas: Array, X: Array, X2: Array) -> Array:
    """k between each row of X and the same row of X2, with shape (batch, len(X))."""
    result = np.empty((len(thetas), len(X)))
    for rows in blocks(len(X), BLOCK_ENTRIES):
        bound = matched_program(kernel).bind(X[rows], X2[rows])
        result[:, rows] = [bound(theta)[0] for theta in thetas]
    return result


def prior_variance(kernel: Covariance, thetas: Array, X: Array) -> Array:
    """k(x, x) for each row, with shape (batch, len(X))."""
    result = np.empty((len(thetas), len(X)))
    for rows in blocks(len(X), 8 * BLOCK_ENTRIES // len(thetas)):
        [result[:, rows]] = _variance_program(kernel)(X[rows], thetas)
    return result
