"""The solvers that are worth considering for a model, before anything is known about θ."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bayesgp.base.arguments import check_choice
from bayesgp.base.errors import Unsuitable, listing
from bayesgp.kernels.evaluate import FEW_ROWS
from bayesgp.likelihoods.base import BoundLikelihood
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.likelihoods.noise import FEW_STUDENT_ROWS, StudentTNoise, most_student_rows
from bayesgp.parameters.declare import Declarations
from bayesgp.process.process import Process
from bayesgp.solvers.base import Solver
from bayesgp.solvers.registry import SOLVERS, solver_classes

#: Up to this many rows, the dense solver is done before an approximation has been sized.
_FEW_ROWS_FOR_APPROXIMATIONS = 2_000
#: An exact solver is worth this many times the cost.
_PREFERENCE = 4
#: At more seconds for each row than this, as with hundreds of levels, a filter has rivals.
_SLOW_ROW = 5e-5


@dataclass(frozen=True)
class Problem:
    """All that planning and fitting need from a model."""

    declarations: Declarations
    likelihood: BoundLikelihood
    #: The solvers to choose from, not yet sized.
    candidates: tuple[Solver, ...]

    @property
    def process(self) -> Process:
        """The prior of f."""
        return self.candidates[0].process

    @property
    def needs_sizing(self) -> bool:
        """Whether choosing among the candidates takes some knowledge of θ."""
        return any(solver.needs_sizing for solver in self.candidates)

    @property
    def unplanned(self) -> MarginalLikelihood:
        """The marginal likelihood under the first candidate, for what needs no sizing."""
        return MarginalLikelihood(self.candidates[0], self.likelihood)


def candidates(name: str, process: Process, likelihood: BoundLikelihood) -> tuple[Solver, ...]:
    """The solvers that the user's `solver=name` leaves to choose from, not yet sized."""
    check_choice("solver", name, SOLVERS)
    fixed, X = likelihood.fixed_sites, likelihood.data.X
    classes = solver_classes(process, fixed)
    is_student = isinstance(likelihood.observation_model, StudentTNoise)
    needs_gibbs = is_student and len(X) > FEW_STUDENT_ROWS

    def make(kind: str) -> Solver:
        if needs_gibbs and len(X) > most_student_rows(kind):
            raise Unsuitable(f"under StudentTNoise it takes at most {FEW_STUDENT_ROWS:,} rows")
        return classes[kind](process, X, fixed)

    if needs_gibbs and fixed.slopes is not None:
        raise Unsuitable(f"under StudentTNoise, slopes take at most {FEW_STUDENT_ROWS:,} rows")
    if needs_gibbs and not suitable(make, classes):
        raise Unsuitable(
            f"under StudentTNoise, {len(X):,} rows need the state_space or the weight_space "
            f"solver, and neither serves this kernel: use at most {FEW_STUDENT_ROWS:,} rows, "
            "Matérn kernels of one input, or smooth ones of up to three"
        )
    if len(classes) == 1 or (name == "auto" and len(X) <= few_rows(fixed.are_iterated)):
        return (make(next(iter(classes))),)
    if name != "auto":
        try:
            return (make(name),)
        except Unsuitable as reason:
            others = listing(solver.name for solver in suitable(make, classes))
            raise Unsuitable(f"solver={name!r} cannot serve: {reason}. Use {others}") from None
    solvers = suitable(make, classes)
    unsized = tuple(sorted((solver for solver in solvers if not solver.needs_sizing), key=price))
    is_linear_time = unsized and unsized[0].name != "dense" and unsized[0].cost < _SLOW_ROW * len(X)
    if unsized and (is_linear_time or len(X) <= _FEW_ROWS_FOR_APPROXIMATIONS):
        return unsized if unsized[0].approximation else unsized[:1]
    return solvers or (make(next(iter(classes))),)  # which says why it cannot serve


def few_rows(has_iterated_sites: bool) -> int:
    """Up to this many rows, the dense solver is quick enough that no other is considered."""
    return FEW_ROWS // 2 if has_iterated_sites else FEW_ROWS


def suitable[T](make: Callable[[T], Solver], items: Iterable[T]) -> tuple[Solver, ...]:
    """`make` of each item, leaving out those that raise `Unsuitable`."""
    solvers = []
    for item in items:
        try:
            solvers.append(make(item))
        except Unsuitable:
            continue
    return tuple(solvers)


def price(solver: Solver) -> float:
    """A solver's cost, with the preference for exact ones counted in."""
    return solver.cost * (_PREFERENCE if solver.approximation else 1)
