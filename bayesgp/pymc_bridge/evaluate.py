"""Evaluates parts of the user's graph at given values of the model's variables."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.runtime.numpy_graph import Program


def evaluator(
    model: pm.Model, outputs: Sequence[Tensor], known: Container[str], source: str
) -> Callable[[Mapping[str, Any]], list[Array]]:
    """A function from a point, which holds the `known` names, to the outputs' values."""
    variables = [*model.basic_RVs, *(v for v in model.deterministics if v.name in known)]
    needed = set(ancestors(outputs, blockers=variables))
    inputs = [v for v in variables if v in needed]
    if absent := [v.name for v in inputs if v.name not in known]:
        raise ValueError(f"{source} has no value for {listing(absent)}")
    program = Program(inputs, outputs)

    def at(point: Mapping[str, Any]) -> list[Array]:
        return program(*(v.type.filter(np.asarray(point[v.name], v.dtype)) for v in inputs))

    return at
