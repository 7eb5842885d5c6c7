"""What a trace says about the error of its approximate solver."""

import json

import xarray as xr

from bayesgp.solvers.tolerance import Error
from bayesgp.trace.posterior import Fit

OTHER_SOLVERS = (
    'Try solver="auto" if you chose this one, or solver="dense", which is exact but slow '
    "beyond a few thousand rows. On one input, Matérn kernels are exact at any size."
)


def measured_error(idata: xr.DataTree) -> tuple[Error, str]:
    """The error that `fit` measured, and the same in words."""
    measured = json.loads(idata.attrs["approximation"])
    error = Error(measured["hyperparameters"], measured["predictions"])
    solver = Fit.of(idata).solver
    answers = "predictions or components" if len(solver.process.terms) > 1 else "predictions"
    return error, (
        f"The {idata.attrs['solver']} solver used {solver.describe()}. A finer one moves "
        f"{answers} by {error.predictions:.2f} of their sd, and hyperparameters by at most "
        f"{error.hyperparameters:.2f} of theirs."
    )
