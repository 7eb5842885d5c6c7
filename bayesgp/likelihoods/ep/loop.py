"""The loop of parallel EP, which serves every solver and every likelihood that is not Gaussian."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.likelihoods.base import BoundLikelihood, Pullback
from bayesgp.likelihoods.ep.tilted import Tilted
from bayesgp.solvers.base import Gradients
from bayesgp.solvers.sites import FixedSites, Sites

#: The sweeps end once the moments match to this many sds. The evidence is stationary in the sites,
#: so its error is about the square of that. A gradient's is not, and needs the second tolerance.
_TOLERANCE, _GRADIENT_TOLERANCE = 1e-2, 2e-4
_MOST_SWEEPS = 100
_LEAST_STEP = 0.1
#: A site that says nothing still needs a finite variance. This is its precision over the cavity's.
_LEAST_PRECISION = 1e-8
#: A cavity's variance is a difference, which is only rounding below this share of a site's.
_LEAST_CAVITY = 1e-12
#: Sites may want this much negative precision between them, which is the quadrature's error.
_MOST_NEGATIVE_PRECISION = 1e-2


class GaussianPrior(Protocol):
    """All that the loop needs of a solver."""

    def cavities(self, thetas: Array, sites: Sites, rows: Array) -> tuple[Array, Array]:
        """The mean and variance of f at these rows, each given the other sites."""


class Cavities(NamedTuple):
    """The mean and the variance of f at some rows, each given the other sites, as (batch, rows)."""

    mean: Array
    variance: Array

    @classmethod
    def usable(cls, mean: Array, variance: Array, site_variances: Array) -> Self:
        """A solver's cavities, with any variance that is lost in rounding made positive."""
        return cls(mean, np.maximum(variance, _LEAST_CAVITY * site_variances))


class Match(NamedTuple):
    """Sites' natural parameters, in terms of z = (f − mean) / sd under their cavities."""

    precision: Array
    #: The precision times the site's value.
    pull: Array

    @classmethod
    def of_sites(cls, values: Array, variances: Array, cavities: Cavities) -> Self:
        precision = cavities.variance / variances
        return cls(precision, precision * (values - cavities.mean) / np.sqrt(cavities.variance))

    @classmethod
    def of_tilted(cls, tilted: Tilted) -> Self:
        """The sites that give the tilted moments (R&W eq. 3.59), or come as near as they can."""
        precision = np.maximum(1 / tilted.ratio - 1, _LEAST_PRECISION)
        return cls(precision, tilted.shift * (1 + precision))

    @property
    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance of z, under cavity × site."""
        return self.pull / (1 + self.precision), 1 / (1 + self.precision)

    def as_sites(self, cavities: Cavities) -> tuple[Array, Array]:
        """The sites' values and variances."""
        offset = np.sqrt(cavities.variance) * self.pull / self.precision
        return cavities.mean + offset, cavities.variance / self.precision

    def log_mass(self, cavities: Cavities) -> Array:
        """log ∫ N(value | f, site's variance) cavity(f) df."""
        total = 1 + 1 / self.precision
        squares = (self.pull / self.precision) ** 2 / total
        return -(squares + np.log(2 * np.pi * cavities.variance * total)) / 2


