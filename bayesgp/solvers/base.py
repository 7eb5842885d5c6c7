"""The interface of all solvers.

`thetas` is always a matrix with one setting of the hyperparameters in each row, and results have
a leading axis to match: on small problems a whole batch costs little more than one setting.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import pytensor.tensor as pt

from bayesgp.common import Array
from bayesgp.data import Data
from bayesgp.process import Process
from bayesgp.program import Program, batched, compiled
from bayesgp.quantity import Quantity
from bayesgp.solvers.diagonal import Diagonal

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
    """Integrates out f, for one process and one data set."""

    name: ClassVar[str]
    #: How many settings to pass at a time.
    batch: int
    #: About how much memory one batch takes.
    task_bytes: int

    def __init__(self, process: Process, data: Data) -> None:
        self.process, self.data, self.X, self.y = process, data, data.X, data.y
        self.f, self.noise = Quantity(process), Diagonal(process, data)

    @abstractmethod
    def condition(self, thetas: Array) -> Conditional: ...

    @abstractmethod
    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        """log p(y | θ) and its gradient, from one factorisation."""

    def log_likelihood(self, thetas: Array) -> Array:
        return self.condition(thetas).log_likelihood


@compiled
def _weight_scales(process: Process) -> Program:
    theta = pt.dvector("theta")
    return batched(theta, [process.linear.scales(theta)])


def weight_scales(process: Process, thetas: Array) -> Array:
    """The prior sds of the linear part's weights, for each setting."""
    [scales] = _weight_scales(process)(thetas)
    return scales * np.ones((len(thetas), 1))


def batch_size(entries_per_setting: int) -> int:
    """As many as fit in the cache. Beyond it a few still pay, by sharing Python's overhead."""
    few = min(_FEW, _FEW_ENTRIES // entries_per_setting)
    return int(np.clip(max(BATCH_ENTRIES // entries_per_setting, few), 1, _LARGEST_BATCH))


def finite_or_impossible(log_density: Array) -> Array:
    return np.where(np.isfinite(log_density), log_density, -np.inf)


def squared_norms(rows: Array) -> Array:
    return np.vecdot(rows, rows)
