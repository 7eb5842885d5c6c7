"""Many small regressions at once: each row of a patch on its own few neighbours."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgp.common import Array
from bayesgp.solvers.compiling import inlined, native

#: This many matrices are factorised side by side, which is what lets the loops vectorise.
_LANES = 64


class Local(NamedTuple):
    #: For each row: the weights of its neighbours, and the variance that they leave.
    weights: Array
    variances: Array


class Patch:
    """Nearby rows share most of their neighbours, so each distinct pair is evaluated just once.

    A row of `members` holds its neighbours, or −1 for none, and last the row itself.
    """

    def __init__(self, members: Array) -> None:
        self.members, (count, size) = members, members.shape
        padded = np.pad(members.astype(np.int64), [(0, -count % _LANES), (0, 0)], "edge")
        self._lanes = np.ascontiguousarray(padded.reshape(-1, _LANES, size).mT)
        index, keys = pd.factorize(_pair_keys(self._lanes))
        self._index = index[1:].astype(np.uint32).reshape(len(self._lanes), -1, _LANES)
        #: The two rows of each distinct pair, the later one first.
        self.first, self.second = keys[1:] >> 32, keys[1:] & 0xFFFFFFFF

    def regress(self, covariances: Array, noise: Array, sides: Array | None = None) -> Local:
        """The last of `noise` serves all rows beyond it. `sides` become K⁻¹ sides, in place."""
        sides = np.empty((0, 0)) if sides is None else sides
        values, count = np.append(0.0, covariances), len(self.members)
        return Local(*_regress(values, self._index, self._lanes, noise, sides, count))

    def pair_totals(self, b: Array, q: Array) -> Array:
        """For each distinct pair, the sum of its entries in all the matrices b qᵀ."""
        return _pair_totals(self._index, b, q, 1 + len(self.first))[1:]


@native
def _pair_keys(members: Array) -> Array:
    """One number for each entry of each lower triangle. −1, which comes first, is for no pair."""
    groups, size, lanes = members.shape
    keys, place = np.full(1 + groups * size * (size + 1) // 2 * lanes, -1), 1
    for group in members:
        for i in range(size):
            for j in range(i + 1):
                for lane in range(lanes):
                    a, b = group[i, lane], group[j, lane]
                    keys[place] = max(a, b) << 32 | min(a, b)
                    place += 1
    return keys


@inlined
def _entry(i: int, j: int) -> int:
    return i * (i + 1) // 2 + j


@inlined
def _eliminate(L: Array, row: int, j: int) -> None:
    """One step of forward substitution, short of its division, for the vector at L[row:]."""
    lanes, other = L.shape[1], _entry(j, 0)
    for k in range(0, j - 3, 4):  # four at a time, which saves loads and stores
        a, b = row + k, other + k
        for n in range(lanes):
            L[row + j, n] -= (
                L[a, n] * L[b, n]
                + L[a + 1, n] * L[b + 1, n]
                + L[a + 2, n] * L[b + 2, n]
                + L[a + 3, n] * L[b + 3, n]
            )
    for k in range(j - j % 4, j):
        for n in range(lanes):
            L[row + j, n] -= L[row + k, n] * L[other + k, n]


@inlined
def _back_substitute(L: Array, row: int, size: int, result: Array) -> None:
    """Solves with Lᵀ for the vector at L[row:], and writes each lane to a row of `result`."""
    for j in range(size - 1, -1, -1):
        other = _entry(j, 0)
        for n in range(L.shape[1]):
            L[row + j, n] *= L[other + j, n]
        for k in range(j):
            for n in range(L.shape[1]):
                L[row + k, n] -= L[row + j, n] * L[other + k, n]
    for n in range(len(result)):
        for j in range(size):
            result[n, j] = L[row + j, n]


@native
def _regress(
    values: Array, index: Array, members: Array, noise: Array, sides: Array, count: int
) -> tuple[Array, Array]:
    """Cholesky factors, packed by rows, with reciprocals on the diagonal. One more row is spare."""
    groups, entries, lanes = index.shape
    last = members.shape[1] - 1
    L, weights, variances = (
        np.zeros((entries + last, lanes)),
        np.empty((count, last)),
        np.empty(count),
    )
    for group in range(groups):
        rows = slice(group * lanes, min((group + 1) * lanes, count))
        for entry in range(entries):
            for n in range(lanes):
                L[entry, n] = values[index[group, entry, n]]
        for i in range(last + 1):
            row = _entry(i, 0)
            for n in range(lanes):
                member = members[group, i, n]
                L[row + i, n] += noise[min(member, len(noise) - 1)] if member >= 0 else 1.0
            for j in range(i + 1):
                _eliminate(L, row, j)
                pivot = _entry(j, j)
                if j < i:
                    for n in range(lanes):
                        L[row + j, n] *= L[pivot, n]
                elif i < last:
                    for n in range(lanes):
                        L[pivot, n] = 1 / np.sqrt(L[pivot, n])
        for n in range(rows.stop - rows.start):
            variances[rows.start + n] = L[entries - 1, n]
        _back_substitute(L, _entry(last, 0), last, weights[rows])

        if len(sides):
            for j in range(last):
                for n in range(rows.stop - rows.start):
                    L[entries + j, n] = sides[rows.start + n, j]
                _eliminate(L, entries, j)
                for n in range(lanes):
                    L[entries + j, n] *= L[_entry(j, j), n]
            _back_substitute(L, entries, last, sides[rows])
    return weights, variances


@native
def _pair_totals(index: Array, b: Array, q: Array, pairs: int) -> Array:
    totals, lanes = np.zeros(pairs), index.shape[2]
    for row in range(len(b)):
        own = index[row // lanes, :, row % lanes]
        for i in range(b.shape[1]):
            for j in range(i):
                totals[own[_entry(i, j)]] += b[row, i] * q[row, j] + b[row, j] * q[row, i]
            totals[own[_entry(i, i)]] += b[row, i] * q[row, i]
    return totals
