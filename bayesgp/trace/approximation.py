"""What a trace says about the errors of its approximate solver, and of its surrogate."""

from collections.abc import Iterator
from typing import NamedTuple

from bayesgp.inference.result import MISLEADING_SURROGATE_ERROR, NEGLIGIBLE_SURROGATE_ERROR
from bayesgp.solvers.base import Solver
from bayesgp.trace.run import RunInfo

_OTHER_SOLVERS = (
    'Try solver="auto" if you chose this one, or solver="dense", which is exact but slow '
    "beyond a few thousand rows. On one input, Matérn kernels are exact at any size."
)
_NO_SURROGATE = 'method="metropolis" samples the likelihood itself, but takes far longer.'


class MeasuredError(NamedTuple):
    """The error of one approximation, in words, and how much it matters."""

    evidence: str
    remedy: str
    is_negligible: bool
    misleads: bool


def approximation_errors(run: RunInfo, solver: Solver) -> Iterator[MeasuredError]:
    """The error of each approximation that the run made."""
    if (error := run.error) is not None:
        assert solver.approximation is not None
        answers = "predictions or components" if len(solver.process.terms) > 1 else "predictions"
        evidence = (
            f"The {solver.name} solver used {solver.approximation.describe()}. A finer one moves "
            f"{answers} by {error.predictions:.2f} of their sd, and hyperparameters by at most "
            f"{error.hyperparameters:.2f} of theirs."
        )
        yield MeasuredError(evidence, _OTHER_SOLVERS, error.is_negligible, error.misleads)
    if (gap := run.diagnostics.surrogate_error) is not None:
        evidence = (
            "The draws come from a surrogate of the likelihood. The likelihood itself moves "
            f"hyperparameters by at most {gap:.2f} of their sd."
        )
        verdicts = gap <= NEGLIGIBLE_SURROGATE_ERROR, gap > MISLEADING_SURROGATE_ERROR
        yield MeasuredError(evidence, _NO_SURROGATE, *verdicts)
