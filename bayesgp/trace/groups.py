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
from bayesgp.trace.labels import SAMPLE_DIMS, group_in, in_order

FORMAT = 3
FORMAT_KEY = "bayesgp_format"
#: Only the trace of many series has this attribute.
SERIES_KEY = "bayesgp_series"
_VERSION = version("bayesgp")
#: Above this many rows, groups with a value for each row and draw hold a subset of the rows.
MOST_POINTWISE_ROWS = 10_000
#: Those groups hold at most this many values each, or 40 MB, but at least this many draws.
_MOST_POINTWISE_VALUES, LEAST_POINTWISE_DRAWS = 5 * 10**6, 400


def pointwise_rows(count: int) -> Array:
    """The positions of the rows that groups with a value for each row and draw hold.

    A subset is random, since a fixed stride could alias a cycle. Saved traces rely on this rule.
    """
    if count <= MOST_POINTWISE_ROWS:
        return np.arange(count)
    # Raw bits, unlike Generator's methods, are the same in every version of NumPy.
    keys = np.random.PCG64(0).random_raw(count)
    return np.sort(np.argpartition(keys, MOST_POINTWISE_ROWS)[:MOST_POINTWISE_ROWS])


def pointwise_draws(rows: int) -> int:
    """How many draws, over all chains, the groups with a value for each row and draw may hold."""
    return max(_MOST_POINTWISE_VALUES // rows, LEAST_POINTWISE_DRAWS)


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


def posterior_groups(
    vector: ParameterVector, thetas: Array, thinned: Array | None, kept: Array
) -> dict[str, xr.Dataset]:
    """`posterior`; and `latent`, if latent values were kept only at some draws, in `thinned`."""
    if thinned is None:
        return {"posterior": hyperparameter_group(vector, thetas)}
    posterior = hyperparameter_group(vector.without_latent, thetas)
    latent = hyperparameter_group(vector, thinned).drop_vars(list(posterior.data_vars))
    latent = latent.drop_dims(set(posterior.dims) - set(SAMPLE_DIMS))
    return {"posterior": posterior, "latent": latent.astype(np.float32).assign_coords(draw=kept)}


def thetas_in(vector: ParameterVector, draws: xr.Dataset) -> Array:
    """The values of θ in a group of draws, chain after chain, with shape (draws, entries)."""
    count = draws.sizes["chain"] * draws.sizes["draw"]
    thetas = np.empty((count, vector.size))
    for v in vector.variables:
        if v.name not in draws:
            raise ValueError(f"the model has the parameter {v.name!r}, but the trace lacks it")
        values = in_order(draws[v.name], v.dim, v.labels) if v.dim else draws[v.name]
        thetas[:, v.span] = values.variable.transpose(*SAMPLE_DIMS, ...).data.reshape(count, -1)
    return thetas


def inputs_group(data: Data) -> xr.Dataset:
    """X, and whatever else is known about each row, over the dimensions `row` and `column`."""
    coords = {"row": data.stored_labels.to_numpy(), "column": data.schema.names}
    inputs = xr.Dataset({"X": (("row", "column"), data.X)}, coords)
    inputs = inputs.assign({name: ("row", values) for name, values in data.row_data.items()})
    return inputs.copy(deep=True)  # so that an edit to this trace changes no model or other trace


def data_groups(data: Data, structure: Structure) -> dict[str, xr.Dataset]:
    """The groups `observed_data` and `constant_data`, which between them hold all the data."""
    rows = pointwise_rows(len(data.y))
    constant = inputs_group(data)
    if data.slopes:
        slopes = np.column_stack(list(data.slopes.values()))
        constant = constant.assign(slopes=(("row", "slope"), slopes), slope=list(data.slopes))
    if len(rows) < len(data.y):
        constant["y"] = ("row", data.y.copy())
    y = data.y[rows].astype(structure.observation_model.dtype)
    observed = xr.Dataset({"y": ("row", y)}, {"row": data.labels[rows].to_numpy()})
    return {"observed_data": observed, "constant_data": constant}


def data_in(idata: xr.DataTree, structure: Structure) -> Data:
    """The inverse of `data_groups`. Its arrays may be the trace's own, and not copies."""
    schema, constant = structure.process.schema, group_in(idata, "constant_data")
    if (count := constant.sizes.get("row", 1)) != structure.row_count:
        raise ValueError(
            f"the trace was fitted to {structure.row_count:,} rows, and has {count:,} now. Every "
            "answer depends on all of them: use the whole trace, and select from the result"
        )
    for v in structure.parameters.variables:
        if v.is_per_row:  # θ has a place for each row, so the rows must be in their first order
            places = xr.DataArray(range(count), {"row": constant.get_index("row").astype(str)})
            constant = constant.isel(row=in_order(places, "row", list(map(str, v.labels))).data)
    X = in_order(constant["X"], "column", schema.names).transpose("row", "column").to_numpy()
    labels = constant.get_index("row")
    y = constant if "y" in constant else in_order(group_in(idata, "observed_data"), "row", labels)
    names = structure.observation_model.row_data_names
    row_data = {name: constant[name].to_numpy() for name in names}
    sloped = schema.names_at(structure.slopes.noise) if structure.slopes else []
    slopes = {name: constant["slopes"].sel(slope=name).to_numpy() for name in sloped}
    return Data(schema, X, labels, labels, np.asarray(y["y"], float), row_data, slopes=slopes)


def assemble(groups: Mapping[str, xr.Dataset], description: str, **attrs: Any) -> xr.DataTree:
    """A trace of these groups. `description` is its model's structure, as JSON."""
    tree = xr.DataTree.from_dict(dict(groups))
    tree.attrs = stamp() | {"model": description} | attrs
    return tree


def stamp() -> dict[Any, Any]:
    """The attributes that say what wrote a trace."""
    return {FORMAT_KEY: FORMAT, "bayesgp_version": _VERSION}


def check_trace(idata: object) -> None:
    """Raise an error unless this is a trace that bayesgp made."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(f"expected a trace from bg.fit or bg.load, not {type(idata).__name__}")
    if FORMAT_KEY not in idata.attrs and "draw" in idata.dims:
        raise ValueError(
            "this is one group, as az.thin returns, and not the whole trace: to thin that, "
            "use idata.sel(draw=slice(None, None, 10))"
        )
    if FORMAT_KEY not in idata.attrs:
        raise ValueError("this trace was not made by bayesgp: it has no description of its model")
