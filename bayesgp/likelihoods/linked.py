"""A `Likelihood` as part of a model: with its settings, and then with the data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pymc as pm

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.errors import listing
from bayesgp.base.storable import is_user_defined, replaced
from bayesgp.data.schema import Data, Schema
from bayesgp.likelihoods.base import Ability, ObservationModel, Reported
from bayesgp.likelihoods.compound import Compound
from bayesgp.likelihoods.entries import Entries, OwnLink, flat
from bayesgp.likelihoods.ep.loop import Cavities, Match, Propagated
from bayesgp.likelihoods.ep.tilted import Tilted
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.own_class import Sample, refuse_slips
from bayesgp.likelihoods.predictive import Distribution, Normal
from bayesgp.likelihoods.rough_f import pooled_level, shrunk_estimates
from bayesgp.likelihoods.transforms import Link, NoTransform
from bayesgp.parameters.declare import Declarations, Request
from bayesgp.parameters.default_priors import LogNormal
from bayesgp.parameters.given import in_days
from bayesgp.parameters.priors import checked_prior, is_prior
from bayesgp.parameters.settings import Free, numbers_of
from bayesgp.parameters.signature import REQUIRED, further_arguments, with_arguments
from bayesgp.parameters.spread import Spread
from bayesgp.runtime.numpy_graph import NUMPY_MODE
from bayesgp.solvers.base import Gradients
from bayesgp.solvers.sites import Sites

#: A user's likelihood is pooled over at most this many rows, and then refined in so many rounds.
_POOLED_ROWS, _ROUNDS = 1_000, 6
_METHODS = {"cdf": "log_cdf", "draws": "draw"}


@dataclass(frozen=True, eq=False)
class Linked(ObservationModel):
    """y follows `formula`, given f."""

    #: It has forgotten its row data and its hyperparameters, and so can share its programs.
    formula: Likelihood
    #: Each hyperparameter, as it was given; once the model is bound, a number or a place in θ.
    settings: dict[str, Any]
    #: A middling value of each under its prior.
    typical: dict[str, float]
    #: For a user's class: what it gave when the model was built, so that a change is noticed.
    sample: Sample | None = None

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        """The unbound model. A default that is text, or a whole number, is left to Python."""
        settings = {}
        ours = dict.fromkeys(filter(likelihood.default_prior, vars(likelihood)))
        for name, default in (ours | further_arguments(likelihood.log_density, skip=2)).items():
            given = vars(likelihood).get(name)
            if given is None and (is_prior(default) or isinstance(default, float)):
                given = default
            if name not in likelihood.row_data and (given is not None or default is REQUIRED):
                settings[name] = in_days(name, given, is_time=False)
        typical = {name: _middling(likelihood, name, given) for name, given in settings.items()}
        return cls(likelihood.without((*likelihood.row_data, *settings)), settings, typical)

    @property
    def title(self) -> str:
        return type(self.formula).__name__

    @property
    def in_words(self) -> str:
        return f"the likelihood {self.title}"

    @property
    def most_draws(self) -> int:
        return 100

    @property
    def most_drawn_parts(self) -> int:
        return 32

    @property
    def row_data_names(self) -> tuple[str, ...]:
        return tuple(self.formula.row_data)

    @property
    def row_defaults(self) -> dict[str, float]:
        defaults = further_arguments(self.formula.log_density, skip=2)
        return {n: defaults[n] for n in self.row_data_names if defaults[n] not in (REQUIRED, None)}

    @property
    def flags(self) -> tuple[str, ...]:
        describing = filter(self.formula.defines, ("log_cdf", "draw"))
        methods = (with_arguments(getattr(self.formula, m), self.row_defaults) for m in describing)
        needed = {name for method in methods for name in method.keywords}
        return tuple(name for name in self.row_defaults if name not in needed)

    @property
    def is_discrete(self) -> bool:
        return self.formula.discrete

    def has_mass_at(self, y: Array) -> Array:
        return super().has_mass_at(y) | ((y == 0) & self.formula.has_mass_at_zero)

    @property
    def link(self) -> Link:
        if not self.formula.defines("inverse_link"):
            return NoTransform()
        is_own = is_user_defined(type(self.formula).inverse_link)
        return (not is_own and self.formula.known_link()) or OwnLink(self.formula)

    def mu_label(self, schema: Schema) -> str:
        is_described = self.formula.defines("inverse_link")
        formula = self.formula
        return (
            formula.mu_in_words.format(schema.outcome)
            if is_described
            else formula.f_in_words(schema)
        )

    def y_as_mu(self, rows: Data) -> Array:
        if not self.formula.defines("inverse_link"):
            return np.full(len(rows.y), np.nan)
        return self.formula.y_as_mu(rows.y, **rows.row_data)

    def censoring(self, rows: Data) -> Array:
        """A user's row is censored if its `log_density` is the log of a tail of `log_cdf`."""
        if self.sample is None or self.is_discrete or self.why_without("cdf"):
            return super().censoring(rows)
        levels = np.quantile(self.sample.f, np.linspace(0, 1, 5))
        f, entries = np.repeat(levels[:, None], len(rows.y), axis=1), self.typical_entries(rows)
        mass, below = (np.exp(entries.evaluate(m, rows.y, f)) for m in ("log_density", "log_cdf"))
        is_above, is_below = (np.isclose(mass, tail, 0, 1e-9).all(0) for tail in (1 - below, below))
        return (1.0 * is_above - is_below) * (mass > 1e-6).any(axis=0)

    def why_without(self, ability: Ability) -> str | None:
        if ability == "moments":
            missing = None if self.formula.has_known_moments else "known mean and variance"
        else:
            missing = None if self.formula.defines(own := _METHODS[ability]) else f"method {own}"
        return missing and f"the likelihood {self.title} has no {missing}"

    def schema_of(self, X: Any, y: Any) -> Schema:
        schema, of_classes = Schema.of(X, y), self.formula.class_schema
        return of_classes.with_classes(schema, y) if of_classes else schema

    def refuse_impossible(self, rows: Data) -> None:
        for is_bad, complaint in self.formula.impossible_rows(rows.y, **rows.row_data):
            if is_bad.any():
                raise ValueError(complaint.format(listing(rows.labels[is_bad])))

    def on_model_scale(self, data: Data) -> Data:
        schema = data.schema.of_plain_target(self.f_label(data.schema))
        return replace(data, schema=schema, y=self.guess_of_f(data))

    def guess_of_f(self, data: Data) -> Array:
        return self.rough_f(data)[0]

    def variance_of_guess(self, data: Data) -> float:
        return float(self.rough_f(data)[1].mean())

    def rough_f(self, data: Data) -> tuple[Array, Array]:
        """A rough mean and variance of f at each row."""
        if known := self.formula.rough_f(data.y, **data.row_data):
            return known
        entries, count = self.typical_entries(data), len(data.y)
        some = evenly_spaced(count, min(count, _POOLED_ROWS))

        def mean_log_density(levels: Array) -> Array:
            f = np.repeat(levels[:, None], len(some), axis=1)
            # One impossible row is named below. It must not hide the level of the others.
            return np.fmax(entries.evaluate("log_density", data.y, f, some), -1e200).mean(axis=1)

        start = pooled_level(mean_log_density, len(some))
        means, variances = shrunk_estimates(partial(entries.tilted, data.y), count, *start, _ROUNDS)
        if (is_bad := ~np.isfinite(means)).any():
            raise ValueError(
                f"{self.title}.log_density has no finite integral over f in rows "
                f"{listing(data.labels[is_bad])}: is y within its range there?"
            )
        return means, variances

    def typical_entries(self, data: Data) -> Entries:
        """An entry for each row, with the hyperparameters at their typical values."""
        arguments: dict[str, Any] = {**data.row_data, **self.typical}
        return Entries.of(self.formula, arguments, data.y.shape)

    def arguments(self, thetas: Array, row_data: Mapping[str, Array]) -> dict[str, Array]:
        """The formula's further arguments, in shapes that broadcast to (batch, rows)."""
        numbers = numbers_of(self.settings, thetas[:, None]).items()
        of_rows = {name: row_data[name] for name in self.row_data_names}
        return of_rows | {name: np.asarray(number) for name, number in numbers}

    def bound_to(
        self, data: Data, declarations: Declarations, spread: Spread | None = None
    ) -> Self:
        (formula, given), settings = self.formula.adapted_to(data, self.settings), {}
        for name, own in given.items():
            default: Any = formula.default_prior(name) and partial(formula.default_prior, name)
            request = Request(own, default, support=formula.support_of(name))
            settings[name] = declarations.scalar(name, request)
        added = {n: _middling(formula, n, given[n]) for n in given if n not in self.typical}
        bound = replaced(self, formula=formula, settings=settings, typical=self.typical | added)
        if not is_user_defined(formula):
            return bound
        sample = Sample.of(bound.typical_entries(data), data.y, *bound.rough_f(data))
        free = tuple(name for name, own in settings.items() if isinstance(own, Free))
        refuse_slips(formula, sample, self.link, free)
        return replaced(bound, sample=sample)

    def reported(self, thetas: Array) -> Reported:
        return self.formula.reported(**numbers_of(self.settings, thetas))

    def verify(self) -> None:
        if self.sample is not None:
            self.sample.verify(self.formula)

    def likelihood_of(self, data: Data) -> "LinkedLikelihood":
        return LinkedLikelihood(self, data)


