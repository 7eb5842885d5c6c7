"""How much f depends on each input."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.prediction.moments import interval_mass
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.distinct import draws_at
from bayesgp.trace.posterior import Posterior

#: This many functions are drawn, at this many draws of θ; with many inputs, at fewer.
_FUNCTIONS, _SETTINGS, _LEAST_SETTINGS, _SETTING_BUDGET = 480, 24, 3, 2_400
#: Each input is shuffled among at most the first number of rows; with many inputs, among fewer.
_MOST_ROWS, _LEAST_ROWS, _ROW_BUDGET = 300, 100, 3_000
#: Beyond some hundreds of inputs, the rows fall further, to half of their usual least.
_CELL_BUDGET = 60_000


@standard_settings
def relevance(idata: xr.DataTree, *, ci_prob: float | None = None) -> pd.DataFrame:
    """How far f moves when one input alone is shuffled among the training rows.

    That is √(mean((f(X') − f(X))²)/2), for one fixed shuffle, from up to 300 rows. For an input
    that acts by itself, it is the sd of that input's effect. Unlike a lengthscale, it also counts
    the mean, and can be compared between inputs. It is in y's units, or on a transform's scale.

    Parameters
    ----------
    idata : xarray.DataTree
        The trace from `fit` or `load`.
    ci_prob : float, optional
        As for `predict`.

    Returns
    -------
    pandas.DataFrame
        A row for each input, the most relevant first. `relevance` is the posterior median, and
        `lower` and `upper` are the ends of an equal-tailed interval. Several outputs have such rows
        each, under a further level of the index.

    Examples
    --------
    >>> bg.relevance(idata).columns.tolist()
    ['relevance', 'lower', 'upper']
    """
    posterior, ci_prob = Posterior.of(idata), interval_mass(ci_prob)
    X, schema, outputs = posterior.data.X, posterior.data.schema, posterior.process.outputs.factor
    if outputs is None:
        table = _among(posterior, X, ci_prob)
    else:
        name, codes = schema.names[outputs.column], outputs.codes(X)
        labels = outputs.labels(schema)
        each = {labels[k]: _among(posterior, X[codes == k], ci_prob) for k in np.unique(codes)}
        table = pd.concat(each, names=[name]).drop(name, level="input")
    table.attrs["ci_prob"] = ci_prob
    return table


def _among(posterior: Posterior, rows: Array, ci_prob: float) -> pd.DataFrame:
    schema, rng = posterior.data.schema, np.random.default_rng(0)
    X, used = rows[rng.permutation(len(rows))], sorted(posterior.marginal.ready().solver.f.columns)
    count = int(np.clip(_ROW_BUDGET // max(len(used), 1), _LEAST_ROWS, _MOST_ROWS))
    count = min(count, max(_CELL_BUDGET // max(len(used), 1), _LEAST_ROWS // 2))
    pairs = [_pairs(X, k, schema.columns[k].is_text, count) for k in used]
    # Each input costs a kernel over all the inputs, so with very many, fewer θ share the draws.
    settings = int(np.clip(_SETTING_BUDGET // max(len(used), 1), _LEAST_SETTINGS, _SETTINGS))
    thetas = np.repeat(posterior.spaced(settings), _FUNCTIONS // settings, axis=0)
    draws = np.zeros((X.shape[1], len(thetas)))
    with posterior.workers() as workers:
        draws[used] = draws_at(partial(_draws, posterior, X, used, pairs), thetas, rng, workers).T
    quantiles = np.quantile(draws, [0.5, (1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=1)
    table = pd.DataFrame(quantiles.T, schema.names, ["relevance", "lower", "upper"])
    table = table.reindex(pd.Index(schema.layout, name="input"), fill_value=0.0)
    return table.sort_values("relevance", ascending=False, kind="stable")


def _pairs(X: Array, column: int, is_text: bool, count: int) -> tuple[Array, Array]:
    """About `count` rows that stand for all, and their weights.

    The shuffle gives each row the value of the one before. The further that moves a row, the more
    surely it is picked, so that a rare value is not missed.
    """
    moves = X[:, column] - np.roll(X[:, column], 1)
    squares = (moves != 0) * 1.0 if is_text else moves**2
    sizes = 1 + squares / (squares.mean() or 1)
    chances = np.minimum(count * sizes / sizes.sum(), 1) if len(X) > count else np.ones(len(X))
    picked = np.flatnonzero(np.diff(np.floor(np.append(0.5, 0.5 + np.cumsum(chances)))))
    return picked, 1 / (len(X) * chances[picked])


def _draws(
    posterior: Posterior,
    X: Array,
    used: list[int],
    pairs: list[tuple[Array, Array]],
    theta: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Draws of each used input's relevance at one θ, as (functions, inputs)."""
    conditional, found = posterior.condition(theta[None]), np.zeros((len(used), count))
    for k, (column, (rows, weights)) in enumerate(zip(used, pairs, strict=True)):
        moved = X[rows]
        moved[:, column] = X[rows - 1, column]
        before, after = np.hsplit(conditional.draw(np.vstack([X[rows], moved]), count, rng), 2)
        found[k] = np.sqrt((after - before) ** 2 @ weights / 2)
    return found.T
