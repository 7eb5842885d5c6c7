"""The interface of all likelihoods."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.data.schema import Data
from bayesgp.likelihoods.predictive import Distribution
from bayesgp.likelihoods.transforms import NoTransform, Transform
from bayesgp.parameters.declare import Declarations
from bayesgp.runtime.memory import Remembers, SharesPrograms
from bayesgp.solvers.base import Gradients, Solver
from bayesgp.solvers.sites import FixedSites, Sites


class ObservationModel(SharesPrograms, ABC):
    """How y scatters about f, as the user states it and as a trace stores it. It holds no data."""

    #: Completes the sentence "y is observed with …".
    in_words: ClassVar[str]
    #: The names of what it must know about a row in order to say how that row's y scatters.
    row_data_names: ClassVar[tuple[str, ...]] = ()
    #: How many draws `predict` averages by default, where each costs an integral for each row.
    most_draws: ClassVar[int | None] = None
    #: From y to the model's scale, which is that of f and of the sites.
    transform: Transform = NoTransform()

    def without_row_data(self) -> Self:
        """The same, less what `training_row_data` gives, so that it suits any rows."""
        return self

    def training_row_data(self) -> dict[str, Any]:
        """What the user gave for each of `row_data_names`, before it is checked."""
        return {}

    @abstractmethod
    def guess_of_f(self, data: Data) -> Array:
        """A rough value of f at each row, for default priors and starting points."""

    @abstractmethod
    def bound_to(self, data: Data, declarations: Declarations, spread: Callable[[], float]) -> Self:
        """Declare its parameters, and return a copy that holds their settings. `spread` is f's."""

    def rebound_to(self, data: Data, declarations: Declarations) -> Self:
        """For a bound model: the same, for more rows. It declares only its latent values again."""
        return self

    @abstractmethod
    def likelihood_of(self, data: Data) -> "Likelihood":
        """For a bound model: the likelihood of these rows."""


class Likelihood(Remembers, ABC):
    """p(y | f, θ) for one data set. It owns y, and speaks to solvers only through sites."""

    observation_model: ObservationModel
    data: Data
    #: The parts of its sites that no θ changes.
    fixed_sites: FixedSites

    def of_rows(self, data: Data) -> "Likelihood":
        """The same likelihood, of other rows or another y."""
        return self.observation_model.likelihood_of(data)

    @cached_property
    def guess_of_f(self) -> Array:
        """A rough value of f at each row."""
        return self.observation_model.guess_of_f(self.data)

    @abstractmethod
    def sites(self, thetas: Array, solver: Solver) -> Sites:
        """The Gaussian sites that stand for y at each θ. The solver may help to find them."""

    @abstractmethod
    def pullback(self, theta: Array, gradients: Gradients) -> Array:
        """The gradient in θ through the sites and their normaliser, given the solver's."""

    @abstractmethod
    def predictive(
        self, thetas: Array, rows: Data, mean: Array, variance: Array | float, floor: Array
    ) -> Distribution:
        """The distribution of a new y at `rows`, given the moments of f there, as (batch, rows).

        `floor` is the solver's least variance, with shape (batch, 1).
        """

    @abstractmethod
    def simulate(self, theta: Array, f: Array, floor: float, rng: np.random.Generator) -> Array:
        """Data sets on the model's scale, in f's shape, given f and all of θ, latent values too."""

    def asks_for_noise(self, rows: Array) -> bool:
        """Whether the user has fixed a variance above 0 for any of these training rows."""
        return False