def _middling(likelihood: Likelihood, name: str, given: Any) -> float:
    if given is None:
        default: Any = likelihood.default_prior(name)
        return float(default.median if isinstance(default, LogNormal) else default.arguments["mu"])
    if isinstance(given, float):
        return given
    prior, _ = checked_prior(name, given, 1, likelihood.support_of(name))
    return float(np.median(pm.draw(prior, 101, random_seed=0, mode=NUMPY_MODE)))


class LinkedLikelihood(Propagated):
    """Every row's site is approximate."""

    observation_model: Linked

    def __init__(self, model: Linked, data: Data) -> None:
        self.observation_model, self.data, self.rows = model, data, np.arange(len(data.y))
        self.may_floor_sites = model.formula.may_floor_sites

    def _entries(self, thetas: Array, rows: Data) -> Entries:
        model, shape = self.observation_model, (len(thetas), len(rows.y))
        return Entries.of(model.formula, model.arguments(thetas, rows.row_data), shape)

    @cached_property
    def _first_sites(self) -> Sites:
        """The sites that would match, if each row's cavity were the rough estimate of its f."""
        model, y = self.observation_model, self.data.y
        with np.errstate(all="ignore"):  # PyMC may ask for the density of an impossible y
            rough = Cavities(*model.rough_f(self.data))
            match = Match.of_tilted(model.typical_entries(self.data).tilted(y, *rough))
            return Sites(*match.as_sites(rough))

    def first_sites(self, thetas: Array) -> Sites:
        return self._first_sites

    def tilted(
        self, thetas: Array, cavities: Cavities, expected: tuple[Array, Array] | None = None
    ) -> Tilted:
        shape, (mean, variance) = cavities.mean.shape, map(np.ravel, cavities)
        guess = expected and (expected[0].ravel(), expected[1].ravel())
        y = flat(self.data.y, shape)
        found = self._entries(thetas, self.data).tilted(y, mean, variance, guess)
        return Tilted(*(each.reshape(shape) for each in found))

    def log_densities(self, theta: Array, among: Array) -> Callable[[Array], Array]:
        rows = self.data.take(among)
        return partial(self._entries(theta[None], rows).evaluate, "log_density", rows.y)

    def pullback(self, theta: Array, mean: Array, variance: Array, gradients: Gradients) -> Array:
        settings, in_theta = self.observation_model.settings.items(), np.zeros_like(theta)
        if free := {name: own.index for name, own in settings if isinstance(own, Free)}:
            entries = self._entries(theta[None], self.data)
            in_theta[list(free.values())] = entries.slopes(self.data.y, mean, variance, tuple(free))
        return in_theta

    @cached_property
    def _landmarks(self) -> tuple[float, float]:
        lower, middle, upper = np.quantile(self.data.y, [0.25, 0.5, 0.75])
        return middle, (upper - lower or np.ptp(self.data.y) or 1.0) / 2

    def predictive(
        self, thetas: Array, rows: Data, mean: Array, variance: Array | float, floor: Array
    ) -> Distribution:
        model, f = self.observation_model, Normal(*np.broadcast_arrays(mean, np.sqrt(variance)))
        return Compound(model.formula, f, model.arguments(thetas, rows.row_data), self._landmarks)

    def simulate(self, theta: Array, f: Array, floor: Array, rng: np.random.Generator) -> Array:
        self.observation_model.require("draws", "simulated data")
        given_f = self.predictive(theta[None], self.data, f, 0.0, np.empty(0))
        return given_f.draw(rng, f.shape).astype(float)
