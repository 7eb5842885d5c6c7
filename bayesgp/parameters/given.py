"""Checks on what users give for a hyperparameter."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgp.base.arguments import is_number
from bayesgp.base.errors import listing
from bayesgp.data.containers import unwrap
from bayesgp.data.units import DAY, AnyUnit, converted_size, is_same_unit
from bayesgp.parameters.support import POSITIVE, Support

#: None (the default prior); a number, duration or quantity; an unnamed distribution; or a tensor.
type Hyperparameter = Any


@dataclass(frozen=True)
class Measured:
    """A number with a unit, until the data say which unit it is needed in."""

    number: float
    unit: AnyUnit

    def __str__(self) -> str:
        return f"{self.number:g} {self.unit}"

    __repr__ = __str__


def check_hyperparameter(
    name: str, given: Hyperparameter, support: Support = POSITIVE
) -> Hyperparameter:
    """Refuse what cannot be this hyperparameter. Numbers become floats, and durations pandas'."""
    if given is None or isinstance(given, pt.TensorVariable):
        return given
    value, unit = (given.number, given.unit) if isinstance(given, Measured) else unwrap(given, name)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = np.nan if np.ma.is_masked(value) else value[()]
    if isinstance(value, timedelta | np.timedelta64):
        support.check(name, pd.Timedelta(value).total_seconds())
        return pd.Timedelta(value)
    if not is_number(value):
        raise TypeError(
            f"{name} must be None, a number or a distribution such as pm.LogNormal.dist(0, 1), "
            f"not {type(given).__name__}"
        )
    number = support.check(name, value)
    return number if unit is None else Measured(number, unit)


def entries_of(name: str, given: Any) -> Any:
    """Several values as a dictionary if they have labels, or else as a tuple; one as it is."""
    if isinstance(given, Mapping):
        return dict(given)
    if isinstance(given, pt.TensorVariable):
        return given
    if isinstance(given, list | tuple):  # each entry may have a unit of its own
        return tuple(given)
    values, unit = unwrap(given, name)
    if not pd.api.types.is_list_like(values):
        return given
    entries = tuple(value if unit is None else Measured(value, unit) for value in values)
    # Whole numbers are what is left of a table's row numbers, once it is filtered or sorted.
    has_labels = isinstance(values, pd.Series) and values.index.inferred_type != "integer"
    return dict(zip(values.index, entries, strict=True)) if has_labels else entries


def in_unit(name: str, given: Hyperparameter, unit: str | None) -> Hyperparameter:
    """A duration or a quantity as a number, in the unit of what it measures; else `given`."""
    if isinstance(given, pd.Timedelta):
        if not is_same_unit(DAY, unit):
            raise TypeError(f"{name} is a duration, but what it measures is not in dates")
        return given / pd.Timedelta(days=1)
    if not isinstance(given, Measured):
        return given
    if unit is None:
        raise TypeError(
            f"{name} is {given}, but no unit is known here to convert that to: "
            "give a plain number, in the units of the data"
        )
    return float(converted_size(name, given.number, given.unit, unit))


def in_days(name: str, given: Hyperparameter, is_time: bool) -> Hyperparameter:
    """A hyperparameter as plain numbers, where all that is known is whether it measures a time."""
    return in_unit(name, given, DAY if is_time else None)


def check_part_name(name: object) -> str:
    """The name that a user gives to a kernel or a mean, which starts its hyperparameters' names."""
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"a name takes letters, digits and underscores, not {name!r}")
    return name


def part_names(parts: Sequence[tuple[str | None, str]]) -> list[str]:
    """For (own name, class name) pairs: the own name, or the class's, numbered when repeated."""
    names = [own or class_name.lower() for own, class_name in parts]
    seen: Counter[str] = Counter()
    for position, ((own, _), name) in enumerate(zip(parts, tuple(names), strict=True)):
        if own is None and (seen[name] or names.count(name) > 1):
            seen[name] += 1
            names[position] = f"{name}{seen[name]}"
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"several parts of the model are named {listing(sorted(repeated))}")
    return names
