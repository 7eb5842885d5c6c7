"""Joint draws: of functions from the prior and the posterior, and of whole data sets."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesgp.base.arguments import Seed, check_choice, check_count, check_flag, generator
from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.storable import encode
from bayesgp.data.schema import Data, Schema
from bayesgp.kernels.base import Kernel, bind_given
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.likelihoods.row_data import given_row_data, why_without_y
from bayesgp.model.base import Model, additions_to, contents_of
from bayesgp.model.flat_globe import on_same_map
from bayesgp.model.gp import GP
from bayesgp.model.structure import Structure
from bayesgp.parameters.vector import ParameterVector
from bayesgp.prediction.constrained_prior import prior_drawer, prior_thetas
from bayesgp.prediction.new_rows import read_rows, refuse_overflow, refuse_undefined
from bayesgp.process.quantity import Component, Derivative, Quantity, quantity_of
from bayesgp.pymc_bridge.log_density import log_posterior
from bayesgp.runtime.machine import available_memory
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.gaussian_draws import MOST_JOINT_ROWS
from bayesgp.solvers.paths import FEW_DRAWN_ROWS
from bayesgp.trace.derived import with_derived
from bayesgp.trace.distinct import draws_at
from bayesgp.trace.groups import (
    assemble,
    data_groups,
    group,
    hyperparameter_group,
    inputs_group,
    pointwise_rows,
)
from bayesgp.trace.posterior import Posterior

#: A draw that is not finite is blamed on the inputs only if they are larger than this.
_HUGE = 1e30
#: Draws at many rows share so many values of θ, as far as these pairs of rows allow.
_LEAST_THETAS, _MOST_THETAS, _AFFORDABLE_PAIRS, _MOST_PAIRS_A_ROW = 25, 100, 10**9, 5_000
#: One task draws about so many values, or else so many functions.
_TASK_ENTRIES, _LEAST_TOGETHER = 2**23, 20
_BYTES_PER_ENTRY = 64

#: Given θ, X, a count and a generator: that many joint draws of f.
type Drawer = Callable[[Array, Array, int, np.random.Generator], Array]
#: Given θ, draws of f as (count, rows), and a generator: a row of numbers for each draw.
type Summarise = Callable[[Array, Array, np.random.Generator], Array]


@standard_settings
def sample_functions(
    idata: xr.DataTree,
    X: Any,
    *,
    draws: int = 200,
    component: Component = None,
    derivative: Derivative = None,
    noise_sd: Any = None,
    row_data: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Whole functions from the posterior, each under its own draw of the hyperparameters.

    Returns a trace whose `predictions` group holds `f`, `mu` and `y`, of shape (1, draws, rows).
    Use it for anything that links rows, such as a maximum or a crossing time. `component`,
    `derivative`, `noise_sd` and `row_data` are as for `predict`, which also says when there is no
    `y`. A likelihood of your own needs the method `draw` for it.

    At over 1,000 rows, the functions share up to 100 draws of the hyperparameters, and with
    `progressbar` their progress is shown.

    Examples
    --------
    >>> curves = bg.sample_functions(idata, np.linspace(0, 10, 50), random_seed=1)
    >>> curves.predictions.f.max("row").shape
    (1, 200)
    """
    posterior = Posterior.of(idata)
    quantity = quantity_of(posterior.process, component, derivative)
    observed = posterior.structure.observation_model
    rows = read_rows(posterior, quantity, X, None, given_row_data(observed, row_data, noise_sd))
    thetas, rng = posterior.for_functions(_checked_draws(draws, rows)), generator(random_seed)
    if len(rows.X) > FEW_DRAWN_ROWS:
        shared = posterior.spaced(min(_affordable_thetas(posterior, rows.X), draws))
        thetas = shared[evenly_spaced(len(shared), draws)]
    marginal, drawer = posterior.marginal.ready(), partial(_draw_posterior, posterior, quantity)
    drawn = {"f": _draw(drawer, thetas, rows.X, rng, marginal, progressbar)}
    attrs = dict(quantity.attrs)
    if quantity.is_f:
        drawn["mu"] = observed.link.inverse(drawn["f"])
    if quantity.is_f and (reason := observed.why_without("draws") or why_without_y(observed, rows)):
        attrs["missing"] = f"there is no y, because {reason}"
    elif quantity.is_f:
        drawn["y"] = _observe(marginal, thetas, rows, drawn["f"], rng)
    groups = {
        "posterior": _settings(posterior.structure, thetas),
        "predictions": _over_rows(posterior.parameters, rows, **drawn).assign_attrs(attrs),
        "predictions_constant_data": inputs_group(rows),
    }
    return _derived_trace(groups, posterior)


