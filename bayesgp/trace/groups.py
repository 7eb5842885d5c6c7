"""The groups and attributes of a trace. `docs/trace.md` is the reference."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.data.schema import Data
from bayesgp.model.structure import Structure
from bayesgp.parameters.vector import ParameterVector

FORMAT = 2
FORMAT_KEY = "bayesgp_format"
#: Above this many rows, groups with a value for each row and draw hold a subset of both.
MOST_POINTWISE_ROWS = 10_000
SUBSET_DRAWS = 400


def pointwise_rows(count: int) -> Array:
    """The positions of the rows that groups with a value for each row and draw hold.

    A subset is random, since a fixed stride could alias a cycle. Saved traces rely on this rule.
    """
    if count <= MOST_POINTWISE_ROWS:
        return np.arange(count)
    # Raw bits, unlike Generator's methods, are the same in every version of NumPy.
    keys = np.random.PCG64(0).random_raw(count)
    return np.sort(np.argpartition(keys, MOST_POINTWISE_ROWS)[:MOST_POINTWISE_ROWS])


def group(
    variables: Mapping[str, tuple[tuple[str, ...], Array]],
    shape: tuple[int, ...],
    coords: Mapping[str, Any] | None = None,
    **attrs: Any,
) -> xr.Dataset:
    """A group of draws. Each variable comes with the names of its axes after chain and draw."""
    return xr.Dataset(
        {name: (("chain", "draw", *dims), values) for name, (dims, values) in variables.items()},
        {"chain": np.arange(shape[0]), "draw": np.arange(shape[1]), **(coords or {})},
        attrs,
    )


def hyperparameter_group(vector: ParameterVector, thetas: Array) -> xr.Dataset:
    """Draws of θ, of shape (chain, draw, entry), as a group with a variable for each name."""
    variables = {
        v.name: ((v.dim,), thetas[..., v.span]) if v.dim else ((), thetas[..., v.start])
        for v in vector.variables
    }
    return group(
        variables, thetas.shape, {v.dim: list(v.labels) for v in vector.variables if v.dim}
    )


def thetas_in(vector: ParameterVector, idata: xr.DataTree, name: str) -> Array:
    """The draws of θ in the group `name`, chain after chain, with shape (draws, entries)."""
    draws = idata.children[name]
    sample = [dim for dim in ("chain", "draw") if dim in draws.dims]
    count = int(np.prod([draws.sizes[dim] for dim in sample]))
    if count == 0:
        raise ValueError("the trace has no draws")
    thetas = np.empty((count, vector.size))
    for v in vector.variables:
        thetas[:, v.span] = draws.variables[v.name].transpose(*sample, ...).data.reshape(count, -1)
    return thetas


def inputs_group(data: Data) -> xr.Dataset:
    """X, and whatever else is known about each row, over the dimensions `row` and `column`."""
    coords = {"row": data.stored_labels.to_numpy(), "column": data.schema.names}
    inputs = xr.Dataset({"X": (("row", "column"), data.X)}, coords)
    return inputs.assign({name: ("row", values) for name, values in data.row_data.items()})


def _observed_group(data: Data, rows: Array) -> xr.Dataset:
    return xr.Dataset({"y": ("row", data.y[rows])}, {"row": data.labels[rows].to_numpy()})


def data_groups(data: Data) -> dict[str, xr.Dataset]:
    """The groups `observed_data` and `constant_data`, which between them hold all the data."""
    rows = pointwise_rows(len(data.y))
    constant = inputs_group(data)
    if len(rows) < len(data.y):
        constant["y"] = ("row", data.y)
    return {"observed_data": _observed_group(data, rows), "constant_data": constant}


def data_in(idata: xr.DataTree, structure: Structure) -> Data:
    """The inverse of `data_groups`. Its arrays are the trace's own, and not copies."""
    constant = idata["constant_data"].dataset
    y = (constant if "y" in constant else idata["observed_data"].dataset)["y"].to_numpy()
    row_data = {
        name: constant[name].to_numpy() for name in structure.observation_model.row_data_names
    }
    labels = constant.indexes["row"]
    return Data(structure.process.schema, constant["X"].to_numpy(), labels, labels, y, row_data)


def assemble(groups: Mapping[str, xr.Dataset], description: str, **attrs: Any) -> xr.DataTree:
    """A trace of these groups. `description` is its model's structure, as JSON."""
    tree = xr.DataTree.from_dict(dict(groups))
    stamp = {FORMAT_KEY: FORMAT, "bayesgp_version": version("bayesgp"), "model": description}
    tree.attrs = stamp | attrs
    return tree


def check_trace(idata: object) -> None:
    """Raise an error unless this is a trace that bayesgp made."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(f"expected a trace from bg.fit or bg.load, not {type(idata).__name__}")
    if FORMAT_KEY not in idata.attrs:
        raise ValueError("this trace was not made by bayesgp: it has no description of its model")
