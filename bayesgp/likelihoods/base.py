"""The interface of all the ways in which y can be observed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.data.copies import without_copies
from bayesgp.data.schema import Data, Schema
from bayesgp.likelihoods.predictive import Distribution
from bayesgp.likelihoods.transforms import Link, NoTransform, Transform
from bayesgp.parameters.declare import Declarations
from bayesgp.parameters.spread import Spread
from bayesgp.runtime.memory import Remembers, SharesPrograms
from bayesgp.solvers.base import Gradients, Solver
from bayesgp.solvers.sites import FixedSites, Sites

#: What a user's likelihood may leave out, about the distribution of y.
type Ability = Literal["cdf", "draws", "moments"]
#: For one member of a batch, from the solver's gradients: that in θ through the sites.
type Pullback = Callable[[int, Gradients], Array]
#: By name: the dimension of any last axis, and the values.
type Reported = dict[str, tuple[str | None, Array]]


class ObservationModel(SharesPrograms, ABC):
    """How y scatters about f, as a trace stores it. Once bound, it holds no data."""

    #: What is applied to y itself, before any noise is taken to be added to f.
    transform: Transform = NoTransform()
    #: What `check` advises for each fault of the residuals, where that is not the usual.
    remedies: ClassVar[Mapping[str, str]] = {}

    @property
    def title(self) -> str:
        """What a message calls it."""
        return type(self).__name__

    @property
    @abstractmethod
    def in_words(self) -> str:
        """Completes the sentence "y is observed with …"."""

    @property
    def most_draws(self) -> int | None:
        """How many draws `predict` averages by default, where each costs integrals."""
        return None

    @property
    def most_drawn_parts(self) -> int | None:
        """How many parts of the mixture give a plot its band of y, where each costs integrals."""
        return None

    @property
    def row_data_names(self) -> tuple[str, ...]:
        """The names of what it must know about a row in order to say how that row's y scatters."""
        return ()

    @property
    def row_defaults(self) -> dict[str, float]:
        """The value of each of those that has one, for a model that does not give it."""
        return {}

    @property
    def columns(self) -> set[int]:
        """For a bound model: the positions of the inputs that it depends on."""
        return set()

    @property
    def flags(self) -> tuple[str, ...]:
        """The row data that only say how a y was recorded, and so do not affect a new one."""
        return ()

    @property
    def is_discrete(self) -> bool:
        """Whether y is a whole number, which has a probability and not a density."""
        return False

    def has_mass_at(self, y: Array) -> Array:
        """Whether each of these values has a probability of its own, and not a density."""
        return np.full(y.shape, self.is_discrete)

    @property
    def dtype(self) -> str:
        """The type that y has in a trace. ArviZ knows counts by theirs."""
        return "int64" if self.is_discrete else "float64"

    def censoring(self, rows: Data) -> Array:
        """For each row: 1 if its true value is above y, −1 if it is below, and 0 if it is y."""
        return np.zeros(len(rows.y))

    @property
    def link(self) -> Link:
        """The map to f from μ, which is what f stands for in y's own terms."""
        return self.transform

    def mu_label(self, schema: Schema) -> str:
        """What to call μ."""
        return schema.target

    def f_label(self, schema: Schema) -> str:
        """What to call f, such as "sales" or "log sales"."""
        return self.link.label(self.mu_label(schema))

    def y_as_mu(self, rows: Data) -> Array:
        """Each y on the scale of μ, so that a plot can show both; NaN if nothing links them."""
        return rows.y

    def why_without(self, ability: Ability) -> str | None:
        """The reason why it lacks this ability, if it does."""
        return None

    def require(self, ability: Ability, purpose: str) -> None:
        """Raise an error unless it has this ability."""
        if reason := self.why_without(ability):
            raise ValueError(f"there can be no {purpose}, because {reason}")

    def schema_of(self, X: Any, y: Any) -> Schema:
        """How to read the user's X and y."""
        return Schema.of(X, y)

    def completed(self, rows: Data, training: Data, is_scored: bool = False) -> Data:
        """New rows, with any row data that they lack and the training rows leave in no doubt.

        A constant carries on, unless it is an error bar. A flag takes its default; but not for a y
        that `is_scored`, if some training row had another value.
        """
        assumed = {}
        for name, known in training.row_data.items():
            if name in self.flags:
                if not is_scored or (known == self.row_defaults[name]).all():
                    assumed[name] = self.row_defaults[name]
            elif name != "noise_sd" and not np.ptp(known):
                assumed[name] = known[0]
        filled = {name: np.full(len(rows.y), float(value)) for name, value in assumed.items()}
        return replace(rows, row_data={**filled, **rows.row_data})

    def lacking_in(self, rows: Data) -> list[str]:
        """The row data that it would need besides, to say how y scatters at these rows."""
        return [name for name in self.row_data_names if name not in rows.row_data]

    def without_copies(self, data: Data) -> Data:
        """The training rows, less any that are copies of others."""
        return without_copies(data, self.is_discrete, self.censoring(data) != 0)

    def is_unknown_at(self, rows: Data) -> Array:
        """For each of some new rows: whether it cannot say how y scatters there."""
        return np.isnan([np.zeros(len(rows.X)), *rows.row_data.values()]).any(axis=0)

    def refuse_dropping(self, X: Any, y: Any, row_data: Mapping[str, Any]) -> None:
        """Raise an error if rows whose y is missing are ones that must not be left out."""

    def refuse_impossible(self, rows: Data) -> None:
        """Raise an error that names the rows that no f could give. A missing value passes."""
        self.transform.refuse_outside(rows)

    def on_model_scale(self, data: Data) -> Data:
        """The rows with y, or a guess of f, on the scale and in the unit of f."""
        return self.transform.on_model_scale(data)

    @abstractmethod
    def guess_of_f(self, data: Data) -> Array:
        """A rough value of f at each row, for default priors and starting points."""

    def variance_of_guess(self, data: Data) -> float:
        """How much more f may vary than that guess shows, as a variance."""
        return 0.0

    @abstractmethod
    def bound_to(self, data: Data, declarations: Declarations, spread: Spread) -> Self:
        """Declare its parameters, and return a copy that holds their settings. `spread` is f's."""

    def reported(self, thetas: Array) -> Reported:
        """For a bound model: what users want to read beside θ, which lies along the last axis."""
        return {}

    def verify(self) -> None:
        """Raise an error if it uses a class of the user's that has changed since it was bound."""

    @abstractmethod
    def likelihood_of(self, data: Data) -> "BoundLikelihood":
        """For a bound model: the likelihood of these rows."""


