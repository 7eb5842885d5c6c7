"""The posterior's modes, each with the Gaussian approximation there."""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.combs import Comb
from bayesgp.inference.density import Density
from bayesgp.inference.result import normalised
from bayesgp.runtime.workers import Workers

#: A peak this far below the highest in log density would need to be 10⁵ times as wide to matter.
NEGLIGIBLE_DROP = 15.0
#: From this mass on, a mode is worth reporting, and every chain ought to visit it.
NOTABLE_MASS = 0.05
TRACE_OF_MASS = 0.01


class Visit(NamedTuple):
    """A point, with the log density and its gradient there; or an array of each."""

    point: Array
    log_density: Any
    gradient: Array


class Mode(NamedTuple):
    """A local maximum of the log density, with the Gaussian (Laplace) approximation there."""

    point: Array
    log_density: float
    #: The Gaussian's covariance is root rootᵀ, of shape (size, size).
    root: Array
    converged: bool
    #: This is the same for the entries before the latent variables, which alone tell modes apart.
    leading_root: Array
    #: The other peaks along each scanned parameter, as they are seen from here.
    combs: tuple[Comb, ...] = ()
    #: The costly gradients that were taken on the way up, if they were kept.
    trail: tuple[Visit, ...] = ()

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

    def claims(self, point: Array, log_density: float) -> bool:
        """Tell whether a point of this height lies on this mode's own slope.

        It must be no further out than a typical draw, and about as high as the Gaussian says.
        """
        squared = float(np.sum(np.linalg.solve(self.root, point - self.point) ** 2))
        drop = self.log_density - log_density
        return squared <= len(point) and abs(drop - squared / 2) <= squared / 4

    def distance_across(self, axis: int, point: Array) -> float:
        """Return the distance of one point, with the parameter at `axis` left out."""
        return float(self.distance(np.where(np.arange(len(point)) == axis, self.point, point)))


def visit(density: Density, point: Array) -> Visit:
    """Evaluate the density and its gradient at `point`."""
    return Visit(point, *density.value_and_gradient(point))


def masses(modes: list[Mode]) -> Array:
    """Return each mode's share of the posterior by Laplace's estimate. The shares sum to 1."""
    return normalised(np.array([mode.log_mass for mode in modes]))


def notable(modes: list[Mode], least_mass: float) -> list[Mode]:
    """Return the modes that hold more than this share of the posterior."""
    return list(compress(modes, masses(modes) > least_mass))


def is_multimodal(modes: list[Mode]) -> bool:
    """Tell whether more than a trace of the posterior lies away from its heaviest mode or tooth."""
    shares = masses(modes)
    return 1 - shares.max() > TRACE_OF_MASS or has_rival_teeth(modes[shares.argmax()])


def has_rival_teeth(mode: Mode) -> bool:
    """Tell whether one of the mode's combs has more than a trace of mass off its heaviest tooth."""
    return any(1 - normalised(comb.log_masses).max() > TRACE_OF_MASS for comb in mode.combs)


def nearest_mode(modes: list[Mode], points: Array) -> Array:
    """Return the index of the mode that each row of `points` most probably belongs to.

    Each mode counts as a Student-t with 5 degrees of freedom, because its basin extends further
    than its Gaussian does.
    """

    def score(mode: Mode) -> Array:
        height = mode.log_mass - np.linalg.slogdet(mode.leading_root)[1]
        return height - (len(mode.leading_root) + 5) / 2 * np.log1p(mode.distance(points) ** 2 / 5)

    if len(modes) == 1:
        return np.zeros(len(points), int)
    return np.argmax([score(mode) for mode in modes], axis=0)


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
