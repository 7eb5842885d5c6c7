"""Finds rows that were listed more than once, and tells them from repeats that tie by chance.

A copy looks like a second measurement that agrees perfectly with the first. So each one narrows
the intervals, and a few can drive an estimated noise to zero.
"""

from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from bayesgp.base.arrays import Array, column_sds, evenly_spaced, nearest_others
from bayesgp.base.errors import listing
from bayesgp.data.schema import Data

#: Values are the same within this share of their usual spacing, as one export may round them.
_SAME = 0.01
#: Values of y must also agree to this share of their size, which single precision allows.
_SAME_Y = 1e-6
#: Ties are copies if there are this many times more than chance gives, and at this level.
_EXCESS, _LEVEL = 2, 1e-3
_TRIED_NEIGHBOURS = 1_000
#: Where some repeats differ, this many times more must tie, and the others differ by so many steps
#: of y's rounding.
_TIED_PER_MIXED, _LEAST_STEPS = 5, 3
#: So many values among true repeats do not all occur an even number of times by chance.
_VALUES_TO_TELL = 20


def without_copies(data: Data, is_discrete: bool, is_limit: Array) -> Data:
    """The data with one of each row, if chance cannot explain the rows that tie.

    A site is one combination of inputs and row data, and its rows tie if they have the same y.
    `is_limit` marks the rows whose y is only a bound. In doubt, every row counts.
    """
    sites = np.zeros(len(data.y), int)
    for column in chain(map(_places, data.X.T), data.row_data.values()):
        if (sites := _groups(sites, column)).max() + 1 == len(sites):
            return data
    alike = _groups(sites, values := _places(data.y, _SAME_Y))
    sizes, is_tied = np.bincount(alike)[alike], pd.Index(alike).duplicated()
    is_mixed = sizes < np.bincount(sites)[sites]
    if (times := np.gcd.reduce(sizes)) > 1 and (is_mixed & ~is_tied).sum() >= _VALUES_TO_TELL:
        turns = pd.Series(alike).groupby(alike).cumcount().to_numpy()
        return leaving_out(data, turns >= sizes // times)  # the whole table was listed again

    # Honest values pile up at a limit, at zero, and at the ends of a scale.
    may_pile_up = is_limit | (data.y == 0) | (values == 0) | (values == values.max())
    is_telling = is_tied & ~is_mixed & ~may_pile_up
    found, mixed = (len(np.unique(sites[rows])) for rows in (is_telling, is_mixed))
    if found <= _TIED_PER_MIXED * mixed or (mixed and _are_close(data.y, sites, values, is_mixed)):
        return data
    expected = (found + mixed) * _chance_of_a_tie(data.X, sites, values, is_discrete)
    if found <= _EXCESS * expected or pdtrc(found - 1, expected) > _LEVEL:
        return data
    return leaving_out(data, is_tied & (sizes <= sizes[is_telling].max()))


def leaving_out(data: Data, is_copy: Array) -> Data:
    """The other rows, with a record of the copies' labels."""
    return replace(data.take(~is_copy), copies=tuple(data.labels[is_copy]))


def copies_in_words(data: Data) -> str:
    """The start of a message about the copies that were left out of these data."""
    count, total = len(data.copies), len(data.copies) + len(data.y)
    return (
        f"{count:,} of the {total:,} rows are copies of others, with the same inputs and the same "
        f"y (rows {listing(data.copies, 5)})"
    )


def _groups(groups: Array, values: Array) -> Array:
    """For each row, a number from 0 up for its combination of a group and a value."""
    return pd.factorize(groups * len(groups) + pd.factorize(values)[0])[0]


def _places(x: Array, share_of_size: float | None = None) -> Array:
    """Each value's rank among the distinct values, where those that are all but equal share one."""
    distinct, which = np.unique(x, return_inverse=True)
    if not (gaps := np.diff(distinct)).size:
        return which
    # Half of the gaps may lie between a value and its own copy.
    is_apart = gaps > _SAME * min(np.quantile(gaps, 0.75), gaps.mean())
    if share_of_size:
        is_apart |= gaps > share_of_size * np.abs(distinct[1:])
    return np.append(0, np.cumsum(is_apart))[which]


def _are_close(y: Array, sites: Array, values: Array, is_mixed: Array) -> bool:
    """Whether repeats that differ do so by only a few steps of y's rounding, and so often tie."""
    step = np.diff(y[np.unique(values, return_index=True)[1]]).min()
    by_site = pd.Series(y[is_mixed]).groupby(sites[is_mixed])
    return bool((by_site.max() - by_site.min()).median() < _LEAST_STEPS * step)


def _chance_of_a_tie(X: Array, sites: Array, values: Array, is_discrete: bool) -> float:
    """How often neighbouring sites have the same y. Counts can tie, even if none of these do."""
    first = np.unique(sites, return_index=True)[1]
    if len(first) < 2:
        return 1.0
    tried = evenly_spaced(len(first), min(len(first), _TRIED_NEIGHBOURS))
    nearest = nearest_others(X[first] / column_sds(X), tried)
    ties = np.sum(values[first[tried]] == values[first[nearest]])
    return (ties + 1) / (len(tried) + 2) if is_discrete else ties / len(tried)
