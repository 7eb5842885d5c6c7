"""Sites: the Gaussian observations of f that a solver is given, one for each row.

Row i says that `values[i] ~ N(f(x_i), variances[i])`. Under Gaussian noise those are y and the
noise's variance. The name is that of expectation propagation (R&W 3.6), where they stand in for a
likelihood that is not Gaussian.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.kernels.bound import BoundKernel, Covariance
from bayesgp.kernels.evaluate import Termwise
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity, quantity_of
from bayesgp.runtime.memory import Remembers, compiled
from bayesgp.runtime.numpy_graph import BoundProgram, Program, batched, gradient

#: The least noise, relative to the signal, in the quantity that a solver factorises.
FLOOR = 1e-10


class Sites(NamedTuple):
    """The sites for a batch of values of θ. A vector serves the whole batch."""

    #: Of shape (rows,) or (batch, rows).
    values: Array
    #: Finite, and 0 or more. Of shape (rows,), (batch, rows), or (batch, 1) if all rows are alike.
    variances: Array
    #: log p(y | θ) − log p(values | θ), for each θ. Solvers ignore it, and Gaussian noise has none.
    log_normaliser: Array | float = 0.0
    #: For each θ, whether any iteration that found them came to an end. Solvers ignore this too.
    have_converged: Array | bool = True


class FixedSites(NamedTuple):
    """What a likelihood knows in advance about its sites, so that a solver can sum the rows once.

    A solver takes the short cut only for sites that hold these very arrays. It serves any others
    too, at the cost of a pass over the rows.
    """

    #: Each is a vector over the rows if it is the same for every θ, and otherwise None.
    values: Array | None = None
    variances: Array | None = None
    #: Whether all the rows will share one variance.
    are_alike: bool = False
    #: Whether they are approximations, which take several factorisations to find for each θ.
    are_iterated: bool = False
    #: The rows of any further sites, which observe slopes of f: see `slope_sites`.
    slopes: Array | None = None

    @property
    def has_pattern(self) -> bool:
        """Whether θ at most multiplies all the variances by one number."""
        return self.are_alike or self.variances is not None


class Baseline(Remembers):
    """What the prior does to any sites at the rows X: it has an offset, and sets a noise floor.

    Without the floor, a noise of 0 would leave a matrix that rounding makes indefinite.
    """

    #: The columns along which some sites observe slopes.
    moved: tuple[int, ...] = ()

    def __init__(self, process: Process, X: Array, fixed: FixedSites) -> None:
        self.process, self.X, self.fixed = process, X, fixed
        #: The sites, as the covariances here take them.
        self.rows = X

    @property
    def kernel(self) -> Covariance:
        """The covariance of the kernel's part at one site with that at another."""
        return quantity_of(self.process).kernel

    def covariance_with(self, of: Quantity) -> Covariance:
        """The covariance of a quantity's kernel part with the sites."""
        return of.with_f

    @property
    def design(self) -> Array:
        """What multiplies the linear part's weights, with shape (sites, weights)."""
        return quantity_of(self.process).design(self.X)

    def offset(self, thetas: Array) -> Array:
        """m(X), in a shape that broadcasts to (batch, rows)."""
        return quantity_of(self.process).offset(thetas, self.X)

    @cached_property
    def fixed_residuals(self) -> Array | None:
        """The fixed values less the offset, if neither depends on θ."""
        if self.fixed.values is None or self.process.has_free_offset:
            return None
        return self.fixed.values - self.offset(np.empty((1, 0)))[0]

    def floor(self, thetas: Array) -> Array:
        """The least variance that a site of a typical size is given, with shape (batch, 1)."""
        if self.process.is_linear:
            return np.broadcast_to(self._linear_floor, (len(thetas), 1))
        return np.broadcast_to(self._floor.total(thetas), (len(thetas), 1))

    @cached_property
    def floor_shares(self) -> Array:
        """The multiple of that for each row, or for all. Outputs have theirs by their sizes."""
        return self.process.outputs.sizes_at(self.X) ** 2

    def floor_pullback(self, theta: Array, in_floor: float) -> Array:
        """The gradient in θ of `in_floor` times the floor."""
        if self.process.is_linear:
            return np.zeros_like(theta)
        return in_floor * self._floor_gradient.gradient(theta)

    def offset_pullback(self, theta: Array, in_offset: Array) -> Array:
        """The gradient in θ of Σ in_offset ∘ m(X)."""
        return self._offset_pullback(theta, in_offset)[0]

    @cached_property
    def _linear_floor(self) -> float:
        # A linear model factorises standard deviations, and not variances.
        residuals = self.fixed_residuals
        if residuals is None or not residuals.any():
            return FLOOR**2
        return FLOOR**2 * np.mean(residuals**2)

    @property
    def _floor_inputs(self) -> tuple[Array, Array]:
        return self.X, np.broadcast_to(1 / self.floor_shares, len(self.X))

    @cached_property
    def _floor(self) -> Termwise:
        assert self.process.kernel is not None
        return Termwise(self.process.kernel.summands(), _floor_program, *self._floor_inputs)

    @cached_property
    def _floor_gradient(self) -> Termwise:
        assert self.process.kernel is not None
        return Termwise(
            self.process.kernel.summands(), _floor_gradient_program, *self._floor_inputs
        )

    @cached_property
    def _offset_pullback(self) -> BoundProgram:
        return _offset_pullback(self.process).bind(self.X)


