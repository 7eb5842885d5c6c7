"""Functions drawn from the prior or the posterior."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arguments import Seed, check_count
from bayesgp.base.arrays import evenly_spaced
from bayesgp.base.errors import listing
from bayesgp.kernels.base import Kernel
from bayesgp.model.base import Model, contents_of
from bayesgp.plots.canvas import (
    BLUE,
    INK,
    along,
    label_input,
    label_quantity,
    observations,
    panels,
    plain,
    scale_for_target,
)
from bayesgp.plots.grids import Grids
from bayesgp.prediction.draws import sample_functions, sample_prior
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.description import structure_of
from bayesgp.trace.groups import pointwise_rows
from bayesgp.trace.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LEVELS = 4
_MOST_POINTS, _LEAST_POINTS_EACH = 1_200, 100


@standard_settings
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
        Where to draw; by default across the data. With several inputs, just one may vary,
        apart from levels, which get a colour each. Outputs also get a panel each.

    Examples
    --------
    >>> figure = bg.plot_functions(bg.Matern12(amplitude=1, lengthscale=2), np.linspace(0, 10, 200))
    """
    check_count("draws", draws)
    data, grids = None, None
    if isinstance(source, Model):
        problem = contents_of(source).problem
        grids = Grids(problem.process, data := problem.likelihood.data)
        X = _across(grids) if X is None else X
        sampled = sample_prior(source, X, draws=draws, random_seed=random_seed)
    elif isinstance(source, Kernel):
        sampled = sample_prior(source, X, draws=draws, random_seed=random_seed)
    elif isinstance(source, xr.DataTree) and "predictions_constant_data" in source.children:
        if X is not None:
            raise ValueError("these functions are already drawn, at their own X")
        sampled = source
    else:
        data = (posterior := Posterior.of(source)).data
        grids = Grids(posterior.process, data)
        X = _across(grids) if X is None else X
        sampled = sample_functions(source, X, draws=draws, random_seed=random_seed)

    structure, where = structure_of(sampled), sampled["predictions_constant_data"]
    process, model = structure.process, structure.observation_model
    schema, levels, inputs = process.schema, process.level_columns, where["X"].to_numpy()
    varying = [k for k in np.flatnonzero(np.ptp(inputs, axis=0)).tolist() if k not in levels]
    if len(varying) != 1:
        raise ValueError(
            "plot_functions draws along one input: give an X in which exactly one of "
            f"{listing(schema.names)} varies"
        )
    [k], is_posterior = varying, "predictions" in sampled.children
    drawn, column = sampled["predictions" if is_posterior else "prior"], schema.columns[k]
    [f] = drawn["f"].to_numpy()
    f = f[evenly_spaced(len(f), min(draws, len(f)))]
    x = (grids.on_map(inputs) if grids else inputs)[:, k]

    every = np.unique(inputs[:, levels], axis=0)
    are_apart = grids.are_apart if grids else bool(process.outputs.columns)
    count = len(every) if are_apart else 1
    figure, axes = panels(count, ax, (8, 4.2) if count == 1 else (5.5, 2.8), 2)
    if is_whole := not {"component", "derivative"} & set(drawn.attrs):
        f = model.link.inverse(f)
        for ax in axes:
            values = f if data is None else np.append(f, model.y_as_mu(data))
            scale_for_target(ax, model.link, values)
    for n, (level, ax) in enumerate(zip(every, itertools.cycle(axes))):
        rows = np.flatnonzero((inputs[:, levels] == level).all(axis=1))
        rows, colour = rows[np.argsort(x[rows])], f"C{n}" if levels else BLUE
        first, *_ = ax.plot(along(column, x[rows]), f[:, rows].T, color=colour, lw=0.9, alpha=0.55)
        first.set_label(_level_name(drawn["f"].coords, rows[0], schema.names_at(levels)))
        if data is not None and len(schema.columns) == len(levels) + 1:
            seen = data.take(pointwise_rows(len(data.y)))
            seen = seen.take((seen.X[:, levels] == level).all(axis=1))
            shown = along(column, seen.X[:, k]), model.y_as_mu(seen), model.censoring(seen)
            observations(ax, *shown, None, color=colour if levels else INK)
        own = schema.at_row(inputs[rows[0]])
        target = model.mu_label(own) if is_whole else model.f_label(own)
        label_quantity(ax, "f" if isinstance(source, Kernel) else target, own.columns, drawn.attrs)
    for ax in axes:
        if levels:
            ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
        if grids:
            grids.label(ax.xaxis, k)
        else:
            label_input(ax.xaxis, column)
    of = f" of {drawn.attrs['component']}" if "component" in drawn.attrs else ""
    axes[0].set_title(f"Draws from the {'posterior' if is_posterior else 'prior'}{of}", loc="left")
    return figure


def _across(grids: Grids) -> pd.DataFrame:
    if len(grids.measured) != 1:
        raise ValueError("with several inputs, plot_functions needs an X in which just one varies")
    most = grids.most_lines(grids.levels, _MOST_LEVELS)
    [k], levels = grids.measured, grids.combinations(grids.levels, most)
    count = min(grids.curve_points, max(_MOST_POINTS // len(levels), _LEAST_POINTS_EACH))
    sweeps = [grids.sweep(k, count, grids.levels, level) for level in levels]
    return grids.schema.frame(np.vstack(sweeps))


def _level_name(coords: xr.Coordinates, row: int, names: list[str]) -> str:
    """From the coordinates, which know the new levels too. Some have had to be renamed."""
    known = {str(name).removesuffix("_input"): values for name, values in coords.items()}
    own = ((name, known.get(name.replace("/", "_per_").removesuffix("_input"))) for name in names)
    return plain(", ".join(f"{name} = {at.to_numpy()[row]}" for name, at in own if at is not None))
