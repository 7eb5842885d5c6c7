"""The exact prior times an interpolated likelihood."""

from collections.abc import Callable

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density, central_differences
from bayesgp.inference.interpolant import Interpolant, Knots
from bayesgp.inference.modes import Mode, nearest_mode

#: An interpolant is believed up to this many sds further from its mode than its furthest knot.
_TRUSTED_SDS = 2.0


class SurrogateDensity(Density):
    """Each mode has an interpolant of its own `knots`, which serves the points nearest to it."""

    batch, is_costly = 250, False

    def __init__(self, exact: Density, modes: list[Mode], knots: list[Knots]) -> None:
        self._exact, self._modes = exact, modes
        self.size, self.leading_size = exact.size, exact.leading_size
        self.without_jacobian = exact.without_jacobian
        self._parts = list(map(_within_trust, modes, knots))

    def evaluate_batch(self, points: Array) -> list[Array]:
        log_prior, log_likelihood = self.evaluate_prior(points), np.empty(len(points))
        with np.errstate(all="ignore"):
            owner = nearest_mode(self._modes, points) if len(self._modes) > 1 else 0 * log_prior
            for k, part in enumerate(self._parts):
                if (own := owner == k).any():
                    log_likelihood[own] = part(points[own])
            return [log_prior, log_prior + log_likelihood]

    def differentiate(self, point: Array) -> list[Array]:
        def log_posterior(points: Array) -> Array:
            return self.evaluate_batch(points)[1]

        return [log_posterior(point[None])[0], central_differences(log_posterior, point)]

    def evaluate_prior(self, points: Array) -> Array:
        return self._exact.evaluate_prior(points)

    def with_jacobian(self) -> Density:
        return self

    def constrain(self, points: Array) -> Array:
        return self._exact.constrain(points)

    def unconstrain(self, values: Array) -> Array:
        return self._exact.unconstrain(values)

    def log_prior_terms(self, points: Array) -> Array:
        return self._exact.log_prior_terms(points)

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        return self._exact.draw_prior(count, rng)


def _within_trust(mode: Mode, knots: Knots) -> Callable[[Array], Array]:
    """Far from its knots an interpolant can soar, so there it is made to fall instead."""
    interpolant, whitening = Interpolant(knots, mode.point, mode.root), np.linalg.inv(mode.root).T

    def distance(points: Array) -> Array:
        return np.linalg.norm((points - mode.point) @ whitening, axis=1)

    radius = max(distance(knots.points).max(), np.sqrt(len(whitening)) + 1) + _TRUSTED_SDS

    def log_likelihood(points: Array) -> Array:
        reach = np.maximum(distance(points), radius)
        drawn_in = mode.point + (points - mode.point) * (radius / reach)[:, None]
        return interpolant(drawn_in) - (reach**2 - radius**2) / 2

    return log_likelihood
