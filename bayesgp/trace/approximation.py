"""What a trace says about the errors of its approximate solver, its sites and its surrogate."""

from collections.abc import Iterator
from typing import NamedTuple

from bayesgp.inference.result import MISLEADING_SURROGATE_ERROR, NEGLIGIBLE_SURROGATE_ERROR
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.planning.ep_error import EPError
from bayesgp.trace.run import RunInfo

_OTHER_SOLVERS = (
    'Try solver="auto" if you chose this one, or solver="dense", which is exact but slow '
    "beyond a few thousand rows. On one input, Matérn kernels are exact at any size."
)
_NO_PROPAGATION = (
    "It does worst where the data only bound f, and the amplitude is large: give that a tighter "
    "prior, or sample f itself with pm.gp.Latent."
)
_NO_SURROGATE = 'method="metropolis" samples the likelihood itself, but takes far longer.'


class MeasuredError(NamedTuple):
    """The error of one approximation, in words, and how much it matters."""

    evidence: str
    remedy: str
    is_negligible: bool
    misleads: bool


def approximation_errors(run: RunInfo, marginal: MarginalLikelihood) -> Iterator[MeasuredError]:
    """The error of each approximation that the run made."""
    solver = marginal.solver
    if run.ep_error is not None:
        yield _of_propagation(run.ep_error, marginal.likelihood.approximated)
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
            f"hyperparameters by at most about {gap:.2f} of their sd."
        )
        verdicts = gap <= NEGLIGIBLE_SURROGATE_ERROR, gap > MISLEADING_SURROGATE_ERROR
        yield MeasuredError(evidence, _NO_SURROGATE, *verdicts)


def _of_propagation(found: EPError, approximated: str) -> MeasuredError:
    if found.unconverged:
        evidence = (
            f"Expectation propagation did not converge for {approximated} at "
            f"{found.unconverged:.0%} of the draws that were tried."
        )
        return MeasuredError(evidence, _NO_PROPAGATION, is_negligible=False, misleads=True)
    rows = f" at {found.rows:,} of the rows" if found.rows < found.out_of else ""
    evidence = (
        f"Expectation propagation stands in for {approximated}. Exact draws of "
        f"f{rows}, by {found.method}, move predictions by {found.predictions:.2f} of their sd, "
        f"their total by {found.totals:.2f}, and hyperparameters by at most "
        f"{found.hyperparameters:.2f} of theirs."
    )
    if found.is_corrected:
        evidence += " So predictions and draws of f come from such exact draws."
    return MeasuredError(evidence, _NO_PROPAGATION, found.error.is_negligible, found.error.misleads)
