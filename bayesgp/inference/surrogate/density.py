"""The exact prior times an interpolated likelihood."""

from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.inference.density import Density
from bayesgp.inference.modes import Mode, Visit, nearest_mode
from bayesgp.inference.surrogate.interpolant import Interpolant, Knots

#: Of the values without a gradient, it keeps so many, and none counts as deeper than this.
_MOST_VALUES, _DEEPEST_VALUE = 1_200, 20.0
_APART = 1e3


class Surrogate(Density):
    """Each mode has an interpolant, of the knots that are nearest to it, for the points that are.

    `knots` has exact log posteriors, and their gradients or else NaN.
    """

    batch, is_costly, is_exact = 500, False, False

    def __init__(self, exact: Density, modes: list[Mode], knots: Visit) -> None:
        self._exact, self._modes, self.knots = exact, modes, knots
        self.size, self.leading_size = exact.size, exact.leading_size
        self.without_jacobian = exact.without_jacobian
        # The prior needs no imitating.
        points, heights, gradients = knots
        values, gradients = (
            heights - exact.log_prior(points),
            gradients - exact.prior_gradient(points),
        )
        owners = nearest_mode(modes, points)
        owners[: len(modes)] = range(len(modes))
        self._parts = [
            Interpolant(
                Knots(points, values, mode.log_density - heights, gradients).take(owners == k),
                mode.point,
                mode.root,
            )
            for k, mode in enumerate(modes)
        ]

    @classmethod
    def at_peaks(cls, exact: Density, modes: list[Mode]) -> Self:
        """The surrogate that knows only the modes' heights, which are always its first knots."""
        points, heights = (np.array([mode[k] for mode in modes]) for k in range(2))
        return cls(exact, modes, Visit(points, heights, np.full_like(points, np.nan)))

    def knowing(self, points: Array, heights: Array, gradients: Array | None = None) -> "Surrogate":
        """The surrogate that also has these exact log posteriors, and any gradients."""
        lowest = self._modes[0].log_density - self.size - _DEEPEST_VALUE
        if gradients is None:
            # A deep value is kept only if it is news, which then disproves a false peak.
            rows = np.flatnonzero(np.fmax(heights, self.evaluate_batch(points)[1]) > lowest)
            rows = rows[evenly_spaced(len(rows), min(len(rows), _MOST_VALUES))]
            heights, gradients = np.fmax(heights, lowest), np.full_like(points, np.nan)
        else:
            rows, is_possible = np.flatnonzero(self.log_prior(points) > -np.inf), heights > -np.inf
            heights = np.where(is_possible, heights, lowest)
            gradients = np.where(is_possible[:, None], gradients, np.nan)
        pairs = zip(self.knots, (points, heights, gradients), strict=True)
        knots = Visit(*(np.concatenate([old, new[rows]]) for old, new in pairs))
        return Surrogate(self._exact, self._modes, knots)

    def least_known(self, candidates: Array, count: int) -> Array:
        """Pick candidates in turn, each the farthest from the knots and from those before it."""
        points = np.vstack([self.knots.point, candidates])
        owners, places = nearest_mode(self._modes, points), np.hstack([points, points])
        for k, part in enumerate(self._parts):
            places[owners == k] = part.places(points[owners == k])
        # A knot tells nothing to the interpolant of another mode.
        places, known = np.column_stack([places, _APART * owners]), len(self.knots.point)
        places, gaps = places[known:], cdist(places[known:], places[:known]).min(axis=1)
        chosen = []
        for _ in range(count):
            chosen.append(newest := gaps.argmax())
            gaps = np.minimum(gaps, np.linalg.norm(places - places[newest], axis=1))
        return candidates[chosen]

    def _log_likelihoods(self, points: Array, with_gradients: bool) -> Array:
        owners = nearest_mode(self._modes, points)
        found = np.empty((len(points), 1 + self.size if with_gradients else 1))
        with np.errstate(all="ignore"):
            for k, part in enumerate(self._parts):
                if (is_own := owners == k).any():
                    found[is_own] = part(points[is_own], with_gradients)
        return found

    def differentiate(self, points: Array) -> list[Array]:
        found, exact = self._log_likelihoods(points, True), self._exact
        return [found[:, 0] + exact.log_prior(points), found[:, 1:] + exact.prior_gradient(points)]

    def evaluate_batch(self, points: Array) -> list[Array]:
        log_prior = self.log_prior(points)
        return [log_prior, log_prior + self._log_likelihoods(points, False)[:, 0]]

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
