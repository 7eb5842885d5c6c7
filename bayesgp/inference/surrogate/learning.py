"""Chooses a surrogate's knots: first around each mode, then wherever its own posterior reaches."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import polar

from bayesgp.base.arrays import Array, column_sds
from bayesgp.inference.budget import GRADIENT_EVALUATIONS
from bayesgp.inference.density import Density
from bayesgp.inference.modes import Mode, Visit, masses
from bayesgp.inference.result import NEGLIGIBLE_SURROGATE_ERROR, normalised
from bayesgp.inference.surrogate.density import Surrogate
from bayesgp.runtime.workers import Workers

_TITLE = "Learning a surrogate"
#: The first knots lie this many sds from a mode.
_FIRST_SDS = 3.0
#: A plateau is looked for this many sds out. A Gaussian has fallen by more than the drop at once,
#: even if it is half as wide again as the mode's rough curvature says.
_PROBED_SDS, _PLATEAU_DROP = (7, 14, 28, 56), 9.0
#: These shares of the budget go to knots with gradients, and to those and values together.
_GRADIENTS_SHARE, _LEARNING_SHARE, _LEAST_VALUES = 1 / 2, 0.7, 50
#: The first and second check of the draws get these shares, of at most this much of the budget.
_CHECKING_SHARES, _MOST_CHECKING_BUDGET = (1 / 12, 1 / 3), 1_800
#: Each round adds this share to the knots, and at least so many.
_GROWTH, _LEAST_NEW_KNOTS = 0.4, 8
#: A mode has at most so many knots, and their gradients at most so many numbers.
_MOST_KNOTS, _MOST_NUMBERS = 200, 4_500
#: New knots lie far out in the tails, where errors are several times those at typical draws.
_TOLERANCE_AT_KNOTS, _TAIL_RATIO = 3 * NEGLIGIBLE_SURROGATE_ERROR, 6.0
#: Errors count in full down to this far below the typical draws.
_SHALLOW = 4.0
#: Scouts walk on powers of the surrogate's density, which take some this much deeper than draws go.
_SCOUTS, _DEEPER = 400, 7.5


class Learner:
    """Spends exact values on a `surrogate` of the posterior around `modes`.

    It stops if it meets a log density above `ceiling`, since the search has then missed a peak.
    """

    def __init__(
        self,
        exact: Density,
        modes: list[Mode],
        ceiling: float,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._exact, self._modes, self._rng, self._workers = exact, modes, rng, workers
        self._ceiling, self._gradients, self._tolerance = ceiling, 0, _TOLERANCE_AT_KNOTS
        #: How many exact values it has spent, and the error that its last `check` found.
        self.evaluations, self.error, self._error_at_knots = 0, np.inf, 0.0
        #: The exact values of a check that failed, until they become knots.
        self._lesson: tuple[Array, Array] | None = None
        self.surrogate = Surrogate.at_peaks(exact, modes)
        trail = [
            each
            for mode in modes
            for each in mode.trail
            if each.log_density > mode.log_density - exact.size - _PLATEAU_DROP
        ]
        first = [np.vstack([_around(mode), self._on_plateaus(mode)]) for mode in modes]
        self._learn(np.vstack(first), trail)
        self._scouts = _Scouts(modes, rng)

    @property
    def missed_peak(self) -> Array | None:
        """The highest knot, if it is above the ceiling."""
        points, heights, _ = self.surrogate.knots
        return points[heights.argmax()] if heights.max() > self._ceiling else None

    @property
    def _room(self) -> float:
        size = self._exact.size
        most = np.clip(_MOST_NUMBERS // size, 2 * size, _MOST_KNOTS)
        return most * np.sqrt(masses(self._modes)).sum() - self._gradients

    def improve(self) -> None:
        """Add knots in the least known places, until the surrogate foresees their values.

        While the budget lasts, it must do so four times as closely as it needs to.
        """
        if self._lesson:
            self.surrogate, self._lesson = self.surrogate.knowing(*self._lesson), None
        budget, aim = self._exact.budget, self._tolerance / 4
        while self._room >= _LEAST_NEW_KNOTS and self.missed_peak is None:
            count = np.clip(_GROWTH * self._gradients, _LEAST_NEW_KNOTS, self._room)
            self._explore(int(count), self._learn)
            has_more = budget.affords(self._spent * (1 + _GROWTH) / _GRADIENTS_SHARE)
            if self._error_at_knots <= (aim if has_more else self._tolerance):
                break
        # Values alone cost less, both to find and to interpolate.
        left = min(int(_LEARNING_SHARE * budget.evaluations - self._spent), _SCOUTS // 2)
        if left >= _LEAST_VALUES and self._error_at_knots > aim and self.missed_peak is None:
            self._explore(left, self._learn_values)
        self._tolerance /= 2

    @property
    def _spent(self) -> float:
        return GRADIENT_EVALUATIONS * self._gradients

    def _explore(self, count: int, learn: Callable[[Array], Array]) -> None:
        """Learn the log density at new knots, and note how well it was foreseen."""
        # Half come from the bulk, since the farthest of all would always lie in the tails.
        bulk, tails = np.split(self._scouts.walk(self.surrogate), [_SCOUTS // 4])
        points = np.vstack([self.surrogate.least_known(at, count // 2) for at in (bulk, tails)])
        _, foreseen = self.surrogate.evaluate_batch(points)
        found = np.fmax(learn(points), -1e100)
        # An error matters less, the further below the typical draws it lies.
        depths = self._modes[0].log_density - np.maximum(found, foreseen) - self._exact.size / 2
        errors = (foreseen - found) / np.maximum(depths / _SHALLOW, 1)
        self._error_at_knots = float(np.sqrt(np.mean(errors**2)))

    def check(self, draws: Array) -> None:
        """Measure how far exact values at some of its draws would move them, in their sds."""
        budget, points, heights = self._exact.budget, draws[:0], np.empty(0)
        order = self._rng.permutation(len(draws))
        # A larger check has less chance error, and if it too fails it has more to teach.
        for share in _CHECKING_SHARES:
            new = draws[
                order[len(points) : budget.share(share, int(share * _MOST_CHECKING_BUDGET))]
            ]
            points, self.evaluations = np.vstack([points, new]), self.evaluations + len(new)
            if len(new):
                heights = np.append(
                    heights, self._exact.evaluate(new, self._workers, "Checking")[1]
                )
            error = _largest_shift(points, heights - self.surrogate.evaluate_batch(points)[1])
            # A surrogate that is too narrow hides most of its error from its own draws.
            self.error = max(error, min(self._error_at_knots / _TAIL_RATIO, 1e9))
            if self.error <= NEGLIGIBLE_SURROGATE_ERROR:
                return
        self._lesson = points, heights

    def _on_plateaus(self, mode: Mode) -> Array:
        """Points far out along each parameter, for as long as the exact density has not fallen.

        The surrogate would never go there by itself, and so no check of its draws would either.
        """
        strides = np.vstack([_strides(mode), -_strides(mode)])
        own = strides * np.tile(np.eye(self._exact.size), (2, 1))
        points, found = mode.point + _PROBED_SDS[0] * strides, []
        for distance in _PROBED_SDS:
            self.evaluations += len(points)
            heights = self._exact.evaluate(points, self._workers, _TITLE)[1]
            is_high = heights > mode.log_density - _PLATEAU_DROP
            found.append(points[is_high])
            if not is_high.any():
                break
            # On a plateau the other parameters no longer follow.
            points, own = points[is_high] + distance * own[is_high], own[is_high]
        return np.vstack(found)

    def _learn(self, points: Array, known: Sequence[Visit] = ()) -> Array:
        """Make knots of these points and visits, and return the points' log densities."""
        found = Visit(points, *self._exact.gradients(points, self._workers, _TITLE))
        self.evaluations += len(points)
        self._gradients += len(points) + len(known)
        knots = zip(*known, *zip(*found, strict=True), strict=True)
        self.surrogate = self.surrogate.knowing(*map(np.array, knots))
        return found.log_density

    def _learn_values(self, points: Array) -> Array:
        self.evaluations += len(points)
        _, heights = self._exact.evaluate(points, self._workers, _TITLE)
        self.surrogate = self.surrogate.knowing(points, heights)
        return heights


