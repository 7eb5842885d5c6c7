"""The verdict on an approximate solver, from the error that `fit` measured."""

import json

import xarray as xr

from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.trace.approximation import OTHER_SOLVERS, measured_error


def approximation(idata: xr.DataTree) -> Finding:
    name = idata.attrs["solver"]
    if "approximation" not in idata.attrs:
        return not_applicable(f"the {name} solver is exact here")
    measured = json.loads(idata.attrs["approximation"])
    (error, evidence), remedy = measured_error(idata), OTHER_SOLVERS
    if error.misleads:
        return Finding("fail", evidence, remedy)
    if correlation := measured["missed_detail"]:
        evidence += f" But the nearest rows' residuals have correlation {correlation:.2f}."
        remedy = (
            "The data hold detail finer than the basis: try a rougher kernel, or add a term with "
            "a prior on short lengthscales."
        )
        return Finding("note", evidence, remedy)
    if not error.is_negligible:
        return Finding("note", evidence, f"That is small, but above Monte Carlo error. {remedy}")
    return Finding("ok", evidence)
