"""Types, the warning class and the argument checks that every layer shares."""

import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable
from scipy.spatial import KDTree

type Array = NDArray[Any]
type Tensor = TensorVariable
type Seed = int | np.random.Generator | None


class FitWarning(UserWarning):
    """A result was produced, but there is a reason to doubt it."""


class Unsuitable(ValueError):
    """A solver cannot serve this model or these data. The message says why."""


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the caller's line, however deep we are."""
    warnings.warn(message, FitWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def check_positive(name: str, value: Any) -> float:
    if not is_number(value):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < value < np.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    return float(value)


def check_probability(name: str, value: Any) -> float:
    if not (is_number(value) and 0 < value < 1):
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}")
    return float(value)


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {listing(choices)}, not {value!r}")


def listing(items: Iterable[object], most: int = 10) -> str:
    """Items for a message: text in quotes, and a long list cut short."""
    shown = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def blocks(total: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` items (at least one) that cover `total`."""
    size = max(size, 1)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def evenly_spaced(total: int, count: int) -> Array:
    """`count` positions spread over `range(total)`; they repeat if there are too few."""
    return np.arange(count) * total // count


def column_sds(X: Array) -> Array:
    """To divide by: 1 for a constant column, whose sd is 0 or only rounding."""
    return np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)


def nearest_others(points: Array, rows: Array) -> Array:
    """For each of these rows, the nearest that is not itself."""
    first, second = KDTree(points).query(points[rows], k=2)[1].T
    return np.where(first == rows, second, first)


def farthest_points(points: Array, count: int) -> tuple[list[int], float]:
    """`count` rows, each the farthest from those before, and the last such distance."""
    chosen: list[int] = []
    distance = np.linalg.norm(points, axis=1)
    for _ in range(count):
        # Rounding settles ties on a grid the same way in any units.
        chosen.append(int(np.argmax(distance.round(8))))
        gap = float(distance[chosen[-1]])
        to_newest = np.linalg.norm(points - points[chosen[-1]], axis=1)
        distance = np.minimum(distance, to_newest) if len(chosen) > 1 else to_newest
    return chosen, gap
