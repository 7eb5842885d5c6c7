"""The verdict on each approximation, from the errors that `fit` measured."""

from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.trace.approximation import approximation_errors
from bayesgp.trace.posterior import Posterior


def approximation(posterior: Posterior) -> Finding:
    """The finding on those errors, which does not apply to a fit that has none."""
    if not (errors := list(approximation_errors(posterior.run, posterior.marginal))):
        return not_applicable(f"the {posterior.run.solver} solver is exact here")
    evidence = " ".join(error.evidence for error in errors)
    if remedies := [error.remedy for error in errors if error.misleads]:
        return Finding("fail", evidence, " ".join(remedies))
    if correlation := posterior.run.missed_detail:
        evidence += f" But the nearest rows' residuals have correlation {correlation:.2f}."
        remedy = (
            "The data hold detail finer than the basis: try a rougher kernel, or add a term with "
            "a prior on short lengthscales."
        )
        return Finding("note", evidence, remedy)
    if remedies := [error.remedy for error in errors if not error.is_negligible]:
        small = "That is above Monte Carlo error, but would seldom change a conclusion."
        return Finding("note", evidence, " ".join([small, *remedies]))
    return Finding("ok", evidence)
