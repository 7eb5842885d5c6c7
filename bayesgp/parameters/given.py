"""Checks on what users give for a hyperparameter."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgp.base.arguments import is_number
from bayesgp.base.errors import listing
from bayesgp.parameters.support import POSITIVE, Support

#: None (the default prior), a number or duration, an unnamed distribution or a PyTensor variable.
type Hyperparameter = Any


def check_hyperparameter(
    name: str, given: Hyperparameter, support: Support = POSITIVE
) -> Hyperparameter:
    """Refuse what cannot be this hyperparameter. Numbers become floats, and durations pandas'."""
    if given is None or isinstance(given, pt.TensorVariable):
        return given
    if isinstance(given, timedelta | np.timedelta64):
        support.check(name, pd.Timedelta(given).total_seconds())
        return pd.Timedelta(given)
    if isinstance(given, np.ndarray) and given.ndim == 0:
        given = given.item()
    if not is_number(given):
        raise TypeError(
            f"{name} must be None, a number or a distribution such as pm.LogNormal.dist(0, 1), "
            f"not {type(given).__name__}"
        )
    return support.check(name, given)


def in_days(name: str, given: Hyperparameter, is_time: bool) -> Hyperparameter:
    """A duration as a number of days, if it measures a time. Anything else is left as it is."""
    if not isinstance(given, pd.Timedelta):
        return given
    if not is_time:
        raise TypeError(f"{name} is a duration, but what it measures is not in dates")
    return given / pd.Timedelta(days=1)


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
