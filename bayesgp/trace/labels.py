"""Reads a trace's groups by their labels, since users select from them, sort them and thin them."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.errors import listing

SAMPLE_DIMS = ("chain", "draw")


def group_in(idata: xr.DataTree, name: str) -> xr.Dataset:
    """The group `name`, or an error that says which is missing."""
    if name not in idata.children:
        raise ValueError(f"this needs the group {name!r}, which is missing from the trace")
    return idata[name].to_dataset()


def draws_in(idata: xr.DataTree, name: str) -> xr.Dataset:
    """A group of draws, with both `chain` and `draw` as dimensions, even after `sel(chain=0)`."""
    draws = group_in(idata, name)
    for dim in reversed(SAMPLE_DIMS):
        if dim in draws.dims:
            continue
        if dim in draws.coords and draws[dim].ndim:
            raise ValueError(f"the group {name!r} has its chains and draws stacked: unstack them")
        draws = draws.expand_dims(dim)
    if not all(draws.sizes[dim] for dim in SAMPLE_DIMS):
        raise ValueError(f"the trace has no draws in the group {name!r}")
    return draws


def paired_draws(idata: xr.DataTree, *names: str) -> list[xr.Dataset]:
    """These groups, each at just the chains and draws that all of them hold."""
    groups = [draws_in(idata, name) for name in names]
    for dim in SAMPLE_DIMS:
        indexes = [group.get_index(dim) for group in groups]
        if all(index.equals(indexes[0]) for index in indexes):
            continue
        shared = reduce(pd.Index.intersection, indexes)
        if shared.empty or not all(index.is_unique for index in indexes):
            raise ValueError(
                f"the groups {listing(names)} hold different values of {dim!r}: "
                "select from the whole trace, and not from one group"
            )
        groups = [group.sel({dim: shared}) for group in groups]
    return groups


def in_order[T: (xr.Dataset, xr.DataArray)](values: T, dim: str, labels: Sequence[Any]) -> T:
    """`values`, with its entries along `dim` in the order of `labels`; or an error if any is gone.

    Labels that were replaced where they stood, as for a plot, still count by position.
    """
    wanted = pd.Index(labels)
    found = values.get_index(dim) if dim in values.dims else wanted[:0]
    if found.equals(wanted):
        return values
    places = wanted.get_indexer(found)
    if len(found) == len(wanted) and found.is_unique:
        if (places >= 0).all():
            return values.isel({dim: np.argsort(places)})
        is_in_place = (places < 0) | (places == np.arange(len(places)))
        if is_in_place.all() or dim not in values.indexes:
            return values
    raise ValueError(
        f"the trace was fitted with the {len(wanted):,} labels {listing(wanted, 4)} along {dim!r}, "
        "and some are missing or repeated now: use the whole trace"
    )
