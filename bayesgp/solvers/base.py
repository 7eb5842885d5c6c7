"""The interface of all solvers.

`thetas` is always a matrix with one setting of the hyperparameters in each row, and results have
a leading axis to match: on small problems a whole batch costs little more than one setting.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array
from bayesgp.data.schema import Data
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime.blas_threads import single_threaded_blas
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import Program, batched
from bayesgp.solvers.covariance import cross_covariance
from bayesgp.solvers.diagonal import Diagonal
from bayesgp.solvers.gaussian_draws import correlated_noise, distinct_rows, refuse_too_many
from bayesgp.solvers.tolerance import Error

#: The size of the arrays that solvers work on at one time, so that they stay in the cache.
BATCH_ENTRIES = 2**18
_LARGEST_BATCH = 128
_FEW, _FEW_ENTRIES = 8, 3 * 2**20


class Regression:
    """The posterior of u ~ N(0, I), given r ~ N(Z u, I): R&W eq. 2.8, whitened.

    A QR factorisation of [[Z, r], [I, 0]] gives it without forming ZᵀZ, whose condition number
    is the square of Z's. `whitened` is [Z, r], with shape (batch, rows, weights + 1).
    """

    def __init__(self, whitened: Array) -> None:
        batch, rows, width = whitened.shape
        stacked = np.zeros((batch, rows + width - 1, width))
        stacked[:, :rows], stacked[:, rows:] = whitened, np.eye(width - 1, width)
        stacked[~np.isfinite(whitened).all(axis=(1, 2))] = np.nan
        R = np.linalg.qr(stacked, mode="r")
        pivots = np.abs(np.einsum("bii->bi", R))
        #: log N(r | 0, I + Z Zᵀ), less its constant.
        self.log_density = -0.5 * pivots[:, -1] ** 2 - np.log(pivots[:, :-1]).sum(axis=1)
        #: The covariance is root rootᵀ.
        self.root = np.linalg.inv(R[:, :-1, :-1])
        self.mean = np.matvec(self.root, R[:, :-1, -1])


class Conditional(ABC):
    """The posterior of f at each of a batch of hyperparameter settings."""

    #: log p(y | θ); −inf where the covariance is not positive definite.
    log_likelihood: Array
    #: The linear part's weights are `scales * u`, and `regression` is the posterior of u.
    scales: Array
    regression: Regression

    @abstractmethod
    def moments(self, X: Array, of: Quantity | None = None) -> tuple[Array, Array]:
        """The mean and variance at each row of X; by default, of f."""

    @abstractmethod
    def leave_one_out(self, rows: Array) -> tuple[Array, Array]:
        """The mean and variance of f at these training rows, each given all the others."""

    @abstractmethod
    def left_out_errors(self, Y: Array) -> tuple[Array, Array]:
        """For a batch of one setting, and any data sets Y at the training inputs, one in each row:
        each value less its prediction from the others, and the sd of those errors."""

    @abstractmethod
    def draw(
        self, X: Array, count: int, rng: np.random.Generator, of: Quantity | None = None
    ) -> Array:
        """`count` joint draws at X, for a batch of one setting."""

    def weights(self) -> tuple[Array, Array]:
        """The mean of the linear part's weights, and a square root of their covariance."""
        return self.scales * self.regression.mean, self.scales[..., None] * self.regression.root


