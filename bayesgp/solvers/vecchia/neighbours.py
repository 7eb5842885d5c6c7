"""Max-min order, and the rows that each row is conditioned on. −1 stands for no row."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from bayesgp.base.arrays import Array, blocks

#: Given a count, that many candidates for each row, best first.
type Search = Callable[[int], Array]

_POOL = 8
_QUERY_ROWS = 20_000
#: A prediction also looks among the first 1/2, 1/4, … of the order, which reach further.
_COARSER = (2, 4, 16, 64)


class Metric(NamedTuple):
    """Distance, in which a step of one spacing counts the same along each measured column."""

    measured: Sequence[int]
    spacings: Sequence[float]
    levels: Sequence[int]

    def views(self, X: Array) -> list[Array]:
        """Coordinates. With levels there are two sets: one keeps them apart, one ignores them."""
        points, apart = X[:, self.measured] / self.spacings, 1e9 * X[:, self.levels]
        if points.size and apart.size:
            return [np.hstack([points, apart]), points]
        return [points if points.size else apart if apart.size else np.zeros((len(X), 1))]


class Neighbours:
    """Rows in max-min order. Searches take and return positions in X."""

    def __init__(self, metric: Metric, X: Array) -> None:
        self._metric, self._views = metric, metric.views(X)
        self.order = max_min_order(self._views[-1])

    def earlier(self, count: int) -> Array:
        """For each row, the nearest of those before it in the order."""
        views, found = [view[self.order] for view in self._views], np.append(self.order, -1)
        chosen, start = np.empty((len(self.order), count), np.int32), 0
        while start < len(self.order):
            stop = min(max(start * 5 // 4, 4 * count), len(self.order))
            trees = [KDTree(view[:stop]) for view in views]
            for rows in np.array_split(np.arange(start, stop), 1 + (stop - start) // _QUERY_ROWS):
                searches = [partial(_nearest_earlier, tree, rows) for tree in trees]
                chosen[self.order[rows]] = found[_from_each(searches, count)]
            start = stop
        return chosen

    @cached_property
    def _trees(self) -> tuple[list[KDTree], list[KDTree]]:
        views = [view[self.order] for view in self._views]
        coarse = [KDTree(views[-1][: 1 + len(self.order) // step]) for step in _COARSER]
        return [KDTree(view) for view in views], coarse

    def around(self, X: Array, count: int) -> Array:
        """For new rows: half are the nearest, and half spread further, as across a gap."""
        views, (fine, coarse) = self._metric.views(X), self._trees
        searches = [partial(_nearest, *pair) for pair in zip(fine, views, strict=True)]
        nearest = _from_each(searches, count)
        chosen = nearest[:, : count // 2]
        for level, tree in enumerate(coarse, start=1):
            total = max(count // 2 + level * count // (2 * len(coarse)), 1)
            chosen = _distinct(np.hstack([chosen, _nearest(tree, views[-1], total)]), total)
        return np.append(self.order, -1)[_distinct(np.hstack([chosen, nearest]), count)]


def clusters(metric: Metric, X: Array, size: int) -> list[Array]:
    """All the rows, in groups that lie close together."""
    order = KDTree(metric.views(X)[0]).indices
    return [order[rows] for rows in blocks(len(X), size)]


def max_min_order(points: Array) -> Array:
    """Each point is about as far as can be from those before it. Repeated points come last.

    The exact order takes a step for each point. Here a round offers, from a random pool, the
    farthest point near each of those chosen, and takes the farther half of the offers.
    """
    shuffled = np.random.default_rng(0).permutation(len(points))
    is_first = np.zeros(len(points), bool)
    is_first[np.unique(points[shuffled], axis=0, return_index=True)[1]] = True
    chosen, left = shuffled[is_first][:1], shuffled[is_first][1:]
    while len(left):
        pool = left[: _POOL * len(chosen) + 100]
        distances, cells = KDTree(points[chosen]).query(points[pool])
        ranked = np.argsort(-distances, kind="stable")
        offers = ranked[np.sort(np.unique(cells[ranked], return_index=True)[1])]
        if len(offers) > 1 and len(left) > len(chosen) // 8:
            # Two cells often offer the same hole.
            gaps, fellows = KDTree(spots := points[pool[offers]]).query(spots, k=[2])
            is_best = (gaps[:, 0] >= distances[offers]) | (fellows[:, 0] > np.arange(len(offers)))
            offers = offers[is_best | (offers == offers[0])][: len(offers) // 2]
        chosen, left = np.append(chosen, left[offers]), np.delete(left, offers)
    return np.append(chosen, shuffled[~is_first])


def _nearest(tree: KDTree, points: Array, count: int) -> Array:
    found = tree.query(points, k=range(1, count + 1))[1]
    return np.where(found < tree.n, found, -1)


def _nearest_earlier(tree: KDTree, rows: Array, count: int, asked: int = 0) -> Array:
    asked = asked or 3 * count // 2 + 4
    found = _nearest(tree, tree.data[rows], asked)
    found = _first(found, (found >= 0) & (found < rows[:, None]), count)
    if asked < tree.n and (short := found[:, -1] < 0).any():
        found[short] = _nearest_earlier(tree, rows[short], count, 3 * asked)
    return found


def _from_each(searches: Sequence[Search], count: int) -> Array:
    """One search's rows; or half from the first of two, and the rest from the second."""
    *others, last = searches
    if not others:
        return last(count)
    first, second = others[0](count), last(count)
    return _distinct(np.stack([first, second], axis=2).reshape(len(first), -1), count)


def _distinct(candidates: Array, count: int) -> Array:
    order = np.argsort(candidates, axis=1, kind="stable")
    is_new = np.diff(np.take_along_axis(candidates, order, axis=1), axis=1, prepend=-1) > 0
    np.put_along_axis(is_new, order, is_new.copy(), axis=1)
    return _first(candidates, is_new, count)


def _first(candidates: Array, is_wanted: Array, count: int) -> Array:
    places = np.argsort(~is_wanted, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(np.where(is_wanted, candidates, -1), places, axis=1)
