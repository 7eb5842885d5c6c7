"""A solver and a likelihood, joined: p(y | θ), with f integrated out."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.base.errors import warn
from bayesgp.data.schema import Data
from bayesgp.likelihoods.base import BoundLikelihood
from bayesgp.likelihoods.predictive import Distribution
from bayesgp.runtime.blas_threads import single_threaded_blas
from bayesgp.runtime.memory import Store
from bayesgp.solvers.base import Conditional, Solver
from bayesgp.solvers.sites import Sites, floored


@dataclass(frozen=True, eq=False)
class MarginalLikelihood:
    """The likelihood supplies the sites for each θ, and the solver does the algebra."""

    solver: Solver
    likelihood: BoundLikelihood
    #: If given, the solver keeps its work here, for a θ that comes again.
    store: Store | None = None
    #: Whether to warn of sites that have not converged. A fit does not: its search tries absurd θ,
    #: and it measures afterwards what happens at the posterior's draws.
    warns: bool = False

    @property
    def data(self) -> Data:
        """The training rows."""
        return self.likelihood.data

    @property
    def modelled(self) -> Data:
        """The training rows, with y on the model's scale."""
        return self.likelihood.observation_model.on_model_scale(self.data)

    def ready(self) -> Self:
        """Do the solver's one-off work now, where Ctrl-C can stop it and no thread repeats it."""
        with single_threaded_blas:
            self.solver.prepare()
        return self

    def near(self, theta: Array) -> "MarginalLikelihood":
        """This marginal likelihood, made quicker for values of θ that are close to this one."""
        with single_threaded_blas:
            likelihood = self.likelihood.near(theta, self.solver)
        return self if likelihood is self.likelihood else replace(self, likelihood=likelihood)

    def with_solver(self, solver: Solver) -> "MarginalLikelihood":
        """This model's marginal likelihood under another solver."""
        return MarginalLikelihood(solver, self.likelihood)

    def of_rows(self, data: Data) -> "MarginalLikelihood":
        """The marginal likelihood of other training rows, under this model and solver."""
        likelihood = self.likelihood.of_rows(data)
        return MarginalLikelihood(self.solver.with_rows(data.X, likelihood.fixed_sites), likelihood)

    def sites(self, thetas: Array) -> Sites:
        """The sites for each row of `thetas`."""
        return self._checked(self.likelihood.sites(thetas, self._solver_at(thetas)))

    def _solver_at(self, thetas: Array) -> Solver:
        with np.errstate(all="ignore"):
            return self.solver.holding(thetas) if self.solver.fixed.are_iterated else self.solver

    @property
    def _store(self) -> Store | None:
        """Iterated sites are found more finely for a gradient, so θ alone does not tell them."""
        return None if self.solver.fixed.are_iterated else self.store

    def _checked(self, sites: Sites) -> Sites:
        if self.warns:
            warn_if_unconverged(sites, self.likelihood)
        return sites

    def condition(self, thetas: Array) -> Conditional:
        """The posterior of f at each row of `thetas`."""
        return self.solver.condition(thetas, self.sites(thetas), self._store)

    def log_density(self, thetas: Array) -> Array:
        """log p(y | θ) for each row of `thetas` (R&W eq. 2.30); −inf where it fails."""
        solver = self._solver_at(thetas)
        sites = self._checked(self.likelihood.sites(thetas, solver))
        conditional = solver.condition(thetas, sites, self._store)
        return conditional.log_likelihood + sites.log_normaliser

    def gradients(self, thetas: Array) -> tuple[Array, Array]:
        """log p(y | θ) for each row of `thetas`, and its gradient there."""
        solver = self._solver_at(thetas)
        sites, pullback = self.likelihood.sites_with_pullback(thetas, solver)
        found = solver.gradients(thetas, self._checked(sites), self._store)
        values = np.array([each.log_likelihood for each in found])
        gradients = np.array([each.theta for each in found])
        for k in np.flatnonzero(values > -np.inf).tolist():
            gradients[k] += pullback(k, found[k])
        return values + sites.log_normaliser, gradients

    def floor(self, thetas: Array) -> Array:
        """The least variance that the solver gives the site of each y, or of all, for each θ."""
        return self.floor_at(thetas, self.data.X)

    def floor_at(self, thetas: Array, X: Array) -> Array:
        """The least variance that the solver would give a site at each row of X, for each θ."""
        return self.solver.baseline.floor(thetas) * self.solver.process.outputs.sizes_at(X) ** 2

    def site_variances(self, theta: Array) -> Array:
        """The floored variances at one θ, for each row or for all. Iterated ones are only rough."""
        variances = self.likelihood.first_sites(theta[None]).variances[..., : len(self.data.y)]
        return floored(variances, self.floor(theta[None]))[0]

    def predictive(
        self, thetas: Array, rows: Data, mean: Array, variance: Array | float
    ) -> Distribution:
        """The distribution of a new y at `rows`, given the moments of f there, as (batch, rows)."""
        return self.likelihood.predictive(
            thetas, rows, mean, variance, self.floor_at(thetas, rows.X)
        )

    def simulate(self, theta: Array, count: int, rng: np.random.Generator) -> Array:
        """Data sets from p(y | θ), on the model's scale, with shape (count, training rows)."""
        f = self.solver.draw_prior(theta, self.data.X, count, rng)
        return self.likelihood.simulate(theta, f, self.floor(theta[None])[0], rng)


def warn_if_unconverged(sites: Sites, likelihood: BoundLikelihood) -> None:
    """Warn if the sweeps that found this likelihood's sites were cut short."""
    if not np.all(sites.have_converged):
        warn(
            f"expectation propagation did not converge for {likelihood.approximated} at some "
            "values of the hyperparameters, so its log density there is in doubt"
        )
