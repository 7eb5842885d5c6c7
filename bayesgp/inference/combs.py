"""Searches a parameter along which the posterior is a comb: many narrow peaks, or teeth.

A period is one. Each extra cycle over the data's span gives another tooth, and when the times are
nearly regular, several teeth (the aliases) fit almost equally well. A gradient leads only to the
nearest, so the parameter is scanned on a grid, with all the others held fixed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.runtime.workers import Workers

#: A tooth that cannot come this close to the highest, in log density, is dropped.
_DEEPEST_DROP = 20.0
_MOST_STEPS = 16
_LONGER_STEPS = 4.0 ** np.arange(6)
_PROGRESS_TITLE = "Scanning"


@dataclass(frozen=True)
class Scan:
    """How to search one parameter. The arrays hold values, not points (see `Density`)."""

    axis: int
    #: The values to try, in increasing order, and how far from each the next value of the grid is.
    #: If the whole grid costs too much, these are only its most promising values.
    trials: Array
    spacings: Array
    #: Values of all the parameters, at which the teeth are wide enough to show on that grid.
    base: Array
    #: How many of the peaks on the grid to measure.
    most_teeth: int
    #: The share of the prior that a cap on the cost has left out of the grid.
    unsearched: float = 0.0
    #: Given a mode, this returns starts at peaks that show only if other parameters move as well.
    relatives: Callable[[Array], Sequence[Array]] = lambda mode: ()


class Comb(NamedTuple):
    """The teeth along `axis`, with the other parameters held at `point`; the heaviest first."""

    axis: int
    point: Array
    centres: Array
    sds: Array
    log_masses: Array
    #: The ends of the range that was scanned.
    limits: tuple[float, float]

    def tips(self, teeth: Array) -> Array:
        """Return the point at the top of each of these teeth, as (count, size)."""
        return _along(self.point, self.axis, self.centres[teeth])


class Scanner:
    """Carries out one `Scan`, and remembers where on its grid it has seen teeth."""

    def __init__(self, scan: Scan, density: Density, workers: Workers) -> None:
        self.axis, self._most_teeth = scan.axis, scan.most_teeth
        self._density, self._workers = density, workers
        [self.base] = density.unconstrain(scan.base[None])
        grid, nearby = (
            density.unconstrain(_along(scan.base, scan.axis, values))[:, scan.axis]
            for values in (scan.trials, scan.trials + scan.spacings)
        )
        usable = np.isfinite(grid) & np.isfinite(nearby)  # a bound has no finite image
        self._grid, self._steps = grid[usable], np.minimum(np.abs(nearby - grid)[usable], 1)
        self._peaks, self.relatives = np.empty(0, int), scan.relatives

    def resolution(self, point: Array) -> float:
        """Return the grid's step near `point`, which is about the width of a tooth there."""
        return float(np.interp(point[self.axis], self._grid, self._steps))

    def fair_step(self, point: Array) -> float:
        """Return that step, or a longer one if the density is smooth over that.

        A cycle that soon loses its phase has one broad peak, and no teeth.
        """
        steps = np.minimum(self.resolution(point) * _LONGER_STEPS, 1)
        places = point[self.axis] + np.concatenate([-steps, steps, [0]])
        *sides, middle = np.nan_to_num(self._heights(point, places), neginf=-1e300)
        bends = np.abs(np.reshape(sides, (2, -1)).sum(axis=0) - 2 * middle)
        return float(steps[max(np.cumprod(bends < 1).sum() - 1, 0)])

    def scan(self, point: Array) -> None:
        """Go through the grid, with the other parameters as at `point`, and note its peaks."""
        heights = self._heights(point, self._grid, _PROGRESS_TITLE)
        are_neighbours = np.diff(self._grid) < 2 * self._steps[1:]
        rises = np.diff(np.nan_to_num(heights, neginf=-1e300))
        is_peak = np.isfinite(heights)
        is_peak[1:] &= (rises > 0) | ~are_neighbours
        is_peak[:-1] &= (rises <= 0) | ~are_neighbours
        peaks = np.flatnonzero(is_peak)
        highest = peaks[np.argsort(-(heights + np.log(self._steps))[peaks], kind="stable")]
        self._peaks = np.union1d(self._peaks, highest[: self._most_teeth])

    def comb_at(self, point: Array) -> Comb:
        """Climb all the peaks at once, with the other parameters as at `point`.

        Each takes a step if that leads up, and otherwise halves its step, until the top is
        resolved. Its curvature there then gives its width, and so its mass.
        """
        centres = np.append(self._grid[self._peaks], point[self.axis])
        steps = np.append(self._steps[self._peaks], self.resolution(point))
        tops, sds = self._heights(point, centres), steps.copy()
        climbing = np.flatnonzero(np.isfinite(tops))
        for _ in range(_MOST_STEPS):
            if not climbing.size:
                break
            sides = centres[climbing] + np.outer([-1, 1], steps[climbing])
            heights = self._heights(point, sides.ravel()).reshape(sides.shape)
            drops = np.minimum(tops[climbing] - heights, 1e100)
            is_rising, bend = drops.min(axis=0) < 0, np.maximum(drops.sum(axis=0), 1e-3)
            centres[climbing[is_rising]] = np.choose(heights.argmax(axis=0), sides)[is_rising]
            tops[climbing] = np.maximum(tops[climbing], heights.max(axis=0))
            sds[climbing] = np.minimum(steps[climbing] / np.sqrt(bend), 1)
            steps[climbing[~is_rising]] /= 2
            within_reach = tops[climbing] + 2 * np.abs(drops).max(axis=0)
            climbing = climbing[
                (is_rising | (bend > 1)) & (within_reach > tops.max() - _DEEPEST_DROP)
            ]

        teeth = np.flatnonzero(tops > tops.max() - _DEEPEST_DROP)
        teeth = teeth[np.argsort(centres[teeth])]
        teeth = teeth[np.diff(centres[teeth], prepend=-np.inf) > sds[teeth]]  # some have merged
        log_masses = tops[teeth] + np.log(sds[teeth])
        order, limits = np.argsort(-log_masses), (self._grid[0], self._grid[-1])
        return Comb(
            self.axis, point, centres[teeth][order], sds[teeth][order], log_masses[order], limits
        )

    def _heights(self, point: Array, places: Array, title: str | None = None) -> Array:
        return self._density.evaluate(_along(point, self.axis, places), self._workers, title)[1]


def _along(vector: Array, axis: int, entries: Array) -> Array:
    """Return a copy of `vector` for each of `entries`, which takes the place of entry `axis`."""
    copies = np.tile(vector, (len(entries), 1))
    copies[:, axis] = entries
    return copies
