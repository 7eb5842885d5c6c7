"""Collects a model's hyperparameters, and turns them into fixed numbers and PyMC variables."""

import copy
from collections.abc import Callable, Collection, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import Transform
from pytensor.tensor.random.op import RandomVariable

from bayesgp.base.arrays import Array, Tensor
from bayesgp.parameters.default_priors import DefaultPrior, HalfNormal, LogNormal
from bayesgp.parameters.families import Prior, side_by_side
from bayesgp.parameters.given import Hyperparameter, in_days
from bayesgp.parameters.priors import checked_prior, describe, stored_prior
from bayesgp.parameters.settings import Free
from bayesgp.parameters.support import POSITIVE, REAL, Support
from bayesgp.parameters.vector import Parameter, ParameterVector, Unit, Variable
from bayesgp.runtime.numpy_graph import NUMPY_MODE

#: From the entries of θ before them: the prior of latent values, and their transform.
type LatentPrior = Callable[[Tensor], tuple[Tensor, Transform]]

#: Enough draws to place a prior's quartiles roughly.
_QUARTILE_DRAWS = 400


class Request(NamedTuple):
    """A hyperparameter as the user gave it, and what the part that owns it knows about it."""

    given: Hyperparameter
    #: Builds the default prior. It runs only if needed, since the data may have no scale to give.
    default: Callable[[], DefaultPrior] | None = None
    unit: Unit = None
    #: None stands for the support of whatever prior is given.
    support: Support | None = POSITIVE


class Declarations:
    """A model's hyperparameters, gathered while its parts are bound to the data."""

    def __init__(self) -> None:
        self.vector = ParameterVector(())
        #: Each hyperparameter in words, free or fixed.
        self.text: dict[str, str] = {}
        #: The names of the PyMC variables whose priors the user gave.
        self.given_by_user: set[str] = set()
        #: By place in θ: a value that suits the data, for a prior that may be far too vague to.
        self.guesses: dict[int, float] = {}
        self._priors: dict[str, list[Any]] = {}
        self._latent_priors: dict[str, LatentPrior] = {}
        self._transforms: dict[str, Transform] = {}

    def scalar(self, name: str, request: Request) -> Any:
        """Declare one hyperparameter, and return its number or its `Free` place in θ."""
        return self.along(name, None, {"": request})[0]

    def along(self, name: str, dim: str | None, requests: dict[str, Request]) -> tuple[Any, ...]:
        """Declare a hyperparameter for each label along `dim`, and return their settings."""
        settings: list[float | Free] = []
        parameters: list[Parameter] = []
        priors: dict[str, Any] = {}
        # Entries that were given the same prior go on sharing one, and so one PyMC variable.
        checked: dict[Tensor, tuple[Tensor, Support]] = {}
        for position, (label, (given, default, unit, support)) in enumerate(requests.items()):
            title = f"{name}[{label}]" if dim else name
            if title in self.text or name in self._priors:
                raise ValueError(f"two hyperparameters are called {name!r}: rename one part")
            given = in_days(title, given, unit == "days")
            if isinstance(given, float):
                self.text[title] = f"fixed at {given:g}"
                settings.append(given)
                continue
            settings.append(Free(place := self.vector.size + len(parameters)))
            stored: Prior | None
            if given is None and default and support:
                self.text[title] = str(chosen := default())
                prior = stored = chosen if isinstance(chosen, Prior) else chosen.stored
            else:
                if given not in checked:
                    checked[given] = checked_prior(title, given, len(requests), support)
                prior, support = checked[given]
                stored = stored_prior(prior, position)
                self.text[title] = describe(
                    stored.distribution() if stored and prior.ndim else prior
                )
                # Entries with priors of different kinds are variables of their own.
                self.given_by_user |= {name, _entry_name(name, len(priors))}
                if default and (guess := _guess(default)):
                    self.guesses[place] = guess
            if support == REAL:
                self._transforms[name] = _Standardised.of(prior)
            priors[label] = prior
            parameters.append(Parameter(support, unit, stored))
        if priors:
            self._priors[name] = list(priors.values())
            labels = tuple(priors) if dim else ()
            self._add(Variable(name, self.vector.size, tuple(parameters), dim, labels))
        return tuple(settings)

    def describe_together(self, name: str, text: str) -> None:
        """Give all the entries of a variable one line in the printed model."""
        self.text = {k: v for k, v in self.text.items() if not k.startswith(f"{name}[")}
        self.text[name] = text

    def latent(
        self,
        name: str,
        dim: str,
        labels: Sequence[Any],
        prior: LatentPrior,
        text: str,
        support: Support,
        is_per_row: bool = False,
    ) -> Free:
        """Declare many values whose prior depends on the others, and return their places."""
        start, entry = self.vector.size, Parameter(support)
        self._add(Variable(name, start, (entry,), dim, tuple(labels), True, is_per_row))
        self._latent_priors[name], self.text[name] = prior, text
        return Free(start, self.vector.size)

    def before(self, names: Collection[str]) -> "Declarations":
        """The declarations that come before the first variable that has one of these names."""
        kept = list(takewhile(lambda variable: variable.name not in names, self.vector.variables))
        leading = copy.copy(self)
        leading.vector = ParameterVector(tuple(kept))
        return leading

    def _add(self, variable: Variable) -> None:
        self.vector = ParameterVector((*self.vector.variables, variable))

    def draw(self, count: int) -> Array:
        """Repeatable prior draws of the hyperparameters, as (count, hyperparameters)."""
        if not (size := len(self.vector.hyperparameters)):
            return np.empty((1, 0))
        theta = self.register(pm.Model(model=None))
        return pm.draw(theta[:size], count, random_seed=0, mode=NUMPY_MODE)

    def draw_entry(self, place: int, count: int) -> Array:
        """Repeatable draws from the prior of the one hyperparameter at this place in θ."""
        priors = [prior for own in self._priors.values() for prior in own]
        return pm.draw(_fresh_copy([priors[place]], (count,)), random_seed=0, mode=NUMPY_MODE)

    def register(self, model: pm.Model) -> Tensor:
        """Add the free parameters to `model`, and return the vector θ."""
        parts: list[Tensor] = []

        def theta() -> Tensor:
            return pt.concatenate(parts) if parts else pt.zeros(0)

        for v in self.vector.variables:
            if v.is_latent:
                model.add_coord(v.dim, v.labels)
                prior, transform = self._latent_priors[v.name](theta())
                parts.append(
                    model.register_rv(prior, v.name, dims=(v.dim,), default_transform=transform)
                )
            else:
                parts.append(pt.atleast_1d(self._register(v, model)))
        return theta()

    def _register(self, variable: Variable, model: pm.Model) -> Tensor:
        name, dim, priors = variable.name, variable.dim, self._priors[variable.name]
        if dim is None:
            own = {"default_transform": self._transforms[name]} if name in self._transforms else {}
            return model.register_rv(_fresh_copy(priors, ()), name, **own)
        model.add_coord(dim, variable.labels)
        if all(p is priors[0] for p in priors) or all(isinstance(p, Prior) for p in priors):
            return model.register_rv(_fresh_copy(priors, (len(priors),)), name, dims=(dim,))
        parts = [
            model.register_rv(_fresh_copy([prior], ()), _entry_name(name, position))
            for position, prior in enumerate(priors)
        ]
        return pm.Deterministic(name, pt.stack(parts), dims=(dim,), model=model)


