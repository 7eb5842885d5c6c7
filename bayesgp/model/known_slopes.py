"""From a GP's arguments about slopes to what it knows of them, and the points of a constraint."""

from functools import partial
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array, column_sds, combinations_in, extents
from bayesgp.base.errors import listing
from bayesgp.data.schema import Columns, Data, Schema
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.matern import Matern52
from bayesgp.kernels.validity import TRIAL_DRAWS, sample_of_rows
from bayesgp.likelihoods.slopes import KnownSlopes
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Declarations, Request
from bayesgp.parameters.given import check_hyperparameter, entries_of
from bayesgp.parameters.settings import Setting
from bayesgp.parameters.spread import Spread
from bayesgp.parameters.support import NON_NEGATIVE
from bayesgp.process.process import Process
from bayesgp.process.quantity import quantity_of

#: The arguments of `GP` that are read here.
ABOUT_SLOPES = ("slopes", "slope_noise", "increasing", "decreasing")
#: A constraint has this many points along a lone line. More lines share the second figure.
POINTS_ON_A_LINE, _POINTS = 40, 240
#: Other inputs are covered by this many lines; and each level by one, up to the second figure.
_LINES, _MOST_LINES = 20, 50
#: A wall's sd, as a share of f's spread. A flat f may fall by about this much over the whole range.
_SOFTNESS = 0.005


def known_slopes(
    process: Process,
    data: Data,
    spread: Spread,
    declarations: Declarations,
    slope_noise: Any,
    increasing: Columns,
    decreasing: Columns,
) -> KnownSlopes | None:
    """What the model knows, if anything."""
    schema = data.schema
    rising, falling = _positions(schema, increasing), _positions(schema, decreasing)
    if slope_noise is not None and not data.slopes:
        raise ValueError("slope_noise is the noise of measured slopes: give those too")
    if not (rising or falling or data.slopes):
        return None
    if both := set(rising) & set(falling):
        raise ValueError(
            f"f cannot both increase and decrease along {listing(schema.names_at(both))}"
        )
    signs, spans = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1), extents(data.X)
    measured = [schema.names.index(name) for name in data.slopes]
    _refuse_without_slope(process, data, declarations, [*signs, *measured])
    points = [np.empty((0, 2 * len(spans)))]
    for k, sign in signs.items():
        at = _points_of_constraint(process, data.X, k)
        points.append(np.hstack([at, np.tile(sign * np.diag(spans)[k], (len(at), 1))]))
    spans = np.where(spans > 0, spans, 1.0)
    noise = _declared_noise(data, slope_noise, spread.within / spans, declarations)
    return KnownSlopes(spans, noise, signs, np.vstack(points), _SOFTNESS * spread.within)


def _positions(schema: Schema, on: Columns) -> tuple[int, ...]:
    return () if on is None or on is False or not np.size(on) else schema.positions(on, text=True)


def default_for_monotone(schema: Schema, increasing: Columns, decreasing: Columns) -> Kernel | None:
    """The default kernel, warped along any constrained columns.

    A stationary f that never falls has no flat stretch, and so could not saturate.
    """
    numbers = [k for k, column in enumerate(schema.columns) if not column.is_text]
    constrained = {*_positions(schema, increasing), *_positions(schema, decreasing)}
    warped = schema.names_at(k for k in numbers if k in constrained)
    others = schema.names_at(k for k in numbers if k not in constrained)
    if warped and others:
        return Matern52(on=warped).warped().named("monotone") * Matern52(on=others)
    return Matern52().warped() if warped else None


def as_arguments(known: KnownSlopes, data: Data, slope_noise: Any = None) -> dict[str, Any]:
    """The arguments that give a model of other rows the same knowledge."""
    along = {
        argument: [data.schema.names[k] for k, own in known.signs.items() if own == sign]
        for argument, sign in [("increasing", 1), ("decreasing", -1)]
    }
    given = {} if slope_noise is None else {"slope_noise": entries_of("slope_noise", slope_noise)}
    return given | {argument: names for argument, names in along.items() if names}


def in_title(known: KnownSlopes | None, data: Data) -> str:
    """What a model's title adds for it."""
    shown = as_arguments(known, data).items() if known else ()
    return ", slopes=slopes" * bool(data.slopes) + "".join(f", {k}={v}" for k, v in shown)


