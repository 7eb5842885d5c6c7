"""The data of a `Marginal`, checked and as tensors, and their density."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.gp.cov import BaseCovariance, Constant, WhiteNoise
from pymc.gp.util import JITTER_DEFAULT
from pymc.pytensorf import rvs_in_graph
from pytensor.tensor.random.basic import MvNormalRV

from bayesgp.base.arguments import is_number
from bayesgp.base.arrays import Array, Tensor
from bayesgp.data.containers import as_floats, as_table, has_index, unwrap
from bayesgp.data.frames import refuse_misaligned
from bayesgp.data.schema import Data, Schema
from bayesgp.data.units import converted_size
from bayesgp.kernels.base import Kernel, bind_given, grouped_columns
from bayesgp.kernels.bound import BoundKernel, Pairs
from bayesgp.kernels.for_pymc import KernelCovariance
from bayesgp.kernels.formula import has_users_expression
from bayesgp.kernels.validity import TRIAL_DRAWS, refuse_invalid
from bayesgp.likelihoods.predictive import Distribution, Normal
from bayesgp.parameters.outside import GivenVariables
from bayesgp.pymc_bridge.dense_op import NormalDensity
from bayesgp.pymc_bridge.variable import Law, MarginalVariable
from bayesgp.runtime.numpy_graph import NUMPY_MODE, evaluate
from bayesgp.solvers.sites import FLOOR


class TolerantNormal(pm.MvNormal):
    """Draws by the SVD, since rounding leaves a smooth f's covariance slightly indefinite."""

    rv_op = MvNormalRV(method="svd")


class Observed(NamedTuple):
    """An observed variable of the user's model, and its data."""

    model: pm.Model
    variable: Tensor
    data: "Observations"


class Layout(NamedTuple):
    """What the first inputs fix for good: columns, units, the dates' origin, a basis's place."""

    schema: Schema
    X: Array | None

    @classmethod
    def of(cls, X: Any, y: Any, cov_func: Any) -> "Layout":
        """The layout that these first data fix."""
        schema = Schema.of_any(X, y)
        for term in terms_of(cov_func):
            if isinstance(term, KernelCovariance):
                term.refuse_tensors()
        kernels = [term for term in terms_of(cov_func) if isinstance(term, Kernel)]
        schema.refuse_unused_text(
            [k for kernel in kernels for k in grouped_columns(kernel, schema)]
        )
        return cls(schema, getattr(schema.tensor(X), "data", None))

    def as_pymc(self, cov_func: Any) -> BaseCovariance:
        """Our kernels and PyMC's covariances, added up as one PyMC covariance."""
        terms, width = terms_of(cov_func), len(self.schema.columns)
        for term in terms:
            if isinstance(term, KernelCovariance) and term.input_dim != width:
                raise ValueError(f"X has {width} column(s), but to_pymc was told {term.input_dim}")
        numbers = Schema.of_width(width)
        converted = [
            KernelCovariance(partial(bind_given, t, *self), numbers) if isinstance(t, Kernel) else t
            for t in terms
        ]
        return reduce(operator.add, converted) if converted else Constant(0.0)


def terms_of(cov_func: Any) -> tuple[Any, ...]:
    """The terms of a covariance. A mixed sum of ours and PyMC's stays a tuple until X is known."""
    return cov_func if isinstance(cov_func, tuple) else (cov_func,)


