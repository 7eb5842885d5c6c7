"""Finds the posterior's modes, from spread-out starts and from the teeth of any comb."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesgp.base.arrays import Array, farthest_points
from bayesgp.base.errors import warn
from bayesgp.inference.budget import SEARCH_EVALUATIONS
from bayesgp.inference.combs import Comb, Scan, Scanner
from bayesgp.inference.density import Density
from bayesgp.inference.modes import NEGLIGIBLE_DROP, Mode, masses
from bayesgp.inference.newton import newton
from bayesgp.inference.optimiser import gaussian_at, maxima, precision_at
from bayesgp.inference.result import normalised
from bayesgp.runtime.workers import Workers

#: Newton's curvature takes a pass over the kernel for each parameter.
_MOST_NEWTON_PARAMETERS = 250
_MOST_MODES, _FIRST_WAVE = 12, 2
#: The optimiser starts from this many teeth of each comb, if they are this close in log mass.
_TEETH_PER_COMB, _NOTABLE_TOOTH_DROP = 6, 8.0
#: Combs are measured at this many of the heaviest modes, if the other parameters set them this
#: many sds apart. Aliases agree in the other parameters, and so share one comb.
_MOST_COMBS, _DISTINCT_SDS = 8, 2.0
_MOST_COMB_ROUNDS = 4


@dataclass(frozen=True)
class Hints:
    """What the model knows about where its modes may be, as values and not points (see `Density`).

    Each start and each mode has shape (size,).
    """

    #: Given the best draws from the prior, this returns further starts for the optimiser.
    starts: Callable[[Array], Sequence[Array]] = lambda candidates: ()
    #: These compete with the draws from the prior for a place among the starts.
    guesses: Sequence[Array] = ()
    #: Given a mode, this returns starts for other modes that are likely to accompany it.
    relatives: Callable[[Array], Sequence[Array]] = lambda mode: ()
    #: If an earlier search has found modes, they replace the spread-out starts.
    known: Sequence[Array] = ()
    #: Whether a costly search may stop near each mode, as a sampler needs no more than a start.
    is_rough: bool = False
    #: What a rough search of this very density found without any scans. It need not be repeated.
    settled: Sequence[Mode] = ()
    #: The parameters along which the posterior has too many peaks for an optimiser to find.
    scans: Sequence[Scan] = ()


def find_modes(
    density: Density, hints: Hints, rng: np.random.Generator, workers: Workers
) -> list[Mode]:
    """Return the distinct modes within `NEGLIGIBLE_DROP` of the highest, highest first.

    L-BFGS runs from several starts, and then from the `hints.relatives` of each new mode, until no
    new mode appears. It does the same from the heaviest teeth that each of `hints.scans` finds.
    """
    search = _Search(density, hints, workers)
    if search.uses_newton and hints.is_rough and hints.settled and not hints.scans:
        search.modes = list(hints.settled)
    elif len(hints.known):
        search.climb(list(_as_points(density, hints.known)))
    if not search.modes:
        search.uses_newton = False
        starts = _first_starts(density, hints, rng, workers) + search.first_teeth()
        # Most starts lead to one mode. Once that is known, the later ones can stop short of it.
        first = _FIRST_WAVE if density.is_costly else len(starts)
        search.climb(starts[:first])
        search.climb(starts[first:])
    if not search.modes:
        raise ValueError("the log density has no finite gradient at any starting point")
    search.follow_combs()
    return search.modes


def masses_of_peaks(density: Density, peaks: list[Mode], hints: Hints, workers: Workers) -> Array:
    """Return the share of the posterior at each peak of a density that lacks some Jacobian.

    The height of such a peak says nothing about mass, so the search goes on from each peak with the
    Jacobian included. If several peaks lead to the same mode, the first gets all its mass.
    """
    if len(peaks) == 1 or not density.without_jacobian:
        return masses(peaks)
    modes: list[Mode] = []
    search = _Search(density.with_jacobian(), hints, workers)
    log_masses = np.full(len(peaks), -np.inf)
    if search.uses_newton:
        search.climb([peak.point for peak in peaks])
        firsts = [np.argmin([m.distance(peak.point) for peak in peaks]) for m in search.modes]
        return np.bincount(firsts, masses(search.modes), len(peaks))
    for k, (_, point) in enumerate(search.maxima([peak.point for peak in peaks])):
        if _is_new(point, modes):
            modes.append(search.gaussian_at(point))
            log_masses[k] = modes[-1].log_mass
    return normalised(log_masses)


class _Search:
    """The modes found so far, highest first, and the steps that add to them."""

    def __init__(self, density: Density, hints: Hints, workers: Workers) -> None:
        self._density, self._hints, self._workers = density, hints, workers
        self._scanners = [Scanner(scan, density, workers) for scan in hints.scans]
        self.modes: list[Mode] = []
        #: Whether to trust that each start is near its mode, and to spend few gradients on it.
        self.uses_newton = len(hints.known) > 0 and not density.budget.affords(SEARCH_EVALUATIONS)
        self.uses_newton &= density.size <= _MOST_NEWTON_PARAMETERS

    def maxima(self, starts: list[Array], title: str | None = None) -> list[tuple[float, Array]]:
        """The height and the place that the optimiser reaches from each start."""
        known = list(self.modes) if self._density.is_costly else []
        scaled = [(start, self._scales(start)) for start in starts]
        return maxima(self._density, scaled, self._workers, title, known=known)

    def gaussian_at(self, point: Array) -> Mode:
        """The mode that the optimiser has come close to at `point`."""
        precision = precision_at(self._density, point, self._scales(point), self._workers)
        return gaussian_at(self._density, point, precision)

    def climb(self, starts: list[Array]) -> None:
        """Add the modes that these starts lead to."""
        if self.uses_newton:
            self._climb_by_newton(starts)
        else:
            self._climb_with_relatives(starts)
        self._prune()

    def _climb_with_relatives(self, starts: list[Array]) -> None:
        found, modes = 0, self.modes
        while starts and found < _MOST_MODES:
            known, peaks = len(modes), self.maxima(starts, "Finding modes")
            highest = max([value for value, _ in peaks] + [mode.log_density for mode in modes])
            for value, point in sorted(peaks, key=lambda peak: -peak[0]):
                if value > highest - NEGLIGIBLE_DROP and _is_new(point, modes):
                    mode = self.gaussian_at(point)
                    if _is_new(mode.point, modes):
                        modes.append(mode)
            starts, found = self._relatives(modes[known:]), found + len(modes) - known

    def _climb_by_newton(self, starts: list[Array]) -> None:
        report, is_rough = self._workers.stage("Finding modes", len(starts)), self._hints.is_rough
        for done, start in enumerate(starts, 1):
            scales = self._scales(start)
            mode = newton(self._density, start, scales, self.modes, self._workers, is_rough)
            report(completed=done)
            self.modes += [mode] if mode and _is_new(mode.point, self.modes) else []

    def _prune(self) -> None:
        modes = sorted(self.modes, key=lambda mode: -mode.log_density)
        self.modes = [m for m in modes if m.log_density > modes[0].log_density - NEGLIGIBLE_DROP]
        del self.modes[_MOST_MODES * (1 + len(self._scanners)) :]

    def first_teeth(self) -> list[Array]:
        """Scan each comb at its base, and return starts at its heaviest teeth."""
        starts = []
        for scanner in self._scanners:
            scanner.scan(scanner.base)
            comb = scanner.comb_at(scanner.base)
            starts += list(comb.tips(np.arange(min(len(comb.centres), _TEETH_PER_COMB))))
        return starts

    def follow_combs(self) -> None:
        """Give the heaviest modes their combs, and climb from those combs' teeth in turn."""
        for scanner in self._scanners:
            # A weak cycle may show only now that the rest of the model fits.
            scanner.scan(self.modes[0].point)
        for _ in range(_MOST_COMB_ROUNDS):
            if not (starts := [s for scanner in self._scanners for s in self._add_combs(scanner)]):
                return
            self.climb(starts)
        for scanner in self._scanners:
            self._add_combs(scanner)

    def _add_combs(self, scanner: Scanner) -> list[Array]:
        """Measure the comb of each heavy mode that lacks one, and return the starts they give."""
        axis, chosen, starts = scanner.axis, list[Mode](), []
        for k in np.argsort(-masses(self.modes)):
            mode = self.modes[k]
            if any(other.distance_across(axis, mode.point) < _DISTINCT_SDS for other in chosen):
                continue
            chosen.append(mode)
            if all(comb.axis != axis for comb in mode.combs):
                comb = scanner.comb_at(mode.point)
                self.modes[k] = mode._replace(combs=(*mode.combs, comb))
                starts += self._unclimbed(comb) + self._off_comb(scanner, mode)
            if len(chosen) == _MOST_COMBS:
                break
        return starts

    def _unclimbed(self, comb: Comb) -> list[Array]:
        """Starts at the heaviest teeth that hold no known mode."""
        known = np.array([mode.point[comb.axis] for mode in self.modes])
        is_new = (np.abs(known[:, None] - comb.centres) > 2 * comb.sds).all(axis=0)
        is_notable = comb.log_masses > comb.log_masses[0] - _NOTABLE_TOOTH_DROP
        return list(comb.tips(np.flatnonzero(is_new & is_notable)[:_TEETH_PER_COMB]))

    def _off_comb(self, scanner: Scanner, mode: Mode) -> list[Array]:
        """Starts at the scan's relatives of this mode, if they are new and not hopelessly low."""
        density = self._density
        points = _as_points(density, scanner.relatives(density.constrain(mode.point[None])[0]))
        lowest = self.modes[0].log_density - 2 * NEGLIGIBLE_DROP
        new = (point for point in points if _is_new(point, self.modes, 3))
        return [point for point in new if density.value_and_gradient(point)[0] > lowest]

    def _relatives(self, modes: list[Mode]) -> list[Array]:
        density, starts = self._density, list[Array]()
        values = [density.constrain(mode.point[None])[0] for mode in modes]
        for start in _as_points(density, [r for v in values for r in self._hints.relatives(v)]):
            if _is_new(start, self.modes, 3) and all(np.abs(start - s).max() > 0.3 for s in starts):
                starts.append(start)
        return starts

    def _scales(self, point: Array) -> Array:
        """A fair step in each parameter. A step of 1 along a comb would pass over many teeth."""
        scales = np.ones(len(point))
        for scanner in self._scanners:
            scales[scanner.axis] = scanner.fair_step(point)
        return scales


