"""How much the curve moves when one input does, averaged over rows."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arguments import Seed, check_flag, generator
from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.data.classes import OrderedSchema
from bayesgp.data.containers import as_table, unwrap
from bayesgp.data.factor import factors_in
from bayesgp.data.schema import Data
from bayesgp.kernels.evaluate import prior_variance
from bayesgp.likelihoods.linked import Linked
from bayesgp.likelihoods.ordinal import Ordinal
from bayesgp.likelihoods.standard import link_of_chance
from bayesgp.likelihoods.transforms import Link
from bayesgp.prediction.draws import summarised_draws
from bayesgp.prediction.groupings import DRAWS, described, weights_by_group
from bayesgp.prediction.moments import interval_mass
from bayesgp.prediction.new_rows import read_rows, refuse_unsuitable_inputs
from bayesgp.process.process import Process
from bayesgp.process.quantity import MEAN, Quantity, quantity_of
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.posterior import Posterior

#: A slope is taken across this share of the column's distinct values, to each side of a row.
_SLOPE_REACH = 0.01
#: By default f is drawn at about so many points, or few where that is dear, from so many rows up.
_POINTS, _FEW_POINTS, _LEAST_ROWS = 40_000, 2_000, 30
_MOST_POINTS = 5_000_000
_NEGLIGIBLE_SHARE = 0.01
#: There are fewer draws where they would hold more values than this.
_DRAWN_VALUES, _LEAST_DRAWS = 6 * 10**7, 400


class _Change(NamedTuple):
    """One column, and the values to set it to. With none, it is nudged for a slope."""

    column: int
    values: Array

    @property
    def settings(self) -> int:
        return len(self.values) or 2


@standard_settings
def effects(
    idata: xr.DataTree,
    column: Any = None,
    values: Any = None,
    *,
    X: Any = None,
    by: Any = None,
    ratio: bool = False,
    at_least: Any = None,
    ci_prob: float | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """How much the curve `mu` moves when one input changes, in y's units, averaged over rows.

    The other inputs keep each row's own values. Random effects are averaged over, so the answer is
    about the population, unless `column` or `by` names their groups.

    Parameters
    ----------
    idata : xarray.DataTree
        The trace from `fit` or `load`.
    column : column name or position, optional
        The input to change. By default each in turn, except those that only label random groups.
    values : list, optional
        Each of these is compared with the first. By default they are a column's levels, or its 0
        and 1; any other column gets its average slope, which for dates is per day.
    X : optional
        The rows to average over, which need not have the column itself. By default the data.
    by : optional
        As for `total`: an answer for each group of rows. Several outputs always get one each.
    ratio : bool
        Whether to divide the averages, in place of subtracting. A slope becomes a ratio per unit.
    at_least : a class of y, optional
        For ratings: the curve is then the probability of this class or a higher one. Without it,
        effects are on f's scale.
    ci_prob, random_seed, progressbar : optional
        As for `predict` and `sample_functions`.

    Returns
    -------
    pandas.DataFrame
        Indexed by `input`, `contrast` and any groups: the `median`, `mean`, `sd`, `lower` and
        `upper` of the change, and `p_positive`, the probability that the curve rises.

    Examples
    --------
    >>> bg.effects(idata, "x", [2, 4], random_seed=1).index.tolist()
    [('x', '4 vs 2')]
    """
    posterior, ci_prob, rng = Posterior.of(idata), interval_mass(ci_prob), generator(random_seed)
    process, ratio = posterior.process, check_flag("ratio", ratio)
    changes = _changes(posterior, column, values)
    quantity, random = _population(process, changes, by)
    link, origin = _curve(posterior, at_least, ratio)
    rows, table, is_sampled = _rows(posterior, quantity, changes, X)
    if outputs := process.schema.names_at(process.outputs.columns):
        by = outputs + [key for key in _keys(by) if not (isinstance(key, str) and key in outputs)]
    groups, weights = weights_by_group(table, by, None, average=True)
    settings = (_points(each, rows.X, posterior.data.X) for each in changes)
    points, widths = zip(*settings, strict=True)
    moved = rows.take(np.tile(np.arange(len(rows.X)), sum(map(len, points))))
    moved = replace(moved, X=np.concatenate(np.concatenate(points)))
    refuse_unsuitable_inputs(posterior, quantity, moved)
    starts = np.cumsum([0, *map(len, points)])

    def averages(theta: Array, f: Array, rng: np.random.Generator) -> Array:
        """For each draw: each contrast's mean change and starting level, in each group."""
        f = f - origin(theta)
        if random is None or link.is_identity:
            mu = link.inverse(f)
        else:
            variances = prior_variance(random.with_itself, theta[None], moved.X)
            mu = link.moments(f, np.sqrt(variances))[0]
        mu, shape = mu.reshape(len(f), -1, len(rows.X)), (len(f), len(rows.X))
        # Weights as in Rubin's bootstrap allow for averaging over only some of the rows.
        shares = rng.exponential(size=shape) if is_sampled else np.ones(shape)
        pairs = [
            ((mu[:, k] - mu[:, start]) / width, mu[:, start])
            for (start, stop), width in zip(pairwise(starts), widths, strict=True)
            for k in range(start + 1, stop)
        ]
        sums = np.array([[(each * shares) @ weights.T for each in pair] for pair in pairs])
        return np.moveaxis(sums / (shares @ weights.T), 2, 0)

    affordable = _DRAWN_VALUES // (len(moved.X) + len(posterior.data.y))
    count = min(max(affordable, _LEAST_DRAWS), DRAWS)
    drawn = summarised_draws(posterior, quantity, moved.X, averages, count, rng, progressbar)
    change, level = drawn.transpose(2, 1, 3, 0)
    labels = [label for each in changes for label in _labels(each, posterior.data, ratio)]
    rises = (change > 0).mean(axis=2).ravel()
    if ratio:
        change = _as_ratios(change, level, changes)
    index = pd.concat(dict.fromkeys(labels, groups.to_series()), names=["input", "contrast"]).index
    index = index.droplevel(-1) if by is None else index
    return described(change.reshape(-1, count), index, ci_prob).assign(p_positive=rises)


