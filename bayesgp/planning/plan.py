"""The plan of a fit, and the one loop that improves it: choose a solver, measure it, refine it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.base.errors import Unsuitable, warn
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.planning.choice import Problem, price, suitable
from bayesgp.solvers.base import Solver
from bayesgp.solvers.dense import DenseSolver
from bayesgp.solvers.tolerance import Error

#: The most seconds that one evaluation may take, to remove a small error, or one that misleads.
_SMALL_ERROR_SECONDS, _MISLEADING_ERROR_SECONDS = 0.1, 2.0
#: A frugal method needs this many times fewer evaluations.
_FRUGAL_SAVING = 15
#: A kind of solver is given up once its error is this many times another's.
_HOPELESS_RATIO = 3
#: Errors that differ by less than this factor may do so by chance.
_WORTH_REPEATING = 1.5


@dataclass(frozen=True)
class Plan:
    """The solver to use now, and what has been learned about the others."""

    problem: Problem
    solver: Solver
    #: The latest setting of each kind of solver that is still in the running.
    contenders: tuple[Solver, ...]
    #: The most accurate solver so far, and its error.
    best: tuple[Error, Solver] | None = None
    #: For each kind that has fallen short, its last error as a multiple of the negligible.
    shortfalls: Mapping[str, float] = field(default_factory=dict)
    #: For each kind that has been measured, about what it would cost if it were accurate.
    outlays: Mapping[str, float] = field(default_factory=dict)
    #: Whether the method will make do with a few hundred evaluations, if the solver is slow.
    is_frugal: bool = False

    @classmethod
    def first(cls, problem: Problem, thetas: Array) -> "Plan":
        """The cheapest of the candidates, once each is sized for these values of θ."""
        size = _sizer(problem, thetas)
        if not (contenders := suitable(size, problem.candidates)):
            try:
                size(only := problem.candidates[0])
            except Unsuitable as reason:
                raise Unsuitable(
                    f"solver={only.name!r} cannot serve: {reason}. Use 'auto'"
                ) from None
        return cls(problem, min(contenders, key=lambda s: _outlay(s, {})), contenders)

    @property
    def marginal(self) -> MarginalLikelihood:
        """The model's marginal likelihood under the chosen solver, prepared for use."""
        return MarginalLikelihood(self.solver, self.problem.likelihood).ready()

    def knowing(self, error: Error) -> "Plan":
        """This plan, with the chosen solver's error on record."""
        is_best = self.best is None or error.size < self.best[0].size
        shortfall = {} if error.is_negligible else {self.solver.name: error.size}
        best = (error, self.solver) if is_best else self.best
        outlays = {**self.outlays, self.solver.name: price(self.solver) * error.size}
        return replace(
            self, best=best, shortfalls={**self.shortfalls, **shortfall}, outlays=outlays
        )

    def refined(self, thetas: Array, error: Error) -> "Plan | None":
        """The plan to try after this error at these draws; None if none is worth its cost."""
        assert self.best is not None
        (least, best), size = self.best, _sizer(self.problem, thetas)

        def next_of(solver: Solver) -> Solver:
            chosen = solver.approximation if solver is self.solver else None
            return size(chosen.refined(error) if chosen else solver)

        hopeless = _HOPELESS_RATIO * least.size
        hopeful = {name for name, shortfall in self.shortfalls.items() if shortfall < hopeless}
        kinds = [solver for solver in self.contenders if solver.name in hopeful | {best.name}]
        # One that did not suit the first guess at the modes may suit these draws.
        kinds += [s for s in self.problem.candidates if s.name not in self.shortfalls]
        seconds = _MISLEADING_ERROR_SECONDS if least.misleads else _SMALL_ERROR_SECONDS
        if self.is_frugal:  # but no approximation is worth more than the exact solver
            exact = suitable(lambda kind: kind(best.process, best.X, best.fixed), [DenseSolver])
            seconds = max(seconds, min([_FRUGAL_SAVING * seconds, *(s.seconds for s in exact)]))
        budget = max(seconds, 1.05 * best.seconds)
        contenders = tuple(
            solver
            for solver in suitable(next_of, kinds)
            if solver.seconds <= budget
            and (solver.name in self.shortfalls or _expected_shortfall(solver) < hopeless)
        )
        if not contenders:
            return None
        solver = min(contenders, key=lambda s: _outlay(s, self.outlays))
        return replace(self, solver=solver, contenders=contenders)

    def back_to_best(self) -> "Plan":
        """The plan with the most accurate solver so far, whose error is to be measured afresh."""
        if self.best is None or not self.solver.approximation:
            return replace(self, best=None)
        best = self.best[1]
        others = (solver for solver in self.contenders if solver.name != best.name)
        return replace(self, solver=best, contenders=(best, *others), best=None)