@standard_settings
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
        additions_to(model)._replace(quantities=()).refuse("draws from the prior")
        own = contents_of(model)
        groups = data_groups(own.problem.likelihood.data, own.structure) if X is None else {}
    else:
        raise TypeError(f"sample_prior takes a model or a kernel, not {type(model).__name__}")
    structure, description, problem, *_ = contents_of(model)
    vector, data, marginal = structure.parameters, problem.likelihood.data, problem.unplanned
    subset = pointwise_rows(len(data.y)) if groups else slice(None)
    observed = structure.observation_model
    rows = data.take(subset) if X is None else observed.completed(data.schema.read(X), data)
    rows = on_same_map(structure.process, data, rows)
    marginal.solver.f.refuse_outside(rows)

    rng, thetas = generator(random_seed), np.empty((_checked_draws(draws, rows), 0))
    if vector.size:
        draw_thetas = log_posterior(problem.declarations, marginal).draw_prior
        thetas = prior_thetas(marginal, draw_thetas, draws, rng)
    if X is not None and structure.fingerprint is not None:
        refuse_undefined(marginal.solver.f, thetas[:1], rows, data)
    f = _draw(prior_drawer(marginal), thetas, rows.X, rng, marginal)
    refuse_overflow(rows, ~np.isfinite(f).all(axis=0) & (np.abs(rows.X) > _HUGE).any(axis=1))
    groups["prior"] = _settings(structure, thetas).merge(_over_rows(vector, rows, f=f))
    groups["predictions_constant_data"] = inputs_group(rows)
    if reason := observed.why_without("draws") or why_without_y(observed, rows):
        groups["prior"].attrs["missing"] = f"there is no prior_predictive, because {reason}"
    else:
        y = _observe(marginal, thetas, rows, f, rng)
        groups["prior_predictive"] = _over_rows(vector, rows, y=y)
    return assemble(groups, description)


@standard_settings
def replicate(
    idata: xr.DataTree, given: str = "data", *, draws: int = 500, random_seed: Seed = None
) -> xr.DataTree:
    """Whole replicated data sets, for ArviZ's checks on statistics that link rows.

    With `given="data"`, y_rep = f + noise with f ~ p(f | y, θ). With `"hyperparameters"`, f is
    drawn afresh from p(f | θ). The trace has no `log_likelihood`, because these draws must not be
    paired with leave-one-out terms. Given hundreds of rows of data, up to ten replicates share a θ.

    Examples
    --------
    >>> bg.replicate(idata, draws=50).posterior_predictive.y.shape
    (1, 50, 20)
    """
    check_choice("given", given, ["data", "hyperparameters"])
    posterior = Posterior.of(idata)
    rows = posterior.data.take(pointwise_rows(len(posterior.data.y)))
    thetas = posterior.for_functions(_checked_draws(draws, rows), at_own_rows=given == "data")
    rng = generator(random_seed)
    marginal = posterior.marginal
    drawer: Drawer = prior_drawer(marginal)
    if given == "data":
        drawer = partial(_draw_posterior, posterior, marginal.ready().solver.f)
    y = _observe(marginal, thetas, rows, _draw(drawer, thetas, rows.X, rng, marginal), rng)
    replicates = group(
        {"y": (("row",), y[None])},
        (1, draws),
        {"row": rows.labels.to_numpy()},
        kind=f"replicates given the {given}",
    )
    groups = {
        "posterior": _settings(posterior.structure, thetas),
        "posterior_predictive": replicates,
    }
    return _derived_trace(groups, posterior)


