"""One run of a method with one solver: the draws of θ, and the groups that describe them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.inference.density import Density
from bayesgp.inference.methods import infer
from bayesgp.inference.modes import Mode, typical_points
from bayesgp.inference.result import Diagnostics
from bayesgp.inference.search import Hints
from bayesgp.inference.strategy import Strategy
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.parameters.vector import ParameterVector
from bayesgp.planning.accuracy import measured_draws
from bayesgp.planning.choice import Problem
from bayesgp.planning.ep_error import EPError
from bayesgp.planning.starting_points import hints_for
from bayesgp.pymc_bridge.log_density import PRIOR_DRAWS, log_posterior
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.tolerance import Error
from bayesgp.trace.groups import group, hyperparameter_group, pointwise_draws
from bayesgp.trace.run import ModeSummary, RunInfo

#: A peak is on a bound if the density is no lower, by this much, so far on in the
#: unconstrained space, which is a thousand times nearer.
_SAME_HEIGHT, _TOWARDS_BOUND = 1e-3, 7.0


class Run(NamedTuple):
    """The result of one run."""

    marginal: MarginalLikelihood
    strategy: Strategy
    #: Of shape (chain, draw, entry).
    thetas: Array
    #: `sample_stats`, `log_prior` and `prior`.
    groups: dict[str, xr.Dataset]
    info: RunInfo
    #: A few values of θ that span the posterior, at which an approximate solver is measured.
    typical: Array
    #: Draws of the linear part's weights, if the sampler made them on its way.
    weights: Array | None = None
    #: If the rows' latent values are too many for `thetas`: all of θ, at the scored draws only.
    thinned: Array | None = None

    @classmethod
    def of(
        cls,
        marginal: MarginalLikelihood,
        strategy: Strategy,
        thetas: Array,
        groups: dict[str, xr.Dataset],
        sampler: str,
        diagnostics: Diagnostics,
        modes: tuple[ModeSummary, ...] = (),
    ) -> "Run":
        """The run that has these draws."""
        solver, method = marginal.solver, strategy.options.method
        info = RunInfo(method, sampler, solver.name, solver.settings, diagnostics, modes)
        flat = np.concatenate(thetas)
        typical = flat[evenly_spaced(len(flat), measured_draws(solver) if flat.size else 1)]
        return cls(marginal, strategy, thetas, groups, info, typical)

    @property
    def scored_positions(self) -> Array:
        """The draws of each chain that get leave-one-out terms."""
        return self.strategy.scored_positions(pointwise_draws(len(self.marginal.data.y)))

    @property
    def scored_thetas(self) -> Array:
        """All of θ, at the draws that get leave-one-out terms."""
        return self.thetas[:, self.scored_positions] if self.thinned is None else self.thinned

    def handed_over(self, reason: str) -> "Run":
        """This run, with the reason on record why it took over from Gibbs sampling."""
        diagnostics = replace(self.info.diagnostics, handover=reason)
        return self._replace(info=replace(self.info, diagnostics=diagnostics))

    def knowing(self, error: Error | None, ep_error: EPError | None) -> "Run":
        """This run, with the measured errors of its solver and its sites on record."""
        info = replace(self.info, ep_error=ep_error)
        if (approximation := self.marginal.solver.approximation) is None:
            return self._replace(info=info)
        detail = approximation.missed_detail(self.typical[0], self.marginal.sites(self.typical[:1]))
        return self._replace(info=replace(info, error=error, missed_detail=detail))


def run_method(
    problem: Problem,
    marginal: MarginalLikelihood,
    strategy: Strategy,
    initvals: Mapping[str, Any] | None,
    earlier: Hints,
    rng: np.random.Generator,
    workers: Workers,
    announce: Callable[[Strategy], None],
) -> Run:
    """Infer θ. Any modes that `earlier` knows take the place of a search from spread-out starts."""
    vector, solver, options = problem.declarations.vector, marginal.solver, strategy.options
    if vector.size == 0:
        only, shape = vector.filled(np.empty(0), initvals or {})[None], options.shape
        stats = group({"lp": ((), np.full(shape, marginal.log_density(only).item()))}, shape)
        groups = {"sample_stats": stats}
        return Run.of(marginal, strategy, np.empty((*shape, 0)), groups, "exact", Diagnostics())

    searched = marginal.near(earlier.known[0]) if len(earlier.known) else marginal
    density = log_posterior(problem.declarations, searched, for_map=options.method == "map")
    prior = density.draw_prior(PRIOR_DRAWS, rng)
    hints = hints_for(problem, searched, prior, initvals)
    hints = replace(hints, known=earlier.known, settled=earlier.settled)
    draws, modes, mode_masses = infer(density, strategy, hints, rng, workers, announce)

    points = draws.points.reshape(-1, vector.size)
    thetas = density.constrain(points).reshape(draws.points.shape)
    groups = run_groups(
        vector, draws.stats, density.log_prior_terms(points).reshape(thetas.shape), prior
    )
    peaks = density.constrain(np.array([mode.point for mode in modes]))
    unsearched = sum(scan.unsearched for scan in hints.scans) or None
    diagnostics = replace(draws.diagnostics, unsearched_prior=unsearched)
    if options.method == "map" and (bound := _bound_reached(vector, density, modes[0])):
        diagnostics = replace(diagnostics, optimizer_status=f"found no peak short of {bound}")
    found = diagnostics, mode_summaries(vector, peaks, mode_masses)
    run = Run.of(marginal.near(peaks[0]), strategy, thetas, groups, draws.sampler, *found)
    if options.method == "map" and (solver.approximation or solver.fixed.are_iterated):
        typical = typical_points(density, modes[:1], measured_draws(solver), rng, workers)
        return run._replace(typical=density.constrain(typical))
    return run


def _bound_reached(vector: ParameterVector, density: Density, mode: Mode) -> str | None:
    """Names a bound of a user's prior, if the density does not fall on the way there.

    A default prior is climbed on the log scale, where its density falls towards each bound.
    """
    for k, entry in enumerate(vector.hyperparameters):
        for sign in () if entry.prior and entry.prior.is_default else (-1, 1):
            moved = mode.point + sign * _TOWARDS_BOUND * np.eye(1, vector.size, k)
            if density.evaluate_batch(moved)[1].item() > mode.log_density - _SAME_HEIGHT:
                side = "upper" if sign > 0 else "lower"
                return f"the {side} bound of {vector.hyperparameter_names[k]}'s prior"
    return None


def mode_summaries(vector: ParameterVector, peaks: Array, masses: Array) -> tuple[ModeSummary, ...]:
    """The modes as a trace records them, given θ at each."""
    return tuple(
        ModeSummary(mass, dict(zip(vector.hyperparameter_names, theta, strict=False)))
        for mass, theta in zip(masses.tolist(), peaks.tolist(), strict=True)
    )


def run_groups(
    vector: ParameterVector, stats: Mapping[str, Array], log_priors: Array, prior: Array
) -> dict[str, xr.Dataset]:
    """The `groups` of a run. `log_priors` has shape (chain, draw, entry)."""
    shape = log_priors.shape
    return {
        "sample_stats": group({name: ((), values) for name, values in stats.items()}, shape),
        "log_prior": hyperparameter_group(vector, log_priors),
        "prior": hyperparameter_group(vector, prior[None]),
    }
