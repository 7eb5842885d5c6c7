"""`auto_gp`: from the user's data to a model, or to one for each series."""

import inspect
from functools import partial
from typing import Any

import numpy as np

from bayesgp.base.arguments import check_flag
from bayesgp.base.errors import listing
from bayesgp.basis.events import holidays_of
from bayesgp.data.columns import refuse_unread_text
from bayesgp.data.containers import as_table, is_several
from bayesgp.data.outputs import refuse_several_outputs
from bayesgp.data.schema import Columns, Data, Schema
from bayesgp.data.series import Series
from bayesgp.likelihoods.ordinal import implied_likelihood
from bayesgp.model.base import contents_of
from bayesgp.model.gp import GP
from bayesgp.model.known_slopes import ABOUT_SLOPES
from bayesgp.model.roles import Roles
from bayesgp.runtime.settings import standard_settings
from bayesgp.selection.choice import chosen_model, observing_of
from bayesgp.selection.labels import label_columns, repeated_share, text_columns
from bayesgp.selection.many import Models

#: Text that is blank in more of the rows than this names events, and has no gaps.
_BLANK_SHARE = 0.5
#: Dates that repeat in this share of the rows are those of two series or more.
_REPEATED_SHARE = 0.4


@standard_settings
def auto_gp(
    X: Any,
    y: Any,
    by: Columns = None,
    holidays: str | None = None,
    periods: Any = None,
    **arguments_of_GP: Any,
) -> GP | Models:
    """A `GP` whose kernel, mean and transform suit the data. Print it to see what and why.

    A series keeps a trend, wander and the calendar's cycles, each of which shrinks if it is not
    there. Its other inputs are regressors, or events if they are text. For a table it considers a
    linear mean, joint and additive terms, smoothness, logs of inputs, and a `Group` for text.

    Parameters
    ----------
    X, y
        As for `GP`.
    by : column name, or a list of them, optional
        The columns that label series. By default, any text or codes along which the times repeat,
        if just one reading makes them series. `[]` gives one model of all the rows.
    holidays : str, optional
        A code of the package holidays, such as "US" or "AU-VIC".
    periods : number or pd.Timedelta, or a list of them, optional
        Cycles that you know of, besides the calendar's.
    **arguments_of_GP
        These are kept, and the rest are chosen. `transform=None` rules a transform out, and so
        does any argument that is in y's units. A series of small counts gets `NegativeBinomial`,
        unless you give `likelihood=None`.

    Returns
    -------
    GP, or a mapping from each series' label to its GP
        `fit` and `backtest` take either.

    Examples
    --------
    >>> model = bg.auto_gp(x, np.exp(2 * y))
    >>> "transform='log'" in str(model)
    True
    """
    inspect.signature(GP).bind(X, y, **arguments_of_GP)
    refuse_several_outputs(X, y, "auto_gp")
    if unusable := [name for name in ABOUT_SLOPES if arguments_of_GP.get(name) is not None]:
        raise ValueError(
            f"auto_gp may choose a kernel that has no slope, so it takes no {unusable[0]}: "
            "use bg.GP, or s() in a formula"
        )
    may_be_none = ("transform", "likelihood")
    given = {k: v for k, v in arguments_of_GP.items() if v is not None or k in may_be_none}
    if likelihood := implied_likelihood(y, given.get("likelihood")):
        given["likelihood"] = likelihood
    data = _read(X, y, by, given)
    given.pop("real_values", None)
    if check_flag(
        "even_months", given.pop("even_months", "kernel" not in given and _is_monthly(data))
    ):
        data = data.in_even_months()
    without_rows = observing_of(given).arguments
    given |= {name: without_rows[name] for name in given.keys() & without_rows.keys()}
    if holidays is not None:
        holidays_of(holidays, range(0))
    periods = () if periods is None else tuple(periods) if is_several(periods) else (periods,)
    labels = _labels(data, by, given)
    given |= {"holidays": holidays, "periods": periods}
    return Models(data, labels, given) if labels else chosen_model(data, **given)


def _read(X: Any, y: Any, by: Columns, given: dict[str, Any]) -> Data:
    if "kernel" in given and not _names_columns(by):  # it knows which numbers stand for levels
        return contents_of(GP(X, y, **given)).problem.likelihood.data
    as_used = partial(_as_used, X, by, given.get("mean"))
    data = observing_of(given).read(X, y, as_used, given.get("real_values"))
    for column in data.schema.columns:
        refuse_unread_text(column, len(data.y))
    return data


def _is_monthly(data: Data) -> bool:
    """Whether it is a series of dates that step by months, quarters or years."""
    series = Series.find(data, text_columns(data))
    return bool(series and series.calendar and series.calendar.is_in_months)


def _names_columns(by: Any) -> bool:
    return by is not None and np.size(by) > 0


def _as_used(X: Any, by: Columns, mean: Any, schema: Schema) -> Schema:
    """Labels are text, whatever they look like; and beside dates, blank text may be no event."""
    labels = schema.positions(by, text=True) if _names_columns(by) else ()
    if any(column.origin for column in schema.columns):
        shares = as_table(X, "X").frame.rename(columns=str).isna().mean()
        text = (k for k, column in enumerate(schema.columns) if column.is_text and k not in labels)
        sparse = [k for k in text if shares.get(schema.names[k], 0) > _BLANK_SHARE]
        schema = schema.with_blanks(X, sparse)
    events = Roles(None, mean, None).events(schema)
    return schema.with_levels([*labels, *events]).with_blanks(X, events)


def _labels(data: Data, by: Columns, given: dict[str, Any]) -> list[int]:
    """The columns by which to split the rows. A part that tells levels apart is for them all."""
    compared = Roles(None, given.get("mean"), given.get("noise")).compared(data.schema)
    if by is not None or compared or "kernel" in given:
        return list(data.schema.positions(by, text=True)) if _names_columns(by) else []
    if (found := label_columns(data)) is not None:
        return found
    text = text_columns(data)
    others = [k for k in range(data.X.shape[1]) if k not in text]
    series = Series.find(data, text)
    is_dated = series is not None and series.calendar is not None and series.time.is_time
    if is_dated and len(others) == 1 and repeated_share(data, others[0], text) >= _REPEATED_SHARE:
        raise ValueError(
            f"the times in {listing(data.schema.names_at(others))} repeat. If the rows are of "
            "several series, give the column that labels them as by; for a total, add them up. If "
            "they measure one thing several times, give by=[]"
        )
    return []
