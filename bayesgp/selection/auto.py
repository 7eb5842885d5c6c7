"""`auto_gp`: from data to a model."""

import inspect
import warnings
from functools import cache, partial
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array, extents
from bayesgp.base.errors import FitWarning, Unsuitable
from bayesgp.basis.base import Basis
from bayesgp.data.columns import refuse_unread_text
from bayesgp.data.outputs import refuse_several_outputs
from bayesgp.data.schema import Data
from bayesgp.data.series import Series
from bayesgp.kernels.base import leaves_of
from bayesgp.kernels.dot_product import Group
from bayesgp.likelihoods.arguments import Observing
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.noise import StudentTNoise, VaryingNoise, noise_model
from bayesgp.likelihoods.transforms import transform_named
from bayesgp.model.base import contents_of, mark_as_chosen
from bayesgp.model.gp import GP
from bayesgp.model.recipe import Recipe
from bayesgp.model.roles import Roles
from bayesgp.planning.choice import few_rows
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.workers import Workers
from bayesgp.selection.explanation import explain
from bayesgp.selection.menu import Design, Menu, Option
from bayesgp.selection.search import Candidate, search
from bayesgp.selection.series import SeriesMenu
from bayesgp.selection.table import MeanMenu, TableMenu

_LEAST_ROWS = 5
#: Of the rows that score a long series, this share are its last, so that short cycles show.
_LATEST_SHARE = 0.417
_OBSERVING = ("likelihood", "noise", "transform")
#: Where data could be a series or a table, the less obvious reading must win by this much.
_SECOND_READING = 3.0
_TRANSFORMS = [
    Option("log", "It varies by percentages, so the model is of its log.", family="transform"),
    Option("logit", "It is a share, so the model is of its logit.", family="transform"),
]


@standard_settings
def auto_gp(X: Any, y: Any, **arguments_of_GP: Any) -> GP:
    """A `GP` whose kernel, mean and transform suit the data. Print it to see what and why.

    For a series it considers trends, the calendar's cycles and other periods. For a table it
    considers a linear mean, joint and additive terms, smoothness, logs of inputs, and a `Group` for
    text. It scores candidates by their evidence, and prefers the simpler.

    Parameters
    ----------
    X, y
        As for `GP`.
    **arguments_of_GP
        These are kept, and the rest are chosen. `transform=None` rules a transform out, and so
        does any argument that is in y's units. A `likelihood` is never chosen: give the one that
        y needs.

    Examples
    --------
    >>> model = bg.auto_gp(x, np.exp(2 * y))
    >>> "transform='log'" in str(model)
    True
    """
    given = {k: v for k, v in arguments_of_GP.items() if v is not None or k == "transform"}
    inspect.signature(GP).bind(X, y, **arguments_of_GP)
    refuse_several_outputs(X, y, "auto_gp")
    observing = Observing.of(*map(given.get, _OBSERVING))
    data = _read(X, y, observing, given)
    if len(data.y) < _LEAST_ROWS:
        raise ValueError(f"auto_gp needs at least {_LEAST_ROWS} rows, not {len(data.y)}")
    if np.ptp(data.y) == 0 and given.keys() <= {"transform", "real_values"}:
        raise ValueError(f"y is {data.y[0]:g} in every row, so there is no model to choose")
    text = [k for k, column in enumerate(data.schema.columns) if column.is_text]
    # A cycle is looked for in a rate or in log odds, and not in counts whose exposure varies.
    is_linked = isinstance(given.get("likelihood"), Likelihood)
    series = Series.find(observing.model.on_model_scale(data) if is_linked else data, text)
    series = series if series and extents(series.times) > 0 else None
    most = few_rows("likelihood" in given)
    scored, transforms = (
        data.take(_scored_rows(len(data.y), most, series)),
        _transforms(data, given),
    )

    @cache
    def spread_under(transform: str | None) -> float:
        model = Observing.of(given.get("likelihood"), given.get("noise"), transform).model
        offsets = Group(on=data.schema.names_at(text)) if text else None
        return Roles(offsets, None, None).spread(data, model).about_its_mean().within

    def arguments(menu: Menu, design: Design) -> dict[str, Any]:
        name = given.get("transform", next((o.name for o in transforms if o in design), None))
        return menu.arguments(design, spread_under(name)) | {"transform": name} | given

    def build(menu: Menu, design: Design) -> GP:
        own: dict[str, Any] = arguments(menu, design) | {"solver": "dense"}
        if isinstance(own.get("noise"), StudentTNoise | VaryingNoise):
            del own["noise"]  # Laplace's method does not suit their many latent values
        return GP(scored, None, **own)

    rankings: list[tuple[Menu, list[Candidate]]] = []
    # Only the model that is returned has warnings worth giving.
    with Workers(1) as workers, warnings.catch_warnings(action="ignore", category=FitWarning):
        for menu in _menus(data, series, given):
            ranked = search(menu, transforms, partial(build, menu), workers)
            rankings.append((menu, ranked))
    menu, ranked = rankings[0]
    if rankings[-1][1][0].score > ranked[0].score + _SECOND_READING:
        menu, ranked = rankings[-1]

    chosen = arguments(menu, ranked[0].design)
    try:
        model = GP(data, None, **chosen)
    except Unsuitable as reason:  # a solver decides how a model is fitted, and never which
        raise Unsuitable(f"auto_gp chose the kernel {chosen['kernel']}, but {reason}") from None
    rows = f"{len(scored.y):,} of the rows" if len(scored.y) < len(data.y) else "all the rows"
    given.pop("real_values", None)  # a recipe is for rows that have been read
    if data.row_data:
        given |= {
            name: observing.arguments[name] for name in given.keys() & {"noise", "likelihood"}
        }
    shown = chosen | {"noise": given["noise"]} if "noise" in given else chosen
    shown = shown | observing.naming_row_data(data)
    explanation = explain(shown, ranked, [*menu.options, *menu.nulls, *transforms], rows)
    mark_as_chosen(model, Recipe("auto_gp", given), explanation)
    return model


