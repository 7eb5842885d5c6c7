"""Checks on a table's rows and labels."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array, native
from bayesgp.base.errors import listing, warn
from bayesgp.data.columns import classify, respelled
from bayesgp.data.containers import Table, is_numbering

_FOR_CLASSES = (
    ". For two classes use likelihood=bg.Bernoulli(), and for ratings likelihood=bg.Ordinal()"
)


def storable_labels(labels: pd.Index) -> pd.Index:
    """Row labels that netCDF can hold and ArviZ can align on; failing that, positions."""
    if labels.nlevels == 1 and not labels.hasnans:
        values = labels.infer_objects().to_numpy()  # dates with a time zone become objects
        is_plain = labels.inferred_type == "string" or values.dtype.kind in "iufM"
        if is_plain and (plain := pd.Index(native(values))).is_unique:
            return plain
    return pd.Index(np.arange(len(labels)))


def only_column(name: str, table: Table, rows: int) -> pd.Series:
    """The table's values, once they are known to be one column of so many rows."""
    if (shape := table.frame.shape) != (rows, 1):
        raise ValueError(
            f"{name} must have one value for each of the {rows:,} rows of X, "
            f"but its shape is {shape[:1] if shape[1] == 1 else shape}"
        )
    return table.frame.iloc[:, 0]


def read_values(name: str, table: Table, labels: pd.Index) -> Array:
    """A new vector of floats, with one for each of the rows that `labels` names."""
    kind, numbers = classify(only_column(name, table, len(labels)), name)
    if kind != "numbers":
        hint = _FOR_CLASSES if (name, kind) == ("y", "text") else ""
        raise TypeError(f"{name} must hold numbers, not {kind}{hint}")
    refuse_infinite(numbers, name, labels)
    return numbers.copy()


def refuse_misaligned(tables: Mapping[str, Table]) -> None:
    """Raise an error unless those arguments that have an index have the same one.

    Rows are paired by position, so a different index would pair the wrong ones.
    """
    indexed = [(name, table) for name, table in tables.items() if table.has_index]
    for (first, one), (second, other) in itertools.pairwise(indexed):
        ours, theirs = one.frame.index, other.frame.index
        if ours.equals(theirs):
            continue
        is_shuffled = set(theirs) <= set(ours)
        cause = "the same index in different orders" if is_shuffled else "different indexes"
        message = (
            f"{first} and {second} have {cause}: align them with .reindex, "
            "or pair them by position with .to_numpy()"
        )
        # A coordinate says nothing of an index with another name, such as a new frame's numbering.
        is_unrelated = (one.is_coordinate or other.is_coordinate) and ours.names != theirs.names
        if is_shuffled or not is_unrelated:
            raise ValueError(message)
        warn(f"rows are paired by position, though {message}")


def refuse_infinite(values: Array, what: str, labels: pd.Index) -> None:
    """Raise an error that names the rows, if any of `values` is infinite."""
    if np.isinf(values).any():
        raise ValueError(f"{what} is infinite in rows {listing(labels[np.isinf(values)])}")


def in_order_of(names: Sequence[Any], values: Any, what: str) -> Any:
    """A pandas series or square frame, with each axis in the order of `names`; else `values`."""
    if not isinstance(values, pd.Series | pd.DataFrame):
        return values
    wanted, array = [str(name) for name in names], values.to_numpy()
    for axis, labels in enumerate(values.axes):
        given = respelled(map(str, labels), wanted)
        if len(given) != len(wanted) or given == wanted or is_numbering(labels):
            continue
        if set(given) == set(wanted) and labels.is_unique:
            array = array.take(pd.Index(given).get_indexer(wanted), axis)
        else:
            warn(
                f"{what} is read by position, because its labels {listing(given)} are not "
                f"{listing(wanted)}: use those, or pass .to_numpy()"
            )
    return array
