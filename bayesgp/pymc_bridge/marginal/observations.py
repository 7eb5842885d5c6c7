"""The data of a `Marginal`, checked and as tensors, and their density."""

import operator
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.gp.cov import BaseCovariance, Constant, WhiteNoise
from pymc.gp.util import JITTER_DEFAULT
from pymc.pytensorf import rvs_in_graph

from bayesgp.base.arguments import is_number
from bayesgp.base.arrays import Array, Tensor
from bayesgp.data.containers import as_floats, as_table, has_index, unwrap
from bayesgp.data.frames import refuse_misaligned
from bayesgp.data.schema import Schema
from bayesgp.data.units import converted_size
from bayesgp.kernels.base import Kernel, bind_given, grouped_columns
from bayesgp.kernels.bound import BoundKernel, Pairs
from bayesgp.kernels.for_pymc import KernelCovariance
from bayesgp.kernels.formula import has_users_expression
from bayesgp.kernels.validity import TRIAL_DRAWS, refuse_invalid
from bayesgp.parameters.outside import GivenVariables
from bayesgp.pymc_bridge.dense_op import NormalDensity
from bayesgp.pymc_bridge.variable import Law, MarginalVariable
from bayesgp.runtime.numpy_graph import NUMPY_MODE, evaluate
from bayesgp.solvers.sites import FLOOR


class Observed(NamedTuple):
    """A variable of a model. Its log density is `density(y − mean, *arguments)`."""

    model: pm.Model
    variable: Tensor
    density: NormalDensity
    y: Tensor
    mean: Tensor
    arguments: list[Tensor]


class Layout(NamedTuple):
    """What the first inputs fix for good: columns, units, the dates' origin, a basis's place."""

    schema: Schema
    X: Array | None

    @classmethod
    def of(cls, X: Any, y: Any, cov_func: Any) -> "Layout":
        """The layout that these first data fix."""
        schema = Schema.of_any(X, y)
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
        converted = [
            KernelCovariance(partial(bind_given, t, *self), width) if isinstance(t, Kernel) else t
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
        self.y = self._as_target(X, y)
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

    def _default_jitter(self) -> Tensor:
        if isinstance(self._covariance, KernelCovariance):
            return FLOOR * self._covariance.diag(self.X).mean()
        # PyMC's distances lose digits, and need its own jitter; that must not drown a small signal.
        signal = pt.diagonal(self.K).mean()
        return pt.maximum(FLOOR * signal, JITTER_DEFAULT * pt.minimum(signal, 1))

    def _as_target(self, X: Any, y: Any) -> Tensor:
        y = y.data if isinstance(y, pt.TensorConstant) else y
        if not isinstance(y, pt.TensorVariable):
            if np.ndim(y) == 2 and np.shape(y)[1] > 1:
                raise ValueError(f"bg.Marginal takes one y, not a batch of shape {np.shape(y)}")
            rows = np.arange(len(y)) if isinstance(X, pt.TensorVariable) else X
            schema = replace(Schema.of(rows, y), target_unit=self.schema.target_unit)
            return pt.as_tensor(schema.read(rows, y, y_required=True, complete=True).y)
        if y.ndim != 1:
            raise ValueError(f"bg.Marginal takes y as a vector, not with {y.ndim} dimensions")
        return y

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
        # Our own evaluation of the kernel has no gradient in X.
        if isinstance(self._covariance, KernelCovariance) and not rvs_in_graph(self.X):
            kernel = self._covariance.bind(given := GivenVariables())
            self._check_validity(kernel, given.theta)
            covariance, shapes = [given.theta, self.X], "(p),(n,d)"
        else:
            kernel, covariance, shapes = None, [self.K], "(n,n)"
        density = NormalDensity(kernel)

        def logp(value: Tensor, mean: Tensor, *arguments: Tensor) -> Tensor:
            return density(value - mean, *arguments)[0]

        def draw(rng: Tensor, size: Tensor, mean: Tensor, variance: Tensor, *inputs: Tensor) -> Any:
            K = inputs[0]
            if kernel is not None:
                K = kernel.covariance(Pairs(inputs[1], inputs[1]), inputs[0])
            K += pt.diag(variance)
            return pm.MvNormal.dist(mean, K, size=size, rng=rng, return_next_rng=True)

        arguments = [self.variance, *covariance]
        law, y = Law(f"(n),(n),{shapes}", logp, draw), getattr(self.y, "data", self.y)
        variable = MarginalVariable(name, law, self.mean, *arguments, observed=y, **options)
        return Observed(pm.modelcontext(None), variable, density, self.y, self.mean, arguments)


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