class Observations:
    """y ~ N(mean, K + diag(variance)) at X."""

    def __init__(
        self, gp: Any, layout: Layout, X: Any, y: Any, sigma: Any, jitter: float | None
    ) -> None:
        if jitter is not None and not (is_number(jitter) and jitter >= 0):
            raise ValueError(f"jitter must be a number, 0 or more, not {jitter!r}")
        #: It also knows any levels that these inputs add.
        self.schema = layout.schema
        if not isinstance(X, pt.TensorVariable):
            self.schema = self.schema.read(X, complete=True).schema
        self.X, self.sigma = self.schema.tensor(X), _as_sd(sigma, self.schema.target_unit)
        y = y.data if isinstance(y, pt.TensorConstant) else y
        _refuse_batches(y)
        #: The hyperparameters of any likelihood, which `read_y` finds.
        self.settings = pt.zeros(0)
        self.y = self.read_y(X, y)
        rows = self.X.type.shape[0]
        for name, count in [("y", self.y.type.shape), ("sigma", self.sigma.type.shape)]:
            if rows and count not in [(), (rows,), (None,)]:
                raise ValueError(f"X has {rows:,} rows, but {name} has {count[0]:,} values")
        given = {"X": X, "y": y, "sigma": sigma}.items()
        refuse_misaligned(
            {name: as_table(values, name) for name, values in given if has_index(values)}
        )
        self._covariance = layout.as_pymc(gp.cov_func)
        self.K = self._covariance(self.X)

        self.jitter = self._default_jitter() if jitter is None else np.float64(jitter)
        zeros = pt.zeros(self.X.shape[0])
        self.mean = zeros + gp.mean_func(self.X)
        self.variance = zeros + pt.sqr(self.sigma) + self.jitter
        if self.mean.ndim != 1:
            raise ValueError("mean_func must give one value for each row")

        # Our own evaluation of the kernel has no gradient in X.
        kernel, covariance = None, [self.K]
        if isinstance(self._covariance, KernelCovariance) and not rvs_in_graph(self.X):
            kernel = self._covariance.bind(variables := GivenVariables())
            covariance = [variables.theta, self.X]
        self.normal = NormalDensity(kernel)
        #: All that the distribution of y depends on. The last are K, or a kernel's θ and X.
        self.parameters = [self.settings, self.mean, self.variance, *covariance]

    def _default_jitter(self) -> Tensor:
        if isinstance(self._covariance, KernelCovariance):
            return FLOOR * self._covariance.diag(self.X).mean()
        # PyMC's distances lose digits, and need its own jitter; that must not drown a small signal.
        signal = pt.diagonal(self.K).mean()
        return pt.maximum(FLOOR * signal, JITTER_DEFAULT * pt.minimum(signal, 1))

    def read_y(self, X: Any, y: Any) -> Tensor:
        """y as a tensor, once it is known to suit X."""
        return y if isinstance(y, pt.TensorVariable) else pt.as_tensor(self.read_rows(X, y).y)

    def read_rows(
        self, X: Any, y: Any, schema_of: Callable[..., Schema] = Schema.of, row_data: Any = None
    ) -> Data:
        """The complete rows, for a y that is no tensor. If X is one, they are only numbered."""
        rows = np.arange(len(y)) if isinstance(X, pt.TensorVariable) else X
        schema = replace(schema_of(rows, y), target_unit=self.schema.target_unit)
        return schema.read(rows, y, row_data, y_required=True, complete=True)

    def _check_validity(self, kernel: BoundKernel, theta: Tensor) -> None:
        if not any(has_users_expression(leaf.formula) for leaf in kernel.leaves):
            return
        try:
            thetas = pm.draw(theta, TRIAL_DRAWS, random_seed=0, mode=NUMPY_MODE)
        except NotImplementedError:  # an improper prior gives no values to try
            return
        refuse_invalid(kernel, thetas, evaluate(self.X))

    def observe(self, name: str, **options: Any) -> Observed:
        """Add y to the model in context."""
        shapes = "(s),(n),(n),(n,n)"
        if (kernel := self.normal.kernel) is not None:
            shapes, (*_, theta, _X) = "(s),(n),(n),(p),(n,d)", self.parameters
            self._check_validity(kernel, theta)
        law, y = Law(shapes, self.log_density, self.draw), getattr(self.y, "data", self.y)
        variable = MarginalVariable(name, law, *self.parameters, observed=y, **options)
        return Observed(pm.modelcontext(None), variable, self)

    def log_density(self, y: Tensor, *parameters: Tensor) -> Tensor:
        """log p(y), given values for `parameters`."""
        _, mean, *others = parameters
        return self.normal(y - mean, *others)[0]

    def draw(self, rng: Tensor, size: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The generator's next state and a draw of y, given values for `parameters`."""
        moments = self.moments(*parameters)
        return pm.MvNormal.dist(*moments, size=size, rng=rng, return_next_rng=True)

    def moments(self, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The prior mean and covariance of f plus its noise, given values for `parameters`."""
        (_, mean, variance, *covariance), kernel = parameters, self.normal.kernel
        if kernel is not None:
            theta, X = covariance
            covariance = [kernel.covariance(Pairs(X, X), theta)]
        return mean, covariance[0] + pt.diag(variance)

    def sites(self) -> list[Tensor]:
        """The values and the variances of Gaussian observations of f plus its noise."""
        return [self.y, pt.zeros_like(self.mean)]

    def predictive(self, settings: Array, mean: Array, variance: Array) -> Distribution:
        """The distribution of y, given `settings` and the moments of f plus noise, by draw."""
        return Normal(mean, np.sqrt(variance))

    def why_without_draws(self) -> str | None:
        """The reason why y cannot be drawn, if there is one."""
        return None

    def new_noise(self) -> Tensor:
        """The variance of a new row's noise."""
        if self.sigma.ndim:
            raise ValueError(
                "pred_noise needs a single sigma, and this GP has one for each row: "
                "predict f, and add the new rows' own noise"
            )
        return pt.sqr(self.sigma)


def _refuse_batches(y: Any) -> None:
    if isinstance(y, pt.TensorVariable):
        if y.ndim != 1:
            raise ValueError(f"bg.Marginal takes y as a vector, not with {y.ndim} dimensions")
    elif np.ndim(y) == 2 and np.shape(y)[1] > 1:
        raise ValueError(f"bg.Marginal takes one y, not a batch of shape {np.shape(y)}")


def _as_sd(sigma: Any, y_unit: str | None) -> Tensor:
    if isinstance(sigma, WhiteNoise):
        sigma = sigma.sigma
    if isinstance(sigma, BaseCovariance | Kernel):
        raise TypeError(
            f"bg.Marginal takes noise that is independent between rows, not {type(sigma).__name__}:"
            " give sigma one value or one for each row, and add any other term to cov_func"
        )
    if not isinstance(sigma, pt.TensorVariable):
        bare, unit = unwrap(sigma, "sigma")
        sigma = converted_size("sigma", as_floats(bare), unit, y_unit)
        if not (np.isfinite(sigma) & (sigma >= 0)).all():
            raise ValueError("sigma must be finite, and 0 or more")
    if sigma.ndim > 1:
        raise ValueError("sigma takes one value or one for each row, not a matrix")
    sd = pt.as_tensor(sigma).astype("float64")
    return sd[0] if sd.type.shape == (1,) else sd
