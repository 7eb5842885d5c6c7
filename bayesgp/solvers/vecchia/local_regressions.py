"""Many small regressions at once: each row of a patch on its own few neighbours.

Matrices are lower triangles, packed by rows. Each lane holds another, so every step is a vector's.
"""

from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.runtime.jit import inlined, native
from bayesgp.runtime.simd import LANES, aligned_zeros, in_all, load, reciprocal_root, store


class Local(NamedTuple):
    #: For each row: the weights of its neighbours, and the variance that they leave.
    weights: Array
    variances: Array


class Patch:
    """Nearby rows share most of their neighbours, so each distinct pair is evaluated just once.

    A row of `members` holds its neighbours, or −1 for none, and last the row itself.
    """

    def __init__(self, members: Array) -> None:
        self.members = members
        self._padded = np.pad(
            members.astype(np.int32), [(0, -len(members) % LANES), (0, 0)], "edge"
        )
        rows, local = np.unique(self._padded, return_inverse=True)
        places = np.argsort(local, axis=None)[np.sum(self._padded < 0) :]
        self._index, ends = _number_pairs(local, places)
        #: The two rows of each distinct pair, the later one first.
        self.first, self.second = rows[ends]

    def regress(self, covariances: Array, noise: Array, sides: Array | None = None) -> Local:
        """The last of `noise` serves all rows beyond it. `sides` become K⁻¹ sides, in place."""
        sides = np.empty((0, 0)) if sides is None else sides
        values, count = np.append(0.0, covariances), len(self.members)
        return Local(*_regress(values, self._index, self._padded, noise, sides, count))

    def pair_totals(self, b: Array, q: Array) -> Array:
        """For each distinct pair, the sum of its entries in all the matrices b qᵀ."""
        return _pair_totals(self._index, b, q, 1 + len(self.first))[1:]


@inlined
def _entry(i: int, j: int) -> int:
    return (i * (i + 1) >> 1) + j


@native
def _number_pairs(members: Array, places: Array) -> tuple[Array, Array]:
    """For each entry of each matrix, its pair's number from 1; and the two ends of each pair.

    `places` lists where rows occur in `members`, in the rows' order. So one row's pairs are all met
    together, and a pair is new if its other end has had no number since that row's turn began.
    """
    count, size = members.shape
    index = np.zeros((count // LANES, _entry(size, 0), LANES), np.uint32)
    ends, numbers = np.empty((2, index.size), np.uint32), np.zeros(members.max() + 1, np.int64)
    lowest, current, before, total = members.flat[places[0]], -1, 0, 0
    for place in places:
        row, i = divmod(place, size)
        if members[row, i] != current:
            current, before = members[row, i], total
        own = index[row // LANES, :, row % LANES]
        for j, other in enumerate(members[row]):
            if lowest <= other <= current:
                if numbers[other] <= before:
                    ends[0, total], ends[1, total] = current, other
                    total += 1
                    numbers[other] = total
                own[_entry(max(i, j), min(i, j))] = numbers[other]
    return index, ends[:, :total]


@inlined
def _factorise(L: Array, size: int, height: int) -> None:
    """Cholesky's method on the first `size` columns, with reciprocals on the diagonal.

    It takes four rows at a time, so that they share the loads of each row above them.
    """
    for top in range(0, height, 4):
        first, second = _entry(top, 0), _entry(top + 1, 0)
        third, fourth = _entry(top + 2, 0), _entry(top + 3, 0)
        for j in range(min(top + 4, size)):
            above = _entry(j, 0)
            a = b = c = d = in_all(0.0)
            for k in range(j):
                shared = load(L, above + k)
                a += shared * load(L, first + k)
                b += shared * load(L, second + k)
                c += shared * load(L, third + k)
                d += shared * load(L, fourth + k)
            for i, explained in enumerate((a, b, c, d), top):
                if j <= i < height:
                    rest = load(L, _entry(i, j)) - explained
                    value = reciprocal_root(rest) if i == j else rest * load(L, above + j)
                    store(L, _entry(i, j), value)


@inlined
def _back_substitute(L: Array, row: int, size: int, result: Array) -> None:
    """Solves with Lᵀ for the vector at L[row:], and writes each lane to a row of `result`."""
    for j in range(size - 1, -1, -1):
        above = _entry(j, 0)
        solved = load(L, row + j) * load(L, above + j)
        store(L, row + j, solved)
        for k in range(j):
            store(L, row + k, load(L, row + k) - solved * load(L, above + k))
    for lane in range(len(result)):
        for j in range(size):
            result[lane, j] = L[row + j, lane]


@native
def _regress(
    values: Array, index: Array, members: Array, noise: Array, sides: Array, count: int
) -> tuple[Array, Array]:
    """Below the neighbours' rows comes the row's own, and then that of `sides`, if any."""
    size = members.shape[1] - 1
    own, side = _entry(size, 0), _entry(size + 1, 0)
    L = aligned_zeros(_entry(size + 5, 0), LANES)
    weights, variances = np.empty((count, size)), np.empty(count)
    for group, numbers in enumerate(index):
        start, stop = group * LANES, min((group + 1) * LANES, count)
        for entry in range(side):
            for lane in range(LANES):
                L[entry, lane] = values[numbers[entry, lane]]
        for lane in range(LANES):
            for i, member in enumerate(members[start + lane]):
                L[_entry(i, i), lane] += noise[min(member, len(noise) - 1)] if member >= 0 else 1.0
        for lane, given in enumerate(sides[start:stop]):
            for j in range(size):
                L[side + j, lane] = given[j]

        _factorise(L, size, size + 1 + (len(sides) > 0))
        left = load(L, own + size)
        for k in range(size):
            left -= load(L, own + k) * load(L, own + k)
        store(L, own + size, left)
        for lane in range(stop - start):
            variances[start + lane] = L[own + size, lane]
        _back_substitute(L, own, size, weights[start:stop])
        if len(sides):
            _back_substitute(L, side, size, sides[start:stop])
    return weights, variances


@native
def _pair_totals(index: Array, b: Array, q: Array, pairs: int) -> Array:
    totals = np.zeros(pairs)
    for row in range(len(b)):
        own = index[row // LANES, :, row % LANES]
        for i in range(b.shape[1]):
            for j in range(i):
                totals[own[_entry(i, j)]] += b[row, i] * q[row, j] + b[row, j] * q[row, i]
            totals[own[_entry(i, i)]] += b[row, i] * q[row, i]
    return totals
