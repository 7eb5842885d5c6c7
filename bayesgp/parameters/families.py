"""The families of prior that a trace can store, and their densities on the samplers' scale.

A density here serves some entries of θ. A *point* is on the unconstrained scale that PyMC samples,
and the last axis of any array runs over the entries.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.storable import Storable
from bayesgp.parameters.truncation import truncated
from bayesgp.runtime.memory import Remembers, compiled
from bayesgp.runtime.numpy_graph import BoundProgram, Program, gradient

#: Each turns PyTensor's parameters into PyMC's arguments.
FAMILIES: dict[str, Callable[..., dict[str, Any]]] = {
    "Normal": lambda mu, sigma: {"mu": mu, "sigma": sigma},
    "LogNormal": lambda mu, sigma: {"mu": mu, "sigma": sigma},
    "HalfNormal": lambda _, sigma: {"sigma": sigma},
    "TruncatedNormal": lambda mu, sigma, a, b: {"mu": mu, "sigma": sigma, "lower": a, "upper": b},
    "StudentT": lambda nu, mu, sigma: {"nu": nu, "mu": mu, "sigma": sigma},
    "Cauchy": lambda alpha, beta: {"alpha": alpha, "beta": beta},
    "HalfStudentT": lambda nu, sigma: {"nu": nu, "sigma": sigma},
    "HalfCauchy": lambda beta: {"beta": beta},
    "Laplace": lambda mu, b: {"mu": mu, "b": b},
    "Logistic": lambda mu, s: {"mu": mu, "s": s},
    "Gumbel": lambda mu, beta: {"mu": mu, "beta": beta},
    "SkewNormal": lambda mu, sigma, alpha: {"mu": mu, "sigma": sigma, "alpha": alpha},
    "LogitNormal": lambda mu, sigma: {"mu": mu, "sigma": sigma},
    "Gamma": lambda alpha, scale: {"alpha": alpha, "beta": 1 / scale},
    "InverseGamma": lambda alpha, beta: {"alpha": alpha, "beta": beta},
    "Exponential": lambda scale: {"lam": 1 / scale},
    "Weibull": lambda alpha, beta: {"alpha": alpha, "beta": beta},
    "Uniform": lambda lower, upper: {"lower": lower, "upper": upper},
    "Beta": lambda alpha, beta: {"alpha": alpha, "beta": beta},
}
#: PyMC samples these by a transform that follows from their arguments.
_TRANSFORMED = (
    *("LogNormal", "HalfNormal", "HalfStudentT", "HalfCauchy", "Gamma", "InverseGamma"),
    *("Exponential", "Weibull", "Uniform", "Beta"),
)


@dataclass(frozen=True)
class Prior(Storable):
    """One hyperparameter's prior, as a trace stores it: `pm.<family>.dist(**arguments)`.

    A family such as "TruncatedGamma" is `pm.Truncated` of that, at the arguments `lower`, `upper`.
    """

    family: str
    arguments: dict[str, float]
    #: Whether the package chose it from the data, so that a fit to other rows may choose anew.
    is_default: bool

    @property
    def base_family(self) -> str:
        """The key of `FAMILIES` that it is, or is a truncation of."""
        return self.family if self.family in FAMILIES else self.family.removeprefix("Truncated")

    @property
    def has_transform(self) -> bool:
        """Whether its arguments alone give the transform that frees it from its bounds."""
        if self.family == "TruncatedNormal":
            return not self.arguments.keys().isdisjoint({"lower", "upper"})
        return self.family in _TRANSFORMED

    def distribution(self) -> Tensor:
        """The unnamed PyMC distribution that it stands for."""
        arguments = {name: np.float64(value) for name, value in self.arguments.items()}
        if self.family in FAMILIES:
            return getattr(pm, self.family).dist(**arguments)
        bounds = arguments.pop("lower", -np.inf), arguments.pop("upper", np.inf)
        return truncated(getattr(pm, self.base_family).dist(**arguments), *bounds)

    def __str__(self) -> str:
        return f"{self.family}({', '.join(f'{value:g}' for value in self.arguments.values())})"


def side_by_side(priors: Sequence[Prior], shape: tuple[int, ...]) -> Tensor:
    """One distribution of this shape, with an entry for each of these priors of a family."""
    columns = np.array([list(prior.arguments.values()) for prior in priors]).T
    arguments = (each[0] if len(priors) == 1 else each for each in columns)
    named = dict(zip(priors[0].arguments, arguments, strict=True))
    return getattr(pm, priors[0].family).dist(**named, shape=shape)


class Terms(NamedTuple):
    """What a prior makes of some points; or the derivative of each of those, entry by entry."""

    values: Array
    #: The log density of each value, and the log of |d value / d point|.
    log_densities: Array
    log_jacobians: Array


class JointPrior(Remembers):
    """Independent priors, each of which `has_transform`, by PyMC's own formulas.

    Each family is compiled once for all models, which takes far less time than a model's graph.
    """

    def __init__(self, priors: Sequence[Prior]) -> None:
        places: dict[_Family, list[int]] = {}
        for place, prior in enumerate(priors):
            places.setdefault(_family(prior.family, *prior.arguments), []).append(place)
        self._size = len(priors)
        #: Each family, with its entries' places and a vector for each of its arguments.
        self._parts = [
            (family, np.array(own), np.array([[*priors[k].arguments.values()] for k in own]).T)
            for family, own in places.items()
        ]

    @cached_property
    def _terms(self) -> list[BoundProgram]:
        return [family.terms(False).bind(*arguments) for family, _, arguments in self._parts]

    @cached_property
    def _with_slopes(self) -> list[BoundProgram]:
        return [family.terms(True).bind(*arguments) for family, _, arguments in self._parts]

    def _joined(self, programs: list[BoundProgram], rows: Array, count: int) -> Array:
        found = np.empty((count, *rows.shape))
        for program, (_, own, _) in zip(programs, self._parts, strict=True):
            found[..., own] = program(rows[:, own])
        return found

    def terms(self, points: Array) -> Terms:
        """At points of shape (count, entries)."""
        return Terms(*self._joined(self._terms, points, 3))

    def terms_and_slopes(self, points: Array) -> tuple[Terms, Terms]:
        """The `terms`, and their derivatives."""
        found = self._joined(self._with_slopes, points, 6)
        return Terms(*found[:3]), Terms(*found[3:])

    def unconstrain(self, values: Array) -> Array:
        """The points that have these values."""
        programs = [family.unconstrain().bind(*arguments) for family, _, arguments in self._parts]
        return self._joined(programs, values, 1)[0]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Values, with shape (count, entries)."""
        values = np.empty((count, self._size))
        for family, own, arguments in self._parts:
            shape = np.array(count), np.array(len(own))
            [values[:, own]] = family.draw()(*arguments, *shape, *rng.spawn(1))
        return values


