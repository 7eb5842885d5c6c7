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
#: A search has converged if a Newton step promises less than this, which is a shift under 0.15 sd.
_LOG_DENSITY_TOLERANCE = 0.01
#: Where the density is flat, as at a boundary, the approximation gets this sd.
_WIDEST_SD = 4.0


@dataclass(frozen=True)
class Hints:
    """What the model knows about where its modes may be.

    All three fields hold or return values, not points (see `Density`), each of shape (size,).
    """

    #: Given the best draws from the prior, this returns further starts for the optimiser.
    starts: Callable[[Array], Sequence[Array]] = lambda candidates: ()
    #: Given a mode, this returns starts for other modes that are likely to accompany it.
    relatives: Callable[[Array], Sequence[Array]] = lambda mode: ()
    #: If an earlier search has found modes, they replace the spread-out starts.
    known: Sequence[Array] = ()


class Mode(NamedTuple):
    """A local maximum of the log density, with the Gaussian (Laplace) approximation there."""

    point: Array
    log_density: float
    #: The Gaussian's covariance is root rootᵀ, of shape (size, size).
    root: Array
    converged: bool
    #: This is the same for the entries before the latent variables, which alone tell modes apart.
    leading_root: Array

    @property
    def log_mass(self) -> float:
        """This is Laplace's estimate, log_density + log |root|, up to a constant for all modes."""
        return self.log_density + np.linalg.slogdet(self.root)[1]

    def distance(self, points: Array) -> Array:
        """Return the Mahalanobis distance from the mode, over the entries that are not latent.

        `points` has shape (size,) or (count, size), and the result has shape () or (count,).
        """
        offsets = (points - self.point)[..., : len(self.leading_root)]
        return np.linalg.norm(np.linalg.solve(self.leading_root, offsets.T), axis=0)


def masses(modes: list[Mode]) -> Array:
    """Return each mode's share of the posterior by Laplace's estimate. The shares sum to 1."""
    return normalised(np.array([mode.log_mass for mode in modes]))


def masses_of_peaks(density: Density, peaks: list[Mode], workers: Workers) -> Array:
    """Return the share of the posterior at each peak of a density that has no Jacobian.

    The height of such a peak says nothing about mass, so the search goes on from each peak with the
    Jacobian included. If several peaks lead to the same mode, the first gets all its mass.
    """
    if len(peaks) == 1:
        return np.ones(1)
    modes: list[Mode] = []
    whole, log_masses = density.with_jacobian(), np.full(len(peaks), -np.inf)
    maxima = workers.map(partial(_maximise, whole, workers), [peak.point for peak in peaks])
    for k, (_, point) in enumerate(list(maxima)):
        if _is_new(point, modes):
            modes.append(_gaussian_at(whole, point, workers))
            log_masses[k] = modes[-1].log_mass
    return normalised(log_masses)


def nearest_mode(modes: list[Mode], points: Array) -> Array:
    """Return the index of the mode that each row of `points` most probably belongs to.

    Each mode counts as a Student-t with 5 degrees of freedom, because its basin extends further
    than its Gaussian does.
    """

    def score(mode: Mode) -> Array:
        height = mode.log_mass - np.linalg.slogdet(mode.leading_root)[1]
        return height - (len(mode.leading_root) + 5) / 2 * np.log1p(mode.distance(points) ** 2 / 5)

    return np.argmax([score(mode) for mode in modes], axis=0)


def find_modes(
    density: Density, hints: Hints, rng: np.random.Generator, workers: Workers
) -> list[Mode]:
    """Return the distinct modes within `NEGLIGIBLE_DROP` of the highest, highest first.

    L-BFGS runs from several starts, and then from the `hints.relatives` of each new mode, until no
    new mode appears.
    """
    if len(hints.known):
        starts = list(_as_points(density, hints.known))
    else:
        starts = _first_starts(density, hints, rng, workers)
    modes: list[Mode] = []
    title: str | None = "Finding modes"
    while len(starts) and len(modes) < _MOST_MODES:
        known = len(modes)
        peaks = list(workers.map(partial(_maximise, density, workers), starts, title))
        highest = max([value for value, _ in peaks] + [mode.log_density for mode in modes])
        for value, point in sorted(peaks, key=lambda peak: -peak[0]):
            if value > highest - NEGLIGIBLE_DROP and _is_new(point, modes):
                mode = _gaussian_at(density, point, workers)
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
    """Draw points from the Gaussians at the modes, as an array of shape (count, size).

    A point where the posterior is far lower than its Gaussian suggests is moved towards its mode.
    """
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
    """Start from the prior's median, its best draws, some far-apart draws, and the hints."""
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


def _maximise(density: Density, workers: Workers, start: Array) -> tuple[float, Array]:
    """Run L-BFGS from `start`, and return the highest log density that it met, and where."""
    best, best_point = -np.inf, start

    def objective(point: Array) -> tuple[float, Array]:
        nonlocal best, best_point
        workers.checkpoint()
        value, gradient = density.value_and_gradient(point)
        if value > best:
            best, best_point = value, point.copy()
        # The line search backs away from a bad point only if its value is finite.
        return -value if np.isfinite(value) else np.nan_to_num(abs(best) - best + 1), -gradient

    options = {"maxcor": 30, "maxfun": 500, "ftol": 1e-10, "gtol": 0.03}
    minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return best, best_point


def _gaussian_at(density: Density, point: Array, workers: Workers) -> Mode:
    """Measure the curvature at `point`, and use it to finish the search with Newton steps."""
    curvature, axes = np.linalg.eigh(_precision(density, point, workers))
    root = axes / np.sqrt(np.maximum(np.abs(curvature), _WIDEST_SD**-2))
    value, gradient = density.value_and_gradient(point)
    for _ in range(8):
        trial = point + root @ (root.T @ gradient)
        trial_value, trial_gradient = density.value_and_gradient(trial)
        if not trial_value > value + 1e-12:
            break
        point, value, gradient = trial, trial_value, trial_gradient
    converged = np.sum((root.T @ gradient) ** 2) / 2 < _LOG_DENSITY_TOLERANCE and curvature[0] > -(
        _WIDEST_SD**-2
    )
    leading_root = np.linalg.qr(root[: density.leading_size].T, mode="r").T
    return Mode(point, value, root, bool(converged), leading_root)


def _precision(density: Density, point: Array, workers: Workers) -> Array:
    """Return minus the Hessian of the log density, by central differences of the gradient."""

    def column(axis: int) -> Array:
        # A long step suffers less from rounding, so it is shortened only to stay within the peak.
        step = 0.01
        for _ in range(5):
            offset = step * np.eye(len(point))[axis]
            below, above = (density.value_and_gradient(point + s * offset)[1] for s in (-1, 1))
            result = (below - above) / (2 * step)
            if (step_in_sds := step * np.sqrt(abs(result[axis]))) < 0.3:
                break
            step *= 0.1 / step_in_sds
        return result

    matrix = np.array(list(workers.map(column, range(len(point)))))
    return (matrix + matrix.T) / 2
