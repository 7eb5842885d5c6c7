"""Pilot fits: cheap runs that find a large model's modes, and size its solver, before sampling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from bayesgp.base.arrays import Array, evenly_spaced, nearest_others
from bayesgp.inference.budget import SEARCH_EVALUATIONS, Budget
from bayesgp.inference.density import Density
from bayesgp.inference.modes import NEGLIGIBLE_DROP, Mode, notable, typical_points
from bayesgp.inference.search import Hints, find_modes
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.planning.accuracy import measure, measured_draws
from bayesgp.planning.choice import Problem, few_rows
from bayesgp.planning.held_weights import first_weights, holding_weights, student_noise
from bayesgp.planning.missed_detail import starts_at_missed_detail
from bayesgp.planning.plan import Attempt, Plan, refine
from bayesgp.planning.starting_points import hints_for
from bayesgp.pymc_bridge.log_density import PRIOR_DRAWS, log_posterior
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver
from bayesgp.solvers.dense import DenseSolver

_CLUSTER_ROWS = 15
#: With fewer rows than this for each parameter, a pilot cannot tell which inputs matter.
_ROWS_PER_PARAMETER = 20
#: A mode with less of the mass than this is not carried forward.
_LEAST_MASS = 0.01
_NEIGHBOUR_PAIRS = 10_000
#: If nearest rows differ by under this share of the noise that a pilot found, it has missed detail.
_MISSED_DETAIL_SHARE = 0.85


class Pilot(NamedTuple):
    """What is known before a fit starts."""

    plan: Plan
    #: θ at the modes, if any had to be found, with shape (modes, entries).
    thetas: Array
    #: The modes themselves, if they were found under the plan's own solver.
    modes: Sequence[Mode] = ()

    def hints(self, solver: Solver) -> Hints:
        """Where to start under this solver. If it is quick, a full search is the safer way."""
        if Budget(solver.seconds).affords(SEARCH_EVALUATIONS):
            return Hints()
        return Hints(
            known=list(self.thetas), settled=self.modes if solver is self.plan.solver else ()
        )


def pilot_fit(
    problem: Problem,
    workers_for: Callable[[int], Workers],
    initvals: Mapping[str, Any] | None = None,
    announce: Callable[[Solver], None] = lambda solver: None,
    is_frugal: bool = False,
) -> Pilot:
    """The plan that a fit starts with, and its starts. They do not depend on the fit's seed.

    `announce` hears of each solver that is about to be tried on all the rows. `is_frugal` is as for
    `Plan`.
    """
    rng, size = np.random.default_rng(0), problem.declarations.vector.size
    if not (problem.needs_sizing or _gains_by_pilot(problem)):
        return Pilot(Plan.first(problem, none := np.empty((0, size))), none)
    if student_noise(problem):  # a weight for each row is too many for a search
        held = holding_weights(problem, first_weights(problem))
        plan = pilot_fit(held, workers_for, is_frugal=is_frugal).plan
        return Pilot(replace(plan, problem=problem), np.empty((0, size)))
    known = _modes_of_few_rows(problem, workers_for, initvals, rng) if size else np.empty((1, 0))
    if not problem.needs_sizing:
        plan = Plan.first(problem, known)
        return Pilot(plan, np.vstack([known, *starts_at_missed_detail(plan.marginal, known[0])]))
    least, best_modes = np.inf, list[Mode]()

    def attempt(marginal: MarginalLikelihood) -> Attempt[None]:
        nonlocal known, least, best_modes
        if not marginal.solver.approximation:
            return Attempt(None, known, None)
        thetas, found, modes, solver = known, known, [], marginal.solver
        announce(solver)
        marginal = marginal.near(known[0])
        if size:
            with workers_for(solver.task_bytes).running(solver.name) as workers:
                density = log_posterior(problem.declarations, marginal)
                modes = find_modes(density, Hints(known=list(known), is_rough=True), rng, workers)
                points = typical_points(density, modes, measured_draws(solver), rng, workers)
            thetas, found = density.constrain(points), _notable(density, modes)
        error = measure(marginal, thetas, workers_for)
        if error is not None and error.size < least:  # a worse solver has worse modes
            known, least, best_modes = found, error.size, modes
        return Attempt(None, thetas, error)

    plan, _ = refine(replace(Plan.first(problem, known), is_frugal=is_frugal), attempt)
    plan = plan.back_to_best()
    return Pilot(plan, known, best_modes if plan.solver.approximation else ())


def sized_marginal(problem: Problem) -> MarginalLikelihood:
    """The marginal likelihood alone, for which only an approximate solver needs a pilot fit."""
    if not problem.needs_sizing:
        return problem.unplanned.ready()
    return pilot_fit(problem, partial(Workers, None, False)).plan.marginal


def _gains_by_pilot(problem: Problem) -> bool:
    """An exact solver needs none to size it, but may save much by starting near the modes."""
    solver = problem.candidates[0]
    if not solver.multiplies_cheaply or student_noise(problem):
        return False
    is_dear = not Budget(solver.seconds).affords(SEARCH_EVALUATIONS)
    return is_dear and _pilot_rows(problem) < len(solver.X)


def _pilot_rows(problem: Problem) -> int:
    """A pilot grows slowly with the data, so that its cost makes no step in a fit's time.

    A few rows can miss a faint term of a sum, which so gets twice as many, if the solver is exact.
    """
    solver = problem.candidates[0]
    is_sum = len(problem.process.terms) > 1 and not problem.needs_sizing
    most = few_rows(solver.fixed.are_iterated) * (2 if is_sum else 1)
    grown = most if problem.needs_sizing else min(int(np.sqrt(most * len(solver.X) / 4)), most)
    return max(grown, _ROWS_PER_PARAMETER * len(problem.declarations.vector.hyperparameters))


def _modes_of_few_rows(
    problem: Problem,
    workers_for: Callable[[int], Workers],
    initvals: Mapping[str, Any] | None,
    rng: np.random.Generator,
) -> Array:
    """Values of θ to start from, from exact fits to a few of the rows."""
    process, likelihood, vector = problem.process, problem.likelihood, problem.declarations.vector
    X, guess = likelihood.data.X, likelihood.guess_of_f
    count, is_iterated = _pilot_rows(problem), likelihood.fixed_sites.are_iterated

    def search(rows: Array) -> tuple[Density, list[Mode]]:
        few = likelihood.of_rows(likelihood.data.take(rows))
        pilot = MarginalLikelihood(DenseSolver(process, few.data.X, few.fixed_sites), few).ready()
        with workers_for(pilot.solver.task_bytes).running("pilot") as workers:
            density = log_posterior(problem.declarations, pilot)
            hints = hints_for(problem, pilot, density.draw_prior(PRIOR_DRAWS, rng), initvals)
            return density, find_modes(density, hints, rng, workers)

    if len(X) <= count:
        return _notable(*search(np.arange(len(X))))
    points = process.points(X, sorted(process.measured_columns) or [0])
    thetas = _notable(*search(_overview(points, count, rng)))

    # A few rows can take fine detail for noise, where all of them would favour a shorter scale.
    noise = problem.unplanned.site_variances(thetas[0]).mean()
    # A guess that has been shrunk, as it is for iterated sites, says nothing about that.
    if not is_iterated and _semivariance(points, guess) < _MISSED_DETAIL_SHARE * noise:
        density, modes = search(_close_up(points, count))
        to_beat = max(density.value_and_gradient(p)[0] for p in density.unconstrain(thetas))
        if modes[0].log_density > to_beat + NEGLIGIBLE_DROP:
            thetas = np.vstack([thetas, _notable(density, modes)])
    if initvals:  # the pilot may have climbed away from them
        thetas = np.vstack([thetas, vector.filled(thetas[0], initvals)])
    return thetas


def _notable(density: Density, modes: list[Mode]) -> Array:
    """θ at each mode that holds some of the mass."""
    return density.constrain(np.array([mode.point for mode in notable(modes, _LEAST_MASS)]))


def _semivariance(points: Array, y: Array) -> float:
    """Half the mean squared step between nearest rows, which the noise's variance cannot exceed."""
    rows = evenly_spaced(len(y), min(len(y), _NEIGHBOUR_PAIRS))
    return float(np.mean((y[rows] - y[nearest_others(points, rows)]) ** 2) / 2)


def _overview(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Scattered rows show the long scales, and clusters the short."""
    scattered = rng.choice(len(points), count // 2, replace=False)
    centres = points[scattered[: len(scattered) // _CLUSTER_ROWS]]
    return np.union1d(scattered, KDTree(points).query(centres, _CLUSTER_ROWS)[1])


def _close_up(points: Array, count: int) -> Array:
    """All the rows near the middle, and ever fewer further out."""
    nearest = np.argsort(np.linalg.norm(points - np.median(points, axis=0), axis=1), kind="stable")
    skipped = np.geomspace(1, len(points) / 10, count).astype(int) - 1
    return np.unique(nearest.take(np.arange(count) + skipped, mode="clip"))
