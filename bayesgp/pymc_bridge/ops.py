"""A marginal likelihood as PyTensor Ops, and as the PyMC distribution of y."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Constant, Op, node_rewriter
from pytensor.graph.replace import _vectorize_node
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify
from pytensor.tensor.rewriting.basic import register_specialize

from bayesgp.base.arrays import Array, Tensor, blocks
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.pymc_bridge.variable import Law, MarginalVariable
from bayesgp.runtime.blas_threads import single_threaded_blas


class SolverOp(Op):
    """Runs in Python whatever the backend, and never at compile time."""

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        # Chains already fill the cores, and BLAS threads that wait for one run 100 times slower.
        with single_threaded_blas:
            for output, result in zip(outputs, self.results(*inputs), strict=True):
                output[0] = result

    def results(self, *inputs: Array) -> list[Array]:
        """The outputs' values, given the inputs'."""
        raise NotImplementedError

    def do_constant_folding(self, fgraph: object, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        return type(self).__name__


class DensityOp(SolverOp):
    """An Op whose outputs are a log density and then its gradients.

    A rewrite turns the gradients off when nothing reads them, so a graph needs one factorisation
    whether or not it is differentiated.
    """

    with_gradient: bool

    def switched(self, with_gradient: bool) -> Self:
        """This Op, with its gradients turned on or off."""
        return type(self)(**self._props_dict() | {"with_gradient": with_gradient})

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Any]) -> Any:
        unavailable = [grad_not_implemented(self, i, given) for i, given in enumerate(inputs)]
        if not all(isinstance(c.type, DisconnectedType) for c in cotangents[1:]):
            return unavailable  # second derivatives
        _, *gradients = self.switched(with_gradient=True)(*inputs)
        scale = cotangents[0]
        scaled = [pt.shape_padright(scale, each.ndim - scale.ndim) * each for each in gradients]
        return scaled + unavailable[len(scaled) :]


class LeadingGradients(DensityOp):
    """A density of several inputs, with a gradient in each of the first `differentiated`."""

    differentiated: ClassVar[int]

    def make_node(self, *inputs: Tensor) -> Apply:
        doubles = [pt.as_tensor(given).astype("float64") for given in inputs]
        gradients = (given.type() for given in doubles[: self.differentiated])
        return Apply(self, doubles, [pt.dscalar(), *gradients])

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [(), *shapes[: self.differentiated]]

    def results(self, *inputs: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            value, *gradients = self.value_and_gradients(*inputs)
        zeros = (np.zeros(given.shape) for given in inputs[: self.differentiated])
        return [np.array(value), *(gradients or zeros)]

    def value_and_gradients(self, *inputs: Array) -> list[Any]:
        """The log density, and then its gradients, unless it is −inf or they are turned off."""
        raise NotImplementedError


class LogLikelihood(DensityOp):
    """θ ↦ (log p(y | θ), its gradient), for a vector θ or a batch of them.

    y is the likelihood's own unless it is a second input.
    """

    __props__ = ("marginal", "with_gradient")

    def __init__(self, marginal: MarginalLikelihood, with_gradient: bool = True) -> None:
        self.marginal, self.with_gradient = marginal, with_gradient

    def make_node(self, theta: Tensor, *y: Tensor) -> Apply:
        theta = theta.astype("float64")
        value = pt.tensor(dtype="float64", shape=theta.type.shape[:-1])
        return Apply(self, [theta, *y], [value, theta.type()])

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[0][:-1], shapes[0]]

    def results(self, *inputs: Array) -> list[Array]:
        theta, *y = inputs
        marginal = self.marginal
        if y:
            other = marginal.likelihood.of_rows(replace(marginal.data, y=y[0].astype(float)))
            marginal = MarginalLikelihood(marginal.solver, other)
        thetas = np.atleast_2d(theta)
        values, gradients = np.empty(len(thetas)), np.zeros(thetas.shape)
        for rows in blocks(len(thetas), marginal.solver.batch_size):
            if self.with_gradient:
                values[rows], gradients[rows] = marginal.gradients(thetas[rows])
            else:
                values[rows] = marginal.log_density(thetas[rows])
        return [values.reshape(theta.shape[:-1]), gradients.reshape(theta.shape)]


class Simulate(SolverOp):
    """(θ, a seed) ↦ one data set at the training inputs."""

    __props__ = ("marginal",)

    def __init__(self, marginal: MarginalLikelihood) -> None:
        self.marginal = marginal

    def make_node(self, theta: Tensor, seed: Tensor) -> Apply:
        dtype, shape = self.marginal.likelihood.observation_model.dtype, self.marginal.data.y.shape
        return Apply(self, [theta, seed], [pt.tensor(dtype=dtype, shape=shape)])

    def results(self, *inputs: Array) -> list[Array]:
        (theta, seed), model = inputs, self.marginal.likelihood.observation_model
        [values] = self.marginal.simulate(theta, 1, np.random.default_rng(int(seed)))
        return [model.transform.inverse(values).astype(model.dtype)]


def draw_seed(rng: Tensor) -> tuple[Tensor, Tensor]:
    """The generator's next state, and a seed for an Op that draws with NumPy."""
    return pm.Uniform.dist(0, 2.0**53, rng=rng, return_next_rng=True)


def observe(name: str, marginal: MarginalLikelihood, theta: Tensor, dims: str) -> Tensor:
    """Add y, with f integrated out, to the PyMC model in context."""

    def logp(value: Tensor, theta: Tensor) -> Tensor:
        is_training = isinstance(value, Constant) and np.array_equal(value.data, marginal.data.y)
        return LogLikelihood(marginal)(theta, *([] if is_training else [value]))[0]

    def draw(rng: Tensor, size: Tensor, theta: Tensor) -> tuple[Tensor, Tensor]:
        rng, seed = draw_seed(rng)
        return rng, Simulate(marginal)(theta, seed)

    law = Law("(p)", logp, draw)
    return MarginalVariable(name, law, theta, observed=marginal.data.y, dims=dims)


@register_specialize
@node_rewriter([DensityOp])
def _skip_unused_gradient(fgraph: Any, node: Apply) -> list[Tensor] | None:
    if node.op.with_gradient and not any(fgraph.clients[each] for each in node.outputs[1:]):
        return node.op.switched(with_gradient=False)(*node.inputs)
    return None


@_vectorize_node.register(LogLikelihood)
def _vectorize(op: LogLikelihood, node: Apply, *inputs: Tensor) -> Apply:
    if inputs[0].ndim > 2 or any(y.ndim > 1 for y in inputs[1:]):
        raise NotImplementedError("the likelihood takes one y, and one batch axis of θ")
    return op.make_node(*inputs)


@numba_funcify.register(SolverOp)
def _call_from_numba(op: SolverOp, node: Apply, **_: Any) -> Callable[..., Any]:
    # Object mode is what we want: the time goes to LAPACK and NumPy, which release the GIL.
    with warnings.catch_warnings(action="ignore"):
        return generate_fallback_impl(op, node)
