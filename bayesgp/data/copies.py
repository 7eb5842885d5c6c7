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
#: A site with this many different values shows its own rounding.
_VALUES_TO_TELL = 5
_TRIED_NEIGHBOURS = 1_000


def without_copies(data: Data, is_discrete: bool, is_limit: Array) -> Data:
    """The data with one of each row, if more rows tie than chance explains.

    A row ties with another that has the same inputs, row data and y. `is_limit` marks the rows
    whose y is only a bound.
    """
    sites = np.zeros(len(data.y), int)
    for column in chain(map(_places, data.X.T), data.row_data.values()):
        if (sites := _groups(sites, column)).max() + 1 == len(sites):
            return data
    values = _places(data.y, _SAME_Y)
    alike = _groups(sites, values)
    is_tied = pd.Index(alike).duplicated()
    # Honest values pile up at a limit, at zero, and at the ends of a scale.
    may_pile_up = is_limit | (data.y == 0) | (values == 0) | (values == values.max())
    if not (is_telling := is_tied & ~may_pile_up).any():
        return data
    chance = _chance_of_a_tie(data.take(~is_tied), sites[~is_tied], values[~is_tied], is_discrete)
    repeats = sites[~may_pile_up][pd.Index(sites[~may_pile_up]).duplicated()]
    found, expected = is_telling.sum(), chance[repeats].sum()
    if found <= _EXCESS * expected or pdtrc(found - 1, expected) > _LEVEL:
        return data
    sizes = np.bincount(alike)[alike]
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


def _chance_of_a_tie(distinct: Data, sites: Array, values: Array, is_discrete: bool) -> Array:
    """For each site, about how often a further measurement would equal one that is there already.

    That is the step that y is rounded to, over the gap between the site's different values. It is
    never less than how often neighbouring sites tie.
    """
    levels = distinct.y[np.unique(values, return_index=True)[1]]
    gaps, sizes = np.diff(levels), np.maximum(np.abs(levels[1:]), np.abs(levels[:-1]))
    # Rounding is to so many decimals, or to so many significant digits.
    steps = np.maximum(gaps.min(), (gaps / sizes).min() * np.abs(distinct.y))
    table = pd.DataFrame({"site": sites, "y": distinct.y, "step": steps}).sort_values(["site", "y"])
    table["gap"], table["recurs"] = (
        table.groupby("site").y.diff(),
        pd.Series(np.bincount(values)[values] > 1),
    )
    by_site = table.groupby("site")
    # Logs of counts have neither kind. But their values recur at other sites, or lie evenly.
    own_step = by_site.gap.min().where(by_site.size() >= _VALUES_TO_TELL, 0)
    within = np.maximum(by_site.step.min(), own_step) / by_site.gap.median()
    within = within.clip(by_site.recurs.mean(), 1)
    within = within.fillna(within.mean()).fillna(0).to_numpy()

    first = np.unique(sites, return_index=True)[1]
    if len(first) < 2:
        return within
    tried = evenly_spaced(len(first), min(len(first), _TRIED_NEIGHBOURS))
    nearest = nearest_others(distinct.X[first] / column_sds(distinct.X), tried)
    ties = np.sum(values[first[tried]] == values[first[nearest]])
    # Counts can always tie, even if none of these neighbours do.
    return np.maximum(within, (ties + 1) / (len(tried) + 2) if is_discrete else ties / len(tried))
