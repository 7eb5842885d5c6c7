"""A PyMC model's own log density, as functions of flat vectors."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph import FunctionGraph, graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType

from bayesgp.base.arrays import Array, Tensor
from bayesgp.inference.density import Density
from bayesgp.runtime.numpy_graph import Program, batched, gradient


class ModelDensity(Density):
    """The density of any PyMC model whose free variables are continuous, with proper priors.

    `latent` counts the latent variables, which come last. The other arguments are the attributes of
    `Density` with the same names.
    """

    def __init__(
        self,
        model: pm.Model,
        *,
        without_jacobian: Collection[str] = (),
        latent: int = 0,
        batch: int = 1,
        is_costly: bool = True,
    ) -> None:
        self._model, self._latent, self.batch, self.is_costly = model, latent, batch, is_costly
        self.without_jacobian = without_jacobian
        self._shapes = [tuple(shape) for shape in Program([], [v.shape for v in model.free_RVs])()]
        sizes = [int(np.prod(shape)) for shape in self._shapes]
        free, leading = len(sizes), len(sizes) - latent
        self.size, self.leading_size = sum(sizes), sum(sizes[:leading])
        self._point = pt.dvector("point")
        self._point_parts = dict(zip(model.value_vars, self._split(self._point), strict=True))

        variables = model.free_RVs + model.observed_RVs + model.potentials
        terms = dict(zip(variables, model.logp(variables, sum=False), strict=True))
        if bare := [variable for variable in variables if variable.name in without_jacobian]:
            terms.update(zip(bare, model.logp(bare, jacobian=False, sum=False), strict=True))
        sums = [term.sum() for term in terms.values()]
        log_prior, log_posterior = self._of_point([pt.add(0.0, *sums[:free]), pt.add(*sums)])
        self._evaluate = batched(self._point, [log_prior, log_posterior])
        self._log_prior_expression = log_prior
        self._gradient = Program(
            [self._point], [log_posterior, gradient(log_posterior, self._point)]
        )

    def with_jacobian(self) -> Density:
        return ModelDensity(
            self._model, latent=self._latent, batch=self.batch, is_costly=self.is_costly
        )

    def evaluate_batch(self, points: Array) -> list[Array]:
        return self._evaluate(points)

    def evaluate_prior(self, points: Array) -> Array:
        return self._log_prior(points)[0]

    def differentiate(self, points: Array) -> list[Array]:
        return [np.array(each) for each in zip(*map(self._gradient, points), strict=True)]

    def constrain(self, points: Array) -> Array:
        return self._constrain(points)[0]

    def unconstrain(self, values: Array) -> Array:
        return self._unconstrain(values)[0]

    def log_prior_terms(self, points: Array) -> Array:
        return self._log_prior_terms(points)[0]

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        program, streams = self._prior
        return program(np.array(count), *rng.spawn(streams))[0]

    def _split(self, vector: Tensor) -> list[Tensor]:
        parts, start = [], 0
        for shape in self._shapes:
            size = int(np.prod(shape))
            parts.append(vector[start : start + size].reshape(shape) if shape else vector[start])
            start += size
        return parts

    def _of_point(self, outputs: list[Tensor]) -> list[Tensor]:
        """Rewrite expressions of PyMC's value variables as expressions of the point.

        An invalid parameter then gives −inf, where PyMC would raise an error.
        """
        graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
        in2out(local_check_parameter_to_ninf_switch).rewrite(graph)
        return graph_replace(graph.outputs, self._point_parts, strict=False)

    @cached_property
    def _log_prior(self) -> Program:
        return batched(self._point, [self._log_prior_expression])

    @cached_property
    def _constrain(self) -> Program:
        values = self._model.replace_rvs_by_values(self._model.free_RVs)
        return batched(self._point, [_join(self._of_point(values))])

    @cached_property
    def _unconstrain(self) -> Program:
        model, values = self._model, pt.dvector("values")
        parts = dict(zip(model.free_RVs, self._split(values), strict=True))
        points = [
            transform.forward(part, *rv.owner.inputs)
            if (transform := model.rvs_to_transforms[rv])
            else part
            for rv, part in parts.items()
        ]
        return batched(values, [graph_replace(_join(points), parts, strict=False)])

    @cached_property
    def _log_prior_terms(self) -> Program:
        terms = self._model.logp(self._model.free_RVs, jacobian=False, sum=False)
        return batched(self._point, [_join(self._of_point(terms))])

    @cached_property
    def _prior(self) -> tuple[Program, int]:
        """This is a program that draws from the prior, and how many generators it takes."""
        count = pt.lscalar("count")
        many: dict[Tensor, Tensor] = {}
        for rv in self._model.free_RVs:
            parents = {v: many[v] for v in ancestors([rv]) if v in many}
            many[rv] = (
                vectorize_graph(rv, parents) if parents else change_dist_size(rv, (count,), True)
            )
        values = pt.concatenate([draws.reshape((count, -1)) for draws in many.values()], axis=1)
        streams = [v for v in graph_inputs([values]) if isinstance(v.type, RandomType)]
        return Program([count, *streams], [values]), len(streams)


def _join(parts: list[Tensor]) -> Tensor:
    return pt.concatenate([part.ravel() if part.ndim else part[None] for part in parts])
