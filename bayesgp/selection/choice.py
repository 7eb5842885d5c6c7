"""From rows that have been read to the one model that suits them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array, extents
from bayesgp.base.errors import FitWarning, Unsuitable
from bayesgp.basis.base import Basis
from bayesgp.data.schema import Data
from bayesgp.data.series import Series
from bayesgp.kernels.base import leaves_of
from bayesgp.kernels.dot_product import Group
from bayesgp.likelihoods.arguments import Observing
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.noise import StudentTNoise, VaryingNoise, noise_model
from bayesgp.likelihoods.standard import NegativeBinomial
from bayesgp.likelihoods.transforms import transform_named
from bayesgp.model.base import record_origin
from bayesgp.model.gp import GP
from bayesgp.model.recipe import Recipe
from bayesgp.model.roles import Roles
from bayesgp.planning.choice import few_rows
from bayesgp.runtime.workers import Workers
from bayesgp.selection.explanation import explain
from bayesgp.selection.labels import label_columns, text_columns
from bayesgp.selection.menu import Design, Menu, Option
from bayesgp.selection.search import Candidate, search, supported
from bayesgp.selection.series import SeriesMenu
from bayesgp.selection.table import MeanMenu, TableMenu
from bayesgp.solvers import toeplitz

_LEAST_ROWS, _MOST_EVEN_ROWS = 5, 2_000
#: Of the rows that score a long series, this share are its last, so that short cycles show.
_LATEST_SHARE = 0.417
#: Where data could be a series or a table, the less obvious reading must win by this much.
_SECOND_READING = 3.0
_TRANSFORMS = [
    Option("log", "It varies by percentages, so the model is of its log.", family="transform"),
    Option("logit", "It is a share, so the model is of its logit.", family="transform"),
]
_COUNTS = Option("counts", "It holds small counts, so the model is of the log of their rate.")
#: Above this mean, counts are near enough to Gaussian, or to log-normal.
_MOST_SMALL_COUNT = 10
#: Counts scatter with at least their mean as variance. Ratings and stocks fall short of this share.
_LEAST_DISPERSION = 0.5


def observing_of(arguments: dict[str, Any]) -> Observing:
    """How these arguments of `GP` say that y is observed."""
    return Observing.of(*map(arguments.get, ("likelihood", "noise", "transform")))


def chosen_model(
    data: Data,
    y: None = None,  # as for every builder that a recipe names
    holidays: str | None = None,
    periods: Sequence[Any] = (),
    **given: Any,
) -> GP:
    """The `GP` for these rows that keeps the `given` arguments, which hold no row data."""
    recipe = Recipe("auto_gp", given | {"holidays": holidays, "periods": periods})
    if len(data.y) < _LEAST_ROWS:
        raise ValueError(f"auto_gp needs at least {_LEAST_ROWS} rows, not {len(data.y)}")
    if np.ptp(data.y) == 0 and not any(v is not None for k, v in given.items() if k != "transform"):
        raise ValueError(f"y is {data.y[0]:g} in every row, so there is no model to choose")
    is_mean_open = not {"mean", "mean_scale"} & set(given)
    text, labels = text_columns(data), label_columns(data)
    in_mean = _effects_in(given.get("mean"), data, labels)
    if labels is None or not is_mean_open:  # a kernel takes no events
        labels = [k for k in text if k not in in_mean]
    series = Series.find(data, labels) or Series.find(data, text)
    series = series if series and extents(series.times) > 0 and "kernel" not in given else None
    is_in_time = series is not None and series.is_in_time
    if (holidays or periods) and series is None:
        raise ValueError("holidays and periods are for a series, whose kernel is left to choose")

    is_counted = series is not None and is_in_time and _are_small_counts(series, given)
    given |= {"likelihood": NegativeBinomial()} if is_counted else {}
    observing = observing_of(given)
    data = _with_row_data(data, observing)
    if series is not None:
        # A cycle is looked for in a rate or in log odds, and not in counts whose exposure varies.
        is_linked = isinstance(given.get("likelihood"), Likelihood)
        series = replace(series, data=observing.model.on_model_scale(data) if is_linked else data)
    scored = data.take(_scored_rows(len(data.y), _most_scored(series, given), series))
    transforms, names = _transforms(data, given), data.schema.names_at(labels)
    has_floor = is_in_time and data.y.min() >= 0 and given.get("likelihood") is None

    @cache
    def spread_under(transform: str | None) -> float:
        model = observing_of(given | {"transform": transform}).model
        offsets = Group(on=names) if names else None
        return Roles(offsets, None, None).spread(data, model).about_its_mean().within

    def arguments(menu: Menu, design: Design) -> dict[str, Any]:
        taken = (option.name for option in transforms if option in design)
        name = given.get("transform", next(taken, "nonnegative" if has_floor else None))
        return menu.arguments(design, spread_under(name)) | {"transform": name} | given

    def build(menu: Menu, design: Design) -> GP:
        own: dict[str, Any] = arguments(menu, design) | {"solver": "dense"}
        if isinstance(own.get("noise"), StudentTNoise | VaryingNoise):
            del own["noise"]  # Laplace's method does not suit their many latent values
        return GP(scored, None, **own)

    menus: list[Menu] = [MeanMenu(is_mean_open)] if "kernel" in given else []
    if series is not None:
        effects = data.schema.names_at(in_mean)
        menus = [SeriesMenu(series, names, effects, is_mean_open, holidays, periods)]
    if "kernel" not in given and not (holidays or periods or _is_only_a_series(series)):
        menus.insert(is_in_time, TableMenu(data, is_mean_open))
    rankings: list[tuple[Menu, list[Candidate]]] = []
    # Only the model that is returned has warnings worth giving.
    with Workers(1) as workers, warnings.catch_warnings(action="ignore", category=FitWarning):
        for menu in menus:
            rankings.append((menu, search(menu, transforms, partial(build, menu), workers)))
        menu, ranked = rankings[0]
        if rankings[-1][1][0].score > ranked[0].score + _SECOND_READING:
            menu, ranked = rankings[-1]
        borne_out = supported(menu, ranked[0], partial(build, menu), workers)

    chosen = arguments(menu, ranked[0].design)
    try:
        model = GP(data, None, **chosen)
    except Unsuitable as reason:  # a solver decides how a model is fitted, and never which
        raise Unsuitable(f"auto_gp chose the kernel {chosen['kernel']}, but {reason}") from None
    rows = f"{len(scored.y):,} of the rows" if len(scored.y) < len(data.y) else "all the rows"
    order = list(dict.fromkeys([*menu.options, *transforms]))
    described = [option for option in order if option in borne_out] + [_COUNTS] * is_counted
    shown = chosen | observing.naming_row_data(data)
    shown["even_months"] = any(column.has_even_months for column in data.schema.columns) or None
    record_origin(model, explain(shown, described, ranked, order, rows), recipe)
    return model


def _is_only_a_series(series: Series | None) -> bool:
    """Dates in even steps are; and so is any time that has only text beside it."""
    if series is None or not series.is_in_time:
        return False
    is_alone = sum(not column.is_text for column in series.data.schema.columns) == 1
    return is_alone or (series.time.is_time and series.calendar is not None)


def _effects_in(mean: Any, data: Data, labels: list[int] | None) -> list[int]:
    """The columns whose levels the user's mean tells apart, and that surely label no series."""
    roles = Roles(None, mean, None)
    spare = set() if labels is None else roles.compared(data.schema).difference(labels)
    return sorted(spare.union(roles.events(data.schema)))


