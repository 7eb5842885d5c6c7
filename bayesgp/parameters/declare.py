"""What users give for hyperparameters becomes fixed numbers and PyMC variables.

All free hyperparameters of a model form one flat vector, `theta`, in the order of declaration.
A noise model's latent values, if it has any, come last.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.transforms import Transform
from pymc.printing import str_for_dist
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from bayesgp.base.arguments import check_positive, is_number
from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.base.storable import Structure
from bayesgp.parameters.default_priors import HalfNormal, LogNormal
from bayesgp.runtime.numpy_graph import NUMPY_MODE, Program, evaluate

#: None (the default prior), a number or duration, an unnamed distribution or a PyTensor variable.
type Hyperparameter = Any
#: Builds the default prior, only when it is needed: the data may have no scale to give.
type Default = Callable[[], LogNormal | HalfNormal | Tensor] | None
#: From the entries of `theta` before them: the prior of latent values, and their transform.
type LatentPrior = Callable[[Tensor], tuple[Tensor, Transform]]

# PyTensor stores these families' parameters in other forms than PyMC takes them in.
_AS_WRITTEN: dict[str, Callable[..., Any]] = {
    "Gamma": lambda alpha, scale: (alpha, 1 / scale),
    "Exponential": lambda scale: (1 / scale,),
    "HalfNormal": lambda location, sigma: (sigma,),
}


@dataclass(frozen=True)
class Free(Structure):
    """Stands for `theta[index]`, or for `theta[index:stop]`."""

    index: int
    stop: int | None = None


@dataclass(frozen=True)
class Variable(Structure):
    """A name in the posterior, for one entry of `theta` or for one per labelled column."""

    name: str
    start: int
    dim: str | None = None
    labels: tuple[Any, ...] = ()
    latent: bool = False

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + max(len(self.labels), 1))


def value_of(setting: Any, theta: Tensor) -> Tensor:
    """A declared hyperparameter, or a tuple of them, as an expression."""
    if isinstance(setting, Free):
        return theta[setting.index] if setting.stop is None else theta[setting.index : setting.stop]
    if not isinstance(setting, tuple):
        return pt.as_tensor(setting, dtype="float64") if is_number(setting) else setting
    if all(isinstance(entry, Free) for entry in setting):
        return theta[setting[0].index : setting[-1].index + 1]
    return pt.stack([value_of(entry, theta) for entry in setting])


def check_hyperparameter(name: str, given: Hyperparameter, *, zero: bool = False) -> Hyperparameter:
    """Refuse what cannot be a positive hyperparameter, and bring the rest to a standard form."""
    if given is None or isinstance(given, pt.TensorVariable):
        return given
    if isinstance(given, timedelta | np.timedelta64):
        check_positive(name, pd.Timedelta(given).total_seconds())
        return pd.Timedelta(given)
    if isinstance(given, np.ndarray) and given.ndim == 0:
        given = given.item()
    if not is_number(given):
        raise TypeError(
            f"{name} must be None, a number or a distribution such as pm.LogNormal.dist(0, 1), "
            f"not {type(given).__name__}"
        )
    return 0.0 if zero and given == 0 else check_positive(name, given)


def in_days(name: str, given: Hyperparameter, is_time: bool) -> Hyperparameter:
    if not isinstance(given, pd.Timedelta):
        return given
    if not is_time:
        raise TypeError(f"{name} is a duration, but what it measures is not in dates")
    return given / pd.Timedelta(days=1)


def is_prior(given: Hyperparameter) -> bool:
    """Whether this is an unnamed distribution, as from `pm.LogNormal.dist`."""
    if not isinstance(given, pt.TensorVariable) or given.owner is None or given.name:
        return False
    return isinstance(given.owner.op, MeasurableOp)


def describe(given: Hyperparameter) -> str:
    if not is_prior(given):
        return f"{given:g}" if isinstance(given, float) else str(given)
    op = given.owner.op
    family = getattr(op, "_print_name", [type(op).__name__])[0]
    if not isinstance(op, RandomVariable):
        return str_for_dist(given).split("~")[-1].strip()
    stored = op.dist_params(given.owner)
    if any(v.owner and isinstance(v.owner.op, MeasurableOp) for v in ancestors(stored)):
        return family
    values = _AS_WRITTEN.get(family, lambda *values: values)(*Program([], stored)())
    shown = (np.array2string(v.squeeze(), formatter={"all": "{:g}".format}) for v in values)
    return f"{family}({', '.join(shown)})"


class Declarations:
    """Collects a model's hyperparameters while its parts are bound to the data."""

    def __init__(self) -> None:
        self.variables: list[Variable] = []
        #: Each hyperparameter in words, free or fixed.
        self.text: dict[str, str] = {}
        self._priors: dict[str, list[Any]] = {}
        self._latent_priors: dict[str, LatentPrior] = {}
        self._size = 0

    def scalar(self, name: str, given: Hyperparameter, default: Default) -> Any:
        """Declare one hyperparameter, and return its number or its `Free` place."""
        return self._declare(name, None, {"": (given, default)})[0]

    def per_column(
        self, name: str, dim: str, entries: dict[str, tuple[Hyperparameter, Default]]
    ) -> tuple[Any, ...]:
        """Declare one hyperparameter for each column, under one name."""
        return self._declare(name, dim, entries)

    def latent(
        self, name: str, dim: str, labels: Sequence[Any], prior: LatentPrior, text: str
    ) -> Free:
        """Declare many values whose prior depends on the hyperparameters."""
        self.variables.append(Variable(name, self._size, dim, tuple(labels), latent=True))
        self._latent_priors[name], self.text[name] = prior, text
        self._size += len(labels)
        return Free(self._size - len(labels), self._size)

    def _declare(
        self, name: str, dim: str | None, entries: dict[str, tuple[Hyperparameter, Default]]
    ) -> tuple[Any, ...]:
        settings: list[Any] = []
        priors = {}
        for label, (given, default) in entries.items():
            title = f"{name}[{label}]" if dim else name
            if title in self.text:
                raise ValueError(f"two hyperparameters are called {name!r}: rename a kernel")
            given = in_days(title, given, is_time=False)
            if isinstance(given, float):
                self.text[title] = f"fixed at {given:g}"
                settings.append(given)
                continue
            priors[label] = default() if given is None and default else given
            if given is not None:
                _check_prior(title, given, len(entries))
            self.text[title] = describe(priors[label])
            settings.append(Free(self._size + len(priors) - 1))
        if priors:
            self.variables.append(Variable(name, self._size, dim, tuple(priors) if dim else ()))
            self._priors[name] = list(priors.values())
            self._size += len(priors)
        return tuple(settings)

    def register(self, model: pm.Model) -> Tensor:
        """Add the free hyperparameters to `model`, and return `theta`."""
        parts: list[Tensor] = []

        def theta() -> Tensor:
            return pt.concatenate(parts) if parts else pt.zeros(0)

        for v in self.variables:
            if v.latent:
                model.add_coord(v.dim, v.labels)
                prior, transform = self._latent_priors[v.name](theta())
                parts.append(
                    model.register_rv(prior, v.name, dims=v.dim, default_transform=transform)
                )
            else:
                parts.append(pt.atleast_1d(self._register(v, model)))
        return theta()

    def _register(self, variable: Variable, model: pm.Model) -> Tensor:
        name, dim, priors = variable.name, variable.dim, self._priors[variable.name]
        if dim is None:
            return model.register_rv(_fresh_copy(priors, ()), name)
        model.add_coord(dim, variable.labels)
        if all(p is priors[0] for p in priors) or all(isinstance(p, LogNormal) for p in priors):
            return model.register_rv(_fresh_copy(priors, (len(priors),)), name, dims=dim)
        parts = [
            model.register_rv(_fresh_copy([prior], ()), f"{name}_{position}")
            for position, prior in enumerate(priors)
        ]
        return pm.Deterministic(name, pt.stack(parts), dims=dim, model=model)