def _read(X: Any, y: Any, observing: Observing, given: dict[str, Any]) -> Data:
    if "kernel" in given:  # it knows which numbers stand for levels
        return contents_of(GP(X, y, **given)).problem.likelihood.data
    data = observing.read(X, y, lambda schema: schema, given.get("real_values"))
    for column in data.schema.columns:
        refuse_unread_text(column, len(data.y))
    return data


def _menus(data: Data, series: Series | None, given: dict[str, Any]) -> list[Menu]:
    """The ways to read these data, the more obvious first."""
    is_mean_open = not {"mean", "mean_scale"} & set(given)
    if "kernel" in given:
        return [MeanMenu(is_mean_open)]
    table = TableMenu(data, is_mean_open)
    if series is None:
        return [table]
    in_time = SeriesMenu(series, is_mean_open)
    if not series.is_in_time:
        return [table, in_time]
    is_alone = sum(not column.is_text for column in data.schema.columns) == 1
    return [in_time] if is_alone else [in_time, table]


def _transforms(data: Data, given: dict[str, Any]) -> list[Option]:
    """The transforms that y's range allows; none if one would change an argument's meaning."""
    noise = noise_model(given.get("noise"))
    is_in_units = (
        noise.level is not None
        or "noise_sd" in data.row_data
        or "mean_scale" in given
        or not isinstance(given.get("mean", "constant"), str | Basis)
        or ("kernel" in given and any(k.amplitude is not None for k in leaves_of(given["kernel"])))
    )
    if "transform" in given or is_in_units or isinstance(given.get("likelihood"), Likelihood):
        return []
    limits = {option: transform_named(option.name).limits for option in _TRANSFORMS}
    return [o for o, (low, high) in limits.items() if low < data.y.min() and data.y.max() < high]


def _scored_rows(count: int, most: int, series: Series | None) -> Array:
    """As many rows as the dense solver scores quickly. Given θ, any subset is a fair data set."""
    priority = np.random.default_rng(0).random(count)
    if series is not None:
        priority[np.argsort(series.times, kind="stable")[-int(_LATEST_SHARE * most) :]] = -1
    return np.sort(np.argsort(priority, kind="stable")[:most])
