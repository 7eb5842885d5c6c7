"""From a model to its trace."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import xarray as xr

from bayesgp.base.arguments import Seed, check_flag, check_named, generator
from bayesgp.base.errors import warn
from bayesgp.fitting.derived_groups import derived_groups
from bayesgp.fitting.model_warnings import warn_about_model
from bayesgp.fitting.run import Run, run_method
from bayesgp.inference.methods import Options
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.model.base import Model, contents_of
from bayesgp.planning.accuracy import measure
from bayesgp.planning.pilot import pilot_plan
from bayesgp.planning.plan import Attempt, refine
from bayesgp.runtime.memory import Store
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.workers import Workers
from bayesgp.trace.approximation import OTHER_SOLVERS, describe_error
from bayesgp.trace.convergence import doubts
from bayesgp.trace.copied_rows import harmful_copies
from bayesgp.trace.description import read_description
from bayesgp.trace.groups import assemble, data_groups, hyperparameter_group
from bayesgp.trace.posterior import Posterior

#: Two measurements of one error differ by chance, so a refit needs this multiple of the negligible.
_REFIT_TOLERANCE = 2.0
#: If one evaluation takes longer than this, the search for modes starts from the pilot fit's.
_SLOW_EVALUATION_SECONDS = 0.01


@standard_settings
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
        The model, which holds the data.
    method : str
        "mcmc" runs independence Metropolis, and hands over to NUTS where that is the better
        tool; "metropolis" and "nuts" force one. "map" finds the posterior's highest peak, as
        `pm.find_MAP` does, but on the log scale for a default prior. "laplace" draws from the
        Gaussian at the mode in the unconstrained space.
    draws : int
        How many draws each chain keeps. A MAP fit has one draw, and this many replicates of y.
    chains : int
        How many chains to run.
    tune : int, optional
        Adaptation steps for each chain. By default 500 for NUTS, and as needed for Metropolis.
    target_accept : float, optional
        For NUTS; 0.9 by default.
    initvals : dict, optional
        Hyperparameter values, by name, for one more start of the search for modes.
    cores : int, optional
        By default all, or as many as fit in about 4 GB. The draws do not depend on it.
    random_seed : int or numpy.random.Generator, optional
        Makes the fit repeatable.
    progressbar : bool
        Whether to show progress, on standard error.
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
    initvals, predictive = check_named("initvals", initvals), check_flag("predictive", predictive)
    rng, (structure, description, problem, recipe, _) = generator(random_seed), contents_of(model)
    read_description(description)  # finds a class that has been redefined, before any time is spent
    workers_for = partial(Workers, cores, progressbar, executor=executor)
    plan, pilot_modes = pilot_plan(problem, workers_for, initvals)

    def attempt(marginal: MarginalLikelihood) -> Attempt[Run]:
        solver, marginal = marginal.solver, replace(marginal, store=Store())
        is_slow = solver.needs_sizing and solver.cost > _SLOW_EVALUATION_SECONDS
        known = list(pilot_modes) if is_slow else []
        with workers_for(solver.task_bytes) as workers:
            run = run_method(problem, marginal, options, initvals, known, rng, workers)
        return Attempt(run, run.typical, measure(marginal, run.typical, workers_for))

    _, last = refine(plan, attempt, _REFIT_TOLERANCE)
    run, marginal = last.result.knowing(last.error), last.result.marginal
    with workers_for(marginal.solver.task_bytes) as workers:
        weights, pointwise = derived_groups(marginal, run.thetas, options, predictive, rng, workers)
        warn_about_model(marginal, run.thetas)
    posterior = hyperparameter_group(structure.parameters, run.thetas).merge(weights)
    groups = {"posterior": posterior} | run.groups | pointwise | data_groups(marginal.data)
    idata = assemble(groups, description, priors=str(model), **run.info.attrs)
    if stored := recipe.as_json():
        idata.attrs["recipe"] = stored
    fitted = Posterior.of(idata)
    for doubt in filter(None, [*doubts(fitted), harmful_copies(fitted)]):
        warn(str(doubt))
    if last.error is not None and last.error.misleads:
        warn(f"{describe_error(marginal.solver, last.error)} {OTHER_SOLVERS}")
    return idata
