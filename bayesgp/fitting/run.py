"""One run of a method with one solver: the draws of θ, and the groups that describe them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.inference.methods import Options, infer
from bayesgp.inference.modes import typical_points
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.planning.accuracy import MEASURED_DRAWS
from bayesgp.planning.choice import Problem
from bayesgp.planning.starting_points import hints_for
from bayesgp.pymc_bridge.log_density import PRIOR_DRAWS, log_posterior
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.tolerance import Error
from bayesgp.trace.groups import group, hyperparameter_group
from bayesgp.trace.run import ModeSummary, RunInfo


class Run(NamedTuple):
    """The result of one run."""

    marginal: MarginalLikelihood
    #: Of shape (chain, draw, entry).
    thetas: Array
    #: `sample_stats`, `log_prior` and `prior`.
    groups: dict[str, xr.Dataset]
    info: RunInfo
    #: A few values of θ that span the posterior, at which an approximate solver is measured.
    typical: Array

    def knowing(self, error: Error | None) -> "Run":
        """The same run, with its solver's measured error on record."""
        if (approximation := self.marginal.solver.approximation) is None:
            return self
        detail = approximation.missed_detail(self.typical[0], self.marginal.sites(self.typical[:1]))
        return self._replace(info=replace(self.info, error=error, missed_detail=detail))


def run_method(
    problem: Problem,
    marginal: MarginalLikelihood,
    options: Options,
    initvals: Mapping[str, Any] | None,
    known_modes: list[Array],
    rng: np.random.Generator,
    workers: Workers,
) -> Run:
    """Infer θ. If any modes are known, they take the place of a search from spread-out starts."""
    vector, solver, shape = problem.declarations.vector, marginal.solver, options.shape
    info = RunInfo(options.method, "exact", solver.name, solver.settings)
    if vector.size == 0:
        only = vector.filled(np.empty(0), initvals or {})[None]
        stats = group({"lp": ((), np.full(shape, marginal.log_density(only).item()))}, shape)
        return Run(marginal, np.empty((*shape, 0)), {"sample_stats": stats}, info, only)

    density = log_posterior(problem.declarations, marginal, for_map=options.method == "map")
    prior = density.draw_prior(PRIOR_DRAWS, rng)
    hints = replace(hints_for(problem, solver, prior, initvals), known=known_modes)
    draws, modes, mode_masses = infer(density, options, hints, rng, workers)

    points = draws.points.reshape(-1, vector.size)
    log_prior = density.log_prior_terms(points).reshape(*shape, -1)
    groups = {
        "sample_stats": group({name: ((), values) for name, values in draws.stats.items()}, shape),
        "log_prior": hyperparameter_group(vector, log_prior),
        "prior": hyperparameter_group(vector, prior[None]),
    }
    peaks = density.constrain(np.array([mode.point for mode in modes])).tolist()
    summaries = tuple(
        ModeSummary(float(mass), dict(zip(vector.hyperparameter_names, theta, strict=False)))
        for mass, theta in zip(mode_masses, peaks, strict=True)
    )
    unsearched = sum(scan.unsearched for scan in hints.scans) or None
    diagnostics = replace(draws.diagnostics, unsearched_prior=unsearched)
    info = replace(info, sampler=draws.sampler, diagnostics=diagnostics, modes=summaries)
    typical = points[evenly_spaced(len(points), MEASURED_DRAWS)]
    if options.method == "map" and solver.approximation:
        typical = typical_points(density, modes[:1], MEASURED_DRAWS, rng, workers)
    thetas = density.constrain(points).reshape(*shape, -1)
    return Run(marginal, thetas, groups, info, density.constrain(typical))
