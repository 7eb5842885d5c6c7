"""Solvers integrate out f. Nothing outside this package asks which one it has."""

from bayesgp.solvers.accuracy import measure
from bayesgp.solvers.base import Conditional, Solver, prior_covariance
from bayesgp.solvers.choice import SOLVERS, Ladder, candidates, make_solver
from bayesgp.solvers.diagonal import FLOOR
from bayesgp.solvers.error import Error
from bayesgp.solvers.normal import NormalDensity
from bayesgp.solvers.ops import observe

__all__ = [
    "FLOOR",
    "SOLVERS",
    "Conditional",
    "Error",
    "Ladder",
    "NormalDensity",
    "Solver",
    "candidates",
    "make_solver",
    "measure",
    "observe",
    "prior_covariance",
]
