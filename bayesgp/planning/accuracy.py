"""How far an approximate solver is from a finer one, in posterior standard deviations."""

from collections.abc import Callable

import numpy as np

from bayesgp.base.arrays import Array, blocks, evenly_spaced
from bayesgp.process.quantity import Quantity
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver
from bayesgp.solvers.dense import DenseSolver
from bayesgp.solvers.tolerance import Error

_PROBES = 200
#: Up to this size, the finer solver is the exact one.
_MOST_DENSE_ROWS = 4_000


def measure(solver: Solver, thetas: Array, workers_for: Callable[[int], Workers]) -> Error:
    """At these draws from the posterior."""
    process, X = solver.process, _probes(solver)
    is_small = len(solver.y) <= _MOST_DENSE_ROWS
    pair = solver, (DenseSolver(process, solver.data) if is_small else solver.finer()).ready()
    quantities = [solver.f]
    if len(process.terms) > 1:  # a sum can be right while its terms are not
        quantities += [Quantity(process, (name,)) for name in process.terms]
    few = thetas[evenly_spaced(len(thetas), min(len(thetas), 2))]
    floor = solver.noise.floor(few)  # below it, a variance is only rounding

    def gaps(batch: slice) -> Array:
        with np.errstate(all="ignore"):
            return np.subtract(*(each.log_likelihood(thetas[batch]) for each in pair))

    def moments(each: Solver) -> Array:
        conditional = each.condition(few)
        return np.stack([conditional.moments(X, of) for of in quantities], axis=1)

    with workers_for(pair[1].task_bytes) as workers, np.errstate(all="ignore"):
        batches = blocks(len(thetas), min(pair[1].batch, 4))
        spread = np.concatenate(list(workers.map(gaps, batches, "Checking accuracy"))).std()
        (mean, variance), (true_mean, true_variance) = workers.map(moments, pair)
        variance, true_variance = variance + floor, true_variance + floor
        squares = (mean - true_mean) ** 2 / true_variance + np.log(
            variance / true_variance
        ) ** 2 / 2
        worst = np.sort(squares.mean(axis=1))[:, -len(X) // 10 :].mean(axis=1).max()
    return Error(*np.nan_to_num([spread, np.sqrt(worst)], nan=1e9, posinf=1e9).tolist())


def _probes(solver: Solver) -> Array:
    """Training rows; and rows anywhere in their range or a little beyond, and so also in gaps."""
    X, rng, measured = solver.X, np.random.default_rng(0), sorted(solver.process.measured_columns)
    rows, anywhere = X[rng.integers(len(X), size=(2, _PROBES))]
    places = rng.uniform(-solver.probed_margin, 1 + solver.probed_margin, anywhere.shape)
    anywhere[:, measured] = (X.min(axis=0) + places * np.ptp(X, axis=0))[:, measured]
    return np.vstack([rows, anywhere])
