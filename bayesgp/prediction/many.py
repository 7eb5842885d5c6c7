"""One table of predictions from the traces of many series."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.data.containers import Table, as_table, is_several
from bayesgp.data.frames import refuse_misaligned
from bayesgp.runtime.each_series import for_each_series
from bayesgp.runtime.workers import Workers
from bayesgp.trace.many import Many

_SECONDS_EACH = 0.2
_OF_CURVE = ("mean", "sd", "lower", "upper")


def predict_each(
    predict: Callable[..., xr.Dataset],
    many: Many,
    X: Any,
    by_row: dict[str, Any],
    cores: int | None,
) -> xr.Dataset:
    """`predict` for each series, at its own rows of X and of the arguments `by_row`."""
    table = None if X is None else as_table(X, "X")
    if table is None:
        if any(value is not None for value in by_row.values()):
            raise ValueError("y, noise_sd and row_data need the X that they belong to")
        places, jobs = {}, {label: (trace, by_row) for label, trace in many.traces.items()}
    else:
        places = many.labelling.rows_of(table.frame)
        own = partial(_taken, by_row | {"X": table}, table)
        jobs = {label: (many.traces[label], own(rows)) for label, rows in places.items()}
    found, _ = for_each_series(
        partial(_in_units_of_y, predict), jobs, Workers(cores), "Predicting", _SECONDS_EACH
    )
    by, values = many.labelling
    parts = [
        each.assign_coords(
            {name: ("row", [value] * each.sizes["row"]) for name, value in zip(by, values[label])}  # noqa: B905
        )
        for label, each in found.items()
    ]
    joined = xr.concat(parts, "row", "all", "different", "equals", combine_attrs="drop_conflicts")
    joined.attrs = {"ci_prob": parts[0].attrs["ci_prob"]}
    if reasons := dict.fromkeys(each.attrs["missing"] for each in parts if "missing" in each.attrs):
        joined.attrs["missing"] = "; ".join(reasons)
    if table is None:
        return joined
    if sum(map(len, places.values())) > len(table.frame):  # several series share each row
        return joined.assign_coords(row=np.arange(joined.sizes["row"]))
    joined = joined.sortby("row")
    return joined.assign_coords(row=table.frame.index[joined.row].to_flat_index().rename(None))


def _taken(value: Any, X: Table, rows: Array, name: str = "") -> Any:
    """These rows of an argument that has a value for each of X's, labelled by their positions."""
    if isinstance(value, Mapping) or (name == "row_data" and value is not None):
        return {key: _taken(value[key], X, rows, key) for key in value}
    if value is None or not (isinstance(value, Table) or is_several(value)):
        return value
    if len((table := as_table(value, name)).frame) != len(X.frame):
        raise ValueError(f"X has {len(X.frame):,} rows, but {name} has {len(table.frame):,}")
    refuse_misaligned({"X": X, name: table})
    return table._replace(frame=table.frame.iloc[rows].set_axis(pd.Index(rows)), has_index=True)


def _in_units_of_y(
    predict: Callable[..., xr.Dataset], job: tuple[xr.DataTree, dict[str, Any]], cores: int | None
) -> xr.Dataset:
    """f is on another scale in each series, so only the curve in y's terms is kept."""
    trace, arguments = job
    found = predict(trace, **arguments, cores=cores)
    if "mu_mean" not in found:
        found = found.rename({f"f_{name}": f"mu_{name}" for name in _OF_CURVE})
    return found.drop_vars(["mu_median", *(f"f_{name}" for name in _OF_CURVE)], errors="ignore")