class _Standardised(Transform):
    """(x − centre) / scale, for a hyperparameter that can take any value.

    Logs free a positive one from its units. This does the same here, so that the samplers' steps
    and tolerances mean as much for a mean in grams as for one in tonnes.
    """

    name, ndim_supp = "standardised", 0

    def __init__(self, centre: np.float64, scale: np.float64) -> None:
        self._centre, self._scale = centre, scale

    @classmethod
    def of(cls, prior: Tensor) -> Self:
        draws = pm.draw(_fresh_copy([prior], (_QUARTILE_DRAWS,)), random_seed=0, mode=NUMPY_MODE)
        lower, centre, upper = np.quantile(draws, [0.25, 0.5, 0.75])
        return cls(centre, upper - lower)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (value - self._centre) / self._scale

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * self._scale + self._centre

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.zeros_like(value) + np.log(self._scale)


def _guess(default: Callable[[], DefaultPrior]) -> float | None:
    """A middling value under a default prior, if the data give it a scale."""
    try:
        prior = default()
    except ValueError:
        return None
    if isinstance(prior, HalfNormal):
        return prior.sigma / 2
    return prior.median if isinstance(prior, LogNormal) else None


def _entry_name(name: str, position: int) -> str:
    return f"{name}_{position}"


def _fresh_copy(priors: list[Any], shape: tuple[int, ...]) -> Tensor:
    """Of the user's one distribution, or of default priors, which share a family."""
    if isinstance(priors[0], Prior):
        return side_by_side(priors, shape)
    return _in_double_precision(change_dist_size(priors[0], shape))


def _in_double_precision(prior: Tensor) -> Tensor:
    """A prior that the user made under `floatX=float32` keeps that type unless it is made anew."""
    if prior.dtype != "float32" or not isinstance(op := prior.owner.op, RandomVariable):
        return prior
    rng, size, *parameters = prior.owner.inputs
    doubles = [parameter.astype("float64") for parameter in parameters]
    return op(*doubles, size=size, rng=rng, dtype="float64", return_next_rng=True)[1]