class BoundLikelihood(Remembers, ABC):
    """p(y | f, θ) for one data set. It owns y, and speaks to solvers only through sites."""

    observation_model: ObservationModel
    data: Data
    #: The parts of its sites that no θ changes.
    fixed_sites: FixedSites

    @property
    def approximated(self) -> str:
        """What any iterated sites stand in for."""
        return f"the likelihood {self.observation_model.title}"

    def of_rows(self, data: Data) -> "BoundLikelihood":
        """This likelihood, for other rows or another y."""
        return self.observation_model.likelihood_of(data)

    def near(self, theta: Array, solver: Solver) -> Self:
        """This likelihood, made quicker for values of θ that are close to this one."""
        return self

    @cached_property
    def guess_of_f(self) -> Array:
        """A rough value of f at each row."""
        return self.observation_model.guess_of_f(self.data)

    @abstractmethod
    def first_sites(self, thetas: Array) -> Sites:
        """The sites at each θ, as well as they are known without a solver."""

    def sites(self, thetas: Array, solver: Solver) -> Sites:
        """The Gaussian sites that stand for y at each θ. The solver may help to find them."""
        return self.first_sites(thetas)

    @abstractmethod
    def sites_with_pullback(self, thetas: Array, solver: Solver) -> tuple[Sites, Pullback]:
        """The sites at each θ, and the means to complete the solver's gradient there."""

    @abstractmethod
    def predictive(
        self, thetas: Array, rows: Data, mean: Array, variance: Array | float, floor: Array
    ) -> Distribution:
        """The distribution of a new y at `rows`, given the moments of f there, as (batch, rows).

        `floor` is the solver's least variance, with shape (batch, 1) or (batch, rows).
        """

    @abstractmethod
    def simulate(self, theta: Array, f: Array, floor: Array, rng: np.random.Generator) -> Array:
        """Data sets on the model's scale, in f's shape, given f and all of θ, latent values too."""

    def asks_for_noise(self, rows: Array) -> bool:
        """Whether the user has fixed a variance above 0 for any of these training rows."""
        return False
