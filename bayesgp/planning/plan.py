"""Chooses and sizes an approximate solver before sampling starts, by rehearsing with it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.base.errors import warn
from bayesgp.inference.modes import Hints, find_modes, typical_points
from bayesgp.parameters.declare import Declarations
from bayesgp.planning.accuracy import measure
from bayesgp.planning.choice import Ladder
from bayesgp.planning.pilot import notable, pilot_modes
from bayesgp.pymc_bridge.log_density import Posterior
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver
from bayesgp.solvers.tolerance import Error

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
    if not any(solver.needs_sizing for solver in unsized):
        return Rehearsal(Ladder(unsized, none := np.empty((0, size))), none)
    thetas = known = np.empty((1, 0))
    if size:
        thetas = known = pilot_modes(unsized[0], declarations, workers_for, initvals, rng)

    ladder = Ladder(unsized, thetas)
    while not (solver := ladder.solver).is_exact:
        solver.ready()
        if size:
            with workers_for(solver.task_bytes) as workers:
                density = Posterior(declarations, solver)
                modes = find_modes(density, Hints(known=list(known)), rng, workers)
                points = typical_points(density, modes, MEASURED_DRAWS, rng, workers)
            thetas, known = density.constrain(points), notable(density, modes)
        if not ladder.climb(thetas, measure(solver, thetas, workers_for)):
            break
    ladder.settle()
    return Rehearsal(ladder, known)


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
