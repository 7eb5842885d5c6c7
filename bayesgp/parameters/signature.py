"""Hyperparameters that a user's class declares as the further arguments of a method."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from bayesgp.base.errors import listing
from bayesgp.parameters.declare import Declarations, Request
from bayesgp.parameters.given import Hyperparameter, check_hyperparameter, in_days
from bayesgp.parameters.priors import is_prior
from bayesgp.parameters.settings import Setting
from bayesgp.parameters.support import REAL

#: The default of an argument that has none.
REQUIRED = inspect.Parameter.empty


def further_arguments(method: Callable[..., Any], skip: int) -> dict[str, Any]:
    """The default of each named argument of a bound method, after the first `skip`."""
    arguments = list(inspect.signature(method).parameters.values())[skip:]
    return {a.name: a.default for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)}


def with_arguments[T](method: Callable[..., T], values: Mapping[str, Any]) -> partial[T]:
    """`method`, with those of `values` that it takes filled in by name."""
    arguments = inspect.signature(method).parameters.values()
    if any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
        return partial(method, **values)
    return partial(method, **{a.name: values[a.name] for a in arguments if a.name in values})


def _keywords_of(owner: type) -> dict[str, None]:
    """The keywords of a class's constructor, and of those to which it passes the rest on."""
    keywords: dict[str, None] = {}
    for constructor in (vars(c)["__init__"] for c in owner.__mro__ if "__init__" in vars(c)):
        if inspect.isfunction(constructor):
            keywords |= dict.fromkeys(inspect.getfullargspec(constructor).kwonlyargs)
    return keywords


def check_arguments(
    owner: type, wanted: Mapping[str, Any], given: Mapping[str, Any], reserved: Collection[str]
) -> dict[str, Hyperparameter]:
    """What a constructor was given for the `wanted` arguments, once each is known to be usable."""
    title = owner.__name__
    if unknown := [name for name in given if name not in wanted]:
        known = listing([*_keywords_of(owner), *wanted]) or "none"
        raise TypeError(f"{title} takes no argument {listing(unknown)}; its arguments are {known}")
    if taken := [name for name in wanted if name in reserved or hasattr(owner, name)]:
        raise ValueError(
            f"{title} cannot call a hyperparameter {listing(taken)}, a name that is already in "
            "use: rename that argument"
        )
    given = {name: given[name] for name in wanted if given.get(name) is not None}
    if missing := [name for name in wanted if wanted[name] is REQUIRED and name not in given]:
        raise TypeError(
            f"{title} needs a number or a prior for {listing(missing)}, given by name: your own "
            "hyperparameters have no default prior"
        )
    return {name: _checked(name, value) for name, value in given.items()}


def _checked(name: str, value: Any) -> Hyperparameter:
    try:
        return check_hyperparameter(name, value, REAL)
    except TypeError:
        raise TypeError(
            f"{name} must be one number or one prior, not {type(value).__name__}. Several values "
            "need an argument each, and a date is a number of days since the first"
        ) from None


def declare_arguments(
    part: object, wanted: Mapping[str, Any], declarations: Declarations, prefix: str, has_time: bool
) -> dict[str, Setting]:
    """Declare the `wanted` arguments of `part`'s formula. Each takes the support of its prior.

    A default that is no hyperparameter, such as a whole number or text, is left to Python.
    """
    settings = {}
    for name, default in wanted.items():
        value = vars(part).get(name)
        if value is None and (
            is_prior(default) or (isinstance(default, float) and np.isfinite(default))
        ):
            value = default
        if value is not None:
            request = Request(in_days(name, value, has_time), support=None)
            settings[name] = declarations.scalar(prefix + name, request)
    return settings
