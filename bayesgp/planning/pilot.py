"""A first guess at the modes of a large model, from exact fits to a few of its rows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bayesgp.base.arrays import Array, column_sds, evenly_spaced, nearest_others
from bayesgp.inference.modes import NEGLIGIBLE_DROP, Mode, find_modes, masses
from bayesgp.likelihoods.noise import ROW_DIM
from bayesgp.parameters.declare import Declarations, flatten
from bayesgp.planning.choice import make_solver
from bayesgp.planning.starting_points import hints_for
from bayesgp.pymc_bridge.log_density import PRIOR_DRAWS, Posterior
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver

_ROWS, _CLUSTER = 600, 15
_LEAST_MASS = 0.01
_NEIGHBOUR_PAIRS = 10_000
#: Nearest rows that differ by under this share of the noise's variance call for a close-up.
_QUIETER = 0.85


def pilot_modes(
    whole: Solver,
    declarations: Declarations,
    workers_for: Callable[[int], Workers],
    initvals: Mapping[str, Any] | None,
    rng: np.random.Generator,
) -> Array:
    """Values of theta to climb from."""
    process, X, y = whole.process, whole.X, whole.y

    def search(rows: Array) -> tuple[Posterior, list[Mode]]:
        pilot = make_solver("dense", process, whole.data.take(rows)).ready()
        with workers_for(pilot.task_bytes) as workers:
            density = Posterior(declarations, pilot)
            hints = hints_for(process, X, y, density.draw_prior(PRIOR_DRAWS, rng), initvals)
            return density, find_modes(density, hints, rng, workers)

    if len(y) <= _ROWS or any(variable.dim == ROW_DIM for variable in process.variables):
        return notable(*search(np.arange(len(y))))
    points = X[:, sorted(process.measured_columns) or [0]]
    points = points / column_sds(points)
    thetas = notable(*search(_overview(points, rng)))

    # A few rows can take fine detail for noise, where all of them would favour a shorter scale.
    if _semivariance(points, y) < _QUIETER * whole.noise.variance(thetas[:1]).mean():
        density, modes = search(_close_up(points))
        to_beat = max(density.value_and_gradient(p)[0] for p in density.unconstrain(thetas))
        if modes[0].log_density > to_beat + NEGLIGIBLE_DROP:
            thetas = np.vstack([thetas, notable(density, modes)])
    if initvals:  # the pilot may have climbed away from them
        thetas = np.vstack([thetas, flatten(process.variables, dict(initvals), thetas[0])])
    return thetas


def notable(density: Posterior, modes: list[Mode]) -> Array:
    """Theta at each mode that holds some of the mass."""
    return density.constrain(np.array([mode.point for mode in modes])[masses(modes) > _LEAST_MASS])


def _semivariance(points: Array, y: Array) -> float:
    """Half the mean squared step between nearest rows, which the noise's variance cannot exceed."""
    rows = evenly_spaced(len(y), min(len(y), _NEIGHBOUR_PAIRS))
    return float(np.mean((y[rows] - y[nearest_others(points, rows)]) ** 2) / 2)


def _overview(points: Array, rng: np.random.Generator) -> Array:
    """Scattered rows show the long scales, and clusters the short."""
    scattered = rng.choice(len(points), _ROWS // 2, replace=False)
    centres = points[scattered[: len(scattered) // _CLUSTER]]
    return np.union1d(scattered, KDTree(points).query(centres, _CLUSTER)[1])


def _close_up(points: Array) -> Array:
    """All the rows near the middle, and ever fewer further out."""
    nearest = np.argsort(np.linalg.norm(points - np.median(points, axis=0), axis=1), kind="stable")
    skipped = np.geomspace(1, len(points) / 10, _ROWS).astype(int) - 1
    return np.unique(nearest.take(np.arange(_ROWS) + skipped, mode="clip"))