def _are_small_counts(series: Series, given: dict[str, Any]) -> bool:
    y = series.data.y[np.lexsort([series.times, series.streams])]
    if given.keys() & {"likelihood", "noise", "transform"} or _is_in_units(series.data, given):
        return False
    is_scattered = np.mean(np.diff(y) ** 2) / 2 >= _LEAST_DISPERSION * y.mean()
    return bool(is_scattered and y.mean() <= _MOST_SMALL_COUNT and (y == np.abs(y.round())).all())


def _with_row_data(data: Data, observing: Observing) -> Data:
    """The rows with just the row data that this model takes, since a refit may choose another."""
    model = observing.model
    defaults = {name: np.full(len(data.y), value) for name, value in model.row_defaults.items()}
    known = {name: each for name, each in data.row_data.items() if name in model.row_data_names}
    return replace(data, row_data=defaults | known)


def _is_in_units(data: Data, given: dict[str, Any]) -> bool:
    """Whether some argument is in y's units, so that another scale would change its meaning."""
    return (
        noise_model(given.get("noise")).level is not None
        or "noise_sd" in data.row_data
        or "mean_scale" in given
        or not isinstance(given.get("mean", "constant"), str | Basis)
        or ("kernel" in given and any(k.amplitude is not None for k in leaves_of(given["kernel"])))
    )


def _transforms(data: Data, given: dict[str, Any]) -> list[Option]:
    """The transforms that y's range and the user's arguments allow."""
    is_linked = isinstance(given.get("likelihood"), Likelihood)
    if "transform" in given or is_linked or _is_in_units(data, given):
        return []
    return [o for o in _TRANSFORMS if not transform_named(o.name).is_outside(data.y).any()]


def _most_scored(series: Series | None, given: dict[str, Any]) -> int:
    """A whole series in even steps is quicker to score than some of its rows."""
    is_plain = not given.keys() - {"transform", "solver"} and _is_only_a_series(series)
    if (
        series
        and is_plain
        and len(series.times) <= _MOST_EVEN_ROWS
        and toeplitz.suits(series.times)
    ):
        return _MOST_EVEN_ROWS
    return few_rows(bool(given.get("likelihood")))


def _scored_rows(count: int, most: int, series: Series | None) -> Array:
    """As many rows as the dense solver scores quickly. Given θ, any subset is a fair data set."""
    priority = np.random.default_rng(0).random(count)
    if series is not None:
        priority[np.argsort(series.times, kind="stable")[-int(_LATEST_SHARE * most) :]] = -1
    return np.sort(np.argsort(priority, kind="stable")[:most])
