"""Immutable parts of a model, and their description as JSON.

A description holds class names and plain values. Reading one only looks classes up among those
already defined: it imports nothing and calls no constructor.
"""

import copy
import json
from functools import cached_property
from typing import Any, Self

import numpy as np

_PACKAGE = "bayesgp"
_classes: dict[tuple[str, str], type["Structure"]] = {}


class Structure:
    """An object whose attributes are set once. Their names are part of the file format."""

    def __init_subclass__(cls) -> None:
        _classes[_module_of(cls), cls.__name__] = cls

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError(f"{type(self).__name__} is immutable: build a new one")
        super().__setattr__(name, value)

    def _replace(self, **changes: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def known_classes() -> tuple[type, ...]:
    return tuple(_classes.values())


def is_foreign(part: Structure) -> bool:
    """Whether its class is defined outside the package."""
    return _module_of(type(part)) != _PACKAGE


def uses_foreign_class(value: object) -> bool:
    if isinstance(value, Structure):
        return is_foreign(value) or uses_foreign_class(tuple(vars(value).values()))
    return isinstance(value, tuple) and any(map(uses_foreign_class, value))


def to_json(structure: Structure) -> str:
    return json.dumps(_encode(structure, type(structure).__name__))


def from_json(text: str) -> Any:
    return _decode(json.loads(text))


def _module_of(cls: type) -> str:
    # Our own classes are filed under the package, so that they can move between modules.
    return _PACKAGE if cls.__module__.startswith(f"{_PACKAGE}.") else cls.__module__


def _encode(value: Any, where: str) -> Any:
    match value:
        case np.generic():
            return _encode(value.item(), where)
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return [_encode(item, where) for item in value]
        case list():
            return {"list": _encode(tuple(value), where)}
        case dict():
            return {"dict": _encode(tuple(value.items()), where)}
        case np.ndarray() if value.dtype.kind in "bif":
            return {"array": value.tolist()}
        case Structure():
            cls = type(value)
            fields = {
                name: _encode(item, f"{cls.__name__}.{name}")
                for name, item in vars(value).items()
                if not isinstance(getattr(cls, name, None), cached_property)
            }
            return {"class": cls.__name__, "module": _module_of(cls), "fields": fields}
    raise TypeError(
        f"{where} is a {type(value).__name__}, which a trace cannot store: "
        "keep only numbers, text, arrays and lists of them as attributes"
    )


def _decode(value: Any) -> Any:
    match value:
        case list():
            return tuple(_decode(item) for item in value)
        case {"list": items}:
            return list(_decode(items))
        case {"dict": items}:
            return dict(_decode(items))
        case {"array": items}:
            return np.array(items)
        case {"class": name, "module": module, "fields": fields}:
            structure = object.__new__(_find_class(module, name))
            vars(structure).update({key: _decode(item) for key, item in fields.items()})
            return structure
    return value


def _find_class(module: str, name: str) -> type[Structure]:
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
