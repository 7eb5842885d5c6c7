"""How far an approximate solver is from a finer one, in posterior standard deviations."""

from collections.abc import Callable

import numpy as np

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.inference.budget import Budget
from bayesgp.kernels.evaluate import matched_covariance
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.process.quantity import quantity_of
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver
from bayesgp.solvers.dense import DenseSolver
from bayesgp.solvers.tolerance import Error

#: An error is measured at this share of the budget's evaluations, or at most so many draws of θ.
_MEASURED_SHARE, _MOST_MEASURED_DRAWS = 1 / 40, 24
#: Predictions are compared at this many of them, and at twice this many rows.
_PROBED_DRAWS, _PROBES = 2, 200
#: Up to this size, the finer solver is the exact one.
_MOST_DENSE_ROWS = 4_000


def measured_draws(solver: Solver) -> int:
    """How many draws of θ `measure` should be given."""
    return Budget(solver.seconds).share(_MEASURED_SHARE, _MOST_MEASURED_DRAWS)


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
    is_probed = np.isin(range(len(thetas)), evenly_spaced(len(thetas), _PROBED_DRAWS))
    X = probes(solver, approximation.probed_margin, thetas[is_probed])
    floor = marginal.floor_at(thetas[is_probed], X)

    def compare(k: int) -> tuple[float, list[Array]]:
        """At one θ: the gap in log likelihood and, if it is probed, each solver's moments."""
        with np.errstate(all="ignore"):
            ours, finest = (each.condition(thetas[[k]]) for each in pair)
            probed = (ours, finest) if is_probed[k] else ()
            moments = [np.hstack([each.moments(X, of) for of in quantities]) for each in probed]
            gap = ours.log_likelihood + ours.batch.sites.log_normaliser
            return (gap - finest.log_likelihood - finest.batch.sites.log_normaliser).item(), moments

    with workers_for(finer.task_bytes).running(solver.name) as workers, np.errstate(all="ignore"):
        gaps, moments = zip(
            *workers.map(compare, range(len(thetas)), "Checking accuracy"), strict=True
        )
        spread = np.std(gaps)
        # Each of these is (quantity, θ, probe).
        (mean, variance), (true_mean, true_variance) = np.stack([m for m in moments if m], axis=3)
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
    # The model need not be defined there: Brownian motion before its start, or a log warp below 0.
    with np.errstate(all="ignore"):
        covariances = matched_covariance(solver.f.with_itself, thetas, anywhere, rows)
    is_defined = np.isfinite(covariances).all(axis=0) & solver.f.is_defined(thetas, anywhere)
    return np.vstack([rows, anywhere[is_defined]])
