"""The interface of all solvers.

`thetas` is always a matrix with one value of θ in each row, and results have a leading axis to
match: on small problems a whole batch costs little more than one value.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.base.errors import Unsuitable
from bayesgp.kernels.waves import has_waves
from bayesgp.parameters.settings import free_places
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity, prior_covariance, quantity_of
from bayesgp.runtime.memory import Store
from bayesgp.solvers.gaussian_draws import MOST_JOINT_ROWS, correlated_noise, distinct_rows
from bayesgp.solvers.paths import PriorPaths
from bayesgp.solvers.regression import Regression
from bayesgp.solvers.sites import Batch, FixedSites, Sites
from bayesgp.solvers.slope_sites import baseline_of
from bayesgp.solvers.tolerance import Error

#: The size of the arrays that solvers work on at one time, so that they stay in the cache.
BATCH_ENTRIES = 2**18
LARGEST_BATCH, _STRIPS = 128, 4
#: Beyond the cache, a batch still takes this many values of θ, if they fit in so many entries.
_SMALL_BATCH, _SMALL_BATCH_ENTRIES = 8, 3 * 2**20
#: A floor that is this far below the variances changes the gradient by the square of this ratio.
_IDLE_FLOOR = 1e-6
#: Iterated sites take about this many sweeps, each with this many seconds of quadrature for a row.
_USUAL_SWEEPS, _QUADRATURE_SECONDS = 4, 1e-6


#: The gradient in θ through the covariance, in the residuals, and in the floored variances.
type Partials = tuple[Array, Array | None, Array | None]


class Gradients(NamedTuple):
    """log p(values | θ) for one θ and its sites, and its gradient in each of them.

    The gradient in something that the sites hold fixed may be None, if it would cost extra.
    """

    log_likelihood: float
    #: In θ, with the sites held as they are.
    theta: Array
    #: In the sites' values. This is −α, where α = C⁻¹(values − m), and C is their covariance.
    values: Array | None = None
    #: In the sites' variances: (α² − diag C⁻¹)/2, which is summed if the rows share one variance.
    variances: Array | None = None


class PosteriorOfF(ABC):
    """What predictions and draws need of f's posterior, at each of a batch of values of θ."""

    batch: Batch
    #: log p(values | θ), with shape (batch,); −inf where the covariance is not positive definite.
    log_likelihood: Array

    @abstractmethod
    def moments(self, X: Array, of: Quantity | None = None) -> tuple[Array, Array]:
        """The mean and variance of a quantity, by default f, each with shape (batch, len(X))."""

    def mixture(self, X: Array, of: Quantity, strata: int) -> Array:
        """Equally likely Gaussians at each row, `strata` for each θ, that make up its distribution.

        The result stacks their means and variances, each of shape (batch · strata, len(X)). If f is
        not Gaussian it stacks two more: those of Gaussians whose exp has the moments of exp f.
        """
        return np.repeat(self.moments(X, of), strata, axis=1)

    @abstractmethod
    def centred_moments(
        self, X: Array, anchors: Array, of: Quantity, settings: int
    ) -> tuple[Array, Array]:
        """`moments` of a quantity less its own average over the rows `anchors`.

        The caller will average over this many `settings` of θ, which share any simulation's error.
        """

    @abstractmethod
    def draw(
        self, X: Array, count: int, rng: np.random.Generator, of: Quantity | None = None
    ) -> Array:
        """For a batch of one θ: joint draws of a quantity, by default f, as (count, len(X))."""

    def dual_form(self) -> tuple[Array, Array]:
        """Under a solver that `has_dual_form`: the matrices that multiply k(x, X) in a prediction.

        They are `of_rows` and `whitener` in `prediction/expression.py`, for each θ.
        """
        raise NotImplementedError

    @abstractmethod
    def weights(self) -> tuple[Array, Array]:
        """The mean of the linear part's weights, and a square root S of their covariance S Sᵀ."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """About how much memory it holds."""


class Conditional(PosteriorOfF):
    """The Gaussian posterior of f, given the sites."""

    #: The linear part's weights are `scales * u`, and `regression` is the posterior of u.
    scales: Array
    regression: Regression

    @abstractmethod
    def leave_one_out(self, rows: Array) -> tuple[Array, Array]:
        """The mean and variance of f at these training rows, each given all the other sites."""

    @abstractmethod
    def precision_times(self, vectors: Array) -> Array:
        """For a batch of one θ: C⁻¹v for each row v, where C is the covariance of the values."""

    @abstractmethod
    def left_out_errors(self, Y: Array) -> tuple[Array, Array]:
        """For a batch of one θ: each value less its prediction from the others, and the sd of that.

        Each row of Y is another set of site values, with the same variances. The errors have Y's
        shape, and the sds have shape (rows,).
        """

    def draw_errors(self, member: int, rng: np.random.Generator) -> Array:
        """For one θ of the batch, under a solver that `draws_errors`: a draw of values − f.

        It corrects a draw from the prior by what its own data would have taught (Matheron's rule).
        """
        raise NotImplementedError

    def weights(self) -> tuple[Array, Array]:
        return self.scales * self.regression.mean, self.scales[..., None] * self.regression.root


class Solver(ABC):
    """Integrates out f, for one prior at the rows X, given any sites.

    Making one is cheap, and raises `Unsuitable` if it cannot serve them. `settings` are plain
    values that the trace stores, and that make the same solver again.

    A subclass writes `factorise` and `differentiate`. Those get a `Batch`, in which the offset has
    been taken from the sites' values, and the floor applied to their variances.
    """

    name: ClassVar[str]
    #: How many values of θ to pass at a time.
    batch_size: int
    #: About how much memory one batch takes.
    task_bytes: int
    #: About how many seconds one factorisation takes. Only choices among solvers rest on it.
    cost = 0.0
    #: Whether its settings must be made to suit θ before it can be used.
    needs_sizing = False
    #: Whether `kernel_times` costs much less than a factorisation.
    multiplies_cheaply = False
    #: Whether it can draw f at the training rows, exactly under the prior that it factorises.
    draws_errors = False
    #: Whether its predictions are the textbook's formulas, in the features and in k(x, X).
    has_dual_form = False
    #: Whether its predictions are as smooth in x as the kernel is.
    predicts_smoothly = True
    #: Whether some of its sites may observe slopes.
    takes_slopes = False

    def __init__(self, process: Process, X: Array, fixed: FixedSites, **settings: Any) -> None:
        if fixed.slopes is not None and not self.takes_slopes:
            raise Unsuitable("it takes neither measured slopes nor a constraint on them")
        self.process, self.X, self.fixed, self.settings = process, X, fixed, settings
        self.f, self.baseline = quantity_of(process), baseline_of(process, X, fixed)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self.settings), (self.process, self.X, self.fixed)

    def with_settings(self, **settings: Any) -> Self:
        """A new solver like this one, with these settings changed."""
        return type(self)(self.process, self.X, self.fixed, **self.settings | settings)

    def with_rows(self, X: Array, fixed: FixedSites) -> Self:
        """A new solver with this one's settings, at other rows."""
        return type(self)(self.process, X, fixed, **self.settings)

    @property
    def approximation(self) -> "Approximation | None":
        """The means to measure and refine it; None if it is exact."""
        return None

    @property
    def is_costly(self) -> bool:
        """Whether an evaluation's arithmetic far outweighs Python's overhead."""
        return self.batch_size <= _SMALL_BATCH

    @property
    def draws_many_rows(self) -> bool:
        """Whether joint draws at tens of thousands of rows take only seconds."""
        has_paths = self.process.kernel is None or has_waves(self.process.kernel)
        return self.predicts_smoothly and has_paths and self.fixed.slopes is None

    @property
    def seconds(self) -> float:
        """About how long one evaluation of the likelihood takes, with all its factorisations."""
        if not self.fixed.are_iterated:
            return self.cost
        return _USUAL_SWEEPS * (2 * self.cost + _QUADRATURE_SECONDS * len(self.X))

    def holding(self, thetas: Array) -> "Solver":
        """A solver for just these θ, which keeps the work that other sites would not change."""
        return self

    def with_equal_sites(self, fixed: FixedSites) -> Self:
        """This solver and its work, with its short cuts open to these copies of its fixed sites."""
        return self._sharing(fixed=fixed, baseline=baseline_of(self.process, self.X, fixed))

    def _sharing(self, **changes: Any) -> Self:
        """A copy with these attributes changed, which shares all the work that has been done."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def prepare(self) -> object:
        """Do now the work that is needed only once. The result means nothing."""
        return None

    def condition(
        self, thetas: Array, sites: Sites, store: Store | None = None, keeps_work: bool = False
    ) -> Conditional:
        """The posterior of f at each row of `thetas`.

        A `store` lets a solver reuse its work for a θ that it has met. So give one only if the same
        θ always comes with the same sites. `keeps_work` is as for `Batch`.
        """
        with np.errstate(all="ignore"):  # samplers try absurd values, which give −inf
            return self.factorise(Batch(thetas, sites, self.baseline, keeps_work), store)

    def cavities(self, thetas: Array, sites: Sites, rows: Array) -> tuple[Array, Array]:
        """The mean and variance of f at these rows, each given the other sites; NaN if it fails."""
        conditional = self.condition(thetas, sites, keeps_work=True)
        mean, variance = conditional.leave_one_out(rows)
        return np.where(np.isfinite(conditional.log_likelihood)[:, None], mean, np.nan), variance

    def gradients(self, thetas: Array, sites: Sites, store: Store | None = None) -> list[Gradients]:
        """log p(values | θ) and its gradients for each θ, from one factorisation of each."""
        with np.errstate(all="ignore"):
            conditional = self.factorise(Batch(thetas, sites, self.baseline, True), store)
            given = np.broadcast_to(sites.variances, (len(thetas), sites.variances.shape[-1]))
            return [self._gradients(conditional, *each) for each in enumerate(given)]

    def _gradients(self, conditional: Conditional, member: int, variances: Array) -> Gradients:
        """Carry `differentiate` on through the offset and the floor, to these given variances."""
        batch, log_likelihood = conditional.batch, conditional.log_likelihood[member]
        theta = batch.thetas[member]
        if log_likelihood == -np.inf:
            return Gradients(log_likelihood, np.zeros_like(theta))
        in_theta, in_values, in_variances = self.differentiate(conditional, member)
        if in_values is not None and self.process.has_free_offset:
            in_theta = in_theta - self.baseline.offset_pullback(theta, in_values)
        if in_variances is not None:
            used, floor = batch.variances[member], batch.floor[member]
            in_variances = in_variances.sum(keepdims=True) if len(used) == 1 else in_variances
            if (floor > _IDLE_FLOOR * used).any():
                in_floor = in_variances @ (floor * self.baseline.floor_shares / used)
                in_theta = in_theta + self.baseline.floor_pullback(theta, in_floor)
            in_variances = in_variances * (variances / used)
            if len(variances) == 1:  # the floor may have set the rows apart
                in_variances = in_variances.sum(keepdims=True)
        return Gradients(log_likelihood, in_theta, in_values, in_variances)

    @abstractmethod
    def factorise(self, batch: Batch, store: Store | None) -> Conditional:
        """The posterior of f for each member of the batch."""

    @abstractmethod
    def differentiate(self, conditional: Any, member: int) -> Partials:
        """The gradients of one member of a new conditional, whose work it may overwrite."""

    def kernel_times(self, thetas: Array, vector: Array) -> Array:
        """k(X, X) @ vector at some nearby θ, from a solver that `multiplies_cheaply`."""
        raise NotImplementedError

    def draw_prior(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        """Joint draws of f before any data, with shape (count, len(X))."""
        [scales] = self.process.linear.scales(theta[None])
        weights = scales * rng.standard_normal((count, len(scales)))
        f = self.f.offset(theta[None], X) + weights @ self.f.design(X).T
        if not self.process.is_linear:
            points, where = distinct_rows(X)
            f += self.draw_kernel(theta, points, count, rng)[:, where]
        return f

    def draw_sites(self, theta: Array, count: int, rng: np.random.Generator) -> Array:
        """`draw_prior` of what the sites observe."""
        return self.draw_prior(theta, self.X, count, rng)

    def draw_kernel(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        """Draws of GP(0, k) at distinct rows, with shape (count, len(X))."""
        if len(X) > MOST_JOINT_ROWS:
            return PriorPaths(self.f, theta, X, X[:0], count, rng).at_rows
        covariance = prior_covariance(self.process, theta, X, X)
        return correlated_noise(covariance, count, rng, self.process.outputs.sizes_at(X))


class Approximation(ABC):
    """What a solver that is not exact adds, so that a plan can size, measure and refine it."""

    #: How far beyond the data's range, as a share of it, its predictions are checked.
    probed_margin = 0.1
    #: By what factor it is likely to fall short, before it has been measured.
    expected_shortfall = 1.0

    @abstractmethod
    def sized(self, thetas: Array, noise: Array) -> Solver:
        """A solver as fine as this, but made for these θ, each with its typical site variance."""

    @abstractmethod
    def finer(self) -> Solver:
        """A much more accurate solver, to measure this one against."""

    @abstractmethod
    def refined(self, error: Error) -> Solver:
        """The next solver to try after this error; or `Unsuitable`, if there is none."""

    @abstractmethod
    def describe(self) -> str:
        """Its settings in words."""

    def missed_detail(self, theta: Array, sites: Sites) -> float:
        """How alike nearby residuals are, where that may be detail that it cannot show; or 0."""
        return 0.0


def affordable_batch(entries_per_setting: int, in_strips: bool = False) -> int:
    """How many values of θ fit in the cache. Beyond it a few still pay, by sharing overhead.

    Small matrices that are filled `in_strips` need the cache for only one strip at a time.
    """
    fitting = BATCH_ENTRIES // entries_per_setting
    if fitting > _SMALL_BATCH:
        return min(fitting * (_STRIPS if in_strips else 1), LARGEST_BATCH)
    return int(np.clip(_SMALL_BATCH_ENTRIES // entries_per_setting, 1, _SMALL_BATCH))


def finite_or_impossible(log_density: Array) -> Array:
    """The log density, with −inf wherever it is NaN or infinite."""
    return np.where(np.isfinite(log_density), log_density, -np.inf)


def squared_norms(rows: Array) -> Array:
    """The sum of squares along the last axis."""
    return np.vecdot(rows, rows)


def fixed_weight_scales(process: Process) -> Array:
    """The prior sd of each of the linear part's weights, for a solver that needs them fixed."""
    if free_places(process.linear):
        raise Unsuitable("the scale of the mean's coefficients must be fixed")
    return process.linear.scales(np.empty((1, 0)))[0]
