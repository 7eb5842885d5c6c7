"""Hyperparameters that a user's class declares as the further arguments of a method."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from bayesgp.base.errors import listing
from bayesgp.parameters.declare import Declarations, Request
from bayesgp.parameters.given import Hyperparameter, check_hyperparameter, in_days
from bayesgp.parameters.settings import Setting
from bayesgp.parameters.support import REAL


def further_arguments(method: Callable[..., Any], skip: int) -> dict[str, bool]:
    """For each named argument of a bound method after the first `skip`: whether it is required."""
    arguments = list(inspect.signature(method).parameters.values())[skip:]
    named = (a for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD))
    return {argument.name: argument.default is argument.empty for argument in named}


def with_arguments[T](method: Callable[..., T], values: Mapping[str, Any]) -> Callable[..., T]:
    """`method`, with those of `values` that it takes filled in by name."""
    arguments = inspect.signature(method).parameters.values()
    if any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
        return partial(method, **values)
    return partial(method, **{a.name: values[a.name] for a in arguments if a.name in values})


def check_arguments(
    owner: type, wanted: Mapping[str, bool], given: Mapping[str, Any], reserved: Collection[str]
) -> dict[str, Hyperparameter]:
    """What a constructor was given for the `wanted` arguments, once each is known to be usable."""
    title = owner.__name__
    if unknown := [name for name in given if name not in wanted]:
        others = f"; its own hyperparameters are {listing(wanted)}" if wanted else ""
        raise TypeError(f"{title} takes no argument {listing(unknown)}{others}")
    if taken := [name for name in wanted if name in reserved or hasattr(owner, name)]:
        raise ValueError(
            f"{title} cannot call a hyperparameter {listing(taken)}, a name that is already in "
            "use: rename that argument"
        )
    given = {name: value for name, value in given.items() if value is not None}
    if missing := [
        name for name, is_required in wanted.items() if is_required and name not in given
    ]:
        raise TypeError(
            f"{title} needs a number or a prior for {listing(missing)}, as in "
            f"{title}({missing[0]}=pm.Normal.dist(0, 1)): your own hyperparameters have no default"
        )
    return {name: check_hyperparameter(name, given[name], REAL) for name in wanted if name in given}


def declare_arguments(
    part: object, names: Iterable[str], declarations: Declarations, prefix: str, has_time: bool
) -> dict[str, Setting]:
    """Declare those of `names` that `part` was given. Each takes its prior's support."""
    given = {name: value for name in names if (value := vars(part).get(name)) is not None}
    return {
        name: declarations.scalar(
            prefix + name, Request(in_days(name, value, has_time), support=None)
        )
        for name, value in given.items()
    }
