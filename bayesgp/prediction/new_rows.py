"""The rows that a prediction is asked for, once they are known to suit the model."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing, warn
from bayesgp.base.storable import users_classes
from bayesgp.basis.cycles import refuse_clock_change
from bayesgp.data.columns import respelled
from bayesgp.data.containers import as_table, with_rows_first
from bayesgp.data.schema import Data
from bayesgp.kernels.validity import refuse_invalid, sample_of_rows
from bayesgp.likelihoods.row_data import how_to_give
from bayesgp.model.flat_globe import on_same_map
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.trace.posterior import Posterior

#: The user's own classes are tried at the new rows under this many draws of θ, and beside this
#: many training rows.
_TRIED_DRAWS, _TRAINING_ROWS = 3, 30
#: Inputs this many times as large as the training inputs are tried for overflow.
_FAR = 1e6


def read_rows(
    posterior: Posterior,
    quantity: Quantity,
    X: Any,
    y: Any,
    row_data: dict[str, Any],
    spare: Collection[int] = (),
) -> Data:
    """Check and convert the arguments of a prediction. Without X, these are the training rows.

    X may lack the columns that the quantity does not use, and any that are `spare`.
    """
    data, model = posterior.data, posterior.structure.observation_model
    if not quantity.is_f and (y is not None or row_data):
        extra = "row_data" if row_data.keys() - {"noise_sd"} else "noise_sd"
        raise ValueError(f"a component or a derivative is never observed: leave out y and {extra}")
    if X is None and y is not None:
        raise ValueError("y needs the X that it was observed at; bg.loo scores the training rows")
    rows = data
    if X is not None or row_data:
        if X is None:
            X, row_data = (
                data.schema.frame(data.X).set_axis(data.labels),
                {**data.row_data, **row_data},
            )
        needed = quantity.columns.union(model.columns if quantity.is_f else ()).difference(spare)
        X, unused = _padded(X, data, needed) if len(needed) < data.X.shape[1] else (X, ())
        rows = replace(data.schema.read(X, y, row_data), unused=unused)
        rows = model.completed(on_same_map(posterior.process, data, rows), data, y is not None)
    if (lacking := model.lacking_in(rows)) and y is not None:
        raise ValueError(f"log_density needs {how_to_give(lacking, 'of this y', rows)}")
    if not lacking:
        model.refuse_impossible(rows)
    refuse_unsuitable_inputs(posterior, quantity, rows)
    _try_far_rows(posterior, quantity, rows)
    return rows


def _padded(X: Any, training: Data, needed: set[int]) -> tuple[Any, tuple[int, ...]]:
    """X, with any value in the columns that it lacks and are not needed; and those columns."""
    schema, known = training.schema, training.schema.given_names
    table = as_table(with_rows_first(X, schema.column_dim, schema.names), "X")
    frame, wanted = table.frame, [name for k, name in enumerate(known) if k in needed]
    if not table.has_names and frame.shape[1] == len(wanted) < len(known):
        frame = frame.set_axis(wanted, axis=1)
    given = respelled(map(str, frame), known)
    unused = tuple(k for k, name in enumerate(known) if name not in given)
    if not unused or len(unused) == len(known) or not needed.isdisjoint(unused):
        return X, ()
    filler = schema.frame(training.X[np.zeros(len(frame), int)]).iloc[:, list(unused)]
    frame = pd.concat([frame.reset_index(drop=True), filler], axis=1).set_axis(frame.index)
    return table._replace(frame=frame, units=table.units + [None] * len(unused)), unused


def refuse_unsuitable_inputs(posterior: Posterior, quantity: Quantity, rows: Data) -> None:
    """Raise an error if the quantity is not defined at these rows, and warn of likely slips."""
    data = posterior.data
    quantity.refuse_outside(rows)
    for k, seen in posterior.seen_levels.items():
        # It may be meant, but a slip of spelling would look just the same. A level whose rows were
        # all left out for missing values is unseen too, though the fit knows its name.
        if (codes := np.setdiff1d(rows.X[:, k], seen)).size:
            column = rows.schema.columns[k]
            unseen = map(column.show, codes)
            warn(
                f"the fit has not seen {listing(unseen)} in column {column.name!r}, "
                "so it uses the prior"
            )
    refuse_clock_changes(posterior.process, posterior.thetas, data, rows)
    if quantity.column is not None:
        quantity.refuse_rough(posterior.thetas, rows.X, np.ptp(data.X, axis=0))
    if rows is not data and posterior.structure.fingerprint is not None:
        thetas = np.unique(posterior.spaced(_TRIED_DRAWS), axis=0)
        refuse_undefined(quantity, thetas, rows, data)


def refuse_clock_changes(process: Process, thetas: Array, training: Data, rows: Data) -> None:
    """Raise an error if new rows lie beyond a change of the clocks, which a cycle may follow."""
    for k, periods in process.periods(thetas):
        known = training.X[:, k]
        refuse_clock_change(training.schema.columns[k], periods, known, known, rows.X[:, k])


def _try_far_rows(posterior: Posterior, quantity: Quantity, rows: Data) -> None:
    """Far from the data some models return to their prior, and others' powers of x overflow."""
    far = rows.take((np.abs(rows.X) / _FAR > np.abs(posterior.data.X).max(axis=0) + 1).any(axis=1))
    if len(far.X):
        with np.errstate(all="ignore"):
            [mean], [variance] = posterior.condition(posterior.thetas[:1]).moments(far.X, quantity)
        refuse_overflow(far, ~(np.isfinite(mean) & np.isfinite(variance)))


def refuse_overflow(rows: Data, overflows: Array) -> None:
    """Raise an error that names the rows at which `overflows` is true, if there are any."""
    if overflows.any():
        raise ValueError(
            f"rows {listing(rows.labels[overflows])} of X are too large: the result overflows there"
        )


def refuse_undefined(quantity: Quantity, thetas: Array, rows: Data, training: Data) -> None:
    """Raise an error if new rows lie outside the domain of the user's own kernel or mean."""
    if not (is_defined := quantity.is_defined(thetas, rows.X)).all():
        raise ValueError(
            f"{' or '.join(users_classes(quantity.process))} is not defined at rows "
            f"{listing(rows.labels[~is_defined])} of X: "
            "a prior variance there is negative, or a value is not finite"
        )
    if (kernel := quantity.process.kernel) is not None:
        refuse_invalid(
            kernel,
            thetas,
            np.vstack([sample_of_rows(training.X, _TRAINING_ROWS), sample_of_rows(rows.X)]),
        )
