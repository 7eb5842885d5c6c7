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
        self._parts = list(map(_Part, modes, knots))

    def _by_part(self, method: Callable[["_Part", Array], Array], points: Array) -> Array:
        """`method` at each point, of the part that serves it."""
        if len(self._parts) == 1:
            return method(self._parts[0], points)
        owners, values = nearest_mode(self._modes, points), np.empty(len(points))
        for k in np.unique(owners):
            values[owners == k] = method(self._parts[k], points[owners == k])
        return values

    def share_at_edge(self, points: Array) -> float:
        """The share of these points that are nearly too far from the knots to be believed."""
        return float(self._by_part(_Part.is_at_edge, points).mean())

    def evaluate_batch(self, points: Array) -> list[Array]:
        log_prior = self.evaluate_prior(points)
        with np.errstate(all="ignore"):
            return [log_prior, log_prior + self._by_part(_Part.log_likelihood, points)]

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


class _Part:
    """One mode's interpolant. Far from its knots that can soar, so there it is made to fall."""

    def __init__(self, mode: Mode, knots: Knots) -> None:
        self._centre, self._whitening = mode.point, np.linalg.inv(mode.root).T
        self._interpolant = Interpolant(knots, mode.point, mode.root)
        typical = np.sqrt(len(mode.point)) + 1
        self._radius = max(self._distance(knots.points).max(), typical) + _TRUSTED_SDS

    def _distance(self, points: Array) -> Array:
        return np.linalg.norm((points - self._centre) @ self._whitening, axis=1)

    def log_likelihood(self, points: Array) -> Array:
        reach = np.maximum(self._distance(points), self._radius)
        drawn_in = self._centre + (points - self._centre) * (self._radius / reach)[:, None]
        return self._interpolant(drawn_in) - (reach**2 - self._radius**2) / 2

    def is_at_edge(self, points: Array) -> Array:
        return self._distance(points) > self._radius - _TRUSTED_SDS / 2
