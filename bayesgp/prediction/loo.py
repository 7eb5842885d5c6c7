"""Leave-one-out cross-validation, by ArviZ, for every kind of trace."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.errors import listing, warn
from bayesgp.inference.result import MOST_PARETO_K
from bayesgp.trace.groups import pointwise_rows
from bayesgp.trace.posterior import Posterior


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
    result = score(posterior := Posterior.of(idata))
    _warn_of_limits(posterior, "the score")
    return result


def compare(traces: Mapping[str, xr.DataTree]) -> pd.DataFrame:
    """Rank models of the same y by their leave-one-out density, with `az.compare`.

    The models may use different inputs. A difference within about twice its standard error `dse`
    does not tell them apart.

    Examples
    --------
    >>> line = bg.fit(bg.LinearModel(x, y), random_seed=1, progressbar=False)
    >>> bg.compare({"line": line, "curve": idata}).index.tolist()
    ['curve', 'line']
    """
    import arviz_stats

    if not isinstance(traces, Mapping) or len(traces) < 2:
        raise ValueError("compare takes a dictionary of two or more traces, by name")
    posteriors = {name: Posterior.of(idata) for name, idata in traces.items()}
    (first, data), *others = ((name, posterior.data) for name, posterior in posteriors.items())
    for name, other in others:
        if len(other.y) != len(data.y):
            difference = f"they have {len(data.y):,} and {len(other.y):,} rows"
        elif (differs := ~np.isclose(other.y, data.y, rtol=1e-14, atol=0)).any():
            difference = f"y differs in rows {listing(data.labels[differs], 3)}"
        else:
            continue
        raise ValueError(
            f"{first!r} and {name!r} were fitted to different data: {difference}. Scores compare "
            "only on the same rows, in the same order and units"
        )
    scores = {name: score(posterior) for name, posterior in posteriors.items()}
    for name, posterior in posteriors.items():
        _warn_of_limits(posterior, f"the score of {name!r}")
    return arviz_stats.compare(scores, round_to="none")


def _warn_of_limits(posterior: Posterior, subject: str) -> None:
    if posterior.run.sampler == "map":
        warn(f"{subject} is optimistic: its MAP hyperparameters have seen every row")
    scored, rows = posterior.idata["log_likelihood"].sizes["row"], len(posterior.data.y)
    if scored < rows:
        warn(f"{subject} covers a fixed random subset of {scored:,} of the {rows:,} rows")


def score(posterior: Posterior) -> Any:
    """The result of `loo`, without its warnings."""
    import arviz_stats
    from arviz_stats.utils import ELPDDataLOO

    idata = posterior.idata
    if "log_likelihood" not in idata.children:
        raise ValueError("this trace has no leave-one-out terms: fit with predictive=True")
    terms = idata["log_likelihood"].dataset["y"]
    if posterior.varies:
        # ArviZ's own estimate assumes that every draw has its terms. A subset is well spaced.
        thinned = terms.size // terms.sizes["row"] < len(posterior.thetas)
        return arviz_stats.loo(idata, pointwise=True, reff=1.0 if thinned else None)

    exact = terms.isel(chain=0, draw=0, drop=True)
    rows = exact.size
    thetas, scored = (
        posterior.thetas[:1],
        posterior.data.take(pointwise_rows(len(posterior.data.y))),
    )
    moments = posterior.condition(thetas).moments(scored.X)
    in_sample = posterior.marginal.predictive(thetas, scored, *moments).log_density(scored.y).sum()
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