class Solver(ABC):
    """Integrates out f, for one process and one data set.

    Making one is cheap, and raises `Unsuitable` if it cannot serve them. `settings` are plain
    values that the trace stores, and that make the same solver again.
    """

    name: ClassVar[str]
    #: How many settings to pass at a time.
    batch: int
    #: About how much memory one batch takes.
    task_bytes: int
    #: About how many seconds one evaluation takes. Only choices among solvers rest on it.
    cost = 0.0
    is_exact = True
    #: Whether its settings must follow the hyperparameters.
    needs_sizing = False
    #: How far beyond the data's range, as a share of it, its predictions are checked.
    probed_margin = 0.1

    def __init__(self, process: Process, data: Data, **settings: Any) -> None:
        self.process, self.data, self.X, self.y = process, data, data.X, data.y
        self.f, self.noise = Quantity(process), Diagonal(process, data)
        self.settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self.settings), (self.process, self.data)

    def but(self, data: Data | None = None, **settings: Any) -> Self:
        """The same solver on other data, or with other settings."""
        return type(self)(self.process, data or self.data, **self.settings | settings)

    @property
    def is_costly(self) -> bool:
        """Whether an evaluation's arithmetic far outweighs Python's overhead."""
        return self.batch <= _FEW

    def ready(self) -> Self:
        """Do the one-off work now, where Ctrl-C can stop it and threads will not repeat it."""
        with single_threaded_blas:
            self._prepare()
        return self

    def _prepare(self) -> object:
        return None

    def remembering(self) -> AbstractContextManager[None]:
        """Within it, conditioning on a setting that a sampler has tried may cost less."""
        return nullcontext()

    @abstractmethod
    def condition(self, thetas: Array) -> Conditional: ...

    @abstractmethod
    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        """log p(y | θ) and its gradient, from one factorisation."""

    def log_likelihood(self, thetas: Array) -> Array:
        return self.condition(thetas).log_likelihood

    def draw_prior(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        """`count` joint draws of f at X, before any data."""
        [scales] = weight_scales(self.process, theta[None])
        weights = scales * rng.standard_normal((count, len(scales)))
        f = self.process.linear.offset + weights @ self.f.design(X).T
        if self.process.kernel is not None:
            points, where = distinct_rows(X)
            f += self.draw_kernel(theta, points, count, rng)[:, where]
        return f

    def draw_kernel(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        """Draws of GP(0, k) at distinct rows."""
        refuse_too_many(X)
        return correlated_noise(prior_covariance(self.process, theta, X, X), count, rng)

    # What an approximate solver adds.

    def sized(self, thetas: Array) -> "Solver":
        """One as fine as this, but made for these hyperparameters."""
        return self

    def finer(self) -> "Solver":
        """A much more accurate one, to measure this one against."""
        raise NotImplementedError

    def refined(self, error: Error) -> "Solver":
        """The next to try, when this error is not negligible."""
        raise NotImplementedError

    def missed_detail(self, theta: Array) -> float:
        """How alike nearby residuals are, where that may be detail that it cannot show; or 0."""
        return 0.0

    def describe(self) -> str:
        """Its settings in words."""
        return ""


@compiled
def _weight_scales(process: Process) -> Program:
    theta = pt.dvector("theta")
    return batched(theta, [process.linear.scales(theta)])


def weight_scales(process: Process, thetas: Array) -> Array:
    """The prior sds of the linear part's weights, for each setting."""
    [scales] = _weight_scales(process)(thetas)
    return scales * np.ones((len(thetas), 1))


def prior_covariance(process: Process, theta: Array, X: Array, X2: Array) -> Array:
    """The kernel's matrix; for a linear model, that of the kernel which its features imply."""
    if process.kernel is not None:
        return cross_covariance(process.kernel, theta[None], X, X2)[0]
    variances = weight_scales(process, theta[None])[0] ** 2
    variances[: int(process.linear.intercept_scale is not None)] = 0
    design = Quantity(process).design
    return design(X) * variances @ design(X2).T


def batch_size(entries_per_setting: int) -> int:
    """As many as fit in the cache. Beyond it a few still pay, by sharing Python's overhead."""
    few = min(_FEW, _FEW_ENTRIES // entries_per_setting)
    return int(np.clip(max(BATCH_ENTRIES // entries_per_setting, few), 1, _LARGEST_BATCH))


def finite_or_impossible(log_density: Array) -> Array:
    return np.where(np.isfinite(log_density), log_density, -np.inf)


def squared_norms(rows: Array) -> Array:
    return np.vecdot(rows, rows)
