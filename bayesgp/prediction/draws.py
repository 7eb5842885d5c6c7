"""Joint draws: of functions from the prior and the posterior, and of whole data sets."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesgp.base.arguments import Seed, check_choice, check_count
from bayesgp.base.arrays import Array
from bayesgp.data.schema import Data, Schema
from bayesgp.kernels.base import Kernel
from bayesgp.likelihoods.noise import ROW_DIM
from bayesgp.model.base import Model
from bayesgp.model.gp import GP
from bayesgp.prediction.moments import has_noise, read_rows
from bayesgp.process.process import Process
from bayesgp.process.quantity import Component, Derivative, Quantity
from bayesgp.pymc_bridge.log_density import Posterior
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver
from bayesgp.solvers.gaussian_draws import MOST_JOINT_ROWS
from bayesgp.trace.groups import (
    assemble,
    data_groups,
    group,
    hyperparameter_group,
    inputs_group,
    pointwise_rows,
)
from bayesgp.trace.posterior import Fit

#: Given theta, X, a count and a generator: that many joint draws of f.
type Drawer = Callable[[Array, Array, int, np.random.Generator], Array]


def sample_functions(
    idata: xr.DataTree,
    X: Any,
    *,
    draws: int = 200,
    component: Component = None,
    derivative: Derivative = None,
    noise_sd: Any = None,
    random_seed: Seed = None,
) -> xr.DataTree:
    """Whole functions from the posterior, each under its own draw of the hyperparameters.

    Returns a trace whose `predictions` group holds `f` and `y`, of shape (1, draws, rows). Use it
    for anything that links rows, such as a maximum, a total or a crossing time. `component`,
    `derivative` and `noise_sd` are as for `predict`, which also says when there is no `y`.

    Examples
    --------
    >>> curves = bg.sample_functions(idata, np.linspace(0, 10, 50), random_seed=1)
    >>> curves.predictions.f.max("row").shape
    (1, 200)
    """
    fit = Fit.of(idata)
    quantity = Quantity.of(fit.process, component, derivative, fit.thetas)
    rows = read_rows(fit, quantity, X, None, noise_sd)
    thetas, rng = fit.spaced(check_count("draws", draws)), np.random.default_rng(random_seed)
    drawn = {
        "f": _draw(
            partial(_draw_posterior, fit.solver.ready(), quantity),
            thetas,
            rows.X,
            rng,
            fit.solver.task_bytes,
        )
    }
    if quantity.is_f and has_noise(fit.process, rows):
        drawn["y"] = _observe(fit.solver, thetas, rows, drawn["f"], rng)
    groups = {
        "posterior": _settings(fit.process, thetas),
        "predictions": _over_rows(fit.process, rows, **drawn).assign_attrs(quantity.attrs),
        "predictions_constant_data": inputs_group(rows),
    }
    return assemble(groups | data_groups(fit.data), idata.attrs["model"])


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
        groups = data_groups(model._data) if X is None else {}
    else:
        raise TypeError(f"sample_prior takes a model or a kernel, not {type(model).__name__}")
    process, data, solver = model._process, model._data, model._candidates[0]
    subset = pointwise_rows(len(data.y)) if groups else slice(None)
    rows = data.take(subset) if X is None else process.schema.read(X)

    rng, thetas = np.random.default_rng(random_seed), np.empty((check_count("draws", draws), 0))
    if process.size:
        thetas = Posterior(model._declarations, solver).draw_prior(draws, rng)
    f = _draw(solver.draw_prior, thetas, rows.X, rng, solver.task_bytes)
    groups["prior"] = _settings(process, thetas).merge(_over_rows(process, rows, f=f))
    groups["predictions_constant_data"] = inputs_group(rows)
    if has_noise(process, rows):
        y = _observe(solver, thetas, rows, f, rng)
        groups["prior_predictive"] = _over_rows(process, rows, y=y)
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
    rows = fit.data.take(pointwise_rows(len(fit.data.y)))
    thetas = fit.spaced(check_count("draws", draws))
    rng = np.random.default_rng(random_seed)
    drawer: Drawer = fit.solver.draw_prior
    if given == "data":
        drawer = partial(_draw_posterior, fit.solver.ready(), fit.solver.f)
    y = _observe(
        fit.solver, thetas, rows, _draw(drawer, thetas, rows.X, rng, fit.solver.task_bytes), rng
    )
    replicates = group(
        {"y": (("row",), y[None])},
        (1, draws),
        {"row": rows.labels.to_numpy()},
        kind=f"replicates given the {given}",
    )
    groups = {"posterior": _settings(fit.process, thetas), "posterior_predictive": replicates}
    return assemble(groups | data_groups(fit.data), idata.attrs["model"])


def _model_of_kernel(kernel: Kernel, X: Any) -> GP:
    if X is None:
        raise ValueError("a kernel has no training inputs: give the X to draw at")
    schema = Schema.of(X)
    rows = schema.read(X)
    kernel._bind_given(schema, rows.X)  # names any hyperparameter that has no value
    return GP(
        schema.frame(rows.X).set_axis(rows.labels), np.zeros(len(rows.X)), kernel, mean=0, noise=0
    )


def _draw_posterior(
    solver: Solver, of: Quantity, theta: Array, X: Array, count: int, rng: np.random.Generator
) -> Array:
    return solver.condition(theta[None]).draw(X, count, rng, of)


def _draw(
    drawer: Drawer, thetas: Array, X: Array, rng: np.random.Generator, task_bytes: int
) -> Array:
    """One draw for each row of `thetas`, with one factorisation for each distinct row."""
    distinct, which = np.unique(thetas, axis=0, return_inverse=True)
    streams, f = rng.spawn(len(distinct)), np.empty((len(thetas), len(X)))

    def fill(position: int) -> None:
        rows = np.flatnonzero(which == position)
        f[rows] = drawer(distinct[position], X, len(rows), streams[position])

    with Workers(task_bytes=task_bytes + 24 * min(len(X), MOST_JOINT_ROWS) ** 2) as workers:
        list(workers.map(fill, range(len(distinct))))
    return f


def _observe(
    solver: Solver, thetas: Array, rows: Data, f: Array, rng: np.random.Generator
) -> Array:
    return solver.noise.observation(thetas, rows, f, 0.0).draw(rng, f.shape)


def _settings(process: Process, thetas: Array) -> xr.Dataset:
    """Without the training rows' own noise weights, since errors are drawn afresh."""
    return hyperparameter_group(process, thetas[None]).drop_dims(ROW_DIM, errors="ignore")


def _over_rows(process: Process, rows: Data, **draws: Array) -> xr.Dataset:
    names = [name for v in process.variables for name in (v.name, v.dim) if name]
    coords = rows.schema.coordinates(rows.X, ["f", "y", "chain", "draw", *names])
    variables = {name: (("row",), values[None]) for name, values in draws.items()}
    shape = (1, len(next(iter(draws.values()))))
    return group(variables, shape, {"row": rows.stored_labels.to_numpy()} | coords)
