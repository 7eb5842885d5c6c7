"""What a hyperparameter becomes once it is declared: a fixed number, or a place in θ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arguments import is_number
from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.storable import Storable, contents, substituted


@dataclass(frozen=True)
class Free(Storable):
    """Stands for `theta[index]`, or for `theta[index:stop]`."""

    index: int
    stop: int | None = None


#: A tuple has an entry for each column. Outside our models a setting may also be a tensor.
type Setting = float | Free | tuple[float | Free, ...]


def value_of(setting: Setting, theta: Tensor) -> Tensor:
    """The setting as an expression of the vector θ: a scalar, or a vector for several values."""
    if isinstance(setting, Free):
        return theta[setting.index] if setting.stop is None else theta[setting.index : setting.stop]
    if not isinstance(setting, tuple):
        return pt.as_tensor(setting, dtype="float64") if is_number(setting) else setting
    if len(places := free_places(setting)) == len(setting):
        is_run = places == list(range(places[0], places[-1] + 1))
        return theta[places[0] : places[-1] + 1] if is_run else theta[np.array(places)]
    return pt.stack([value_of(entry, theta) for entry in setting])


def values_of(settings: Mapping[str, Setting], theta: Tensor) -> dict[str, Any]:
    """Each setting, by name, for a formula. A fixed one stays a number, which `if` can test.

    It is NumPy's float64, because PyTensor would compute with a Python float in single precision.
    """
    return {
        name: np.float64(setting) if isinstance(setting, float) else value_of(setting, theta)
        for name, setting in settings.items()
    }


def free_places(part: object) -> list[int]:
    """The positions in θ that a setting, or a bound part of a model, depends on."""
    found = (item for item in contents(part) if isinstance(item, Free))
    return [k for free in found for k in range(free.index, free.stop or free.index + 1)]


def renumbered[T](part: T) -> tuple[T, Array]:
    """The part as if θ held only what it depends on, and the positions of that in the real θ."""
    places = sorted(set(free_places(part)))

    def moved(free: Free) -> Free:
        shift = free.index - places.index(free.index)
        return Free(free.index - shift, free.stop and free.stop - shift)

    return substituted(part, Free, moved), np.array(places, dtype=int)


def number_of(setting: Setting, thetas: Array) -> Any:
    """The setting as a plain number at one θ, or if it is free, as one for each θ of a batch."""
    if isinstance(setting, tuple):
        return np.array(np.broadcast_arrays(*(number_of(each, thetas) for each in setting))).T
    return thetas.take(setting.index, -1) if isinstance(setting, Free) else np.float64(setting)


def numbers_of(settings: Mapping[str, Setting], thetas: Array) -> dict[str, Any]:
    """The `number_of` each setting, by name."""
    return {name: number_of(setting, thetas) for name, setting in settings.items()}
