"""Finds the posterior's modes from spread-out starts, with a Gaussian approximation at each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayesgp.base.arrays import Array, farthest_points
from bayesgp.base.errors import warn
from bayesgp.inference.density import Density
from bayesgp.inference.result import normalised
from bayesgp.runtime.workers import Workers

#: A peak this far below the highest in log density would need to be 10⁵ times as wide to matter.
NEGLIGIBLE_DROP = 15.0
_MOST_MODES = 12
#: From this mass on, a mode is worth reporting, and every chain ought to visit it.
NOTABLE_MASS = 0.05
#: Converged: a Newton step promises less log density than this, or a shift under 0.15 sd.
_TOLERANCE = 0.01
#: Where the density is flat, as at a boundary, the approximation gets this sd.
_WIDEST = 4.0


@dataclass(frozen=True)
class Hints:
    """What the model knows about where modes may be. Both work on values, not points."""

    #: Further starts, given the best draws from the prior.
    starts: Callable[[Array], Sequence[Array]] = lambda candidates: ()
    #: Starts for the modes that are likely to accompany this one.
    relatives: Callable[[Array], Sequence[Array]] = lambda mode: ()
    #: Modes that an earlier search found, which then stand in for the spread-out starts.
    known: Sequence[Array] = ()


class Mode(NamedTuple):
    point: Array
    log_density: float
    #: The covariance of the Gaussian approximation is root rootᵀ.
    root: Array
    converged: bool
    #: The root of the marginal covariance of the leading entries, which tell modes apart.
    leading_root: Array

    @property
    def log_mass(self) -> float:
        return self.log_density + np.linalg.slogdet(self.root)[1]

    def distance(self, points: Array) -> Array:
        """In standard deviations."""
        offsets = (points - self.point)[..., : len(self.leading_root)]
        return np.linalg.norm(np.linalg.solve(self.leading_root, offsets.T), axis=0)


def masses(modes: list[Mode]) -> Array:
    return normalised(np.array([mode.log_mass for mode in modes]))


def masses_of_peaks(density: Density, peaks: list[Mode], workers: Workers) -> Array:
    """Without the Jacobian a peak says nothing of mass, so climb on from each with it."""
    if len(peaks) == 1:
        return np.ones(1)
    modes: list[Mode] = []
    whole, log_masses = density.with_jacobian(), np.full(len(peaks), -np.inf)
    climbed = workers.map(partial(_climb, whole, workers), [peak.point for peak in peaks])
    for k, (_, point) in enumerate(list(climbed)):
        if _is_new(point, modes):
            modes.append(_approximate(whole, point, workers))
            log_masses[k] = modes[-1].log_mass
    return normalised(log_masses)


def nearest_mode(modes: list[Mode], points: Array) -> Array:
    # Heavy tails, because a mode's basin reaches further than its Gaussian does.
    def score(mode: Mode) -> Array:
        height = mode.log_mass - np.linalg.slogdet(mode.leading_root)[1]
        return height - (len(mode.leading_root) + 5) / 2 * np.log1p(mode.distance(points) ** 2 / 5)

    return np.argmax([score(mode) for mode in modes], axis=0)


def find_modes(
    density: Density, hints: Hints, rng: np.random.Generator, workers: Workers
) -> list[Mode]:
    """The distinct modes that matter, highest first."""
    if len(hints.known):
        starts = list(_as_points(density, hints.known))
    else:
        starts = _first_starts(density, hints, rng, workers)
    modes: list[Mode] = []
    title: str | None = "Finding modes"
    while len(starts) and len(modes) < _MOST_MODES:
        known = len(modes)
        peaks = list(workers.map(partial(_climb, density, workers), starts, title))
        highest = max([value for value, _ in peaks] + [mode.log_density for mode in modes])
        for value, point in sorted(peaks, key=lambda peak: -peak[0]):
            if value > highest - NEGLIGIBLE_DROP and _is_new(point, modes):
                mode = _approximate(density, point, workers)
                modes += [mode] * _is_new(mode.point, modes)
        related = [
            start
            for mode in modes[known:]
            for start in hints.relatives(density.constrain(mode.point[None])[0])
        ]
        starts, title = [], None
        for start in _as_points(density, related):
            if _is_new(start, modes, 3) and all(np.abs(start - s).max() > 0.3 for s in starts):
                starts.append(start)
    if not modes:
        raise ValueError("the log density has no finite gradient at any starting point")
    modes.sort(key=lambda mode: -mode.log_density)
    lowest = modes[0].log_density - NEGLIGIBLE_DROP
    return [mode for mode in modes if mode.log_density > lowest][:_MOST_MODES]


def typical_points(
    density: Density, modes: list[Mode], count: int, rng: np.random.Generator, workers: Workers
) -> Array:
    """Draws from the Gaussians at the modes, pulled in wherever the posterior falls far faster."""
    sources = [modes[k] for k in rng.choice(len(modes), count, p=masses(modes))]
    centres = np.array([mode.point for mode in sources])
    offsets = np.array([mode.root @ rng.standard_normal(density.size) for mode in sources])
    lowest = np.array([mode.log_density for mode in sources]) - density.size - 5
    stray = np.arange(count)
    for _ in range(5):
        stray = stray[density.evaluate(centres[stray] + offsets[stray], workers)[1] < lowest[stray]]
        if not stray.size:
            break
        offsets[stray] /= 2
    return centres + offsets


def _first_starts(
    density: Density, hints: Hints, rng: np.random.Generator, workers: Workers
) -> list[Array]:
    """The prior's centre, its best draws, some far from each other, and the model's hints."""
    pool = _as_points(density, density.draw_prior(60 + 15 * density.leading_size, rng))
    _, log_posterior = density.evaluate(pool, workers)
    usable = np.isfinite(log_posterior)
    if not usable.any():
        raise ValueError(
            "the log density is not finite at any draw from the prior: "
            "check that the kernel is positive definite, and the priors' units"
        )
    if usable.mean() < 0.95:
        warn(
            f"the log density is not finite at {1 - usable.mean():.0%} of draws from the prior, "
            "which the fit therefore excludes: check that the kernel is positive definite"
        )
    ranked = pool[np.argsort(-log_posterior)[: usable.sum()]]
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


def _climb(density: Density, workers: Workers, start: Array) -> tuple[float, Array]:
    best, best_point = -np.inf, start

    def objective(point: Array) -> tuple[float, Array]:
        nonlocal best, best_point
        workers.checkpoint()
        value, slope = density.value_and_gradient(point)
        if value > best:
            best, best_point = value, point.copy()
        # The line search backs away from a bad point only if its value is finite.
        return -value if np.isfinite(value) else np.nan_to_num(abs(best) - best + 1), -slope

    options = {"maxcor": 30, "maxfun": 500, "ftol": 1e-10, "gtol": 0.03}
    minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return best, best_point


def _approximate(density: Density, point: Array, workers: Workers) -> Mode:
    """Measure the curvature, and finish the climb with Newton steps."""
    curvature, axes = np.linalg.eigh(_precision(density, point, workers))
    root = axes / np.sqrt(np.maximum(np.abs(curvature), _WIDEST**-2))
    value, slope = density.value_and_gradient(point)
    for _ in range(8):
        trial = point + root @ (root.T @ slope)
        trial_value, trial_slope = density.value_and_gradient(trial)
        if not trial_value > value + 1e-12:
            break
        point, value, slope = trial, trial_value, trial_slope
    converged = np.sum((root.T @ slope) ** 2) / 2 < _TOLERANCE and curvature[0] > -(_WIDEST**-2)
    leading_root = np.linalg.qr(root[: density.leading_size].T, mode="r").T
    return Mode(point, value, root, bool(converged), leading_root)


def _precision(density: Density, point: Array, workers: Workers) -> Array:
    """Minus the Hessian, by central differences of the gradient."""

    def column(axis: int) -> Array:
        # Long steps ride over rounding noise; shorten one only to stay within the peak.
        step = 0.01
        for _ in range(5):
            offset = step * np.eye(len(point))[axis]
            below, above = (density.value_and_gradient(point + s * offset)[1] for s in (-1, 1))
            result = (below - above) / (2 * step)
            if (reach := step * np.sqrt(abs(result[axis]))) < 0.3:
                break
            step *= 0.1 / reach
        return result

    matrix = np.array(list(workers.map(column, range(len(point)))))
    return (matrix + matrix.T) / 2
