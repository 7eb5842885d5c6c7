"""The families of prior that a trace can store, and their densities on the samplers' scale.

A density here serves some entries of θ. A *point* is on the unconstrained scale that PyMC samples,
and the last axis of any array runs over the entries.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.storable import Storable
from bayesgp.parameters.truncation import truncated
from bayesgp.runtime.memory import Remembers, SharesPrograms, compiled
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
_WRITTEN_OUT = ("LogNormal", "HalfNormal")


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


class PriorDensity(Protocol):
    """Independent priors on some entries of θ."""

    def terms(self, points: Array) -> Terms:
        """At points of shape (count, entries)."""

    def slopes(self, points: Array) -> Terms:
        """The derivatives of `terms`."""

    def unconstrain(self, values: Array) -> Array:
        """The points that have these values."""

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Values, with shape (count, entries)."""


def joint_density(priors: Sequence[Prior]) -> PriorDensity:
    """The density of independent priors, each of which `has_transform`."""
    places: dict[tuple[str, ...], list[int]] = {}
    for place, prior in enumerate(priors):
        kind = () if prior.family in _WRITTEN_OUT else (prior.family, *prior.arguments)
        places.setdefault(kind, []).append(place)
    parts: list[PriorDensity] = [
        (_Compiled if kind else _WrittenOut)([priors[k] for k in own])
        for kind, own in places.items()
    ]
    return parts[0] if len(parts) == 1 else _Interleaved(parts, list(places.values()))


class _WrittenOut:
    """Log-normals and half-normals, which are the defaults. A small fit is quicker than a graph."""

    def __init__(self, priors: Sequence[Prior]) -> None:
        self._is_half = np.array([prior.family == "HalfNormal" for prior in priors], bool)
        self._mu = np.array([prior.arguments.get("mu", 0.0) for prior in priors])
        self._sigma = np.array([prior.arguments["sigma"] for prior in priors])
        self._constant = self._is_half * np.log(2) - np.log(np.sqrt(2 * np.pi) * self._sigma)

    def _standardised(self, points: Array) -> tuple[Array, Array]:
        """The values, and the standard normal variable behind each."""
        values = np.exp(points)
        return values, (np.where(self._is_half, values, points) - self._mu) / self._sigma

    def terms(self, points: Array) -> Terms:
        values, z = self._standardised(points)
        return Terms(values, self._constant - z**2 / 2 - np.where(self._is_half, 0, points), points)

    def slopes(self, points: Array) -> Terms:
        values, z = self._standardised(points)
        of_density = np.where(self._is_half, -(z**2), -z / self._sigma - 1)
        return Terms(values, of_density, np.ones_like(points))

    def unconstrain(self, values: Array) -> Array:
        return np.log(values)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        normal = rng.normal(self._mu, self._sigma, (count, len(self._mu)))
        return np.where(self._is_half, np.abs(normal), np.exp(normal))


@dataclass(frozen=True, eq=False)
class _Family(SharesPrograms):
    """PyMC's own formulas for one family, as programs that first take these `arguments`."""

    name: str
    arguments: tuple[str, ...]

    def _symbols(self, **shape: Any) -> tuple[list[Tensor], Tensor, Any]:
        """A vector for each argument, the distribution, and its transform."""
        given = {name: pt.dvector(name) for name in self.arguments}
        prior = getattr(pm, self.name).dist(**given, **shape)
        return list(given.values()), prior, _default_transform(prior.owner.op, prior)

    @compiled
    def terms(self, differentiated: bool) -> Program:
        (arguments, prior, transform), points = self._symbols(), pt.dmatrix("points")
        values = transform.backward(points, *prior.owner.inputs)
        terms = [values, pm.logp(prior, values), transform.log_jac_det(points, *prior.owner.inputs)]
        if differentiated:  # each entry depends on its own point alone
            terms = [gradient(term.sum(), points) for term in terms]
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


class _Compiled(Remembers):
    """Priors of one family."""

    def __init__(self, priors: Sequence[Prior]) -> None:
        self._family = _Family(priors[0].family, tuple(priors[0].arguments))
        self._arguments = np.array([list(prior.arguments.values()) for prior in priors]).T

    @cached_property
    def _terms(self) -> BoundProgram:
        return self._family.terms(False).bind(*self._arguments)

    @cached_property
    def _slopes(self) -> BoundProgram:
        return self._family.terms(True).bind(*self._arguments)

    def terms(self, points: Array) -> Terms:
        return Terms(*self._terms(points))

    def slopes(self, points: Array) -> Terms:
        return Terms(*self._slopes(points))

    def unconstrain(self, values: Array) -> Array:
        return self._family.unconstrain()(*self._arguments, values)[0]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        shape = np.array(count), np.array(self._arguments.shape[1])
        return self._family.draw()(*self._arguments, *shape, *rng.spawn(1))[0]


class _Interleaved:
    """Several densities, each at its own `places` among the entries."""

    def __init__(self, parts: list[PriorDensity], places: list[list[int]]) -> None:
        self._parts = list(zip(parts, places, strict=True))
        self._order = np.argsort(np.concatenate(places))

    def _joined(self, results: Sequence[Any]) -> Array:
        return np.concatenate(results, axis=-1)[..., self._order]

    def terms(self, points: Array) -> Terms:
        return Terms(*self._joined([part.terms(points[:, own]) for part, own in self._parts]))

    def slopes(self, points: Array) -> Terms:
        return Terms(*self._joined([part.slopes(points[:, own]) for part, own in self._parts]))

    def unconstrain(self, values: Array) -> Array:
        return self._joined([part.unconstrain(values[:, own]) for part, own in self._parts])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._joined([part.draw(count, rng) for part, _ in self._parts])