def _first_starts(
    density: Density, hints: Hints, rng: np.random.Generator, workers: Workers
) -> list[Array]:
    """Start from the prior's median, its best draws, some far-apart draws, and the hints."""
    pool = _as_points(density, density.draw_prior(60 + 15 * density.leading_size, rng))
    tried = np.vstack([pool, _as_points(density, hints.guesses)])
    _, log_posterior = density.evaluate(tried, workers)
    usable = np.isfinite(log_posterior[: len(pool)])
    if not usable.any():
        raise ValueError(
            "the log density is not finite at any draw from the prior: "
            "check that the kernel is positive definite, and the priors' units"
        )
    if usable.mean() < 0.95:
        warn(
            f"the log density is not finite at {1 - usable.mean():.0%} of draws from the prior, "
            "which the fit therefore excludes: check that the kernel is positive definite, "
            "and that no prior reaches absurd values"
        )
    ranked = tried[np.argsort(-log_posterior)[: np.isfinite(log_posterior).sum()]]
    count = min(3 + density.leading_size // 4, 8)
    better = ranked[: max(len(ranked) // 2, 1)]
    spread, _ = farthest_points((better - better[0]) / pool.std(axis=0), count + 1)
    hinted = _as_points(density, hints.starts(density.constrain(ranked[:count])))
    return [np.median(pool, axis=0), *ranked[:count], *better[spread], *hinted]


def _as_points(density: Density, values: Sequence[Array] | Array) -> Array:
    points = density.unconstrain(np.reshape(values, (-1, density.size)))
    return points[np.isfinite(points).all(axis=1)]


def _is_new(point: Array, modes: list[Mode], within: float = 1.0) -> bool:
    return all(mode.distance(point) > within for mode in modes)