def _floor_of(kernel: BoundKernel, X: Tensor, weights: Tensor, theta: Tensor) -> Tensor:
    if kernel.is_shift_invariant:
        X, weights = X[:1], weights.mean()
    return FLOOR * (weights * kernel.variance(X, theta)).mean()


@compiled
def _floor_program(kernel: BoundKernel) -> Program:
    X, weights, theta = pt.dmatrix("X"), pt.dvector("weights"), pt.dvector("theta")
    return batched(theta, [_floor_of(kernel, X, weights, theta)[None]], [X, weights])


@compiled
def _floor_gradient_program(kernel: BoundKernel) -> Program:
    X, weights, theta = pt.dmatrix("X"), pt.dvector("weights"), pt.dvector("theta")
    return Program([theta], [gradient(_floor_of(kernel, X, weights, theta), theta)], [X, weights])


@compiled
def _offset_pullback(process: Process) -> Program:
    X, theta, weights = pt.dmatrix("X"), pt.dvector("theta"), pt.dvector("weights")
    total = (weights * process.offset(X, theta)).sum()
    return Program([theta, weights], [gradient(total, theta)], [X])


def floored(variances: Array, floor: Array | float) -> Array:
    """√(variances² + floor²), a smooth maximum. A negative variance gives NaN."""
    if 1e-100 < np.min(floor) <= np.max(floor) < 1e100:  # then squares are safe, and much quicker
        with np.errstate(over="ignore"):
            raised = np.sqrt(np.square(variances) + np.square(floor))
    else:
        raised = np.hypot(variances, floor)
    return raised if variances.min(initial=0) >= 0 else np.where(variances >= 0, raised, np.nan)


@dataclass(frozen=True, eq=False)
class Batch:
    """Values of θ and their sites, as the algebra needs them. Each part is computed when read."""

    thetas: Array
    sites: Sites
    baseline: Baseline
    #: Whether the result serves one more pass over all the rows, as for a gradient, and is then
    #: dropped. A solver may then keep much more of its work.
    keeps_work: bool = False

    def __len__(self) -> int:
        return len(self.thetas)

    def __iter__(self) -> Iterator["Batch"]:
        """A batch of one for each value of θ."""
        for k in range(len(self)):
            own = (array if array.ndim == 1 else array[k : k + 1] for array in self.sites[:2])
            yield replace(self, thetas=self.thetas[k : k + 1], sites=Sites(*own))

    @cached_property
    def residuals(self) -> Array:
        """The values less the offset, with shape (batch, rows), or (1, rows) if they are shared."""
        if self.has_fixed_residuals:
            return np.atleast_2d(self.baseline.fixed_residuals)
        return self.sites.values - self.baseline.offset(self.thetas)

    @cached_property
    def floor(self) -> Array:
        """The noise floor, with shape (batch, 1), or (batch, rows) under several outputs."""
        return self.baseline.floor(self.thetas) * self.baseline.floor_shares

    @cached_property
    def variances(self) -> Array:
        """The variances, raised to the floor, with shape (batch, rows) or (batch, 1)."""
        return floored(self.sites.variances, self.floor)

    @property
    def has_fixed_residuals(self) -> bool:
        """Whether `residuals` are the baseline's `fixed_residuals`."""
        baseline = self.baseline
        return self.sites.values is baseline.fixed.values and not baseline.process.has_free_offset

    @property
    def has_fixed_variances(self) -> bool:
        """Whether the variances are the fixed ones."""
        return self.sites.variances is self.baseline.fixed.variances

    @property
    def has_fixed_pattern(self) -> bool:
        """Whether the variances are the fixed ones, or are all alike as was promised."""
        is_alike = self.baseline.fixed.are_alike and self.sites.variances.shape[-1] == 1
        return is_alike or self.has_fixed_variances
