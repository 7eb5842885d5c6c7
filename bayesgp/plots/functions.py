"""Functions drawn from the prior or the posterior."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesgp.common import Seed, check_count, evenly_spaced, listing
from bayesgp.data import Data
from bayesgp.kernels import Kernel
from bayesgp.model import Model
from bayesgp.plots.canvas import (
    BLUE,
    along,
    curve_points,
    label_input,
    line_grid,
    panels,
    plain,
    scatter,
)
from bayesgp.simulate import sample_functions, sample_prior
from bayesgp.trace import Fit, pointwise_rows, process_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_functions(
    source: xr.DataTree | Model | Kernel,
    X: Any = None,
    *,
    draws: int = 12,
    random_seed: Seed = None,
    ax: Any = None,
) -> "Figure":
    """Draw whole functions along one input.

    Parameters
    ----------
    source : trace, model or kernel
        A fitted trace gives draws from the posterior; a model, or a kernel with every
        hyperparameter given, draws from the prior. The result of `sample_functions` or
        `sample_prior` is drawn as it is.
    X : optional
        Where to draw; by default across the data. With several inputs, just one may vary.

    Examples
    --------
    >>> figure = bg.plot_functions(bg.Matern12(amplitude=1, lengthscale=2), np.linspace(0, 10, 200))
    """
    check_count("draws", draws)
    data = None
    if isinstance(source, Model):
        data = source._data
        sampled = sample_prior(source, _across(data, X), draws=draws, random_seed=random_seed)
    elif isinstance(source, Kernel):
        sampled = sample_prior(source, X, draws=draws, random_seed=random_seed)
    elif isinstance(source, xr.DataTree) and "predictions_constant_data" in source.children:
        if X is not None:
            raise ValueError("these functions are already drawn, at their own X")
        sampled = source
    else:
        data = Fit.of(source).data
        sampled = sample_functions(source, _across(data, X), draws=draws, random_seed=random_seed)

    schema, inputs = (
        process_of(sampled).schema,
        sampled["predictions_constant_data"]["X"].to_numpy(),
    )
    varying = np.flatnonzero(np.ptp(inputs, axis=0))
    if len(varying) != 1:
        raise ValueError(
            "plot_functions draws along one input: give an X in which exactly one of "
            f"{listing(schema.names)} varies"
        )
    column, x = schema.columns[varying[0]], inputs[:, varying[0]]
    is_posterior = "predictions" in sampled.children
    [f] = sampled["predictions" if is_posterior else "prior"]["f"].to_numpy()
    f, order = f[evenly_spaced(len(f), min(draws, len(f)))], np.argsort(x)

    figure, [ax] = panels(1, ax)
    ax.plot(along(column, x[order]), f[:, order].T, color=BLUE, lw=0.9, alpha=0.55)
    if data is not None and len(schema.columns) == 1:
        rows = pointwise_rows(len(data.y))
        scatter(ax, along(column, data.X[rows, 0]), data.y[rows])
    label_input(ax.xaxis, column)
    ax.set_ylabel("f" if isinstance(source, Kernel) else plain(schema.target))
    ax.set_title(f"Draws from the {'posterior' if is_posterior else 'prior'}", loc="left")
    return figure


def _across(data: Data, X: Any) -> Any:
    if X is not None:
        return X
    if data.X.shape[1] > 1:
        raise ValueError("with several inputs, plot_functions needs an X in which just one varies")
    return data.schema.frame(line_grid(data.X, curve_points(min(len(data.y), 300)))[:, None])
