"""Teaches a surrogate with exact gradients, wherever its own posterior reaches."""

import numpy as np
from scipy.linalg import polar
from scipy.spatial.distance import cdist

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.interpolant import Knots
from bayesgp.inference.metropolis.adaptation import ProposalAdaptation
from bayesgp.inference.modes import Mode, Visit, nearest_mode, visit
from bayesgp.inference.surrogate.density import SurrogateDensity
from bayesgp.runtime.workers import Workers

_TITLE = "Learning a surrogate"
#: The first knots lie this many sds from a mode.
_FIRST_SDS = 3.0
#: A plateau is looked for this many sds out. A Gaussian has fallen by more than the drop at once,
#: even if it is half as wide again as the mode's rough curvature says.
_PROBED_SDS, _PLATEAU_DROP = (7, 14, 28, 56), 9.0
_KNOTS_PER_ROUND, _MOST_ROUNDS = 8, 14
#: New knots are chosen among this many draws from the surrogate.
_CANDIDATES = 1_000
#: If more of them than this reach the edge of what is known, the posterior goes on beyond it.
_MOST_AT_EDGE = 0.02
_REFITS, _PATCHES = 2, 3


class Learner:
    """Holds the knots around each of `modes`, and the `surrogate` that they give."""

    def __init__(self, exact: Density, modes: list[Mode], workers: Workers) -> None:
        self._exact, self._modes, self._workers = exact, modes, workers
        self._rounds_left, self.evaluations = _MOST_ROUNDS, 0
        self._known: list[list[tuple[Array, float, float, Array]]] = [[] for _ in modes]
        for owner, mode in enumerate(modes):
            lowest = mode.log_density - exact.size - _PLATEAU_DROP
            for each in (each for each in mode.trail if each.log_density > lowest):
                self._add_knot(each, owner)
        first = [np.vstack([_around(mode), self._on_plateaus(mode)]) for mode in modes]
        self._learn(np.vstack(first), np.repeat(range(len(modes)), list(map(len, first))))

    @property
    def can_improve(self) -> bool:
        """Whether the budget allows another round."""
        return self._rounds_left > 0

    def improve(self, tolerance: float, rng: np.random.Generator) -> None:
        """Add knots in the least known places, until their values are foreseen to `tolerance`."""
        while self.can_improve:
            self._rounds_left -= 1
            points = self._least_known(candidates := self._candidates(rng))
            is_confined = self.surrogate.share_at_edge(candidates) > _MOST_AT_EDGE
            _, foreseen = self.surrogate.evaluate_batch(points)
            found = self._learn(points, nearest_mode(self._modes, points))
            if np.sqrt(np.mean((found - foreseen) ** 2)) <= tolerance and not is_confined:
                return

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

    def _candidates(self, rng: np.random.Generator) -> Array:
        adaptation = ProposalAdaptation(self.surrogate, self._modes, self._workers.unseen())
        adaptation.propose(2 * _CANDIDATES, rng, _TITLE)
        for _ in range(_REFITS):
            adaptation.refit(_PATCHES, rng)
            adaptation.propose(2 * _CANDIDATES, rng, _TITLE)
        return adaptation.resample(_CANDIDATES, rng).points

    def _least_known(self, candidates: Array) -> Array:
        """Each is the farthest from the knots and from those before it, in its own mode's sds."""
        owner, gaps = nearest_mode(self._modes, candidates), np.empty(len(candidates))
        whitened = np.empty_like(candidates)
        for k, (mode, known) in enumerate(zip(self._modes, self._known, strict=True)):
            whitening, own = np.linalg.inv(mode.root).T, owner == k
            whitened[own] = candidates[own] @ whitening
            gaps[own] = cdist(whitened[own], [each[0] @ whitening for each in known]).min(axis=1)
        chosen = []
        for _ in range(_KNOTS_PER_ROUND):
            chosen.append(newest := gaps.argmax())
            to_newest = np.linalg.norm(whitened - whitened[newest], axis=1)
            gaps = np.where(owner == owner[newest], np.minimum(gaps, to_newest), gaps)
        return candidates[chosen]

    def _learn(self, points: Array, owners: Array) -> Array:
        """Make knots of `points`, fit the surrogate again, and return the log posterior there."""
        exact, self.evaluations = self._exact, self.evaluations + len(points)
        visits = list(self._workers.spread(visit, exact, [*points], _TITLE))
        for each, owner in zip(visits, owners, strict=True):
            if each.log_density > -np.inf:
                self._add_knot(each, owner)
        knots = [Knots(*map(np.array, zip(*known, strict=True))) for known in self._known]
        self.surrogate = SurrogateDensity(exact, self._modes, knots)
        return np.array([each.log_density for each in visits])

    def _add_knot(self, found: Visit, owner: int) -> None:
        """A knot holds the likelihood alone, since the prior needs no imitating."""
        (point, height, gradient), exact = found, self._exact
        [log_prior], depth = exact.log_prior(point[None]), self._modes[owner].log_density - height
        of_likelihood = gradient - exact.prior_gradient(point)
        self._known[owner].append((point, height - log_prior, max(depth, 0), of_likelihood))


def _around(mode: Mode) -> Array:
    """The mode, and a step for each parameter: down, where a scale that hardly matters has a wall.

    Along a ridge all the strides point one way, so they are first set at right angles, in sds.
    """
    square, _ = polar(np.linalg.solve(mode.root, _strides(mode).T))
    steps = mode.point - _FIRST_SDS * (mode.root @ square).T
    return steps if mode.trail else np.vstack([mode.point, steps])  # a trail holds the mode


def _strides(mode: Mode) -> Array:
    """Row k moves parameter k by one sd, and the others by their regression on it."""
    return mode.root @ mode.root.T / np.linalg.norm(mode.root, axis=1)[:, None]
