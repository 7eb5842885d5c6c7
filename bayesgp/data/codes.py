"""Numbers that are probably codes: for a missing value, such as −999, or for a month."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesgp.base.arguments import is_number
from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.data.outputs import OutputSchema
from bayesgp.data.schema import Data, slope_title

_NINES = [float(f"{'9' * whole}.{'9' * rest}") for whole in range(1, 10) for rest in range(6)]
#: The usual codes, less any sign: runs of one digit, well logs' null, and the 16-bit limits.
_USUAL = np.array([*_NINES, 777, 7777, 888, 8888, 999.25, 32767, 32768, 65535])
#: A file may have held them in single precision, unless that rounds them to a power of ten.
_USUAL = np.union1d(_USUAL, [code for code in _USUAL.astype(np.float32) if code % 10])
#: Fill values, such as netCDF's 9.97e36, are at least this large.
_HUGE = 1e20
_LEAST_OTHERS = 3
#: For each way to write a date as one number: its pattern, and what makes the number whole.
_DATE_FORMS = [("%Y%m", 1), ("%Y%m%d", 1), ("%Y%m", 100)]
#: For each period that may follow a year: the base of its digits, and its last counts.
_PERIODS = [("quarter", 10, [4]), ("week", 100, [52, 53])]
_LEAST_DATES = 6
#: Spreadsheets count days from this one. The range covers the years 1954 to 2063.
_DAY_ZERO, _SERIAL_DAYS = pd.Timestamp("1899-12-30"), (20_000, 60_000)


def missing_codes(values: Array, real: ArrayLike) -> Array:
    """Whether each value is a usual code for a missing one, and lies far from all the others.

    It is far if it is further from them than they spread, or is negative where none of them is.
    """
    size = np.abs(values)
    is_usual = np.isin(size, _USUAL) & ~((values >= 0) & (values <= 10))
    if np.unique(size[size >= _HUGE]).size == 1:
        is_usual |= size >= _HUGE
    is_usual[is_usual] = ~np.isin(values[is_usual], np.asarray(real, float))
    if not is_usual.any() or not (others := values[~is_usual & ~np.isnan(values)]).size:
        return np.zeros(len(values), bool)
    is_far = np.maximum(others.min() - values, values - others.max()) > np.ptp(others)
    is_far &= len(others) >= _LEAST_OTHERS
    return is_usual & (is_far | ((values <= -99) & (others.min() >= 0)))


def check_real_values(values: Any) -> tuple[float, ...]:
    """The user's `real_values`, once they are known to be numbers."""
    given = [] if values is None else np.ravel(np.array(values, object)).tolist()
    if not all(map(is_number, given)):
        raise TypeError(f"real_values must be numbers, as in [-999], not {values!r}")
    return tuple(map(float, given))


def refuse_codes(data: Data, real: ArrayLike) -> None:
    """Raise an error if a model would take some code for a measurement."""
    columns = zip(data.schema.columns, data.X.T, strict=True)
    inputs = {f"column {c.name!r}": x for c, x in columns if c.kind == "numbers"}
    ys = {"y": data.y}
    if isinstance(data.schema, OutputSchema):  # each has a range of its own
        outputs = enumerate(data.schema.outputs)
        ys = {repr(name): np.where(data.X[:, -1] == k, data.y, np.nan) for k, name in outputs}
    slopes = {slope_title(name): values for name, values in data.slopes.items()}
    for what, values in {**inputs, **ys, **data.row_data, **slopes}.items():
        if (is_code := missing_codes(values, real)).any():
            code = values[is_code][0]
            raise ValueError(
                f"{what} is {code:.10g} in rows {listing(data.labels[values == code], 5)}, far "
                "from its other values. If that means missing, put NaN in its place. If it is "
                f"real, give real_values=[{code:.10g}]"
            )
    for what, values in inputs.items():
        # Elsewhere they are only numbers in an odd unit. But 202312 and 202401 are 89 apart.
        if (dates := _as_dates(values)) is not None and _passes_an_end(dates):
            raise ValueError(f"{what} {_looks_like(dates)}")
        if period := _period_after_year(values):
            raise ValueError(
                f"{what} looks like years and their {period}s, such as {values.max():.10g}, which "
                "are uneven as numbers: give dates, or years with fractions"
            )


def why_coded_times(times: Array) -> str | None:
    """Completes "the column …", if the steps after these numbers are not those of numbers."""
    if (dates := _as_dates(times)) is not None:
        return _looks_like(dates)
    days = np.unique(times)
    if len(days) > 2 and _SERIAL_DAYS[0] < days[0] and days[-1] < _SERIAL_DAYS[1]:
        dates = _DAY_ZERO + pd.to_timedelta(days, "D")
        is_monthly = dates.day.nunique() == 1 or dates.is_month_end.all()
        if is_monthly and np.ptp(np.diff(days)) and not (days % 1).any():
            return (
                f"looks like a spreadsheet's dates, in which {days[-1]:.0f} is "
                f"{dates[-1]:%Y-%m-%d}: store them as dates"
            )
    return None


def _as_dates(values: Array) -> pd.Series | None:
    """The distinct values, by the dates that all of them spell, if they do."""
    for pattern, factor in _DATE_FORMS:
        unit = 10 ** (len(pattern) - 2) / factor
        if not (values.min() > 1800 * unit and values.max() < 2100 * unit):
            continue
        distinct = np.unique(values)
        whole = np.round(distinct * factor)
        dates = pd.to_datetime(whole.astype(int).astype(str), format=pattern, errors="coerce")
        is_whole = np.allclose(whole, distinct * factor, rtol=0, atol=1e-6)
        if is_whole and dates.notna().all() and len(dates) > 2:
            return pd.Series(distinct, dates, name=pattern)
    return None


def _period_after_year(values: Array) -> str | None:
    """The period that numbers such as 202352 or 2023.4 count, if the count starts again."""
    for period, base, lasts in _PERIODS:
        for factor in (1, base):
            if values.min() * factor > 1800 * base and values.max() * factor < 2100 * base:
                years, counts = np.divmod((np.unique(values) * factor).round(6), base)
                starts_again = (
                    (np.diff(years) == 1) & np.isin(counts[:-1], lasts) & (counts[1:] == 1)
                )
                is_count = np.isin(counts, range(1, max(lasts) + 1)).all()
                if is_count and starts_again.any() and len(years) >= _LEAST_DATES:
                    return period
    return None


def _passes_an_end(dates: pd.Series) -> bool:
    """Whether a year's end, or for days a month's, lies between two dates that are neighbours."""
    steps = np.diff(
        pd.DatetimeIndex(dates.index).to_period("D" if "%d" in dates.name else "M").asi8
    )
    gaps = np.diff(dates.to_numpy()) / steps
    return len(dates) >= _LEAST_DATES and gaps.max() > 5 * gaps.min()


def _looks_like(dates: pd.Series) -> str:
    is_whole = not (dates % 1).any()
    text = "astype(int).astype(str)" if is_whole else "map('{:.2f}'.format)"
    pattern = dates.name if is_whole else "%Y.%m"
    return (
        f"looks like dates, such as {dates.iloc[-1]:.10g}, which are uneven as numbers: convert it "
        f"with pd.to_datetime(column.{text}, format={pattern!r})"
    )