class GivenValues(Declarations):
    """For a kernel outside any of our models: takes values as given, and notes the missing."""

    def __init__(self) -> None:
        super().__init__()
        self.missing: list[str] = []

    def _declare(
        self, name: str, dim: str | None, entries: dict[str, tuple[Hyperparameter, Default]]
    ) -> tuple[Any, ...]:
        values = [in_days(name, given, is_time=False) for given, _ in entries.values()]
        if any(value is None or is_prior(value) for value in values):
            self.missing.append(name)
            return tuple(1.0 for _ in values)
        return tuple(
            value if isinstance(value, float) else self._take(_entry(name, value, k, len(values)))
            for k, value in enumerate(values)
        )

    def _take(self, value: Tensor) -> Any:
        return value


class GivenVariables(GivenValues):
    """Gathers the variables into `theta`, which leaves the kernel free of the user's graph."""

    def __init__(self) -> None:
        super().__init__()
        self._entries: list[Tensor] = []

    def _take(self, value: Tensor) -> Free:
        self._entries.append(value)
        return Free(len(self._entries) - 1)

    @property
    def theta(self) -> Tensor:
        return pt.stack(self._entries) if self._entries else pt.zeros(0)


def _entry(name: str, value: Tensor, position: int, count: int) -> Tensor:
    """A variable is one value for all `count` columns, or a vector with one for each."""
    if value.type.shape not in [(), (count,), (None,)]:
        raise ValueError(f"{name} takes {count} value(s), but its shape is {value.type.shape}")
    return (pt.specify_shape(value, count)[position] if value.ndim else value).astype("float64")


