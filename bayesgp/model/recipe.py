"""The arguments that a model was built from, so that it can be built again on other rows.

A `Structure` cannot serve for that: its default priors and its scaling have seen all the rows.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesgp.base.storable import Storable, decode, encode, replaced
from bayesgp.data.units import unit_text
from bayesgp.parameters.families import FAMILIES, Prior
from bayesgp.parameters.given import Measured
from bayesgp.parameters.priors import is_prior, stored_prior
from bayesgp.runtime.numpy_graph import evaluate


@dataclass(frozen=True, eq=False)
class Recipe:
    """The call `builder(X, y, **arguments)`, where `builder` is a public name."""

    builder: str
    arguments: dict[str, Any]

    def as_json(self) -> str | None:
        """The text that a trace stores; None if an argument, such as a rare prior, has none."""
        try:
            arguments = encode(_mapped(self.arguments, _storable), is_users=True)
        except TypeError:
            return None
        return json.dumps({"builder": self.builder, "arguments": arguments})

    @staticmethod
    def builder_in(text: str | None) -> str | None:
        """The builder in a stored recipe, if there is one. No argument is rebuilt."""
        return text and json.loads(text)["builder"]

    @classmethod
    def from_json(cls, text: str) -> "Recipe":
        """The inverse of `as_json`."""
        stored = json.loads(text)
        return cls(stored["builder"], _mapped(decode(stored["arguments"], True), _usable))


@dataclass(frozen=True)
class WithUnit(Storable):
    """A quantity, or without a unit a duration in days, as a recipe stores it."""

    number: float
    unit: str | None


def _mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value`, with `convert` applied to all that it holds, at any depth."""
    if (converted := convert(value)) is not value:
        return converted
    match value:
        case tuple() | list() | set() | frozenset():
            items = [_mapped(item, convert) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        case dict():
            return {key: _mapped(item, convert) for key, item in value.items()}
        case Storable():
            return replaced(value, **_mapped(value.__getstate__() or {}, convert))
    return value


def _storable(value: Any) -> Any:
    if isinstance(value, pd.Timedelta):
        return WithUnit(value / pd.Timedelta(days=1), None)
    if isinstance(value, Measured):
        return WithUnit(value.number, unit_text(value.unit))
    if not is_prior(value):
        return value
    if not value.ndim:
        return stored_prior(value) or value
    entries = tuple(stored_prior(value, k) for k in range(int(evaluate(value.shape[0]))))
    return entries if all(entries) else value


def _usable(value: Any) -> Any:
    match value:
        case WithUnit(days, None):
            return pd.Timedelta(days=days)
        case WithUnit(number, unit):
            return Measured(number, unit)
        case Prior() if value.base_family in FAMILIES:
            return value.distribution()
    return value
