"""Leave-one-out cross-validation, by ArviZ, for every kind of trace."""

from typing import Any

import numpy as np
import xarray as xr

from bayesgp.common import warn
from bayesgp.inference.result import MOST_PARETO_K
from bayesgp.noise import normal_log_density
from bayesgp.trace import Fit, pointwise_rows


def loo(idata: xr.DataTree) -> Any:
    """The expected log predictive density of a new row, as ArviZ's `ELPDData`.

    Given θ, each row's leave-one-out density is exact (R&W 5.4.2); Pareto-smoothed importance
    sampling then takes that row out of θ's posterior too. A MAP fit has no such posterior, so its
    score is optimistic, and comes with a warning.

    Examples
    --------
    >>> bg.loo(idata).elpd_i.shape
    (20,)
    """
    result = score(idata)
    fit = Fit.of(idata)
    if idata.attrs["sampler"] == "map":
        warn("a MAP fit's score is optimistic: its hyperparameters have seen every row")
    if result.n_data_points < len(fit.data.y):
        warn(
            f"the score covers a fixed random subset of {result.n_data_points:,} of the "
            f"{len(fit.data.y):,} rows"
        )
    return result


def score(idata: xr.DataTree) -> Any:
    import arviz_stats
    from arviz_stats.utils import ELPDDataLOO

    fit = Fit.of(idata)
    if "log_likelihood" not in idata.children:
        raise ValueError("this trace has no leave-one-out terms: fit with predictive=True")
    terms = idata["log_likelihood"].dataset["y"]
    if (fit.thetas != fit.thetas[0]).any():
        # ArviZ's own estimate assumes that every draw has its terms. A subset is well spaced.
        thinned = terms.size // terms.sizes["row"] < len(fit.thetas)
        return arviz_stats.loo(idata, pointwise=True, reff=1.0 if thinned else None)

    exact = terms.isel(chain=0, draw=0, drop=True)
    rows = exact.size
    conditional, subset = fit.solver.condition(fit.thetas[:1]), pointwise_rows(len(fit.data.y))
    mean, variance = conditional.moments(fit.data.X[subset])
    variance += conditional.noise_variance
    in_sample = normal_log_density(fit.data.y[subset], mean, variance).sum()
    return ELPDDataLOO(
        elpd=float(exact.sum()),
        se=float(np.sqrt(rows * exact.var())),
        p=float(in_sample - exact.sum()),
        n_samples=1,
        n_data_points=rows,
        scale="log",
        warning=False,
        good_k=MOST_PARETO_K,
        elpd_i=exact,
    )
