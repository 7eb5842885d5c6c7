"""What a GP's arguments mean when y has several columns: they are short for the long form."""

from typing import Any

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array, combinations_in, extents, spacings
from bayesgp.base.errors import listing, warn
from bayesgp.data.containers import as_table, is_several
from bayesgp.data.factor import Factor
from bayesgp.data.outputs import OUTPUT, OutputSchema
from bayesgp.data.schema import Data
from bayesgp.kernels.base import Kernel, leaves_of
from bayesgp.kernels.coregion import Coregion
from bayesgp.likelihoods.additive import Noise
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.group_noise import GroupNoise
from bayesgp.likelihoods.noise import GaussianNoise, KnownNoise, noise_model
from bayesgp.process.mean import Mean
from bayesgp.process.process import Process

_LONG_FORM = f"stack y's columns into one, beside a column {OUTPUT!r}, and use bg.Coregion"
#: Outputs whose spreads differ by more than this factor are probably in different units.
_UNLIKE_SIZES = 10
#: Outputs that correlate this closely, over so many rows, may be one quantity in two units.
_CLOSE_CORRELATION, _LEAST_SHARED_ROWS = 0.99, 8
#: Rounding to more than this many sds could hide errors of their own.
_MOST_ROUNDING = 0.2


def kernel_of_outputs(kernel: Kernel, X: Any, y: Any) -> Kernel:
    """`Coregion` times the kernel, unless the kernel has one for the outputs already."""
    schema = X.schema if isinstance(X, Data) else OutputSchema.with_outputs(X, y)
    coregions = (leaf for leaf in leaves_of(kernel) if isinstance(leaf, Coregion))
    columns = (schema.names_at(leaf.column_positions(schema)) for leaf in coregions)
    return kernel if [OUTPUT] in columns else Coregion(OUTPUT) * kernel


def noise_of_outputs(noise: Any, likelihood: Any) -> Any:
    """The user's noise, with a scale for each output."""
    if isinstance(likelihood, Likelihood):
        return noise
    if isinstance(noise, dict):
        noise = GroupNoise(OUTPUT, scale=noise)
    model: Noise = noise_model(noise)
    if isinstance(model, GaussianNoise | KnownNoise):
        return GroupNoise(OUTPUT, scale=model.level, error_bars=getattr(model, "sd", None))
    if not isinstance(model, GroupNoise):
        raise ValueError(
            f"{model.title} has one scale for all rows, and so cannot serve several outputs. If "
            f"they are alike, {_LONG_FORM}"
        )
    return noise


def refuse_for_outputs(y: Any, mean: Any, noise: Any, likelihood: Any, slopes: list[Any]) -> None:
    """Raise an error for the arguments that cannot serve several outputs as they are given."""
    is_array = isinstance(noise, list | tuple | np.ndarray | pd.Series) and is_several(noise)
    if is_array and y is not None:
        rows, outputs = as_table(y, "y").frame.shape
        if len(noise) == outputs != rows:
            raise ValueError(
                f"noise has {outputs} values, but an array holds an error bar for each of the "
                f"{rows:,} rows. For a scale for each output, give a dictionary by their names"
            )
    if any(each is not None for each in slopes):
        raise ValueError(f"slopes and their signs describe one column of y: {_LONG_FORM}")
    if isinstance(mean, Mean):
        raise ValueError(f"a Mean of your own describes one column of y: {_LONG_FORM}")
    if isinstance(likelihood, Likelihood) and likelihood.class_schema:
        raise ValueError(f"{likelihood!r} reads the classes of one column of y: {_LONG_FORM}")


def refuse_redundant_outputs(data: Data, outputs: Factor | None, model: ObservationModel) -> None:
    """Raise an error for an output that has no noise of its own to estimate.

    The fit would take it for exact, and so bend the function that the outputs share.
    """
    noise = getattr(model, "noise", model)
    if outputs is None or not isinstance(noise, Noise) or isinstance(noise.level, float):
        return
    inputs = combinations_in(data.X, [k for k in range(data.X.shape[1]) if k != outputs.column])
    names = np.array(outputs.labels(data.schema))[outputs.codes(data.X)]
    for name, y in pd.Series(data.y).groupby(names, sort=False):
        if len(y) > 2 and not extents(y.to_numpy()):
            raise ValueError(f"the output {name!r} is {y.iloc[0]:g} in every row: leave it out")
    wide = pd.Series(data.y).groupby([inputs, names], sort=False).first().unstack()
    correlations = wide.corr(min_periods=_LEAST_SHARED_ROWS).abs().to_numpy()
    for among in [*np.argwhere(np.triu(correlations > _CLOSE_CORRELATION, 1)), slice(None)]:
        if tied := _linearly_dependent(wide.iloc[:, among].dropna()):
            raise ValueError(
                f"the outputs {listing(tied)} follow exactly from each other, errors and all, as "
                "one measurement does in two units, or a total from its parts: leave one out"
            )


def _linearly_dependent(table: pd.DataFrame) -> list[str]:
    """The columns of any weighted sum that is constant, to within their rounding."""
    values = table.to_numpy()
    if len(values) < table.shape[1] + _LEAST_SHARED_ROWS - 2 or not extents(values).all():
        return []
    standard = (values - values.mean(axis=0)) / (sds := values.std(axis=0))
    weights = np.linalg.svd(standard, full_matrices=False)[2][-1]
    rounding = np.abs(weights) @ (np.array(list(map(_rounding_step, values.T))) / sds)
    is_constant = np.ptp(standard @ weights) <= min(1.2 * rounding + 1e-6, _MOST_ROUNDING)
    return table.columns[np.abs(weights) > 0.01].tolist() if is_constant else []


def _rounding_step(y: Array) -> float:
    """The largest step of which all the gaps are whole multiples; 0 if none is found."""
    gaps = spacings(y)
    # Values that are far apart may still be written to a few decimal places.
    for step in gaps.min(), *10 ** (np.floor(np.log10(gaps.min())) - np.arange(4)):
        if np.allclose(gaps / step, np.round(gaps / step), 0, 1e-3):
            return step
    return 0


def warn_of_shared_terms(process: Process) -> None:
    """A term without `Coregion` has one amplitude, which cannot suit outputs of unlike sizes."""
    ratio = max(process.outputs.sizes) / min(process.outputs.sizes)
    shared = [
        name
        for name, term in process.terms.items()
        if not any(isinstance(leaf.formula.unwarped, Coregion) for leaf in term.leaves)
    ]
    if shared and ratio > _UNLIKE_SIZES:
        column = process.schema.names[process.outputs.columns[0]]
        warn(
            f"the term {listing(shared)} has one size for all the outputs, but their spreads "
            f"differ {ratio:,.0f}-fold. Unless they are in one unit, multiply it by "
            f"bg.Coregion({column!r})"
        )
