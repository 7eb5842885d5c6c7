"""The Gram matrix k(X, X) of the training rows, and gradients through it, for many θ in turn."""

from typing import NamedTuple, Protocol

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.kernels.bound import BoundKernel
from bayesgp.kernels.evaluate import BLOCK_ENTRIES, matrix_program, pullback_program
from bayesgp.runtime.numpy_graph import BoundProgram, Program

#: Differences between rows are kept up to this size, and recomputed beyond it.
_KEPT_BYTES = 160e6
_MOST_ROWS_FOR_LAGS = 3_000


class Gram(Protocol):
    """k(X, X) of one kernel at one set of rows."""

    def upper(self, thetas: Array) -> Array:
        """A new (batch, n, n) array whose upper triangles hold k(X, X); the rest is arbitrary."""

    def pullback(self, theta: Array, weights: Array) -> Array:
        """The gradient in θ of Σ weights ∘ k(X, X), summed over the upper triangle."""


def gram(kernel: BoundKernel, X: Array) -> Gram:
    """The quickest way to evaluate this kernel at these rows again and again."""
    first, *others = kernel.by_invariance()
    if others and isinstance(on_lags := gram(first, X), _DistinctLags):
        return _Sum(on_lags, _Strips(others[0], X))
    columns = kernel.columns
    if kernel.is_shift_invariant and len(columns) == 1 and len(X) <= _MOST_ROWS_FOR_LAGS:
        x = X[:, columns.pop()]
        lags, index = np.unique(np.abs(x[:, None] - x), return_inverse=True)
        if len(lags) <= index.size / 4:
            return _DistinctLags(kernel, lags[:, None] * np.ones(X.shape[1]), index)
    return _Strips(kernel, X)


class _Sum(NamedTuple):
    first: Gram
    second: Gram

    def upper(self, thetas: Array) -> Array:
        total = self.first.upper(thetas)
        with np.errstate(all="ignore"):  # the lower triangles hold anything
            total += self.second.upper(thetas)
        return total

    def pullback(self, theta: Array, weights: Array) -> Array:
        return self.first.pullback(theta, weights) + self.second.pullback(theta, weights)


class _DistinctLags:
    """On a regular grid, even with gaps, few distances occur: evaluate each just once."""

    def __init__(self, kernel: BoundKernel, lags: Array, index: Array) -> None:
        self._kernel, self._index = kernel, index
        self._points = (np.zeros_like(lags[:1]), lags)
        self._values = matrix_program(kernel).bind(*self._points)

    def upper(self, thetas: Array) -> Array:
        values = np.empty((len(thetas), 1, len(self._points[1])))
        [values[:]] = self._values(thetas)
        return values[:, 0].take(self._index, axis=1, mode="clip")

    def pullback(self, theta: Array, weights: Array) -> Array:
        totals = np.bincount(self._index.ravel(), np.triu(weights).ravel())
        return pullback_program(self._kernel, False)(*self._points, theta, totals[None])[0]


class _Strips:
    """Covers the upper triangle with strips of rows that start at the diagonal."""

    def __init__(self, kernel: BoundKernel, X: Array) -> None:
        self._kernel, self._X = kernel, np.asfortranarray(X)
        self._strips: list[slice] = []
        start, size = 0, len(X)
        while start < size:
            height = max(min(BLOCK_ENTRIES // (size - start), max(size // 4, 48)), 1)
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
        program, size = matrix_program(self._kernel), len(self._X)
        result = np.empty((len(thetas), size, size))
        for strip in self._strips:
            [result[:, strip, strip.start :]] = self._bound(program, strip)(thetas)
        return result

    def pullback(self, theta: Array, weights: Array) -> Array:
        program, total = pullback_program(self._kernel, False), np.zeros_like(theta)
        for strip in self._strips:
            weights[strip, strip] = np.triu(weights[strip, strip])
            total += self._bound(program, strip)(theta, weights[strip, strip.start :])[0]
        return total
