"""The verdict on an approximate solver, from the error that `fit` measured."""

import json

import xarray as xr

from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.solvers import Error
from bayesgp.trace import Fit


def approximation(idata: xr.DataTree) -> Finding:
    name = idata.attrs["solver"]
    if "approximation" not in idata.attrs:
        return not_applicable(f"the {name} solver is exact here")
    measured = json.loads(idata.attrs["approximation"])
    error = Error(measured["hyperparameters"], measured["predictions"])
    solver = Fit.of(idata).solver
    answers = "predictions or components" if len(solver.process.terms) > 1 else "predictions"
    evidence = (
        f"The {name} solver used {solver.describe()}. A finer one moves "
        f"{answers} by {error.predictions:.2f} of their sd, and hyperparameters by at most "
        f"{error.hyperparameters:.2f} of theirs."
    )
    remedy = (
        'Try solver="auto" if you chose this one, or solver="dense", which is exact but slow '
        "beyond a few thousand rows. On one input, Matérn kernels are exact at any size."
    )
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