class Propagated(BoundLikelihood):
    """A likelihood whose sites EP finds. They depend only on θ and on where the sweeps start."""

    fixed_sites = FixedSites(are_iterated=True)
    #: The positions of the rows whose sites are approximate. `first_sites` is exact at the others.
    rows: Array
    #: Whether log p(y | f) is known to be concave, or so nearly that a site may do without a
    #: negative precision.
    may_floor_sites = True
    #: The values and the variances that those rows start from, if not those of `first_sites`.
    _start: tuple[Array, Array] | None = None

    @abstractmethod
    def tilted(
        self, thetas: Array, cavities: Cavities, expected: tuple[Array, Array] | None = None
    ) -> Tilted:
        """The tilted distributions at `rows`. `expected` is a guess of their shift and ratio."""

    @abstractmethod
    def log_densities(self, theta: Array, among: Array) -> Callable[[Array], Array]:
        """The function f ↦ log p(y | f, θ) at `rows[among]`, for f of shape (draws, len(among))."""

    @abstractmethod
    def pullback(self, theta: Array, mean: Array, variance: Array, gradients: Gradients) -> Array:
        """The gradient in θ of Σ log ∫ p(y | f, θ) cavity(f) df, with the cavities' moments held.

        At EP's fixed point, that is all that the solver's own gradient lacks (R&W eq. 5.27).
        """

    def near(self, theta: Array, solver: GaussianPrior) -> Self:
        sites, _ = self._propagate(theta[None], solver, _GRADIENT_TOLERANCE)
        if not (np.isfinite(sites.log_normaliser) & sites.have_converged).all():
            return self
        started = copy.copy(self)
        vars(started)["_start"] = sites.values[0, self.rows], sites.variances[0, self.rows]
        return started

    def sites(self, thetas: Array, solver: GaussianPrior) -> Sites:
        return self._propagate(thetas, solver, _TOLERANCE)[0]

    def sites_with_pullback(self, thetas: Array, solver: GaussianPrior) -> tuple[Sites, Pullback]:
        sites, (mean, variance) = self._propagate(thetas, solver, _GRADIENT_TOLERANCE)
        return sites, lambda k, found: self.pullback(thetas[k], mean[k], variance[k], found)

    def _propagate(
        self, thetas: Array, solver: GaussianPrior, tolerance: float
    ) -> tuple[Sites, Cavities]:
        """Each θ stops by itself, so its sites do not depend on the rest of its batch."""
        count, rows, first = len(thetas), self.rows, self.first_sites(thetas)
        values, variances = (np.tile(each, (count // len(each), 1)) for each in self._whole(first))
        if self._start is not None:
            values[:, rows], variances[:, rows] = self._start
        log_normalisers, latest = np.zeros(count), np.empty((2, count, len(rows)))
        open_, steps = np.arange(count if rows.size else 0), _Steps(count, len(rows))
        with np.errstate(all="ignore"):  # samplers try absurd values, which give NaN
            for _ in range(_MOST_SWEEPS):
                if not open_.size:
                    break
                own, sites = np.ix_(open_, rows), Sites(values[open_], variances[open_])
                found = solver.cavities(thetas[open_], sites, rows)
                cavities = Cavities.usable(*found, variances[own])
                now = Match.of_sites(values[own], variances[own], cavities)
                tilted = self.tilted(thetas[open_], cavities, now.moments)
                wanted = Match.of_tilted(tilted)

                mismatch, size = _mismatch(now, wanted)
                step = steps.next(open_, mismatch)
                new = Match(*(a + step * (b - a) for a, b in zip(now, wanted, strict=True)))
                values[own], variances[own] = new.as_sites(cavities)
                log_normalisers[open_] = (tilted.log_mass - new.log_mass(cavities)).sum(axis=1)
                latest[:, open_] = cavities
                self._refuse_negative_precisions(tilted.ratio[size <= tolerance])
                open_ = open_[size > tolerance]
        total = np.where(np.isfinite(log_normalisers), log_normalisers, -np.inf)
        have_converged = np.isin(range(count), open_, invert=True)
        sites = Sites(values, variances, total + first.log_normaliser, have_converged)
        return sites, Cavities(*latest)

    def _whole(self, sites: Sites) -> list[Array]:
        """The values and the variances, each with a column for every site."""
        shapes = (np.atleast_2d(each) for each in (sites.values, sites.variances))
        return [np.broadcast_to(each, (len(each), sites.values.shape[-1])) for each in shapes]

    def _refuse_negative_precisions(self, ratios: Array) -> None:
        """A row that widens the distribution of its f cannot be stood for by any Gaussian site."""
        if self.may_floor_sites or not ratios.size:
            return
        excess = np.maximum(ratios - 1, 0)
        excess = excess[excess.sum(axis=1).argmax()]
        if excess.sum() > _MOST_NEGATIVE_PRECISION:
            worst = np.argsort(-excess)[: np.sum(excess > excess.max() / 10)]
            raise ValueError(
                f"the likelihood {self.observation_model.title} is not log-concave in f at rows "
                f"{listing(self.data.labels[self.rows[worst]], 5)}, so expectation propagation "
                "would need negative site precisions. For outliers use noise=bg.StudentTNoise(), "
                "and for extra zeros try bg.NegativeBinomial(); otherwise use pm.gp.Latent"
            )


def _mismatch(now: Match, wanted: Match) -> tuple[Array, Array]:
    """How far each mean and variance has yet to move, in sds; and one size for each θ."""
    (shift, ratio), (new_shift, new_ratio) = now.moments, wanted.moments
    moves = np.hstack([(new_shift - shift) / np.sqrt(ratio), np.log(new_ratio / ratio) / 2])
    # Where many weak sites share one degree of freedom of f, their small moves add up.
    freedom, sizes = np.maximum((1 - ratio).sum(axis=1), 1), np.abs(moves)
    return moves, np.maximum(sizes.max(axis=1), sizes.sum(axis=1) / freedom)


class _Steps:
    """How much of each update to take. Sites that all move at once can overshoot, and swing.

    The last two mismatches show what the best step would have been (Irons and Tuck 1969).
    """

    def __init__(self, count: int, rows: int) -> None:
        self._steps, self._mismatches = np.ones(count), np.zeros((count, 2 * rows))

    def next(self, members: Array, mismatch: Array) -> Array:
        """The step for these members of the batch, as a column."""
        before, step = self._mismatches[members], self._steps[members]
        change = before - mismatch
        best = step * np.vecdot(before, change) / np.vecdot(change, change)
        self._steps[members] = np.where(best > 0, np.clip(best, _LEAST_STEP, 1), step)
        self._mismatches[members] = mismatch
        return self._steps[members, None]