def summarised_draws(
    posterior: Posterior,
    quantity: Quantity,
    X: Array,
    summarise: Summarise,
    count: int,
    rng: np.random.Generator,
    progressbar: bool = False,
) -> Array:
    """`summarise` of joint draws of a quantity at X, of which only a few are ever held at once."""

    def drawer(theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        return summarise(theta, _draw_posterior(posterior, quantity, theta, X, count, rng), rng)

    thetas = np.resize(
        posterior.spaced(_affordable_thetas(posterior, X)), (count, posterior.parameters.size)
    )
    return _draw(drawer, thetas, X, rng, posterior.marginal.ready(), progressbar)


def observing(posterior: Posterior, rows: Data) -> Summarise:
    """What turns draws of f at these rows into draws of a new y."""
    return lambda theta, f, rng: _observe(
        posterior.marginal, np.tile(theta, (len(f), 1)), rows, f, rng
    )


def _affordable_thetas(posterior: Posterior, X: Array) -> int:
    """Each θ costs a pass over the pairs of a new row with a training row, or with a wave."""
    pairs = len(X) * min(len(posterior.data.y) + FEW_DRAWN_ROWS, _MOST_PAIRS_A_ROW)
    return int(np.clip(_AFFORDABLE_PAIRS // pairs, _LEAST_THETAS, _MOST_THETAS))


def _checked_draws(draws: Any, rows: Data) -> int:
    """Drawing f and then y takes a few arrays with an entry for each draw and row."""
    return check_count("draws", draws, most=available_memory() // (_BYTES_PER_ENTRY * len(rows.X)))


def _derived_trace(groups: dict[str, xr.Dataset], posterior: Posterior) -> xr.DataTree:
    structure = posterior.structure
    # The description is written anew, since the fitted trace may be of an earlier format.
    return assemble(groups | data_groups(posterior.data, structure), json.dumps(encode(structure)))


def _model_of_kernel(kernel: Kernel, X: Any) -> GP:
    if X is None:
        raise ValueError("a kernel has no training inputs: give the X to draw at")
    schema = Schema.of(X)
    rows = schema.read(X)
    bind_given(kernel, schema, rows.X)  # names any hyperparameter that has no value
    return GP(
        schema.frame(rows.X).set_axis(rows.labels), np.zeros(len(rows.X)), kernel, mean=0, noise=0
    )


def _draw_posterior(
    posterior: Posterior, of: Quantity, theta: Array, X: Array, count: int, rng: np.random.Generator
) -> Array:
    return posterior.condition(theta[None]).draw(X, count, rng, of)


def _draw(
    drawer: Drawer,
    thetas: Array,
    X: Array,
    rng: np.random.Generator,
    marginal: MarginalLikelihood,
    progressbar: bool = False,
) -> Array:
    """One draw for each row of `thetas`, with one factorisation for each distinct row."""
    task_bytes = marginal.solver.task_bytes + 24 * min(len(X), MOST_JOINT_ROWS) ** 2
    is_shown = check_flag("progressbar", progressbar) and len(X) > FEW_DRAWN_ROWS
    together = max(_TASK_ENTRIES // (len(X) + len(marginal.data.y)), _LEAST_TOGETHER)
    with Workers(None, is_shown, task_bytes) as workers:
        return draws_at(
            lambda theta, *rest: drawer(theta, X, *rest), thetas, rng, workers, together
        )


def _observe(
    marginal: MarginalLikelihood, thetas: Array, rows: Data, f: Array, rng: np.random.Generator
) -> Array:
    model = marginal.likelihood.observation_model
    model.require("draws", "simulated data")
    if model.is_discrete and np.isnan([*rows.row_data.values()]).any():
        raise ValueError("a count cannot be drawn at a row whose row_data is missing")
    y = marginal.predictive(thetas, rows, f, 0.0).draw(rng, f.shape)
    return y if model.is_discrete else np.where(model.is_unknown_at(rows), np.nan, y)


def _settings(structure: Structure, thetas: Array) -> xr.Dataset:
    """The draws of θ as a group, without the training rows' latent values, which are not used."""
    vector = structure.parameters
    per_row = [variable.dim for variable in vector.variables if variable.is_per_row]
    draws = hyperparameter_group(vector, thetas[None]).drop_dims(per_row)
    return with_derived(draws, structure, thetas[None])


def _over_rows(vector: ParameterVector, rows: Data, **draws: Array) -> xr.Dataset:
    names = [name for v in vector.variables for name in (v.name, v.dim) if name]
    coords = rows.coordinates(["f", "mu", "y", "chain", "draw", *names])
    variables = {name: (("row",), values[None]) for name, values in draws.items()}
    shape = (1, len(next(iter(draws.values()))))
    return group(variables, shape, {"row": rows.stored_labels.to_numpy()} | coords)
