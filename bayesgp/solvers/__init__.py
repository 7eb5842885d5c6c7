"""Solvers integrate out f. Nothing outside this package asks which one it has."""

from bayesgp.common import check_choice
from bayesgp.data import Data
from bayesgp.process import Process
from bayesgp.solvers.base import Conditional, Solver
from bayesgp.solvers.dense import DenseSolver
from bayesgp.solvers.draws import draw_prior, prior_covariance
from bayesgp.solvers.ops import observe
from bayesgp.solvers.weight_space import WeightSpaceSolver

__all__ = ["Conditional", "Solver", "draw_prior", "make_solver", "observe", "prior_covariance"]


def make_solver(name: str, process: Process, data: Data) -> Solver:
    solver = WeightSpaceSolver if process.kernel is None else DenseSolver
    check_choice("solver", name, ["auto", solver.name])
    return solver(process, data)
