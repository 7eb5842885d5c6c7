"""Joint draws: of functions from the prior and the posterior, and of whole data sets."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesgp.common import Array, Seed, check_choice, check_count
from bayesgp.data import Rows, Schema, storable_labels
from bayesgp.gp import GP
from bayesgp.inference import Density
from bayesgp.kernels import Kernel
from bayesgp.model import Model
from bayesgp.predict import read_rows
from bayesgp.process import Process
from bayesgp.solvers import Solver, draw_prior
from bayesgp.trace import (
    Fit,
    assemble,
    data_groups,
    group,
    hyperparameter_group,
    inputs_group,
    pointwise_rows,
)
from bayesgp.workers import Workers

#: Given theta, X, a count and a generator: that many joint draws of f, and of y.
type Drawer = Callable[[Array, Array, int, np.random.Generator], tuple[Array, Array]]


def sample_functions(
    idata: xr.DataTree, X: Any, *, draws: int = 200, random_seed: Seed = None
) -> xr.DataTree:
    """Whole functions from the posterior, each under its own draw of the hyperparameters.

    Returns a trace whose `predictions` group holds `f` and `y`, of shape (1, draws, rows). Use it
    for anything that links rows, such as a maximum, a total or a crossing time.

    Examples
    --------
    >>> curves = bg.sample_functions(idata, np.linspace(0, 10, 50), random_seed=1)
    >>> curves.predictions.f.max("row").shape
    (1, 200)
    """
    fit = Fit.of(idata)
    rows, thetas = read_rows(fit, X), fit.spaced(check_count("draws", draws))
    f, y = _draw(partial(_draw_posterior, fit.solver), thetas, rows.X, random_seed)
    groups = {
        "posterior": hyperparameter_group(fit.process, thetas[None]),
        "predictions": _over_rows(fit.process, rows, f=f, y=y),
        "predictions_constant_data": inputs_group(
            fit.process, rows.X, storable_labels(rows.labels)
        ),
    }
    return assemble(groups | data_groups(fit.process, fit.data), idata.attrs["model"])


def sample_prior(
    model: Model | Kernel, X: Any = None, *, draws: int = 200, random_seed: Seed = None
) -> xr.DataTree:
    """Hyperparameters, functions and data from the prior, at X or at the training inputs.

    Returns a trace with the groups `prior`, which includes `f`, and `prior_predictive`. A kernel
    with every hyperparameter given serves as a model with mean 0 and no noise; it needs X.

    Examples
    --------
    >>> bg.sample_prior(bg.Matern32(amplitude=1, lengthscale=2), x, draws=5).prior.f.shape
    (1, 5, 20)
    """
    if isinstance(model, Kernel):
        model, X = _model_of_kernel(model, X), None
        groups = {}
    elif isinstance(model, Model):
        groups = data_groups(model._process, model._data) if X is None else {}
    else:
        raise TypeError(f"sample_prior takes a model or a kernel, not {type(model).__name__}")
    process, data = model._process, model._data
    subset = pointwise_rows(len(data.y)) if groups else slice(None)
    training = Rows(data.X[subset], data.labels[subset], data.y[subset])
    rows = training if X is None else process.schema.read(X)

    rng, thetas = np.random.default_rng(random_seed), np.empty((check_count("draws", draws), 0))
    if process.size:
        thetas = Density(model.pymc_model).draw_prior(draws, rng)
    f, y = _draw(partial(draw_prior, process), thetas, rows.X, rng)
    groups |= {
        "prior": hyperparameter_group(process, thetas[None]).merge(_over_rows(process, rows, f=f)),
        "prior_predictive": _over_rows(process, rows, y=y),
        "predictions_constant_data": inputs_group(process, rows.X, storable_labels(rows.labels)),
    }
    return assemble(groups, model._description)


def replicate(
    idata: xr.DataTree, given: str = "data", *, draws: int = 500, random_seed: Seed = None
) -> xr.DataTree:
    """Whole replicated data sets, for ArviZ's checks on statistics that link rows.

    With `given="data"`, y_rep = f + noise with f ~ p(f | y, θ). With `"hyperparameters"`, f is
    drawn afresh from p(f | θ). The trace has no `log_likelihood`, because these draws must not be
    paired with leave-one-out terms.

    Examples
    --------
    >>> bg.replicate(idata, draws=50).posterior_predictive.y.shape
    (1, 50, 20)
    """
    check_choice("given", given, ["data", "hyperparameters"])
    fit = Fit.of(idata)
    subset, thetas = pointwise_rows(len(fit.data.y)), fit.spaced(check_count("draws", draws))
    drawer: Drawer = partial(draw_prior, fit.process)
    if given == "data":
        drawer = partial(_draw_posterior, fit.solver)
    _, y = _draw(drawer, thetas, fit.data.X[subset], random_seed)
    replicates = group(
        {"y": (("row",), y[None])},
        (1, draws),
        {"row": fit.data.labels[subset].to_numpy()},
        kind=f"replicates given the {given}",
    )
    groups = {
        "posterior": hyperparameter_group(fit.process, thetas[None]),
        "posterior_predictive": replicates,
    }
    return assemble(groups | data_groups(fit.process, fit.data), idata.attrs["model"])


def _model_of_kernel(kernel: Kernel, X: Any) -> GP:
    if X is None:
        raise ValueError("a kernel has no training inputs: give the X to draw at")
    schema = Schema.of(X)
    rows = schema.read(X)
    kernel._bind_given(schema, rows.X)
    return GP(
        schema.frame(rows.X).set_axis(rows.labels), np.zeros(len(rows.X)), kernel, mean=0, noise=0
    )


def _draw_posterior(
    solver: Solver, theta: Array, X: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    conditional = solver.condition(theta[None])
    f = conditional.draw(X, count, rng)
    return f, f + np.sqrt(conditional.noise_variance) * rng.standard_normal(f.shape)


def _draw(drawer: Drawer, thetas: Array, X: Array, seed: Seed) -> tuple[Array, Array]:
    """One draw for each row of `thetas`, with one factorisation for each distinct row."""
    distinct, which = np.unique(thetas, axis=0, return_inverse=True)
    streams = np.random.default_rng(seed).spawn(len(distinct))
    f, y = np.empty((2, len(thetas), len(X)))

    def fill(position: int) -> None:
        rows = np.flatnonzero(which == position)
        f[rows], y[rows] = drawer(distinct[position], X, len(rows), streams[position])

    with Workers() as workers:
        list(workers.map(fill, range(len(distinct))))
    return f, y


def _over_rows(process: Process, rows: Rows, **draws: Array) -> xr.Dataset:
    names = [name for v in process.variables for name in (v.name, v.dim) if name]
    coords = process.schema.coordinates(rows.X, ["f", "y", "chain", "draw", *names])
    variables = {name: (("row",), values[None]) for name, values in draws.items()}
    shape = (1, len(next(iter(draws.values()))))
    return group(variables, shape, {"row": storable_labels(rows.labels).to_numpy()} | coords)
