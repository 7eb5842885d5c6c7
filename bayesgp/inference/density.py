"""A PyMC model's own log density, as functions of flat vectors."""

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

from bayesgp.base.arrays import Array, Tensor, blocks
from bayesgp.runtime.numpy_graph import Program, batched, gradient
from bayesgp.runtime.workers import Workers


class Density:
    """A "point" joins all free variables in the unconstrained space; "values" are its image.

    Parameters
    ----------
    jacobian : bool
        With it, the density is that of the points; without, that of the values, as in
        `pm.find_MAP`.
    latent : int
        How many of the free variables, the last ones, are a nuisance. They keep their Jacobian,
        and modes that differ only in them count as one.
    batch : int
        How many points to evaluate in one call.
    is_costly : bool
        Whether an evaluation's arithmetic far outweighs Python's overhead.
    """

    def __init__(
        self,
        model: pm.Model,
        *,
        jacobian: bool = True,
        latent: int = 0,
        batch: int = 1,
        is_costly: bool = True,
    ) -> None:
        self._model, self._latent, self.batch, self.is_costly = model, latent, batch, is_costly
        self._shapes = [tuple(shape) for shape in Program([], [v.shape for v in model.free_RVs])()]
        sizes = [int(np.prod(shape)) for shape in self._shapes]
        free, leading = len(sizes), len(sizes) - latent
        #: The length of a point, and of its part before the latent variables.
        self.size, self.leading_size = sum(sizes), sum(sizes[:leading])
        self._point = pt.dvector("point")
        self._placed = dict(zip(model.value_vars, self._split(self._point), strict=True))

        variables = model.free_RVs + model.observed_RVs + model.potentials
        terms = model.logp(variables, jacobian=jacobian, sum=False)
        if latent and not jacobian:
            terms[leading:free] = model.logp(variables[leading:free], sum=False)
        terms = [term.sum() for term in terms]
        log_prior, log_posterior = self._of_point([pt.add(0.0, *terms[:free]), pt.add(*terms)])
        self._evaluate = batched(self._point, [log_prior, log_posterior])
        self._log_prior_expression = log_prior
        self._gradient = Program(
            [self._point], [log_posterior, gradient(log_posterior, self._point)]
        )

    def with_jacobian(self) -> "Density":
        return Density(self._model, latent=self._latent, batch=self.batch, is_costly=self.is_costly)

    def evaluate(self, points: Array, workers: Workers, title: str | None = None) -> Array:
        """The log prior and the log posterior of each point, as two rows."""
        batches = [points[rows] for rows in blocks(len(points), self.batch)]
        both = np.hstack(list(workers.spread(Density._evaluate_batch, self, batches, title)))
        return np.where(np.isfinite(both), both, -np.inf)

    def _evaluate_batch(self, points: Array) -> list[Array]:
        return self._evaluate(points)

    def log_prior(self, points: Array) -> Array:
        [values] = self._log_prior(points)
        return np.where(np.isfinite(values), values, -np.inf)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        value, slope = self._gradient(point)
        if not (np.isfinite(value) and np.isfinite(slope).all()):
            return -np.inf, np.zeros(self.size)
        return float(value), slope

    def constrain(self, points: Array) -> Array:
        return self._constrain(points)[0]

    def unconstrain(self, values: Array) -> Array:
        return self._unconstrain(values)[0]

    def log_prior_terms(self, points: Array) -> Array:
        """The prior's log density at each entry of the values."""
        return self._log_prior_terms(points)[0]

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        """Values, not points."""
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
        """Expressions of the value variables as expressions of the point; invalid gives −inf."""
        graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
        in2out(local_check_parameter_to_ninf_switch).rewrite(graph)
        return graph_replace(graph.outputs, self._placed, strict=False)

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
