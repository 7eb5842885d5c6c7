"""What `total` and `effects` share: rows in groups, and the table that describes their draws."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.data.containers import Table, as_table
from bayesgp.data.frames import read_values, refuse_misaligned

DRAWS = 4_000


def weights_by_group(
    table: Table, by: Any, weights: Any, average: bool
) -> tuple[pd.Index, sparse.csc_array]:
    """The groups' names, and each row's weight in each, as (groups, rows)."""
    frame, values = table.frame, np.ones(len(table.frame))
    try:
        if weights is not None:
            given = as_table(frame[weights] if isinstance(weights, str) else weights, "weights")
            values = read_values("weights", given, frame.index)
            refuse_misaligned({"X": table, "weights": given})
        names, members = pd.Index(["average" if average else "total"]), [np.arange(len(frame))]
        if by is not None:
            place = object()  # no column of the user's has this name
            numbered = frame.copy()
            numbered[place] = np.arange(len(frame))
            lists = numbered.groupby(by, observed=True, dropna=False)[place].agg(list)
            lists = lists[lists.map(len) > 0]
            names, members = lists.index, list(map(np.array, lists))
    except KeyError as error:
        raise ValueError(f"there is no column {error}; the rows have {listing(frame)}") from None
    if np.isnan(values).any():
        raise ValueError(f"weights is missing in rows {listing(frame.index[np.isnan(values)])}")
    rows, groups = np.concatenate(members), np.repeat(range(len(names)), list(map(len, members)))
    sums = np.bincount(groups, values[rows]) if average else np.ones(len(names))
    if not sums.all():
        raise ValueError(f"the weights of {listing(names[sums == 0])} add up to 0")
    shape = len(names), len(frame)
    return names, sparse.csc_array((values[rows] / sums[groups], (groups, rows)), shape)


def described(draws: Array, index: pd.Index, ci_prob: float) -> pd.DataFrame:
    """A row for each row of `draws`, with its centre, its sd and an equal-tailed interval."""
    tail = (1 - ci_prob) / 2
    median, lower, upper = np.quantile(draws, [0.5, tail, 1 - tail], axis=1)
    columns = {"median": median, "mean": draws.mean(axis=1), "sd": draws.std(axis=1, ddof=1)}
    # Under a log, one draw can move the mean by more than the interval's width.
    farthest = np.abs(draws - median[:, None]).max(axis=1)
    is_luck = (farthest / draws.shape[1] > upper - lower) & (upper > lower)
    columns |= {name: np.where(is_luck, np.nan, columns[name]) for name in ("mean", "sd")}
    table = pd.DataFrame(columns | {"lower": lower, "upper": upper}, index)
    table.attrs["ci_prob"] = ci_prob
    return table
