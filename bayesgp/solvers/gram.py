"""The Gram matrix k(X, X) of the training rows, and gradients through it, for many θ in turn."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.kernels.bound import BoundKernel, Covariance, Summand
from bayesgp.kernels.evaluate import (
    BLOCK_ENTRIES,
    Termwise,
    batch_pullback_program,
    matrix_program,
    summands_for,
)
from bayesgp.parameters.settings import free_places
from bayesgp.runtime.numpy_graph import Program

#: Differences between rows are kept up to this size, and recomputed beyond it.
_KEPT_BYTES = 160e6
_MOST_ROWS_FOR_LAGS = 3_000
#: For one θ and this few rows, Python's time for each strip outweighs the pairs that strips save.
_MOST_ROWS_IN_ONE_STRIP = 128
#: From this many columns on, a pair of rows costs far more to evaluate than to put in its place.
_MANY_COLUMNS = 12


class Gram(Protocol):
    """k(X, X) of one kernel at one set of rows."""

    def upper(self, thetas: Array) -> Array:
        """A new (batch, n, n) array whose upper triangles hold k(X, X); the rest is arbitrary."""

    def pullback(self, thetas: Array, weights: Array) -> Array:
        """For each θ and its matrix of weights: the gradient of Σ triu(weights) ∘ k(X, X)."""


def gram(kernel: Covariance, X: Array) -> Gram:
    """The quickest way to evaluate this kernel at these rows again and again."""
    if not isinstance(kernel, BoundKernel):
        return _Strips(kernel.summands(), X)
    if len(kernel.columns) >= _MANY_COLUMNS and len(X) ** 2 <= 2 * BLOCK_ENTRIES:
        return _Triangle(kernel.summands(), X)
    invariant = [term for term in kernel.summands() if term.kernel.is_shift_invariant]
    columns = set().union(*(term.kernel.columns for term in invariant))
    if len(columns) != 1 or (found := _few_lags(X[:, columns.pop()])) is None:
        return _Strips(summands_for(kernel, len(X)), X)
    lags, index = found
    on_lags = _DistinctLags(invariant, lags[:, None] * np.ones(X.shape[1]), index)
    match [term for term in kernel.summands() if not term.kernel.is_shift_invariant]:
        case []:
            return on_lags
        case [term] if free_places(term.kernel) == free_places(term.kernel.amplitude) == [0]:
            return _PlusScaled(on_lags, term, X)
        case others:
            return _Sum(on_lags, _Strips(others, X))


def _few_lags(x: Array) -> tuple[Array, Array] | None:
    """The distinct distances, and which of them each pair of rows has; None if they are many."""
    if len(x) > _MOST_ROWS_FOR_LAGS:
        return None
    lags, index = np.unique(np.abs(x[:, None] - x), return_inverse=True)
    return (lags, index) if len(lags) <= index.size / 4 else None


class HeldGram:
    """Evaluates a few θ once, and hands out copies. The kernel depends on these `places` in θ.

    Made from another such, it takes over any matrix that it needs.
    """

    def __init__(self, inner: Gram, places: list[int], thetas: Array) -> None:
        known = inner.matrices if isinstance(inner, HeldGram) else {}
        self.inner: Gram = inner.inner if isinstance(inner, HeldGram) else inner
        self._places = places
        wanted = dict(zip(self._keys(thetas), thetas, strict=True))
        self.matrices: dict[bytes, Array] = {key: known[key] for key in wanted.keys() & known}
        if new := [key for key in wanted if key not in known]:
            found = self.inner.upper(np.array([wanted[key] for key in new]))
            self.matrices.update(zip(new, found, strict=True))

    def _keys(self, thetas: Array) -> list[bytes]:
        return [own.tobytes() for own in thetas[:, self._places]]

    def upper(self, thetas: Array) -> Array:
        return np.array([self.matrices[key] for key in self._keys(thetas)])

    def pullback(self, thetas: Array, weights: Array) -> Array:
        return self.inner.pullback(thetas, weights)


class _Sum:
    def __init__(self, first: Gram, second: Gram) -> None:
        self._first, self._second = first, second

    def upper(self, thetas: Array) -> Array:
        total = self._first.upper(thetas)
        with np.errstate(all="ignore"):  # the lower triangles hold anything
            total += self._second.upper(thetas)
        return total

    def pullback(self, thetas: Array, weights: Array) -> Array:
        return self._first.pullback(thetas, weights) + self._second.pullback(thetas, weights)


class _PlusScaled:
    """Adds a term that θ only scales, such as a line, whose matrix is worked out just once."""

    def __init__(self, first: Gram, term: Summand, X: Array) -> None:
        self._first, self._place = first, np.asarray(term.places).item()
        self._unit = np.triu(_Strips([term], X).upper(np.ones((1, self._place + 1)))[0])

    def upper(self, thetas: Array) -> Array:
        total = self._first.upper(thetas)
        with np.errstate(all="ignore"):
            for matrix, amplitude in zip(total, thetas[:, self._place], strict=True):
                matrix += amplitude**2 * self._unit
        return total

    def pullback(self, thetas: Array, weights: Array) -> Array:
        gradient = self._first.pullback(thetas, weights)
        totals = np.tensordot(np.triu(weights), self._unit)
        gradient[:, self._place] += 2 * thetas[:, self._place] * totals
        return gradient


class _DistinctLags:
    """On a regular grid, even with gaps, few distances occur: evaluate each just once."""

    def __init__(self, terms: Sequence[Summand], lags: Array, index: Array) -> None:
        self._terms, self._index = terms, index
        self._points = (np.zeros_like(lags[:1]), lags)
        self._values = Termwise(terms, matrix_program, *self._points)

    @cached_property
    def _pullback(self) -> Termwise:
        return Termwise(self._terms, batch_pullback_program, *self._points)

    def upper(self, thetas: Array) -> Array:
        values = np.empty((len(thetas), 1, len(self._points[1])))
        values[:] = self._values.total(thetas)
        return values[:, 0].take(self._index, axis=1, mode="clip")

    def pullback(self, thetas: Array, weights: Array) -> Array:
        totals = [np.bincount(self._index.ravel(), np.triu(each).ravel()) for each in weights]
        return self._pullback.gradient(thetas, np.array(totals)[:, None])


class _Triangle:
    """Lists the pairs of the upper triangle, and so evaluates none below it. For few rows only."""

    def __init__(self, terms: Sequence[Summand], X: Array) -> None:
        first, second = np.triu_indices(len(X))
        self._terms, self._ends = terms, (X[first], X[second])
        self._places, self._size = first * len(X) + second, len(X)
        self._values = Termwise(terms, lambda term: matrix_program(term, True), *self._ends)

    @cached_property
    def _pullback(self) -> Termwise:
        return Termwise(self._terms, lambda term: batch_pullback_program(term, True), *self._ends)

    def _parts(self, thetas: Array) -> Iterator[slice]:
        return blocks(len(thetas), 4 * BLOCK_ENTRIES // len(self._places))

    def upper(self, thetas: Array) -> Array:
        result = np.empty((len(thetas), self._size**2))
        for part in self._parts(thetas):
            result[part, self._places] = self._values.total(thetas[part])
        return result.reshape(-1, self._size, self._size)

    def pullback(self, thetas: Array, weights: Array) -> Array:
        listed = weights.reshape(len(thetas), -1).take(self._places, axis=1)
        parts = (self._pullback.gradient(thetas[own], listed[own]) for own in self._parts(thetas))
        return np.concatenate(list(parts))


class _Strips:
    """Covers the upper triangle with strips of rows that start at the diagonal."""

    def __init__(self, terms: Sequence[Summand], X: Array) -> None:
        self._terms, self._X = terms, np.asfortranarray(X)
        self._strips: list[slice] = []
        start, size = 0, len(X)
        while start < size:
            height = max(min(BLOCK_ENTRIES // (size - start), max(size // 4, 48)), 1)
            self._strips.append(slice(start, min(start + height, size)))
            start += height
        self._kept: dict[tuple[Callable[..., Program], slice], Termwise] = {}
        self._for_one = [slice(0, size)] if size <= _MOST_ROWS_IN_ONE_STRIP else self._strips

    def _bound(self, program_of: Callable[..., Program], strip: slice) -> Termwise:
        if (bound := self._kept.get((program_of, strip))) is None:
            bound = Termwise(self._terms, program_of, self._X[strip], self._X[strip.start :])
            if bound.nbytes * len(self._strips) <= _KEPT_BYTES:
                self._kept[program_of, strip] = bound
        return bound

    def upper(self, thetas: Array) -> Array:
        result = np.empty((len(thetas), len(self._X), len(self._X)))
        for strip in self._strips if len(thetas) > 1 else self._for_one:
            result[:, strip, strip.start :] = self._bound(matrix_program, strip).total(thetas)
        return result

    def pullback(self, thetas: Array, weights: Array) -> Array:
        total = np.zeros_like(thetas)
        for strip in self._strips if len(thetas) > 1 else self._for_one:
            weights[:, strip, strip] = np.triu(weights[:, strip, strip])
            own = weights[:, strip, strip.start :]
            total += self._bound(batch_pullback_program, strip).gradient(thetas, own)
        return total
