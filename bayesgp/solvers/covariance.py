"""Evaluates a bound kernel, and gradients through it, in pieces that fit in the cache."""

from typing import Protocol

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, blocks
from bayesgp.kernels.base import Kernel
from bayesgp.process.quantity import Slope
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import BoundProgram, Program, batched, gradient

_BLOCK_ENTRIES = 24_000
#: Differences between rows are kept up to this size, and recomputed beyond it.
_KEPT_BYTES = 160e6
_MOST_ROWS_FOR_LAGS = 3_000


@compiled
def _matrix(kernel: Kernel | Slope) -> Program:
    X, X2, theta = pt.dmatrix("X"), pt.dmatrix("X2"), pt.dvector("theta")
    return batched(theta, [kernel._matrix(X, X2, theta)], data=[X, X2])


@compiled
def _diagonal(kernel: Kernel) -> Program:
    X, theta = pt.dmatrix("X"), pt.dvector("theta")
    return batched(theta, [kernel._diagonal(X, theta)], data=[X])


@compiled
def pairs_program(kernel: Kernel) -> Program:
    """X, X2, theta ↦ k between each row of X and the same row of X2."""
    X, X2, theta = pt.dmatrix("X"), pt.dmatrix("X2"), pt.dvector("theta")
    return Program([theta], [kernel._pairs(X, X2, theta)], data=[X, X2])


@compiled
def pairs_pullback(kernel: Kernel) -> Program:
    """X, X2, theta, weights ↦ the gradient of the pairs' weighted sum."""
    X, X2, theta, weights = pt.dmatrix("X"), pt.dmatrix("X2"), pt.dvector("theta"), pt.dvector("G")
    total = (weights * kernel._pairs(X, X2, theta)).sum()
    return Program([theta, weights], [gradient(total, theta)], data=[X, X2])


@compiled
def _pullback(kernel: Kernel) -> Program:
    X, X2, theta, weights = pt.dmatrix("X"), pt.dmatrix("X2"), pt.dvector("theta"), pt.dmatrix("G")
    total = (weights * kernel._matrix(X, X2, theta)).sum()
    return Program([theta, weights], [gradient(total, theta)], data=[X, X2])


def cross_covariance(kernel: Kernel | Slope, thetas: Array, X: Array, X2: Array) -> Array:
    """k(X, X2), with shape (batch, len(X), len(X2))."""
    result = np.empty((len(thetas), len(X), len(X2)))
    program = _matrix(kernel)
    for rows in blocks(len(X), 4 * _BLOCK_ENTRIES // (max(len(thetas), 2) * len(X2))):
        [result[:, rows]] = program(X[rows], X2, thetas)
    return result


def paired_covariance(kernel: Kernel | Slope, thetas: Array, X: Array, X2: Array) -> Array:
    """k between each row of X and the same row of X2, with shape (batch, len(X))."""
    result = np.empty((len(thetas), len(X)))
    if isinstance(kernel, Slope):
        for k in blocks(len(X), 32):
            result[:, k] = np.einsum("bii->bi", cross_covariance(kernel, thetas, X[k], X2[k]))
        return result
    for rows in blocks(len(X), _BLOCK_ENTRIES):
        bound = pairs_program(kernel).bind(X[rows], X2[rows])
        result[:, rows] = [bound(theta)[0] for theta in thetas]
    return result


def prior_variance(kernel: Kernel | Slope, thetas: Array, X: Array) -> Array:
    """k(x, x) for each row, with shape (batch, len(X))."""
    if isinstance(kernel, Slope):
        return paired_covariance(kernel, thetas, X, X)
    return np.broadcast_to(_diagonal(kernel)(X, thetas)[0], (len(thetas), len(X)))


class Gram(Protocol):
    """k(X, X) for the training inputs, over and over."""

    def upper(self, thetas: Array) -> Array:
        """A new stack of matrices whose upper triangles hold k(X, X); the rest is arbitrary."""

    def pullback(self, theta: Array, weights: Array) -> Array:
        """The gradient of Σ weights ∘ k(X, X) over the upper triangle."""


def gram(kernel: Kernel, X: Array) -> Gram:
    columns = kernel._columns()
    if kernel._stationary and len(columns) == 1 and len(X) <= _MOST_ROWS_FOR_LAGS:
        x = X[:, columns.pop()]
        lags, index = np.unique(np.abs(x[:, None] - x), return_inverse=True)
        if len(lags) <= index.size / 4:
            return _DistinctLags(kernel, lags[:, None] * np.ones(X.shape[1]), index)
    return _Strips(kernel, X)


class _DistinctLags:
    """On a regular grid, even with gaps, few distances occur: evaluate each just once."""

    def __init__(self, kernel: Kernel, lags: Array, index: Array) -> None:
        self._kernel, self._index = kernel, index
        self._points = (np.zeros_like(lags[:1]), lags)
        self._values = _matrix(kernel).bind(*self._points)

    def upper(self, thetas: Array) -> Array:
        values = np.empty((len(thetas), 1, len(self._points[1])))
        [values[:]] = self._values(thetas)
        return values[:, 0].take(self._index, axis=1, mode="clip")

    def pullback(self, theta: Array, weights: Array) -> Array:
        totals = np.bincount(self._index.ravel(), np.triu(weights).ravel())
        return _pullback(self._kernel)(*self._points, theta, totals[None])[0]


class _Strips:
    """Covers the upper triangle with strips of rows that start at the diagonal."""

    def __init__(self, kernel: Kernel, X: Array) -> None:
        self._kernel, self._X = kernel, np.asfortranarray(X)
        self._strips: list[slice] = []
        start, size = 0, len(X)
        while start < size:
            height = max(min(_BLOCK_ENTRIES // (size - start), max(size // 4, 48)), 1)
            self._strips.append(slice(start, min(start + height, size)))
            start += height
        self._kept: dict[tuple[Program, int], BoundProgram] = {}

    def _bound(self, program: Program, strip: slice) -> BoundProgram:
        if (bound := self._kept.get((program, strip.start))) is None:
            bound = program.bind(self._X[strip], self._X[strip.start :])
            if bound.nbytes * len(self._strips) <= _KEPT_BYTES:
                self._kept[program, strip.start] = bound
        return bound

    def upper(self, thetas: Array) -> Array:
        program, size = _matrix(self._kernel), len(self._X)
        result = np.empty((len(thetas), size, size))
        for strip in self._strips:
            [result[:, strip, strip.start :]] = self._bound(program, strip)(thetas)
        return result

    def pullback(self, theta: Array, weights: Array) -> Array:
        program, total = _pullback(self._kernel), np.zeros_like(theta)
        for strip in self._strips:
            weights[strip, strip] = np.triu(weights[strip, strip])
            total += self._bound(program, strip)(theta, weights[strip, strip.start :])[0]
        return total