def _refuse_without_slope(
    process: Process, data: Data, declarations: Declarations, columns: list[int]
) -> None:
    thetas, spans = declarations.draw(TRIAL_DRAWS), extents(data.X)
    for k, name in zip(columns, data.schema.names_at(columns), strict=True):
        if k in process.level_columns:
            raise ValueError(f"column {name!r} holds levels, so f has no slope along it")
        if not spans[k] and name not in data.slopes:
            raise ValueError(
                f"column {name!r} is constant, so it has no range to rise or fall over"
            )
        slope, rows = quantity_of(process, derivative=name), sample_of_rows(data.X)
        slope.refuse_rough(thetas, rows, spans, ". Use a smoother kernel, such as bg.Matern52()")


def _declared_noise(
    data: Data, given: Any, typical: Array, declarations: Declarations
) -> dict[int, Setting]:
    """Slopes that are all 0 have no size of their own, and take their column's `typical` one."""
    schema, given = data.schema, entries_of("slope_noise", given)
    columns = [schema.names.index(name) for name in data.slopes]
    if isinstance(given, tuple):
        raise TypeError("slope_noise takes one value, or a dictionary by column")
    if isinstance(given, dict):
        by_column = dict(zip(schema.positions(list(given)), given.values(), strict=True))
        if others := by_column.keys() - set(columns):
            raise ValueError(f"there are no slopes along {listing(schema.names_at(others))}")
    else:
        by_column = dict.fromkeys(columns, given)
    requests = {}
    for k, (name, slopes) in zip(columns, data.slopes.items(), strict=True):
        size = np.sqrt(np.nansum(slopes**2) / max(np.isfinite(slopes).sum(), 1)) or typical[k]
        own = check_hyperparameter("slope_noise", by_column.get(k), NON_NEGATIVE)
        requests[name] = Request(own, partial(default_priors.noise, size), None, NON_NEGATIVE)
    return dict(zip(columns, declarations.along("slope_noise", "slope", requests), strict=True))


def _points_of_constraint(process: Process, X: Array, column: int) -> Array:
    """Staggered points, on lines along the column that pass through far-flung rows."""
    origins = rows_to_cover(process, X, column, _LINES)
    count = min(POINTS_ON_A_LINE, max(_POINTS // len(origins), _POINTS // _LINES))
    shares = np.linspace(0, 1, count)
    shares = shares + np.outer(np.linspace(0, 1, len(origins) + 1)[:-1], shares % 1 > 0) / count
    points = lines_through(origins, column, places_along(X[:, column], shares))
    if column in process.measured_columns or process.means:
        return points
    # Only a basis has this slope, and a straight line has the same one everywhere.
    design = quantity_of(process, derivative=process.schema.names[column]).design(points)
    return points[np.unique(design, axis=0, return_index=True)[1]]


def lines_through(origins: Array, column: int, places: Array) -> Array:
    """Each origin moved to these places along the column. They may be a row for each origin."""
    points = np.repeat(origins[:, None], places.shape[-1], axis=1)
    points[..., column] = places
    return np.concatenate(points)


def places_along(x: Array, shares: Array) -> Array:
    """Places in x's range. Half of their density is even, and half follows the distinct values."""
    values = np.unique(x)
    reached = ((values - values[0]) / np.ptp(values) + np.linspace(0, 1, len(values))) / 2
    return np.interp(shares, reached, values)


def rows_to_cover(process: Process, X: Array, column: int, count: int) -> Array:
    """Rows that are far apart in all else that the slope along this column depends on."""
    parts = [term.columns for term in process.terms.values()]
    slope = quantity_of(process, derivative=process.schema.names[column])
    level_with_first = np.where(np.arange(X.shape[1]) == column, X[0], X)
    if process.means or np.ptp(slope.design(level_with_first), axis=0).any():
        parts.append(process.mean_columns)
    others = sorted(set().union(*(part for part in parts if column in part)) - {column})
    levels = [k for k in others if k in process.level_columns]
    codes = combinations_in(X, levels) if levels else np.zeros(len(X), int)
    if codes.max() >= _MOST_LINES:
        raise ValueError(
            f"the slope along {process.schema.names[column]!r} differs among {codes.max() + 1:,} "
            f"levels of {listing(process.schema.names_at(levels))}, and a constraint covers at "
            f"most {_MOST_LINES}"
        )
    places = X[:, [k for k in others if k not in levels]]
    places = (places - places.mean(axis=0)) / column_sds(places)
    chosen, gaps = list[int](), np.full(len(X), np.inf)
    row = int(np.linalg.norm(places, axis=1).argmax())
    while gaps[row] > 0 and (len(chosen) < count or gaps[row] == np.inf):
        chosen.append(row)
        distances = np.linalg.norm(places - places[row], axis=1)
        gaps = np.minimum(gaps, np.where(codes == codes[row], distances, np.inf))
        row = int(gaps.argmax())
    return X[chosen]
