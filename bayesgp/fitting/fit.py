"""From a model to its trace."""

import json
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesgp.base.arguments import Seed
from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.errors import warn
from bayesgp.fitting.derived_groups import given_hyperparameters
from bayesgp.fitting.floor import warn_about_floor
from bayesgp.inference.methods import Options, infer
from bayesgp.inference.modes import typical_points
from bayesgp.model.base import Model
from bayesgp.parameters.declare import flatten
from bayesgp.planning.accuracy import measure
from bayesgp.planning.plan import MEASURED_DRAWS, rehearse
from bayesgp.planning.starting_points import hints_for
from bayesgp.pymc_bridge.log_density import PRIOR_DRAWS, Posterior
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver
from bayesgp.trace.approximation import OTHER_SOLVERS, measured_error
from bayesgp.trace.convergence import doubts
from bayesgp.trace.groups import assemble, data_groups, group, hyperparameter_group

#: Two measurements of one error differ by chance, so a refit needs this multiple of the negligible.
_REFIT_FROM = 2.0
#: At more seconds an evaluation than this, the rehearsal's search for modes is not repeated.
_DEAR = 0.01


class _Run(NamedTuple):
    thetas: Array
    #: The groups that describe them, and the trace's notes on the run.
    groups: dict[str, xr.Dataset]
    notes: dict[str, Any]
    #: A few values of theta that span the posterior, if the solver needs checking at them.
    typical: Array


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
    executor: Executor | None = None,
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
    executor : concurrent.futures.Executor, optional
        Evaluates Metropolis proposals, or runs NUTS chains, such as on a Dask cluster with
        `client.get_executor()`. The draws do not depend on it.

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
    workers_for = partial(Workers, cores, progressbar, executor=executor)
    ladder, modes = rehearse(model._candidates, model._declarations, workers_for, initvals)
    with ExitStack() as cleanup:
        while True:
            solver = ladder.solver.ready()
            cleanup.enter_context(solver.remembering())
            known = list(modes) if solver.needs_sizing and solver.cost > _DEAR else []
            with workers_for(solver.task_bytes) as workers:
                run = _hyperparameters(model, solver, options, initvals, known, rng, workers)
            if solver.is_exact:
                break
            error = measure(solver, run.typical, workers_for)
            if error.size <= _REFIT_FROM or not ladder.climb(run.typical, error):
                found = error._asdict() | {"missed_detail": solver.missed_detail(run.typical[0])}
                run.notes["approximation"] = json.dumps(found)
                break
            cleanup.close()
        with workers_for(solver.task_bytes) as workers:
            weights, pointwise = given_hyperparameters(
                solver, run.thetas, options, predictive, rng, workers
            )
            warn_about_floor(solver, run.thetas[0, 0])
    posterior = hyperparameter_group(model._process, run.thetas).merge(weights)
    idata = assemble(
        {"posterior": posterior} | run.groups | pointwise | data_groups(model._data),
        model._description,
        priors=str(model),
        method=method,
        solver=solver.name,
        solver_settings=json.dumps(solver.settings),
        **run.notes,
    )
    for doubt in doubts(idata):
        warn(doubt)
    if "approximation" in idata.attrs and (measured := measured_error(idata))[0].misleads:
        warn(f"{measured[1]} {OTHER_SOLVERS}")
    return idata


def _hyperparameters(
    model: Model,
    solver: Solver,
    options: Options,
    initvals: Mapping[str, Any] | None,
    known: list[Array],
    rng: np.random.Generator,
    workers: Workers,
) -> _Run:
    process, data, shape = model._process, model._data, options.shape
    if process.size == 0:
        flatten((), dict(initvals or {}), np.empty(0))
        [lp] = solver.log_likelihood(only := np.empty((1, 0)))
        stats = group({"lp": ((), np.full(shape, lp))}, shape)
        return _Run(np.empty((*shape, 0)), {"sample_stats": stats}, {"sampler": "exact"}, only)

    density = Posterior(model._declarations, solver, jacobian=options.method != "map")
    prior = density.draw_prior(PRIOR_DRAWS, rng)
    hints = replace(hints_for(process, data.X, data.y, prior, initvals), known=known)
    result, modes, mode_mass = infer(density, options, hints, rng, workers)

    points = result.points.reshape(-1, process.size)
    groups = {
        "sample_stats": group({name: ((), values) for name, values in result.stats.items()}, shape),
        "log_prior": hyperparameter_group(
            process, density.log_prior_terms(points).reshape(*shape, -1)
        ),
        "prior": hyperparameter_group(process, prior[None]),
    }
    notes: dict[str, Any] = {k: v for k, v in asdict(result.diagnostics).items() if v is not None}
    notes["sampler"], names = result.sampler, process.hyperparameter_names
    peaks = density.constrain(np.array([mode.point for mode in modes]))
    notes["modes"] = json.dumps(
        [
            {"mass": float(mass), "values": dict(zip(names, theta.tolist(), strict=False))}
            for mass, theta in zip(mode_mass, peaks, strict=True)
        ]
    )
    typical = points[evenly_spaced(len(points), MEASURED_DRAWS)]
    if options.method == "map" and not solver.is_exact:
        typical = typical_points(density, modes[:1], MEASURED_DRAWS, rng, workers)
    thetas = density.constrain(points).reshape(*shape, -1)
    return _Run(thetas, groups, notes, density.constrain(typical))
