"""The table of posterior summaries that the command line and the report show."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.trace.derived import correlations_of
from bayesgp.trace.description import structure_of
from bayesgp.trace.labels import SAMPLE_DIMS, draws_in
from bayesgp.trace.run import RunInfo


def summary(idata: xr.DataTree) -> pd.DataFrame:
    """ArviZ's summary of the posterior as text, without latent values; for MAP, the values."""
    import arviz_stats

    structure = structure_of(idata)
    latent = [variable.name for variable in structure.parameters.variables if variable.is_latent]
    # A quantity that the user derived in PyMC may be true or false.
    posterior = draws_in(idata, "posterior").drop_vars(latent, errors="ignore").astype(float)
    for each in correlations_of(structure.process, structure.parameters):
        posterior = _by_pairs(posterior.drop_dims(str(each.vine.dim)), f"{each.prefix}correlation")
    if posterior.sizes["chain"] * posterior.sizes["draw"] > 1 and posterior.data_vars:
        has_chains = RunInfo.from_attrs(idata.attrs).has_chains
        kind: Any = "all" if has_chains else "stats"
        return _as_text(arviz_stats.summary(posterior, kind=kind, round_to="none"))
    values: dict[str, float] = {}
    for name, draws in posterior.isel(chain=0, draw=0, drop=True).items():
        labels = [f"[{label}]" for dim in draws.dims for label in draws[dim].to_numpy()] or [""]
        values |= {f"{name}{label}": v for label, v in zip(labels, draws.data.flat, strict=True)}
    return pd.DataFrame({"value": pd.Series(values, dtype=float)})


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Each value to the second digit of its sd. ArviZ's two digits would make 1897 into 1900."""

    def show(column: str, value: float, sd: float) -> str:
        if column.startswith(("ess", "r_hat")):
            return f"{value:.{0 if column.startswith('ess') else 2}f}"
        is_place = column == "mean" or column.endswith(("_lb", "_ub"))
        more = np.log10(abs(value) / sd) if is_place and abs(value) > sd > 0 else 0
        digits = 2 + int(np.ceil(min(more, 14)))
        if 1e-4 < abs(value) < 1e9:
            return np.format_float_positional(value, digits, fractional=False, trim="-")
        return f"{value:.{digits}g}"

    rows = table.to_dict("records")
    cells = [{name: show(name, value, row["sd"]) for name, value in row.items()} for row in rows]
    return pd.DataFrame(cells, table.index)


def _by_pairs(posterior: xr.Dataset, name: str) -> xr.Dataset:
    """The draws of a correlation matrix, with each distinct entry listed once."""
    *_, across, down = (matrix := posterior[name].transpose(*SAMPLE_DIMS, ...)).dims
    labels, (first, second) = matrix[across].to_numpy(), np.triu_indices(matrix.sizes[down], 1)
    pairs = [f"{a}, {b}" for a, b in zip(labels[first], labels[second], strict=True)]
    entries = ((*SAMPLE_DIMS, dim := f"{name}_pair"), matrix.to_numpy()[..., first, second])
    return posterior.assign({name: entries}).drop_dims([across, down]).assign_coords({dim: pairs})


def dates_in_words(idata: xr.DataTree) -> list[str]:
    """A sentence for each hyperparameter that is a date, which the table counts in days."""
    if "posterior_dates" not in idata.children:
        return []
    sentences = []
    for name, draws in idata["posterior_dates"].dataset.items():
        dates = pd.Series(draws.to_numpy().ravel()).quantile([0.055, 0.5, 0.945])
        if zone := draws.attrs.get("local_zone"):
            dates = dates.dt.tz_localize("UTC").dt.tz_convert(zone)
        is_brief = dates.max() - dates.min() < pd.Timedelta(days=10)
        early, middle, late = dates.dt.strftime("%Y-%m-%d" + (" %H:%M" if is_brief else ""))
        interval = f", and between {early} and {late} with probability 89%" if early != late else ""
        where = f" in {zone}" if zone else ""
        sentences.append(f"As a date{where}, {name} is about {middle}{interval}.")
    return sentences