@dataclass(frozen=True, eq=False)
class _Family(Remembers):
    """PyMC's own formulas for one family, as programs that first take these `arguments`."""

    name: str
    arguments: tuple[str, ...]

    def _symbols(self, **shape: Any) -> tuple[list[Tensor], Tensor, Any]:
        """A vector for each argument, the distribution, and its transform."""
        given = {name: pt.dvector(name) for name in self.arguments}
        prior = getattr(pm, self.name).dist(**given, **shape)
        return list(given.values()), prior, _default_transform(prior.owner.op, prior)

    @compiled
    def terms(self, with_slopes: bool) -> Program:
        (arguments, prior, transform), points = self._symbols(), pt.dmatrix("points")
        values = transform.backward(points, *prior.owner.inputs)
        terms = [values, pm.logp(prior, values), transform.log_jac_det(points, *prior.owner.inputs)]
        if with_slopes:  # each entry depends on its own point alone
            terms += [gradient(term.sum(), points) for term in terms]
        return Program([points], terms, arguments)

    @compiled
    def unconstrain(self) -> Program:
        (arguments, prior, transform), values = self._symbols(), pt.dmatrix("values")
        return Program([values], [transform.forward(values, *prior.owner.inputs)], arguments)

    @compiled
    def draw(self) -> Program:
        count, entries = pt.lscalar("count"), pt.lscalar("entries")
        arguments, prior, _ = self._symbols(size=(count, entries))
        [stream] = (v for v in graph_inputs([prior]) if isinstance(v.type, RandomType))
        return Program([count, entries, stream], [prior], arguments)


@cache
def _family(name: str, *arguments: str) -> _Family:
    return _Family(name, arguments)