def changeable_columns(posterior: Posterior) -> list[int]:
    """The inputs that f depends on and that vary, less those that only label groups or outputs."""
    process, X = posterior.process, posterior.data.X
    labels = {*process.outputs.columns, *process.grouping_columns}
    return [k for k in sorted(quantity_of(process).columns - labels) if np.ptp(X[:, k])]


def _curve(
    posterior: Posterior, at_least: Any, is_ratio: bool
) -> tuple[Link, Callable[[Array], Any]]:
    """The link that turns f into the curve, and for one θ the point from which it measures f."""
    model, schema = posterior.structure.observation_model, posterior.data.schema
    if at_least is None:
        if is_ratio and isinstance(schema, OrderedSchema):
            raise ValueError(
                "the latent scale of ratings has no zero, and so no ratios: give a class as "
                "at_least. Under the logit link, exp of a plain effect is an odds ratio"
            )
        return model.link, lambda theta: 0.0
    if not isinstance(schema, OrderedSchema):
        raise ValueError("at_least is for ordered classes, under likelihood=bg.Ordinal()")
    if at_least not in (higher := schema.classes[1:]):
        raise ValueError(f"at_least takes a class above the lowest: {listing(higher, len(higher))}")
    assert isinstance(model, Linked) and isinstance(model.formula, Ordinal)
    link, k = link_of_chance(model.formula.link), higher.index(at_least)
    return link, lambda theta: model.reported(theta)["cutpoints"][1][k]


def _changes(posterior: Posterior, column: Any, values: Any) -> list[_Change]:
    process, data = posterior.process, posterior.data
    if column is None and values is not None:
        raise ValueError("values needs the column that they are of")
    columns = (
        changeable_columns(posterior)
        if column is None
        else data.schema.positions([column], text=True)
    )
    if not columns or set(columns) & set(process.outputs.columns):
        raise ValueError("effects needs an input that varies, and that does not name the output")
    if values is not None:
        return [_Change(k := columns[0], _read_values(data, k, values))]
    levelled = {*process.level_columns, *(factor.column for factor in factors_in(process))}
    changes = []
    for k in columns:
        if len(seen := np.unique(data.X[:, k])) < 2:
            raise ValueError(f"{data.schema.names[k]!r} is constant in the data: give its values")
        is_switch = data.schema.columns[k].kind == "numbers" and seen.tolist() == [0, 1]
        changes.append(_Change(k, seen if k in levelled or is_switch else seen[:0]))
    return changes


