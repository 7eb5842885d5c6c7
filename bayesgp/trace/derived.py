"""What users want to read in place of some entries of θ: correlations, cutpoints and dates."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.kernels.bound import Leaf
from bayesgp.kernels.correlated import Correlated
from bayesgp.model.structure import Structure
from bayesgp.parameters.settings import free_places, value_of
from bayesgp.parameters.vector import ParameterVector, Variable
from bayesgp.process.process import Process
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import Program, batched
from bayesgp.trace.groups import group


class Correlation(NamedTuple):
    """A kernel's correlation matrix, and the entries of θ that stand for it."""

    leaf: Leaf
    vine: Variable
    labels: list[str]

    @property
    def prefix(self) -> str:
        """What the names of the kernel's hyperparameters start with."""
        return self.vine.name.removesuffix("vine")

    def at(self, thetas: Array) -> Array:
        """The matrix for each θ along the last axis."""
        [matrices] = _program(self.leaf)(thetas.reshape(-1, thetas.shape[-1]))
        matrices = np.where(np.eye(len(self.labels), dtype=bool), 1.0, matrices)
        return matrices.reshape(*thetas.shape[:-1], *matrices.shape[1:])


@compiled
def _program(leaf: Leaf) -> Program:
    assert isinstance(leaf.formula, Correlated)
    root = leaf.formula.correlation_root(value_of(leaf.settings["vine"], theta := pt.dvector()))
    return batched(theta, [root @ root.T])


def correlations_of(process: Process, vector: ParameterVector) -> Iterator[Correlation]:
    """Each of the model's correlation matrices."""
    for leaf in process.leaves:
        if isinstance(leaf.formula, Correlated) and "vine" in leaf.settings:
            vine = _variable_at(vector, free_places(leaf.settings["vine"])[0])
            yield Correlation(leaf, vine, leaf.formula.labels(process.schema))


def with_derived(draws: xr.Dataset, structure: Structure, thetas: Array) -> xr.Dataset:
    """The group of the draws `thetas`, as (chain, draw, entry), with what follows from them."""
    schema = structure.process.schema
    for name, (dim, values) in structure.observation_model.reported(thetas).items():
        between = [f"{a}|{b}" for a, b in pairwise(getattr(schema, "classes", ()))]
        coords = {dim: between} if dim else {}
        values = np.broadcast_to(values, (*thetas.shape[:2], *map(len, coords.values())))
        draws = draws.merge(group({name: (tuple(coords), values.copy())}, thetas.shape, coords))
    for each in correlations_of(structure.process, structure.parameters):
        dims = f"{each.prefix}level_1", f"{each.prefix}level_2"
        matrix = {f"{each.prefix}correlation": (dims, each.at(thetas))}
        draws = draws.merge(group(matrix, thetas.shape, dict.fromkeys(dims, each.labels)))
    return draws


def identified(process: Process, vector: ParameterVector, thetas: Array) -> tuple[list[str], Array]:
    """Names and draws of θ's entries, with the distinct correlations in place of what makes them.

    Under a rank, quite different loadings can make almost the same matrix.
    """
    names, columns = vector.entry_names, list(np.moveaxis(thetas, -1, 0))
    for each in reversed(list(correlations_of(process, vector))):
        pairs, matrices = (
            list(zip(*np.triu_indices(len(each.labels), 1), strict=True)),
            each.at(thetas),
        )
        names[each.vine.span] = [
            f"{each.prefix}correlation[{each.labels[i]}, {each.labels[j]}]" for i, j in pairs
        ]
        columns[each.vine.span] = [matrices[..., i, j] for i, j in pairs]
    return names, np.stack(columns, axis=-1) if columns else thetas


def dates_groups(process: Process, vector: ParameterVector, thetas: Array) -> dict[str, xr.Dataset]:
    """The group `posterior_dates`, if any change has a free location along dates."""
    dates, zones = {}, {}
    for k, place, _ in process.free_changes:
        if (column := process.schema.columns[k]).origin:
            days = thetas[..., place]
            own = column.to_coordinate(days.ravel()).astype("datetime64[s]").reshape(days.shape)
            dates[name := _variable_at(vector, place).name] = ((), own)
            if column.kind == "dates with a time zone":
                zones[name] = column.zone or "UTC"
    if not dates:
        return {}
    found = group(dates, thetas.shape)
    for name, zone in zones.items():
        found[name].attrs["local_zone"] = zone
    return {"posterior_dates": found}


def _variable_at(vector: ParameterVector, place: int) -> Variable:
    return next(variable for variable in vector.variables if place < variable.span.stop)
