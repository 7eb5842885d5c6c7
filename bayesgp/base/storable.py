"""The immutable parts of a model, and their description as JSON.

A description holds class names and plain values. Reading one only looks classes up among those
already defined: it imports nothing and calls no constructor.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

_PACKAGE = "bayesgp"
_classes: dict[tuple[str, str], type["Storable"]] = {}


class Storable:
    """An object whose attributes are set once, and that a trace can describe.

    Our own classes store a dataclass's fields, or else those in `stored_fields`. Those names are
    the file format. A user's class stores all the attributes that it has set, and so does any
    object among those, since the user's code may read any of them.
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


def is_user_defined(part: Storable | Callable[..., Any]) -> bool:
    """Whether a function, or the class of a part, is defined outside the package."""
    return _module_of(type(part) if isinstance(part, Storable) else part) != _PACKAGE


def contents(value: object) -> Iterator[object]:
    """`value`, and all that its stored fields, tuples and dictionaries hold, at any depth."""
    yield value
    if isinstance(value, Storable):
        value = _fields(value, is_user_defined(value))
    if isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from contents(item)


def substituted[T](value: Any, kind: type[T], change: Callable[[T], T]) -> Any:
    """`value`, with `change(item)` in place of each item of this kind among its `contents`."""
    if isinstance(value, kind):
        return change(value)
    if not any(isinstance(item, kind) for item in contents(value)):
        return value
    if isinstance(value, tuple):
        return tuple(substituted(item, kind, change) for item in value)
    if isinstance(value, dict):
        return {key: substituted(item, kind, change) for key, item in value.items()}
    return replaced(value, **substituted(_fields(value, is_user_defined(value)), kind, change))


def users_classes(value: object) -> list[str]:
    """The names of the user's own classes among the `contents` of `value`, each once."""
    parts = (part for part in contents(value) if isinstance(part, Storable))
    return list(dict.fromkeys(type(part).__name__ for part in parts if is_user_defined(part)))


def field_names(cls: type[Storable]) -> tuple[str, ...]:
    """The fields that a trace stores for one of our own classes."""
    if dataclasses.is_dataclass(cls):
        return tuple(entry.name for entry in dataclasses.fields(cls))
    return cls.stored_fields


def encode(value: Any, where: str = "", is_users: bool = False) -> Any:
    """`value` as what JSON can hold. `where` names it in the error, if it cannot be stored."""
    match value:
        case np.generic():
            return encode(value.item(), where)
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return [encode(item, where, is_users) for item in value]
        case list():
            return {"list": encode(tuple(value), where, is_users)}
        case dict():
            return {"dict": encode(tuple(value.items()), where, is_users)}
        case np.ndarray() if value.dtype.kind in "bif" and not hasattr(value, "unit"):
            return {"array": value.tolist()}
        case Storable():
            name, is_users = type(value).__name__, is_users or is_user_defined(value)
            own = _fields(value, is_users).items()
            stored = {key: encode(item, f"{name}.{key}", is_users) for key, item in own}
            return {"class": name, "module": _module_of(type(value)), "fields": stored}
    raise TypeError(
        f"{where} is a {type(value).__name__}, which a trace cannot store: "
        "keep only numbers, text, arrays and lists of them as attributes"
    )


def decode(value: Any, is_users: bool = False) -> Any:
    """The inverse of `encode`."""
    match value:
        case list():
            return tuple(decode(item, is_users) for item in value)
        case {"list": items}:
            return list(decode(items, is_users))
        case {"dict": items}:
            return dict(decode(items, is_users))
        case {"array": items}:
            return np.array(items)
        case {"class": name, "module": module, "fields": stored}:
            cls, is_users = find_class(module, name), is_users or module != _PACKAGE
            if not is_users and set(stored) != set(field_names(cls)):
                raise ValueError(f"the trace's description of {name} is damaged")
            part = object.__new__(cls)
            vars(part).update({key: decode(item, is_users) for key, item in stored.items()})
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
        f"the trace uses your class {name}, from {module}: import or define it, then try again. "
        "On the command line, name its file with --model"
    )


def _module_of(owner: Any) -> str:
    # Our own classes are filed under the package, so that they can move between modules.
    module = str(owner.__module__)
    return _PACKAGE if module.startswith(f"{_PACKAGE}.") else module


def _fields(part: Storable, is_users: bool) -> dict[str, Any]:
    cls = type(part)
    if not is_users:
        return {name: getattr(part, name) for name in field_names(cls)}
    own = vars(part).items()
    return {k: v for k, v in own if not isinstance(getattr(cls, k, None), cached_property)}
