"""How far an approximate solver is from a finer one, in posterior standard deviations."""

from collections.abc import Callable

import numpy as np

from bayesgp.base.arrays import Array, blocks, evenly_spaced
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.process.quantity import quantity_of
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver
from bayesgp.solvers.dense import DenseSolver
from bayesgp.solvers.tolerance import Error

#: How many draws of θ an error is measured at; and how many, if the solver is slow.
_MEASURED_DRAWS, _FEW_DRAWS = 24, 8
_PROBES = 200
#: Up to this size, the finer solver is the exact one.
_MOST_DENSE_ROWS = 4_000


def measured_draws(solver: Solver) -> int:
    """How many draws of θ `measure` should be given."""
    return _FEW_DRAWS if solver.is_slow else _MEASURED_DRAWS


def measure(
    marginal: MarginalLikelihood, thetas: Array, workers_for: Callable[[int], Workers]
) -> Error | None:
    """The solver's error at these draws from the posterior; None if it is exact."""
    solver, process = marginal.solver, marginal.solver.process
    if (approximation := solver.approximation) is None:
        return None
    is_small = len(solver.X) <= _MOST_DENSE_ROWS
    finer = DenseSolver(process, solver.X, solver.fixed) if is_small else approximation.finer()
    pair = marginal, marginal.with_solver(finer).ready()
    quantities = [solver.f]
    if len(process.terms) > 1:  # a sum can be right while its terms are not
        quantities += [quantity_of(process, name) for name in process.terms]
    few = thetas[evenly_spaced(len(thetas), min(len(thetas), 2))]
    X, floor = probes(solver, approximation.probed_margin, few), marginal.floor(few)

    def gaps(batch: slice) -> Array:
        with np.errstate(all="ignore"):
            return np.subtract(*(each.log_density(thetas[batch]) for each in pair))

    def moments(each: MarginalLikelihood) -> Array:
        conditional = each.condition(few)
        return np.stack([conditional.moments(X, of) for of in quantities], axis=1)

    with workers_for(finer.task_bytes).running(solver.name) as workers, np.errstate(all="ignore"):
        batches = blocks(len(thetas), 1 if solver.is_slow else min(finer.batch_size, 4))
        spread = np.concatenate(list(workers.map(gaps, batches, "Checking accuracy"))).std()
        (mean, variance), (true_mean, true_variance) = workers.map(moments, pair)
        # Below the floor, a variance is only rounding.
        variance, true_variance = variance + floor, true_variance + floor
        log_ratio = np.log(variance / true_variance)
        squares = (mean - true_mean) ** 2 / true_variance + log_ratio**2 / 2
        worst = np.sort(squares.mean(axis=1))[:, -len(X) // 10 :].mean(axis=1).max()
    return Error(*np.nan_to_num([spread, np.sqrt(worst)], nan=1e9, posinf=1e9).tolist())


def probes(solver: Solver, margin: float, thetas: Array) -> Array:
    """The rows at which predictions are compared: training rows, and rows anywhere in their range.

    So they also fall in gaps, and up to `margin` times the range beyond it.
    """
    X, rng, measured = solver.X, np.random.default_rng(0), sorted(solver.process.measured_columns)
    rows, anywhere = X[rng.integers(len(X), size=(2, _PROBES))]
    places = rng.uniform(-margin, 1 + margin, anywhere.shape)
    anywhere[:, measured] = (X.min(axis=0) + places * np.ptp(X, axis=0))[:, measured]
    # A user's kernel or mean need not be defined there, as Brownian motion is not before its start.
    return np.vstack([rows, anywhere[solver.f.is_defined(thetas, anywhere)]])
