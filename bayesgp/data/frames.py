"""Whatever holds the user's values becomes a pandas frame, and is checked row by row."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.base.arguments import is_number
from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.data.columns import classify


def as_frame(values: Any, argument: str) -> pd.DataFrame:
    """An array, a series, a table or a dictionary as a frame. `argument` names it in errors."""
    if hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if isinstance(values, Mapping):
        values = {name: v if np.ndim(v) else [v] for name, v in values.items()}
    elif np.ndim(values) == 0:
        values = [np.asarray(values)[()]]
    try:
        frame = pd.DataFrame(values)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{argument} must be a 1-D or 2-D array or a table: {error}") from None
    if frame.empty:
        raise ValueError(f"{argument} is empty: its shape is {frame.shape}")
    return frame


def has_names(frame: pd.DataFrame) -> bool:
    """Whether the columns have names of their own, and not pandas' numbering."""
    return list(frame.columns) != list(range(frame.shape[1]))


def storable_labels(labels: pd.Index) -> pd.Index:
    """Row labels that netCDF can hold and ArviZ can align on; failing that, positions."""
    plain = labels.inferred_type in ("integer", "floating", "string", "datetime64")
    if plain and labels.is_unique and not labels.hasnans and getattr(labels, "tz", None) is None:
        return pd.Index(labels.to_numpy())
    return pd.Index(np.arange(len(labels)))


def read_values(name: str, values: Any, labels: pd.Index) -> Array:
    """A new vector of floats, with one for each of the rows that `labels` names."""
    frame = as_frame(values, name)
    if frame.shape != (len(labels), 1):
        raise ValueError(
            f"{name} must have one value for each of the {len(labels):,} rows of X, "
            f"but its shape is {np.shape(values)}"
        )
    kind, numbers = classify(frame.iloc[:, 0], name)
    if kind != "numbers":
        raise TypeError(f"{name} must hold numbers, not {kind}")
    refuse_infinite(numbers, name, labels)
    return numbers.copy()


def read_row_data(name: str, values: Any, labels: pd.Index) -> Array:
    """A size, such as an error bar, for each row. One number stands for all the rows."""
    given = np.full(len(labels), values) if is_number(values) else values
    numbers = read_values(name, given, labels)
    if (numbers < 0).any():
        raise ValueError(f"{name} is negative in rows {listing(labels[numbers < 0])}")
    return numbers


def refuse_misaligned(arguments: dict[str, Any]) -> None:
    """Raise an error unless those arguments that have an index have the same one.

    Rows are paired by position, so a different index would pair the wrong ones.
    """
    indexes = [
        (name, as_frame(given, name).index)
        for name, given in arguments.items()
        for parts in [given.values() if isinstance(given, Mapping) else [given]]
        if any(isinstance(part, pd.Series | pd.DataFrame) for part in parts)
    ]
    for (first, ours), (second, theirs) in itertools.pairwise(indexes):
        if not ours.equals(theirs):
            is_shuffled = theirs.isin(ours).all()
            cause = "the same index in different orders" if is_shuffled else "different indexes"
            raise ValueError(
                f"{first} and {second} have {cause}: align them with .reindex, "
                "or pair them by position with .to_numpy()"
            )


def refuse_infinite(values: Array, what: str, labels: pd.Index) -> None:
    """Raise an error that names the rows, if any of `values` is infinite."""
    if np.isinf(values).any():
        raise ValueError(f"{what} is infinite in rows {listing(labels[np.isinf(values)])}")
