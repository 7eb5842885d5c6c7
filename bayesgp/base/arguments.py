"""Checks on the arguments that users give. Each error names the argument."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesgp.base.errors import listing

type Seed = int | np.random.Generator | np.random.RandomState | None


def is_number(value: object) -> bool:
    """Whether this is a real number, and not a boolean."""
    return isinstance(value, Real) and not isinstance(value, bool)


def check_count(name: str, value: Any, least: int = 1, most: float = np.inf) -> int:
    """`value` as an int, once it is known to be a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,.0f}, not {value:,}")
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


def check_flag(name: str, value: Any) -> bool:
    """`value` as a bool, once it is known not to be text such as "no", which would be true."""
    if value is not None and not (isinstance(value, Real | np.bool_) and value in (0, 1)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_named(name: str, values: Any) -> dict[str, Any]:
    """`values` as a dictionary, once it is known to give each value a name. None gives none."""
    if values is not None and not hasattr(values, "keys"):
        raise TypeError(f"{name} must give values by name, as in {{'noise': 0.1}}, not {values!r}")
    return {} if values is None else dict(values)


def generator(random_seed: Seed) -> np.random.Generator:
    """The user's `random_seed` as a generator that can spawn others."""
    try:
        rng = np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise type(error)(
            "random_seed must be None, a whole number of at least 0 or a NumPy generator, "
            f"not {random_seed!r}"
        ) from None
    if rng.bit_generator.seed_seq is None:  # a RandomState has none to spawn from
        return np.random.default_rng(rng.integers(2**63, size=2))
    return rng


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raise an error that lists the choices, unless `value` is one of them."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {listing(choices)}, not {value!r}")