class _Scouts:
    """Walkers that show where a surrogate has its mass, its tails and any false peaks."""

    def __init__(self, modes: list[Mode], rng: np.random.Generator) -> None:
        homes = rng.choice(len(modes), _SCOUTS, p=normalised(np.log(masses(modes)) / 2))
        self._rng, self._roots = rng, np.array([mode.root for mode in modes])[homes]
        self._points = np.array([mode.point for mode in modes])[homes] + self._steps()

    def _steps(self) -> Array:
        return np.matvec(self._roots, self._rng.standard_normal(self._roots.shape[:2]))

    def walk(self, surrogate: Surrogate) -> Array:
        """Take steps of random-walk Metropolis, and return where the scouts end.

        Every other step is a long one along one axis, where a plateau would lie.
        """
        rng, points, size = self._rng, self._points, surrogate.size
        sds = np.linalg.norm(self._roots, axis=2)
        powers = np.linspace(1, size / (size + 2 * _DEEPER), _SCOUTS)
        heights = np.fmax(surrogate.evaluate_batch(points)[1], -1e300)
        for step in range(20 + 2 * size):
            if step % 2:
                along = np.eye(size)[rng.integers(size, size=_SCOUTS)]
                trials = points + 3 * sds * along * rng.standard_cauchy((_SCOUTS, 1))
            else:
                trials = points + 2.4 / np.sqrt(size) * self._steps()
            _, found = surrogate.evaluate_batch(trials)
            moves = powers * (found - heights) > -rng.exponential(size=_SCOUTS)
            points[moves], heights[moves] = trials[moves], found[moves]
        return points


def _largest_shift(points: Array, gaps: Array) -> float:
    """A bound on the change in any mean or sd, if these gaps are added to the points' log density.

    To first order no change exceeds the gaps' sd. Where they follow no one parameter, as in many
    dimensions, the change that importance weights show is much less, even with its chance error.
    """
    if len(gaps) < 2 or not np.isfinite(gaps).all():  # there is no spread to go by
        return float(min(np.abs(gaps).max(), 1e9))
    weights, spread = normalised(gaps), gaps.std(ddof=1)
    standard = (points - points.mean(axis=0)) / column_sds(points)
    means = weights @ standard
    shifts = np.append(means, np.sqrt(weights @ (standard - means) ** 2) - standard.std(axis=0))
    return float(min(np.abs(shifts).max() + spread / np.sqrt(len(gaps)), spread))


def _around(mode: Mode) -> Array:
    """The mode, and a point below it in each parameter.

    That is the side on which the likelihood of a lengthscale that hardly matters falls steeply.
    Along a ridge all the strides point one way, so they are first set at right angles, in sds.
    """
    square, _ = polar(np.linalg.solve(mode.root, _strides(mode).T))
    steps = mode.point - _FIRST_SDS * (mode.root @ square).T
    return steps if mode.trail else np.vstack([mode.point, steps])  # a trail holds the mode


def _strides(mode: Mode) -> Array:
    """Row k moves parameter k by one sd, and the others by their regression on it."""
    return mode.root @ mode.root.T / np.linalg.norm(mode.root, axis=1)[:, None]
