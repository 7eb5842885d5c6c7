"""From a trace and some more rows to the trace of them all."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.data.codes import check_real_values, refuse_codes
from bayesgp.data.containers import is_numbering
from bayesgp.data.copies import leaving_out
from bayesgp.data.schema import Data
from bayesgp.fitting.fit import fit
from bayesgp.fitting.rebuild import rebuilt
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.likelihoods.row_data import given_row_data, how_to_give
from bayesgp.model.flat_globe import on_same_map
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.labels import draws_in
from bayesgp.trace.posterior import Posterior

#: Even classes seldom repeat, by chance, a run of rows in which y changes so many times.
_LEAST_CHANGES = 6


@standard_settings
def update(
    idata: xr.DataTree,
    X: Any,
    y: Any,
    *,
    noise_sd: Any = None,
    row_data: Any = None,
    slopes: Any = None,
    real_values: Any = None,
    **arguments_of_fit: Any,
) -> xr.DataTree:
    """The trace of a model's rows together with new ones.

    It builds the model again from the arguments that the trace stores, and fits it to all the rows.
    So default priors follow all the data, and `auto_gp` chooses again.

    Parameters
    ----------
    idata : xarray.DataTree
        The trace from `fit`, `update` or `load`. It is not changed.
    X, y
        The new rows alone, as for the model. If their labels are only positions, or are taken
        already, they are numbered on from the old rows.
    noise_sd : array or number, optional
        Under `KnownNoise`, the error bars of the new rows.
    row_data : dict, optional
        Under a `likelihood`, what it needs about the new rows, as for `predict`.
    slopes : dict, optional
        Any that were measured at the new rows, as for `GP`.
    real_values : list of numbers, optional
        As for `GP`. Any that the old rows hold are known to be real.
    **arguments_of_fit
        `method`, `draws`, `chains` and `predictive` default to those of the trace.

    Examples
    --------
    >>> later = bg.update(idata, [10.5], [-0.9], random_seed=1, progressbar=False)
    >>> later.observed_data.y.size
    21
    """
    old = Posterior.of(idata)
    recipe, observed = old.recipe, old.structure.observation_model
    if slopes is not None and recipe.builder != "GP":
        raise ValueError("only a model from bg.GP takes slopes")
    row_data = given_row_data(observed, row_data, noise_sd)
    new = _read_more_rows(observed, old.data, X, y, row_data, slopes)
    data = _joined(old.data, on_same_map(old.process, old.data, new))
    known = np.concatenate([each.ravel() for each in old.data.arrays])
    refuse_codes(data, np.append(known, check_real_values(real_values)))
    if np.count_nonzero(np.diff(new.y)) >= _LEAST_CHANGES and _ends_with(old.data, new):
        data = leaving_out(data, np.arange(len(data.y)) >= len(old.data.y))
    else:
        data = observed.without_copies(data)
    inherited = {"method": old.run.method, "predictive": "log_likelihood" in idata.children}
    if old.run.method == arguments_of_fit.get("method", old.run.method) != "map":
        sizes = draws_in(idata, "posterior").sizes
        inherited |= {"draws": sizes["draw"], "chains": sizes["chain"]}
    arguments: dict[str, Any] = inherited | arguments_of_fit
    return fit(rebuilt(recipe, data), **arguments)


def _read_more_rows(
    model: ObservationModel, old: Data, X: Any, y: Any, row_data: dict[str, Any], slopes: Any
) -> Data:
    """The user's X, y and row data, once they are known to suit the model of the `old` rows."""
    if y is None:
        raise TypeError("y must hold one number for each row of X, not None")
    model.refuse_dropping(X, y, dict(old.schema.row_columns) | row_data)
    rows = old.schema.read(X, y, row_data, y_required=True, slopes=slopes)
    rows = model.completed(rows, old, is_scored=True)
    if lacking := model.lacking_in(rows):
        raise ValueError(f"this fit needs {how_to_give(lacking, 'of the new rows too', old)}")
    model.refuse_impossible(rows)
    return rows


def _ends_with(old: Data, new: Data) -> bool:
    """Whether the new rows are the last of the old, as when a notebook's cell is run twice."""
    last = old.take(slice(-len(new.y), None))
    return np.array_equal(last.X, new.X) and np.array_equal(last.y, new.y)


def _joined(old: Data, new: Data) -> Data:
    labels = old.labels.append(new.stored_labels)
    is_alike = old.labels.dtype.kind == new.stored_labels.dtype.kind
    if is_numbering(new.stored_labels) or not (is_alike and labels.is_unique):
        labels = old.labels.append(new.schema.numbered_after(old.labels, new))
        if old.labels.dtype.kind not in "iu" and not (labels := labels.astype(str)).is_unique:
            labels = pd.Index(np.arange(len(labels)))
    row_data = {name: np.append(old.row_data[name], new.row_data[name]) for name in old.row_data}
    X, y = np.vstack([old.X, new.X]), np.append(old.y, new.y)
    slopes = {
        name: np.concatenate([each.slopes.get(name, each.y * np.nan) for each in (old, new)])
        for name in new.schema.names
        if name in {**old.slopes, **new.slopes}
    }
    return Data(new.schema, X, labels, labels, y, row_data, slopes=slopes)
