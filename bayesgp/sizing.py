"""Chooses and sizes an approximate solver before sampling starts, by rehearsing with it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from bayesgp.common import Array, warn
from bayesgp.hyperparameters import Declarations
from bayesgp.inference.modes import Mode, climb_from, find_modes, masses, typical_points
from bayesgp.noise import ROW_DIM
from bayesgp.posterior import Posterior
from bayesgp.solvers import Error, Ladder, Solver, make_solver, measure
from bayesgp.starts import hints_for
from bayesgp.workers import Workers

#: The pilot fit takes this many rows at random, and as many again in clusters.
_PILOT_ROWS, _CLUSTER = 300, 15
_LEAST_MASS = 0.01
PRIOR_DRAWS = 2_000
#: How many draws an error is measured at.
MEASURED_DRAWS = 24


class Rehearsal(NamedTuple):
    ladder: Ladder
    #: Values of theta at the modes found, if any were looked for.
    modes: Array


def rehearse(
    unsized: list[Solver],
    declarations: Declarations,
    workers_for: Callable[[int], Workers],
    initvals: Mapping[str, Any] | None = None,
) -> Rehearsal:
    """The result depends on the model alone, and not on a fit's seed."""
    rng, size = np.random.default_rng(0), unsized[0].process.size
    thetas, starts = np.empty((1, 0)), np.empty((0, size))
    if not any(solver.needs_sizing for solver in unsized):
        return Rehearsal(Ladder(unsized, starts), starts)
    if size:
        pilot = _pilot(unsized[0], rng).ready()
        with workers_for(pilot.task_bytes) as workers:
            density = Posterior(declarations, pilot)
            prior = density.draw_prior(PRIOR_DRAWS, rng)
            hints = hints_for(pilot.process, unsized[0].X, unsized[0].y, prior, initvals)
            starts = _notable(find_modes(density, hints, rng, workers))
        thetas = density.constrain(starts)

    ladder = Ladder(unsized, thetas)
    while not (solver := ladder.solver).is_exact:
        solver.ready()
        if size:
            with workers_for(solver.task_bytes) as workers:
                density = Posterior(declarations, solver)
                starts = _notable(modes := climb_from(density, starts, workers))
                points = typical_points(density, modes, MEASURED_DRAWS, rng, workers)
            thetas = density.constrain(points)
        if not ladder.climb(thetas, measure(solver, thetas, workers_for)):
            break
    ladder.settle()
    return Rehearsal(ladder, density.constrain(starts) if size else starts)


def log_likelihood_at(unsized: list[Solver], theta: Array) -> float:
    """With a solver sized for this theta, and judged by its error in the value itself."""
    ladder, found = Ladder(unsized, theta[None]), []
    while True:
        solver = ladder.solver.ready()
        [value] = solver.log_likelihood(theta[None]).tolist()
        if solver.is_exact or value == -np.inf:
            return value
        [finer] = solver.finer().ready().log_likelihood(theta[None]).tolist()
        found.append((Error(abs(finer - value), 0.0), finer))
        if not ladder.climb(theta[None], found[-1][0]):
            break
    error, value = min(found)
    if not error.is_negligible:
        warn(
            "this log marginal likelihood is approximate: a coarser setting differs from it by "
            f"{error.hyperparameters:.2g}"
        )
    return value


def _notable(modes: list[Mode]) -> Array:
    return np.array([mode.point for mode in modes])[masses(modes) > _LEAST_MASS]


def _pilot(solver: Solver, rng: np.random.Generator) -> Solver:
    """Exact, on a few rows: scattered ones show the long scales, and clusters the short."""
    process, data, X = solver.process, solver.data, solver.X
    if len(X) > 2 * _PILOT_ROWS and all(v.dim != ROW_DIM for v in process.variables):
        scattered = rng.choice(len(X), _PILOT_ROWS, replace=False)
        points = X[:, sorted(process.measured_columns) or [0]]
        points = points / np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1.0)
        centres = points[scattered[: _PILOT_ROWS // _CLUSTER]]
        data = data.take(np.union1d(scattered, KDTree(points).query(centres, _CLUSTER)[1]))
    return make_solver("dense", process, data)