def _read_values(data: Data, k: int, values: Any) -> Array:
    column, (given, unit) = data.schema.columns[k], unwrap(values, "values")
    if not pd.api.types.is_list_like(given) or len(given := list(given)) < 2:
        raise ValueError("values takes two or more: the first, and those to compare with it")
    if len(set(map(str, given))) < len(given):
        raise ValueError("values must differ from each other")
    if column.is_time:
        return np.array([column.number_of("values", each) for each in given])
    numbers = column.to_numbers(column.in_own_unit(pd.Series(given), unit))
    if (is_unknown := ~np.isfinite(numbers) | (column.is_text & (numbers < 0))).any():
        known = f"; it has {listing(column.levels)}" if column.is_text else ""
        unknown = listing(np.array(given, object)[is_unknown])
        raise ValueError(f"{unknown} is no value of {column.name!r}{known}")
    return numbers


def _population(
    process: Process, changes: list[_Change], by: Any
) -> tuple[Quantity, Quantity | None]:
    """The part of f to draw, and any random part that is left to average over.

    A random term stays if its groups are asked about, or if only such terms use a changed column.
    """
    schema, random = process.schema, process.random_terms
    asked = {each.column for each in changes}
    named = {
        schema.names.index(key) for key in _keys(by) if isinstance(key, str) and key in schema.names
    }
    fixed = process.mean_columns.union(
        *(k.columns for n, k in process.terms.items() if n not in random)
    )
    dropped = [
        name
        for name, grouping in random.items()
        if not (grouping <= named or process.terms[name].columns & asked - fixed)
    ]
    if not dropped:
        return quantity_of(process), None
    kept = [name for name in process.terms if name not in dropped]
    return quantity_of(process, [*kept, MEAN]), quantity_of(process, dropped)


def _keys(by: Any) -> list[Any]:
    return [] if by is None else by if isinstance(by, list) else [by]


def _rows(
    posterior: Posterior, quantity: Quantity, changes: Collection[_Change], X: Any
) -> tuple[Data, Any, bool]:
    """The rows to average over, as a table too; and whether they only stand for all the data."""
    data, settings = posterior.data, sum(each.settings for each in changes)
    if X is None:
        points = _POINTS if posterior.marginal.solver.draws_many_rows else _FEW_POINTS
        shuffled = np.random.default_rng(0).permutation(len(data.y))
        rows = data.take(np.sort(shuffled[: max(points // settings, _LEAST_ROWS)]))
    else:
        spare = [each.column for each in changes if len(each.values) and len(changes) == 1]
        rows = read_rows(posterior, quantity, X, None, {}, spare)
    if settings * len(rows.X) > _MOST_POINTS:
        raise ValueError(f"effects takes at most {_MOST_POINTS:,} rows times values: give fewer")
    if X is None or posterior.process.outputs.factor:
        frame = rows.schema.frame(rows.X).set_axis(rows.labels)
        orders = {c.name: pd.CategoricalDtype(c.levels) for c in rows.schema.columns if c.is_text}
        frame = frame.astype(orders)  # so that groups come in the levels' own order
        return rows, as_table(frame, "X"), X is None and len(rows.X) < len(data.X)
    if len((table := as_table(X, "X")).frame) > len(rows.X):
        raise ValueError("effects needs every row's inputs: fill those in, or leave the rows out")
    return rows, table, False


def _points(change: _Change, X: Array, training: Array) -> tuple[Array, Array | float]:
    """X at each of the change's settings, as (settings, rows, columns); and what to divide by."""
    k, points = change.column, np.tile(X, (change.settings, 1, 1))
    if len(change.values):
        points[..., k] = change.values[:, None]
        return points, 1.0
    # By ranks, the step suits a column that spans decades, and never leaves its range.
    known = np.union1d(training[:, k], X[:, k])
    ranks = np.linspace(0, 1, len(known))
    ends = np.interp(X[:, k], known, ranks) + _SLOPE_REACH * np.array([[-1], [1]])
    points[..., k] = np.interp(ends, ranks, known)
    return points, points[1, :, k] - points[0, :, k]


def _labels(change: _Change, data: Data, is_ratio: bool) -> Iterator[tuple[str, str]]:
    column = data.schema.columns[change.column]
    first, *others = list(map(column.show, change.values)) or [""]
    slope = "ratio " * is_ratio + ("per day" if column.is_time else "per unit")
    for contrast in [f"{other} vs {first}" for other in others] or [slope]:
        yield column.name, contrast


def _as_ratios(change: Array, level: Array, changes: list[_Change]) -> Array:
    if ((level <= 0).mean(axis=2) > _NEGLIGIBLE_SHARE).any():
        raise ValueError(
            "a ratio needs a curve that stays above 0: take differences, or for amounts model log y"
        )
    is_slope = [not len(each.values) for each in changes for _ in range(each.settings - 1)]
    return np.where(np.array(is_slope)[:, None, None], np.exp(change / level), 1 + change / level)
