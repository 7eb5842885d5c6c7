"""The verdict on an approximate solver, from the error that `fit` measured."""

from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.trace.approximation import OTHER_SOLVERS, describe_error
from bayesgp.trace.posterior import Posterior


def approximation(posterior: Posterior) -> Finding:
    """The finding on the solver's error, which does not apply to an exact one."""
    if (error := posterior.run.error) is None:
        return not_applicable(f"the {posterior.run.solver} solver is exact here")
    evidence, remedy = describe_error(posterior.marginal.solver, error), OTHER_SOLVERS
    if error.misleads:
        return Finding("fail", evidence, remedy)
    if correlation := posterior.run.missed_detail:
        evidence += f" But the nearest rows' residuals have correlation {correlation:.2f}."
        remedy = (
            "The data hold detail finer than the basis: try a rougher kernel, or add a term with "
            "a prior on short lengthscales."
        )
        return Finding("note", evidence, remedy)
    if not error.is_negligible:
        return Finding("note", evidence, f"That is small, but above Monte Carlo error. {remedy}")
    return Finding("ok", evidence)
