"""Conversion between units of measure. A model keeps a unit as text; its own package converts."""

import re
import sys
from typing import Any

import numpy as np

from bayesgp.base.errors import warn

#: A unit of astropy's or pint's; text, which cannot convert; or None, for plain numbers.
type AnyUnit = Any

#: What dates and durations count in. Both astropy and pint know this spelling.
DAY = "day"

#: These say no more than plain numbers do.
_PLAIN = ("", "1", "dimensionless")
#: Common units, each with the ways in which files and packages spell it.
_SPELLINGS = (
    "s sec second seconds",
    "min minute minutes",
    "h hr hour hours",
    "day d days",
    "yr year years",
    "mm millimeter millimeters millimetre millimetres",
    "cm centimeter centimeters centimetre centimetres",
    "m meter meters metre metres",
    "km kilometer kilometers kilometre kilometres",
    "K kelvin Kelvin",
    "degC deg_C degree_Celsius degrees_Celsius celsius Celsius °C",
)
_SYMBOLS = {spelling: line.split()[0] for line in _SPELLINGS for spelling in line.split()}


def unit_text(unit: AnyUnit) -> str | None:
    """A unit as a trace stores it."""
    return None if unit is None else str(unit)


def is_same_unit(unit: AnyUnit, other: str | None) -> bool:
    """Whether the two are known to be one unit, perhaps spelled in two ways."""
    return other is not None and _symbol(str(unit)) == _symbol(other)


def converted(what: str, values: Any, unit: AnyUnit, wanted: str | None) -> Any:
    """`values`, which are in `unit`, in the `wanted` one. Plain numbers are taken as they are."""
    if unit is None or is_same_unit(unit, wanted):
        return values
    if wanted is None:
        if str(unit) not in _PLAIN:
            warn(
                f"{what} is in {str(unit)!r}, but the model has no unit to convert that to, so its "
                "numbers are used as they are: give all the data with units, or none"
            )
        return values
    if isinstance(unit, str):
        # Text is never converted, since xarray keeps it through arithmetic that changes the unit.
        raise _cannot_convert(what, unit, wanted)
    try:
        quantity = type(1 * unit)(np.asarray(values, dtype=float), unit)
        return magnitude(quantity.to(wanted))
    except (TypeError, ValueError, AttributeError):  # the last is pint's, for an unknown name
        raise _cannot_convert(what, unit, wanted) from None


def converted_size(what: str, values: Any, unit: AnyUnit, wanted: str | None) -> Any:
    """Convert a difference, such as an error bar, which takes no offset: 1 K is 1 °C."""
    if unit is None or wanted is None:
        return converted(what, values, unit, wanted)
    if _step(str(unit)) == _step(wanted):
        return values
    if isinstance(unit, str):
        return converted(what, values, unit, wanted)
    zero, one, two = converted(what, np.arange(3.0), unit, _step(wanted))
    if not np.isclose(two - one, one - zero, atol=0):  # as from a logarithmic unit to a linear one
        raise _cannot_convert(what, unit, wanted)
    return values * (one - zero)


def on_time_scale(dates: Any, scale: str, wanted: str | None) -> Any:
    """The dates of astropy's `Time` on this scale, on the `wanted` one. Plain dates are in UTC."""
    if scale == (wanted := wanted or "utc"):
        return dates
    Time = sys.modules["astropy.time"].Time  # the dates came from it
    is_known, moved = ~np.isnat(dates), dates.astype("datetime64[ns]")
    moved[is_known] = getattr(Time(moved[is_known], scale=scale), wanted).datetime64
    return moved


def magnitude(quantity: Any) -> Any:
    """A quantity's numbers, without their unit."""
    return getattr(quantity, "magnitude", getattr(quantity, "value", quantity))


def _step(unit: str) -> str:
    """The unit of a difference between two values: K for °C, and mag for mag(AB)."""
    unit = re.sub(r"^(mag|dex|dB)\(.*", r"\1", unit.removeprefix("delta_"))
    return "K" if _symbol(unit) == "degC" else _symbol(unit)


def _symbol(unit: str) -> str:
    return _SYMBOLS.get(unit, unit)


def _cannot_convert(what: str, unit: AnyUnit, wanted: str) -> ValueError:
    return ValueError(
        f"{what} is in {str(unit)!r}, which cannot be converted to the model's unit, {wanted!r}: "
        "give it in that unit, or as plain numbers in that unit"
    )
