"""A solver and a likelihood, joined: p(y | θ), with f integrated out."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.data.schema import Data
from bayesgp.likelihoods.base import Likelihood
from bayesgp.likelihoods.ledger import Ledger
from bayesgp.likelihoods.predictive import Distribution
from bayesgp.runtime.blas_threads import single_threaded_blas
from bayesgp.runtime.memory import Store
from bayesgp.solvers.base import Conditional, Solver
from bayesgp.solvers.sites import Sites, floored


@dataclass(frozen=True, eq=False)
class MarginalLikelihood:
    """The likelihood supplies the sites for each θ, and the solver does the algebra."""

    solver: Solver
    likelihood: Likelihood
    #: If given, the solver keeps its work here, for a θ that comes again.
    store: Store | None = None
    #: If given, each `log_density` leaves its byproducts here.
    ledger: Ledger | None = None

    @property
    def data(self) -> Data:
        """The training rows."""
        return self.likelihood.data

    @property
    def modelled(self) -> Data:
        """The training rows, with y on the model's scale."""
        return self.likelihood.observation_model.transform.on_model_scale(self.data)

    def ready(self) -> Self:
        """Do the solver's one-off work now, where Ctrl-C can stop it and no thread repeats it."""
        with single_threaded_blas:
            self.solver.prepare()
        return self

    def with_solver(self, solver: Solver) -> "MarginalLikelihood":
        """The same likelihood, under another solver."""
        return MarginalLikelihood(solver, self.likelihood)

    def of_rows(self, data: Data) -> "MarginalLikelihood":
        """The same model and solver, for other training rows."""
        likelihood = self.likelihood.of_rows(data)
        return MarginalLikelihood(self.solver.with_rows(data.X, likelihood.fixed_sites), likelihood)

    def sites(self, thetas: Array) -> Sites:
        """The sites for each row of `thetas`."""
        return self.likelihood.sites(thetas, self.solver)

    def condition(self, thetas: Array) -> Conditional:
        """The posterior of f at each row of `thetas`."""
        return self.solver.condition(thetas, self.sites(thetas), self.store)

    def log_density(self, thetas: Array) -> Array:
        """log p(y | θ) for each row of `thetas` (R&W eq. 2.30); −inf where it fails."""
        sites = self.sites(thetas)
        conditional = self.solver.condition(thetas, sites, self.store)
        if self.ledger is not None:
            with np.errstate(all="ignore"):
                self.ledger.note(conditional)
        return conditional.log_likelihood + sites.log_normaliser

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        """log p(y | θ) for one θ, and its gradient."""
        found = self.solver.gradients(theta, sites := self.sites(theta[None]), self.store)
        if found.log_likelihood == -np.inf:
            return found.log_likelihood, found.theta
        value = found.log_likelihood + np.asarray(sites.log_normaliser).item()
        return value, found.theta + self.likelihood.pullback(theta, found)

    def floor(self, thetas: Array) -> Array:
        """The least variance that the solver gives a site, with shape (batch, 1)."""
        return self.solver.baseline.floor(thetas)

    def site_variances(self, theta: Array) -> Array:
        """The variances that the solver uses at one θ: one for each row, or one for all."""
        return floored(self.sites(theta[None]).variances, self.floor(theta[None]))[0]

    def predictive(
        self, thetas: Array, rows: Data, mean: Array, variance: Array | float
    ) -> Distribution:
        """The distribution of a new y at `rows`, given the moments of f there, as (batch, rows)."""
        return self.likelihood.predictive(thetas, rows, mean, variance, self.floor(thetas))

    def simulate(self, theta: Array, count: int, rng: np.random.Generator) -> Array:
        """Data sets from p(y | θ), on the model's scale, with shape (count, training rows)."""
        f = self.solver.draw_prior(theta, self.data.X, count, rng)
        return self.likelihood.simulate(theta, f, self.floor(theta[None]).item(), rng)