def flatten(variables: Sequence[Variable], values: dict[str, Any], fill: Array) -> Array:
    """`fill`, with the entries of the named variables set from `values`."""
    theta = fill.copy()
    by_name = {variable.name: variable for variable in variables}
    for name, value in values.items():
        if name not in by_name:
            raise ValueError(
                f"{name!r} is not a free hyperparameter; those are: {listing(by_name) or 'none'}"
            )
        span = by_name[name].span
        entries = list(value) if np.ndim(value) else [value]
        if not by_name[name].latent:
            checked = (check_hyperparameter(name, entry, zero=name == "noise") for entry in entries)
            entries = [in_days(name, entry, is_time=True) for entry in checked]
        if len(entries) not in (1, span.stop - span.start):
            raise ValueError(f"{name} takes {span.stop - span.start} value(s), not {len(entries)}")
        theta[span] = entries
    return theta


def _fresh_copy(priors: list[Any], shape: tuple[int, ...]) -> Tensor:
    if isinstance(priors[0], HalfNormal):
        return pm.HalfNormal.dist(np.float64(priors[0].sigma), shape=shape)
    if not isinstance(priors[0], LogNormal):
        return change_dist_size(priors[0], shape)
    medians, log_sds = np.array(priors).T
    return pm.LogNormal.dist(np.log(medians).reshape(shape), log_sds.reshape(shape))


def _check_prior(name: str, prior: Tensor, columns: int) -> None:
    if not is_prior(prior) or any(v.name and v.owner for v in ancestors([prior])):
        raise TypeError(
            f"{name} is, or depends on, a variable of another PyMC model. This model builds its "
            "own: give an unnamed distribution, such as pm.LogNormal.dist(0, 1)"
        )
    try:
        draw = pm.draw(prior, random_seed=0, mode=NUMPY_MODE)
    except NotImplementedError:
        raise ValueError(f"{name} needs a proper prior, not {describe(prior)}") from None
    if draw.shape not in [(), (columns,)] or (draw.ndim and columns == 1):
        raise ValueError(f"the prior of {name} has shape {draw.shape}, for {columns} value(s)")
    if rvs_in_graph(pm.logp(prior, draw, warn_rvs=False)):
        raise ValueError(f"the prior of {name} has a random parameter: give it numbers")
    transform = _default_transform(prior.owner.op, prior)
    far_left = pt.as_tensor(np.full(draw.shape, -700.0))
    lowest = evaluate(transform.backward(far_left, *prior.owner.inputs)) if transform else -1
    if draw.dtype.kind != "f" or np.any(lowest < 0):
        raise ValueError(
            f"{name} needs a continuous prior on positive values, not {describe(prior)}: "
            "try pm.LogNormal.dist or pm.TruncatedNormal.dist(..., lower=0)"
        )
