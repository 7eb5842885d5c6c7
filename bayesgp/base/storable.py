"""The immutable parts of a model, and their description as JSON.

A description holds class names and plain values. Reading one only looks classes up among those
already defined: it imports nothing and calls no constructor.
"""

import copy
import dataclasses
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

_PACKAGE = "bayesgp"
_classes: dict[tuple[str, str], type["Storable"]] = {}


class Storable:
    """An object whose attributes are set once, and that a trace can describe.

    Our own classes store a dataclass's fields, or else those in `stored_fields`. Those names are
    the file format. A user's class stores all the attributes that it has set.
    """

    stored_fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        key = _module_of(cls), cls.__name__
        if (other := _classes.get(key, cls)).__module__ != cls.__module__:
            raise TypeError(f"traces know a class by its name, and {other} has this one already")
        _classes[key] = cls

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError(f"{type(self).__name__} is immutable: build a new one")
        super().__setattr__(name, value)


def replaced[T: Storable](part: T, /, **changes: object) -> T:
    """A copy of `part` with these attributes changed. No constructor runs."""
    changed = copy.copy(part)
    vars(changed).update(changes)
    return changed


def known_classes() -> tuple[type, ...]:
    """Every class that a description can name, ours and the user's."""
    return tuple(_classes.values())


def is_user_defined(part: Storable) -> bool:
    """Whether the class of `part` is defined outside the package."""
    return _module_of(type(part)) != _PACKAGE


def contents(value: object) -> Iterator[object]:
    """`value`, and all that its stored fields, tuples and dictionaries hold, at any depth."""
    yield value
    if isinstance(value, Storable):
        value = _fields(value)
    if isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from contents(item)


def field_names(cls: type[Storable]) -> tuple[str, ...]:
    """The fields that a trace stores for one of our own classes."""
    if dataclasses.is_dataclass(cls):
        return tuple(entry.name for entry in dataclasses.fields(cls))
    return cls.stored_fields


def encode(value: Any, where: str = "") -> Any:
    """`value` as what JSON can hold. `where` names it in the error, if it cannot be stored."""
    match value:
        case np.generic():
            return encode(value.item(), where)
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return [encode(item, where) for item in value]
        case list():
            return {"list": encode(tuple(value), where)}
        case dict():
            return {"dict": encode(tuple(value.items()), where)}
        case np.ndarray() if value.dtype.kind in "bif":
            return {"array": value.tolist()}
        case Storable():
            name = type(value).__name__
            stored = {key: encode(item, f"{name}.{key}") for key, item in _fields(value).items()}
            return {"class": name, "module": _module_of(type(value)), "fields": stored}
    raise TypeError(
        f"{where} is a {type(value).__name__}, which a trace cannot store: "
        "keep only numbers, text, arrays and lists of them as attributes"
    )


def decode(value: Any) -> Any:
    """The inverse of `encode`."""
    match value:
        case list():
            return tuple(decode(item) for item in value)
        case {"list": items}:
            return list(decode(items))
        case {"dict": items}:
            return dict(decode(items))
        case {"array": items}:
            return np.array(items)
        case {"class": name, "module": module, "fields": stored}:
            cls = find_class(module, name)
            if module == _PACKAGE and set(stored) != set(field_names(cls)):
                raise ValueError(f"the trace's description of {name} is damaged")
            part = object.__new__(cls)
            vars(part).update({key: decode(item) for key, item in stored.items()})
            return part
    return value


def find_class(module: str, name: str) -> type[Storable]:
    """The class that a description names, among those that are already defined."""
    if (module, name) in _classes:
        return _classes[module, name]
    if module == _PACKAGE:
        raise ValueError(f"the trace uses {name}, which this version lacks: upgrade bayesgp")
    # A class first defined in a script or notebook may since have moved to a module.
    for (other_module, other_name), cls in reversed(_classes.items()):
        if other_name == name and other_module != _PACKAGE:
            return cls
    raise ValueError(
        f"the trace uses your class {name}, from {module}: import or define it, then try again"
    )


def _module_of(cls: type) -> str:
    # Our own classes are filed under the package, so that they can move between modules.
    return _PACKAGE if cls.__module__.startswith(f"{_PACKAGE}.") else cls.__module__


def _fields(part: Storable) -> dict[str, Any]:
    cls = type(part)
    if not is_user_defined(part):
        return {name: getattr(part, name) for name in field_names(cls)}
    own = vars(part).items()
    return {k: v for k, v in own if not isinstance(getattr(cls, k, None), cached_property)}
