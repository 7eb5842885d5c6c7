"""What a trace says about the error of its approximate solver."""

from bayesgp.solvers.base import Solver
from bayesgp.solvers.tolerance import Error

OTHER_SOLVERS = (
    'Try solver="auto" if you chose this one, or solver="dense", which is exact but slow '
    "beyond a few thousand rows. On one input, Matérn kernels are exact at any size."
)


def describe_error(solver: Solver, error: Error) -> str:
    """An approximate solver's settings and its measured error, in two sentences."""
    assert solver.approximation is not None
    answers = "predictions or components" if len(solver.process.terms) > 1 else "predictions"
    return (
        f"The {solver.name} solver used {solver.approximation.describe()}. A finer one moves "
        f"{answers} by {error.predictions:.2f} of their sd, and hyperparameters by at most "
        f"{error.hyperparameters:.2f} of theirs."
    )
