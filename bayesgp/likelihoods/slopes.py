"""Sites that observe a slope of f: as it was measured, or only by its sign.

A constraint is a slope that is censored at 0, at each of some points (Riihimäki and Vehtari 2010).
So its posterior is the one without it, less every draw that has the wrong sign at one of them.

A slope's site is the change that it would make over its column's whole range. It then has f's own
unit and size, and the solver treats it like any other.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from bayesgp.base.arrays import Array
from bayesgp.base.storable import Storable
from bayesgp.data.schema import Data
from bayesgp.likelihoods.additive import NoiseLikelihood
from bayesgp.likelihoods.base import BoundLikelihood
from bayesgp.likelihoods.ep.loop import Cavities, Propagated
from bayesgp.likelihoods.ep.tilted import Tilted, tilted_by_step
from bayesgp.likelihoods.noise import noise_model
from bayesgp.likelihoods.predictive import Distribution
from bayesgp.parameters.settings import Free, Setting, number_of
from bayesgp.solvers.base import Gradients
from bayesgp.solvers.sites import FixedSites, Sites

#: A constraint's first sites are this many times wider than its wall, and so say next to nothing.
_VAGUE = 1e4


@dataclass(frozen=True, eq=False)
class KnownSlopes(Storable):
    """What a model knows about f's slopes, as a trace stores it. The data hold any measurements."""

    #: Each column's range.
    spans: Array
    #: By column: the sd of the noise of its measured slopes.
    noise: dict[int, Setting]
    #: By column: 1 if f never falls along it, and −1 if it never rises.
    signs: dict[int, int]
    #: A row for each point of the constraint: its inputs, and then the step along which f rises.
    points: Array
    #: The sd of the wall that such a rise meets at 0.
    softness: float


class WithSlopes(Propagated):
    """The sites of y, then those of the measured slopes, and then those of the constraint."""

    def __init__(self, of_y: BoundLikelihood, known: KnownSlopes) -> None:
        self.of_y, self.known, self.data = of_y, known, of_y.data
        self.observation_model, X = of_y.observation_model, of_y.data.X
        measured = np.full(X.shape, np.nan)
        for k in known.noise:
            measured[:, k] = self.data.slopes[self.data.schema.names[k]]
        #: The column of each measured slope, and the change that it makes over that one's range.
        self.columns, rows = np.nonzero(~np.isnan(measured.T))
        self._spans = known.spans[self.columns]
        self.changes = measured[rows, self.columns] * self._spans
        steps = np.diag(known.spans)[self.columns]
        slopes = np.vstack([np.hstack([X[rows], steps]), known.points.reshape(-1, 2 * X.shape[1])])

        #: The positions of the measured slopes among the sites.
        self.measured = len(X) + np.arange(len(rows))
        iterated = of_y.rows if isinstance(of_y, Propagated) else rows[:0]
        self.rows = np.append(iterated, len(X) + len(rows) + np.arange(len(known.points)))
        self._of_y, self._walls = slice(len(iterated)), slice(len(iterated), None)
        self.may_floor_sites = getattr(of_y, "may_floor_sites", True)
        self.fixed_sites = FixedSites(
            are_iterated=bool(self.rows.size), slopes=slopes if len(slopes) else None
        )

    @property
    def approximated(self) -> str:
        parts = [self.of_y.approximated] * isinstance(self.of_y, Propagated)
        return " and ".join(parts + ["the constraint"] * bool(self.known.signs))

    def of_rows(self, data: Data) -> "WithSlopes":
        return WithSlopes(self.of_y.of_rows(data), self.known)

    def without_data(self) -> Self:
        """The constraint alone."""
        no_rows = replace(self.data.take(slice(0)), row_data={})
        return type(self)(noise_model(1.0).likelihood_of(no_rows), self.known)

    def _noise(self, thetas: Array) -> Array:
        """The sd of each measured change, as (batch, those sites)."""
        sds = np.zeros((len(thetas), len(self.known.spans)))
        for k, own in self.known.noise.items():
            sds[:, k] = number_of(own, thetas)
        return sds[:, self.columns] * self._spans

    def first_sites(self, thetas: Array) -> Sites:
        of_y, count = self.of_y.first_sites(thetas), len(self.known.points)
        sizes, vague = (len(self.data.y), len(self._spans), count), _VAGUE * self.known.softness

        def joined(*parts: Array | float) -> Array:
            pairs = zip(parts, sizes, strict=True)
            return np.hstack([np.broadcast_to(part, (len(thetas), size)) for part, size in pairs])

        return Sites(
            joined(of_y.values, self.changes, 0.0),
            joined(of_y.variances, self._noise(thetas) ** 2, vague**2),
            of_y.log_normaliser + np.log(self._spans).sum(),
        )

    def tilted(
        self, thetas: Array, cavities: Cavities, expected: tuple[Array, Array] | None = None
    ) -> Tilted:
        mean, variance = (each[:, self._walls] for each in cavities)
        of_walls = tilted_by_step(mean, variance, self.known.softness**2)
        if not isinstance(self.of_y, Propagated):
            return of_walls
        guess = expected and (expected[0][:, self._of_y], expected[1][:, self._of_y])
        of_y = self.of_y.tilted(thetas, Cavities(*(a[:, self._of_y] for a in cavities)), guess)
        return Tilted(*map(np.hstack, zip(of_y, of_walls, strict=True)))

    def log_densities(self, theta: Array, among: Array) -> Callable[[Array], Array]:
        own, softness = among[among < self._walls.start], self.known.softness
        if not (isinstance(self.of_y, Propagated) and own.size):
            return lambda f: log_ndtr(f / softness)
        of_y = self.of_y.log_densities(theta, own)
        return lambda f: np.hstack([of_y(f[:, : len(own)]), log_ndtr(f[:, len(own) :] / softness)])

    def pullback(self, theta: Array, mean: Array, variance: Array, gradients: Gradients) -> Array:
        assert gradients.variances is not None
        own = gradients._replace(variances=gradients.variances[: len(self.data.y)])
        if isinstance(self.of_y, Propagated):
            in_theta = self.of_y.pullback(theta, mean[self._of_y], variance[self._of_y], own)
        else:
            assert isinstance(self.of_y, NoiseLikelihood)
            in_theta = self.of_y.pullback(theta, own)
        in_sds = 2 * gradients.variances[self.measured] * self._noise(theta[None])[0] * self._spans
        in_theta = in_theta.copy()
        for k, setting in self.known.noise.items():
            if isinstance(setting, Free):
                in_theta[setting.index] += in_sds[self.columns == k].sum()
        return in_theta

    def predictive(
        self, thetas: Array, rows: Data, mean: Array, variance: Array | float, floor: Array
    ) -> Distribution:
        return self.of_y.predictive(thetas, rows, mean, variance, floor)

    def simulate(self, theta: Array, f: Array, floor: Array, rng: np.random.Generator) -> Array:
        if self.known.signs:
            raise ValueError(
                "PyMC cannot draw y from a model with increasing= or decreasing=, whose prior is "
                "not that of its variables alone: use bg.sample_prior or bg.replicate"
            )
        return self.of_y.simulate(theta, f, floor, rng)

    def asks_for_noise(self, rows: Array) -> bool:
        return self.of_y.asks_for_noise(rows)
