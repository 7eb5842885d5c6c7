"""The table of posterior summaries that the command line and the report show."""

import pandas as pd
import xarray as xr


def summary(idata: xr.DataTree) -> pd.DataFrame:
    """ArviZ's summary; for a MAP fit, which has one draw, just the values."""
    import arviz_stats

    posterior = idata["posterior"].to_dataset()
    if posterior.sizes["chain"] * posterior.sizes["draw"] > 1 and posterior.data_vars:
        has_chains = idata.attrs["sampler"] in ("nuts", "metropolis")
        return arviz_stats.summary(idata, kind="all" if has_chains else "stats")
    values: dict[str, float] = {}
    for name, draws in posterior.isel(chain=0, draw=0, drop=True).items():
        labels = [f"[{label}]" for dim in draws.dims for label in draws[dim].to_numpy()] or [""]
        values |= {f"{name}{label}": v for label, v in zip(labels, draws.data.flat, strict=True)}
    return pd.DataFrame({"value": pd.Series(values, dtype=float)})
