"""From a model to its trace."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesgp.common import Array, Seed, evenly_spaced, warn
from bayesgp.conditioning import given_hyperparameters
from bayesgp.convergence import doubts
from bayesgp.hyperparameters import flatten
from bayesgp.inference import Density, Options, infer
from bayesgp.model import Model
from bayesgp.starts import hints_for
from bayesgp.trace import (
    assemble,
    data_groups,
    group,
    hyperparameter_group,
)
from bayesgp.workers import Workers

_PRIOR_DRAWS = 2_000


def fit(
    model: Model,
    method: str = "mcmc",
    *,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float | None = None,
    initvals: Mapping[str, Any] | None = None,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    predictive: bool = True,
) -> xr.DataTree:
    """Infer the hyperparameters, and return an ArviZ trace that holds all that later steps need.

    Parameters
    ----------
    model : GP or LinearModel
    method : str
        "mcmc" runs independence Metropolis, and hands over to NUTS where that is the better
        tool; "metropolis" and "nuts" force one. "map" maximises the density that `pm.find_MAP`
        does, from several starts. "laplace" draws from the Gaussian at the mode in the
        unconstrained space.
    draws, chains : int
        The size of the posterior. A MAP fit has one draw, and `draws` predictive replicates.
    tune : int, optional
        Adaptation steps for each chain. By default 500 for NUTS, and as needed for Metropolis.
    target_accept : float, optional
        For NUTS; 0.9 by default.
    initvals : dict, optional
        Hyperparameter values, by name, for one more start of the search for modes.
    cores : int, optional
        By default all, or as many as fit in about 4 GB. The draws do not depend on it.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool
    predictive : bool
        Whether to add the leave-one-out groups `log_likelihood` and `posterior_predictive`.

    Warns
    -----
    FitWarning
        On divergences, a high R-hat, a low effective sample size, or another reason for doubt.

    Examples
    --------
    >>> idata = bg.fit(bg.GP(x, y, bg.SE()), random_seed=1, progressbar=False)
    >>> list(idata.posterior.data_vars)
    ['amplitude', 'lengthscale', 'noise', 'mean_weights']
    """
    if not isinstance(model, Model):
        raise TypeError(f"fit takes a bg.GP or a bg.LinearModel, not {type(model).__name__}")
    options = Options(method, draws, chains, tune, target_accept)
    rng = np.random.default_rng(random_seed)
    with Workers(cores, progressbar, model._solver.task_bytes) as workers:
        thetas, groups, notes = _hyperparameters(model, options, initvals, rng, workers)
        weights, pointwise = given_hyperparameters(model, thetas, options, predictive, rng, workers)
        _check_floor(model, thetas[0, 0])
    posterior = hyperparameter_group(model._process, thetas).merge(weights)
    idata = assemble(
        {"posterior": posterior} | groups | pointwise | data_groups(model._data),
        model._description,
        priors=str(model),
        method=method,
        solver=model._solver.name,
        **notes,
    )
    for doubt in doubts(idata):
        warn(doubt)
    return idata


def _hyperparameters(
    model: Model,
    options: Options,
    initvals: Mapping[str, Any] | None,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Array, dict[str, xr.Dataset], dict[str, Any]]:
    """Draws of theta, the groups that describe them, and the trace's notes on the run."""
    process, data, shape = model._process, model._data, options.shape
    if process.size == 0:
        flatten((), dict(initvals or {}), np.empty(0))
        lp = np.full(shape, model.log_marginal_likelihood())
        stats = group({"lp": ((), lp)}, shape)
        return np.empty((*shape, 0)), {"sample_stats": stats}, {"sampler": "exact"}

    density = Density(
        model.pymc_model,
        jacobian=options.method != "map",
        latent=sum(variable.latent for variable in process.variables),
        batch=model._solver.batch,
    )
    prior = density.draw_prior(_PRIOR_DRAWS, rng)
    hints = hints_for(process, data.X, data.y, prior, initvals)
    result = infer(density, options, hints, rng, workers)

    points = result.points.reshape(-1, process.size)
    groups = {
        "sample_stats": group({name: ((), values) for name, values in result.stats.items()}, shape),
        "log_prior": hyperparameter_group(
            process, density.log_prior_terms(points).reshape(*shape, -1)
        ),
        "prior": hyperparameter_group(process, prior[None]),
    }
    notes: dict[str, Any] = result.notes | {"sampler": result.sampler}
    names = process.hyperparameter_names
    modes = [
        {"mass": float(mass), "values": dict(zip(names, theta.tolist(), strict=False))}
        for mass, theta in zip(notes.pop("mode_mass"), notes["modes"], strict=True)
    ]
    return (
        density.constrain(points).reshape(*shape, -1),
        groups,
        notes | {"modes": json.dumps(modes)},
    )


def _check_floor(model: Model, theta: Array) -> None:
    """Warn where the noise floor, which is meant to be invisible, shapes the fit."""
    solver, data, thetas = model._solver, model._data, theta[None]
    used = np.broadcast_to(solver.noise.variance(thetas)[0], len(data.y))
    [[floor]], spread = solver.noise.floor(thetas), data.y.std() or np.inf
    if not (raised := np.flatnonzero(used < 2.4 * floor)).size:  # the sd has grown by 5%
        return
    noise, lowest = model._process.noise, used[raised].min()
    is_chosen = noise._is_fixed and len(noise._exact_rows(data)) < len(raised)
    if np.sqrt(lowest) > (1e-4 if is_chosen else 1e-2) * spread:
        warn(
            f"the noise was raised to its floor, {np.sqrt(lowest):.3g}, because the "
            "kernel's variance dwarfs y's: lower its amplitude, or use a LinearModel"
        )
        return
    exact = data.take(raised[evenly_spaced(len(raised), min(len(raised), 500))])
    misfit = np.abs(solver.condition(thetas).moments(exact.X)[0][0] - exact.y).max()
    if misfit > 1e-2 * spread:
        warn(
            "with so little noise this model cannot pass through the data (it misses by up to "
            f"{misfit:.3g}), so its intervals are too narrow: let the noise be estimated"
        )