@dataclass(frozen=True)
class Attempt[T]:
    """The result of some work with one solver; if that is approximate, its error at these θ."""

    result: T
    thetas: Array
    error: Error | None


def refine[T](
    plan: Plan,
    attempt: Callable[[MarginalLikelihood], Attempt[T]],
    tolerance: float = 1.0,
    repeats_best: bool = False,
) -> tuple[Plan, Attempt[T]]:
    """Repeat `attempt` with ever better solvers. Return the last plan and the last attempt.

    It stops when the error is within `tolerance` times the negligible, or a better solver would
    cost too much. With `repeats_best`, a last attempt that is clearly worse than an earlier one
    gives way to one more with that one's solver.
    """
    while True:
        last = attempt(plan.marginal)
        if last.error is None:
            return plan, last
        plan = plan.knowing(last.error)
        if last.error.size <= tolerance or not (better := plan.refined(last.thetas, last.error)):
            break
        plan = better
        del last  # it may hold gigabytes of the solver that has just been given up
    assert plan.best is not None
    least, best = plan.best
    if repeats_best and last.error.size > _WORTH_REPEATING * least.size:
        del last
        last = attempt(replace(plan, solver=best).marginal)
    return plan, last


def log_likelihood_at(problem: Problem, theta: Array) -> float:
    """log p(y | θ), with a solver sized for this θ, and judged by its error in that value."""
    thetas, values = theta[None], {}

    def attempt(marginal: MarginalLikelihood) -> Attempt[float]:
        marginal = replace(marginal, warns=True)
        [value], approximation = (
            marginal.log_density(thetas).tolist(),
            marginal.solver.approximation,
        )
        if approximation is None or value == -np.inf:
            return Attempt(value, thetas, None)
        [finer] = marginal.with_solver(approximation.finer()).ready().log_density(thetas).tolist()
        values[error := Error(abs(finer - value), 0.0)] = finer
        return Attempt(finer, thetas, error)

    _, last = refine(Plan.first(problem, thetas), attempt)
    if last.error is None:
        return last.result
    if not (least := min(values)).is_negligible:
        warn(
            "this log marginal likelihood is approximate: a coarser setting differs from it by "
            f"{least.hyperparameters:.2g}"
        )
    return values[least]


def _outlay(solver: Solver, outlays: Mapping[str, float]) -> float:
    """The price of an accurate solver of this kind, if error falls in proportion to price."""
    return max(price(solver), outlays.get(solver.name, price(solver) * _expected_shortfall(solver)))


def _expected_shortfall(solver: Solver) -> float:
    return solver.approximation.expected_shortfall if solver.approximation else 1.0


def _sizer(problem: Problem, thetas: Array) -> Callable[[Solver], Solver]:
    """A function that makes a solver suit these values of θ."""
    noise = np.empty(0)
    if problem.needs_sizing:
        noise = np.array([np.median(problem.unplanned.site_variances(theta)) for theta in thetas])
    return lambda solver: (
        solver.approximation.sized(thetas, noise) if solver.approximation else solver
    )
