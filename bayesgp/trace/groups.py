"""What a trace holds, and the way back from one to a solver. `docs/trace.md` is the reference."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array, blocks
from bayesgp.base.storable import from_json, known_classes
from bayesgp.data.schema import Data
from bayesgp.process.process import Process
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Conditional, Solver

FORMAT = 1
FORMAT_KEY = "bayesgp_format"
#: Above this many rows, groups with a value for each row and draw hold a subset of both.
MOST_POINTWISE_ROWS = 10_000
SUBSET_DRAWS = 400


def pointwise_rows(count: int) -> Array:
    """The rows that pointwise groups hold. At random, since a stride could alias a cycle."""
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


def hyperparameter_group(process: Process, thetas: Array) -> xr.Dataset:
    """`thetas`, of shape (chain, draw, entry), under the hyperparameters' names."""
    variables = {
        v.name: ((v.dim,), thetas[..., v.span]) if v.dim else ((), thetas[..., v.start])
        for v in process.variables
    }
    return group(
        variables, thetas.shape, {v.dim: list(v.labels) for v in process.variables if v.dim}
    )


def thetas_in(process: Process, idata: xr.DataTree, name: str) -> Array:
    """The inverse of `hyperparameter_group`, with the chains one after another."""
    draws = idata.children[name]
    sample = [dim for dim in ("chain", "draw") if dim in draws.dims]
    count = int(np.prod([draws.sizes[dim] for dim in sample]))
    if count == 0:
        raise ValueError("the trace has no draws")
    thetas = np.empty((count, process.size))
    for v in process.variables:
        thetas[:, v.span] = draws.variables[v.name].transpose(*sample, ...).data.reshape(count, -1)
    return thetas


def inputs_group(data: Data) -> xr.Dataset:
    coords = {"row": data.stored_labels.to_numpy(), "column": data.schema.names}
    inputs = xr.Dataset({"X": (("row", "column"), data.X)}, coords)
    return inputs if data.noise_sd is None else inputs.assign(noise_sd=("row", data.noise_sd))


def observed_group(data: Data, rows: Array) -> xr.Dataset:
    return xr.Dataset({"y": ("row", data.y[rows])}, {"row": data.labels[rows].to_numpy()})


def data_groups(data: Data) -> dict[str, xr.Dataset]:
    rows = pointwise_rows(len(data.y))
    constant = inputs_group(data)
    if len(rows) < len(data.y):
        constant["y"] = ("row", data.y)
    return {"observed_data": observed_group(data, rows), "constant_data": constant}


def assemble(groups: Mapping[str, xr.Dataset], description: str, **attrs: Any) -> xr.DataTree:
    tree = xr.DataTree.from_dict(dict(groups))
    stamp = {FORMAT_KEY: FORMAT, "bayesgp_version": version("bayesgp"), "model": description}
    tree.attrs = stamp | attrs
    return tree


def check_trace(idata: object) -> None:
    if not isinstance(idata, xr.DataTree):
        raise TypeError(f"expected a trace from bg.fit or bg.load, not {type(idata).__name__}")
    if FORMAT_KEY not in idata.attrs:
        raise ValueError("this trace was not made by bayesgp: it has no description of its model")


def process_of(idata: xr.DataTree) -> Process:
    check_trace(idata)
    return _read_process(idata.attrs["model"], known_classes())


@lru_cache(maxsize=16)
def _read_process(description: str, classes: tuple[type, ...]) -> Process:
    # The same object each time, so that its programs are built once, until a class is redefined.
    process: Process = from_json(description)
    process.verify()
    return process


def for_each_distinct[T](
    solver: Solver,
    thetas: Array,
    compute: Callable[[Conditional, Array, Array], T],
    workers: Workers,
    title: str | None = None,
) -> Iterator[T]:
    """Condition once on each distinct row of `thetas`, a batch at a time.

    `compute` gets the conditional, the rows of `thetas` that it covers, and where each of those
    rows is in its batch.
    """
    distinct, which = np.unique(thetas, axis=0, return_inverse=True)
    solver.ready()

    def task(batch: slice) -> T:
        conditional = solver.condition(distinct[batch])
        if not np.isfinite(conditional.log_likelihood).all():
            raise ValueError("the covariance is not positive definite at some posterior draws")
        covered = np.flatnonzero((batch.start <= which) & (which < batch.stop))
        return compute(conditional, covered, which[covered] - batch.start)

    return workers.map(task, blocks(len(distinct), solver.batch), title)
