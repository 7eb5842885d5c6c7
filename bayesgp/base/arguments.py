"""Checks on the arguments that users give. Each error names the argument."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesgp.base.errors import listing

type Seed = int | np.random.Generator | None


def is_number(value: object) -> bool:
    """Whether this is a real number, and not a boolean."""
    return isinstance(value, Real) and not isinstance(value, bool)


def check_count(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int, once it is known to be a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def check_positive(name: str, value: Any) -> float:
    """`value` as a float, once it is known to be positive and finite."""
    if not is_number(value):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < value < np.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    return float(value)


def check_probability(name: str, value: Any) -> float:
    """`value` as a float, once it is known to lie strictly between 0 and 1."""
    if not (is_number(value) and 0 < value < 1):
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}")
    return float(value)


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raise an error that lists the choices, unless `value` is one of them."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {listing(choices)}, not {value!r}")
