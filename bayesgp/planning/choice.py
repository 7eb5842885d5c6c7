"""Which solver to use: the cheapest that proves accurate, with a preference for exact ones."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from bayesgp.base.arguments import check_choice
from bayesgp.base.arrays import Array
from bayesgp.base.errors import Unsuitable, listing
from bayesgp.data.schema import Data
from bayesgp.process.process import Process
from bayesgp.solvers.base import Solver
from bayesgp.solvers.dense import DenseSolver
from bayesgp.solvers.hilbert.solver import HilbertSolver
from bayesgp.solvers.linear import WeightSpaceSolver
from bayesgp.solvers.state_space.solver import StateSpaceSolver
from bayesgp.solvers.tolerance import Error
from bayesgp.solvers.vecchia.solver import VecchiaSolver

_FOR_KERNELS: dict[str, type[Solver]] = {
    kind.name: kind for kind in (DenseSolver, StateSpaceSolver, HilbertSolver, VecchiaSolver)
}
SOLVERS = ("auto", *_FOR_KERNELS)
#: Up to these numbers of rows, the dense solver is done before another has been compiled or sized.
_FEW_ROWS, _FEW_FOR_APPROXIMATIONS = 600, 2_000
#: An exact solver is worth this many times the cost.
_PREFERENCE = 4
#: The most seconds for one evaluation, to remove an error that is small or that misleads.
_QUICK, _PATIENT = 0.1, 2.0
#: A kind whose error is this many times another's is given up.
_LAG = 3


def make_solver(name: str, process: Process, data: Data, **settings: Any) -> Solver:
    kind = WeightSpaceSolver if process.kernel is None else _FOR_KERNELS[name]
    return kind(process, data, **settings)


def candidates(name: str, process: Process, data: Data) -> list[Solver]:
    """The solvers to choose from, not yet sized."""
    check_choice("solver", name, SOLVERS)
    rows = len(data.y)
    if process.kernel is None or (name == "auto" and rows <= _FEW_ROWS):
        return [make_solver("dense", process, data)]
    if name != "auto":
        try:
            return [make_solver(name, process, data)]
        except Unsuitable as reason:
            others = listing(solver.name for solver in _all_that_serve(process, data))
            raise Unsuitable(f"solver={name!r} cannot serve: {reason}. Use {others}") from None
    solvers = _all_that_serve(process, data)
    unsized = sorted((solver for solver in solvers if not solver.needs_sizing), key=_price)
    if unsized and (unsized[0].name != "dense" or rows <= _FEW_FOR_APPROXIMATIONS):
        return unsized[:1] if unsized[0].is_exact else unsized
    return solvers


def _all_that_serve(process: Process, data: Data) -> list[Solver]:
    return _possible(partial(make_solver, process=process, data=data), _FOR_KERNELS)


def _possible[T](make: Callable[[T], Solver], items: Iterable[T]) -> list[Solver]:
    solvers = []
    for item in items:
        try:
            solvers.append(make(item))
        except Unsuitable:
            continue
    return solvers


def _price(solver: Solver) -> float:
    return solver.cost * (_PREFERENCE if solver.needs_sizing else 1)


class Ladder:
    """Candidates in order of price. One that falls short comes back refined, and dearer."""

    def __init__(self, unsized: list[Solver], thetas: Array) -> None:
        self._unsized = unsized
        self._rungs = _possible(lambda solver: solver.sized(thetas), unsized)
        if not self._rungs:
            try:
                unsized[0].sized(thetas)
            except Unsuitable as reason:
                message = f"solver={unsized[0].name!r} cannot serve: {reason}. Use 'auto'"
                raise Unsuitable(message) from None
        self.solver = min(self._rungs, key=_price)
        self._best: tuple[Error, Solver] | None = None
        #: For each kind tried, its last error as a multiple of the negligible.
        self._shortfalls: dict[str, float] = {}

    def climb(self, thetas: Array, error: Error) -> bool:
        """Given the solver's error at these draws, move to the next, if that is worth its cost."""
        if self._best is None or error.size < self._best[0].size:
            self._best = error, self.solver
        if error.is_negligible:
            return False
        self._shortfalls[self.solver.name] = error.size

        def next_of(solver: Solver) -> Solver:
            return (solver.refined(error) if solver is self.solver else solver).sized(thetas)

        least, best = self._best
        in_reach = {best.name} | {n for n, s in self._shortfalls.items() if s < _LAG * least.size}
        kinds = [rung for rung in self._rungs if rung.name in in_reach]
        # One that did not suit the first guess at the modes may suit these draws.
        kinds += [solver for solver in self._unsized if solver.name not in self._shortfalls]
        budget = max(_PATIENT if least.misleads else _QUICK, 1.05 * best.cost)
        rungs = [solver for solver in _possible(next_of, kinds) if solver.cost <= budget]
        if rungs:
            self._rungs = rungs
            self.solver = min(rungs, key=lambda s: _price(s) * self._shortfalls.get(s.name, 1))
        return bool(rungs)

    def settle(self) -> None:
        """Go back to the most accurate solver so far, and forget the errors measured."""
        if self._best is not None and not self.solver.is_exact:
            best = self._best[1]
            self._rungs = [best, *(s for s in self._rungs if type(s) is not type(best))]
            self.solver = best
        self._best = None
