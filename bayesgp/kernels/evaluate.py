"""Evaluates a bound kernel, and gradients through it, in pieces that fit in the cache.

`thetas` is a matrix with one value of θ in each row, and results have a leading axis to match.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph

from bayesgp.base.arrays import Array, Tensor, blocks
from bayesgp.kernels.bound import BoundKernel, Covariance, DerivativeKernel, Pairs, Summand
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import Program, batched, gradient

#: About this many pairs of rows are evaluated at one time.
BLOCK_ENTRIES = 24_000
#: Up to this many rows, compiling is a large part of the work.
FEW_ROWS = 600


class Termwise:
    """One program for each term of a sum, all bound to the same data.

    Compiling takes far longer than running, and sums of the same terms are many.
    """

    def __init__(
        self, summands: Sequence[Summand], program_of: Callable[[Any], Program], *data: Array
    ) -> None:
        self._terms = [(program_of(kernel).bind(*data), places) for kernel, places in summands]
        self.nbytes = sum(program.nbytes for program, _ in self._terms)

    def total(self, thetas: Array) -> Array:
        """The sum of the terms' values, for each row of `thetas`."""
        values = (program(thetas[:, places])[0] for program, places in self._terms)
        with np.errstate(all="ignore"):  # samplers try absurd values
            return reduce(np.add, values)

    def gradient(self, theta: Array, *inputs: Array) -> Array:
        """The gradient in θ, or in each of a batch. Each program gives that in its own entries."""
        gradient = np.zeros_like(theta)
        for program, places in self._terms:
            gradient[..., places] += program(theta[..., places], *inputs)[0]
        return gradient


def summands_for(kernel: Covariance, rows: int) -> Sequence[Summand]:
    """The kernel's summands; or for many rows the whole of it, whose terms share distances."""
    return kernel.summands() if rows <= FEW_ROWS else [Summand(kernel, slice(None))]


@compiled
def matrix_program(kernel: Covariance, is_matched: bool = False) -> Program:
    """The program X, X2, thetas ↦ k over all or matched pairs, for each row of thetas."""
    X, X2, theta = pt.dmatrix("X"), pt.dmatrix("X2"), pt.dvector("theta")
    return batched(theta, [kernel.covariance(Pairs(X, X2, is_matched), theta)], data=[X, X2])


@compiled
def matched_program(kernel: Covariance) -> Program:
    """The program X, X2, θ ↦ k between each row of X and the same row of X2."""
    X, X2, theta = pt.dmatrix("X"), pt.dmatrix("X2"), pt.dvector("theta")
    return Program([theta], [kernel.covariance(Pairs(X, X2, True), theta)], data=[X, X2])


@compiled
def pullback_program(kernel: BoundKernel, is_matched: bool = False) -> Program:
    """The program X, X2, θ, G ↦ the gradient in θ of Σ G ∘ k, over all or matched pairs."""
    data, inputs, in_theta = _pullback_graph(kernel, is_matched)
    return Program(inputs, [in_theta], data)


@compiled
def batch_pullback_program(kernel: BoundKernel, is_matched: bool = False) -> Program:
    """`pullback_program` for a batch of θ, each with a G of its own."""
    (X, X2), (theta, weights), in_theta = _pullback_graph(kernel, is_matched)
    thetas, G = pt.dmatrix("thetas"), pt.dmatrix("G") if is_matched else pt.dtensor3("G")
    # A known shape spares each call the checks of broadcasting.
    shaped = pt.specify_shape(G, (thetas.shape[0], X.shape[0], X2.shape[0])[: G.ndim])
    # The gradient comes first: vectorising can lose the shapes that tell it which axes to sum.
    in_thetas = vectorize_graph(in_theta, {theta: thetas, weights: shaped})
    return Program([thetas, G], [in_thetas], [X, X2])


def _pullback_graph(kernel: BoundKernel, is_matched: bool) -> tuple[list, list, Tensor]:
    X, X2, theta = pt.dmatrix("X"), pt.dmatrix("X2"), pt.dvector("theta")
    weights = pt.dvector("G") if is_matched else pt.dmatrix("G")
    total = (weights * kernel.covariance(Pairs(X, X2, is_matched), theta)).sum()
    return [X, X2], [theta, weights], gradient(total, theta)


@compiled
def _variance_program(kernel: BoundKernel | DerivativeKernel) -> Program:
    X, theta = pt.dmatrix("X"), pt.dvector("theta")
    return batched(theta, [kernel.variance(X, theta)], data=[X])


def cross_covariance(kernel: Covariance, thetas: Array, X: Array, X2: Array) -> Array:
    """k(X, X2), with shape (batch, len(X), len(X2))."""
    result = np.empty((len(thetas), len(X), len(X2)))
    # With each column in one piece, differences run along memory.
    terms, X2 = summands_for(kernel, len(X2)), np.asfortranarray(X2)
    for rows in blocks(len(X), 4 * BLOCK_ENTRIES // (max(len(thetas), 2) * len(X2))):
        result[:, rows] = Termwise(terms, matrix_program, X[rows], X2).total(thetas)
    return result


def cross_pullback(kernel: BoundKernel, theta: Array, X: Array, X2: Array, weights: Array) -> Array:
    """The gradient in θ of Σ weights ∘ k(X, X2)."""
    terms, total = summands_for(kernel, len(X2)), np.zeros_like(theta)
    X2 = np.asfortranarray(X2)
    for rows in blocks(len(X), BLOCK_ENTRIES // len(X2)):
        total += Termwise(terms, pullback_program, X[rows], X2).gradient(theta, weights[rows])
    return total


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
        result[:, rows] = Termwise(kernel.summands(), _variance_program, X[rows]).total(thetas)
    return result


def correlation_spacings(
    kernel: BoundKernel, theta: Array, X: Array, column: int, extent: float, drop: float = 0.02
) -> Array:
    """From each row: the step along a column of this `extent` that drops the correlation so far."""
    starts, steps = X[:1] if kernel.is_shift_invariant else X, extent * np.geomspace(1e-8, 1e3, 150)
    near = np.repeat(starts, len(steps), axis=0)
    far = near + np.outer(np.tile(steps, len(starts)), np.arange(X.shape[1]) == column)
    [covariances] = matched_covariance(kernel, theta[None], near, far)
    [variances] = prior_variance(kernel, theta[None], near) * prior_variance(
        kernel, theta[None], far
    )
    with np.errstate(all="ignore"):
        drops = np.nan_to_num(1 - covariances / np.sqrt(variances)).reshape(len(starts), -1)
    found = [np.interp(drop, np.maximum.accumulate(each), steps) for each in drops]
    return np.broadcast_to(found, len(X))
