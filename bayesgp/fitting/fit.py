"""From a model to its trace."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesgp.base.arguments import Seed, check_flag, check_named, generator
from bayesgp.base.errors import warn
from bayesgp.fitting.derived_groups import derived_groups
from bayesgp.fitting.duration import DurationNotice
from bayesgp.fitting.gibbs.run import allows_gibbs, run_gibbs
from bayesgp.fitting.many import FIT_SECONDS, Member, members_of
from bayesgp.fitting.model_warnings import warn_about_model
from bayesgp.fitting.run import Run, run_method
from bayesgp.inference.budget import Budget
from bayesgp.inference.strategy import Options, Strategy
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.model.base import Contents, Model, additions_to, contents_of, model_of
from bayesgp.planning.accuracy import measure
from bayesgp.planning.ep_error import measure_ep
from bayesgp.planning.pilot import pilot_fit
from bayesgp.planning.plan import Attempt, refine
from bayesgp.runtime.each_series import for_each_series
from bayesgp.runtime.memory import Store
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.workers import Workers
from bayesgp.selection.many import as_model
from bayesgp.solvers.base import Solver
from bayesgp.trace.approximation import approximation_errors
from bayesgp.trace.convergence import doubts
from bayesgp.trace.derived import dates_groups, with_derived
from bayesgp.trace.description import read_description
from bayesgp.trace.groups import LEAST_POINTWISE_DRAWS, assemble, data_groups, posterior_groups
from bayesgp.trace.many import Many
from bayesgp.trace.posterior import Posterior

#: Two measurements of one error differ by chance, so a refit needs this multiple of the negligible.
_REFIT_TOLERANCE = 2.0


@standard_settings
def fit(
    model: Model | Mapping[Any, Model],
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
    model : GP or LinearModel, or a mapping from labels to them
        The model, which holds the data. Many are fitted side by side, and give one tree with a
        trace for each label. A series that fails is named in a warning, and the others are kept.
    method : str
        "mcmc" picks a sampler. Where the likelihood is too dear to evaluate at every step, it
        samples a surrogate, which exact values check and correct.
        "metropolis" and "nuts" force one sampler, on the likelihood itself. "map" finds the
        posterior's highest peak, as `pm.find_MAP` does, but on the log scale for a default prior.
        "laplace" draws from the Gaussian at the mode in the unconstrained space.
    draws : int
        How many draws each chain keeps. A MAP fit has one draw, and this many replicates of y.
    chains : int
        How many chains to run.
    tune : int, optional
        Adaptation steps for each chain. By default 500 for NUTS, 450 for Hamiltonian paths, 180 for
        Gibbs sampling, and as needed for Metropolis.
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
        Evaluates Metropolis proposals, runs NUTS chains, or fits each of many series, such as on a
        Dask cluster with `client.get_executor()`. The draws do not depend on it.

    Warns
    -----
    FitWarning
        On divergences, a high R-hat, a low effective sample size, or another reason for doubt.
    UserWarning
        At the start of a fit that may take over ten minutes, with the quicker choices.

    Examples
    --------
    >>> idata = bg.fit(bg.GP(x, y, bg.SE()), random_seed=1, progressbar=False)
    >>> list(idata.posterior.data_vars)
    ['amplitude', 'lengthscale', 'noise', 'mean_weights']
    """
    if not isinstance(model, Model | Mapping) or isinstance(model, xr.DataTree):
        raise TypeError(f"fit takes a bg.GP or a bg.LinearModel, not {type(model).__name__}")
    options = Options(method, draws, chains, tune, target_accept)
    initvals, predictive = check_named("initvals", initvals), check_flag("predictive", predictive)
    workers_for = partial(Workers, cores, progressbar, executor=executor)
    if isinstance(model, Model):
        return _fit(model, options, initvals, predictive, generator(random_seed), workers_for)
    labelling, members = members_of(model, random_seed)
    small = replace(options, most_scored=LEAST_POINTWISE_DRAWS)
    job = partial(_fit_member, small, initvals, predictive)
    found = for_each_series(job, members, workers_for(), "Fitting the series", FIT_SECONDS)
    return Many(labelling, *found).as_tree()


def _fit_member(
    options: Options, initvals: dict[str, Any], predictive: bool, member: Member, cores: int | None
) -> xr.DataTree:
    model, rng = member
    return _fit(as_model(model), options, initvals, predictive, rng, partial(Workers, cores, False))


def _fit(
    model: Model,
    options: Options,
    initvals: dict[str, Any],
    predictive: bool,
    rng: np.random.Generator,
    workers_for: Callable[..., Workers],
) -> xr.DataTree:
    additions_to(model).refuse("fit")
    problem = (contents := contents_of(model)).problem
    vector, can_gibbs = problem.declarations.vector, allows_gibbs(problem, options.method)
    read_description(contents.description)  # finds a redefined class, before any time is spent
    notice = DurationNotice(predictive, workers_for)

    def strategy_at(seconds: float, can_gibbs: bool = can_gibbs) -> Strategy:
        size = len(vector.hyperparameters)
        return Strategy.choose(options, size, Budget(seconds), vector.size - size, can_gibbs)

    def announce(solver: Solver) -> None:
        notice(solver, strategy_at(solver.seconds))

    # A free period or location may turn out to have many peaks, which no surrogate can follow.
    has_combs = options.has_chains and bool(problem.process.scanned_parameters)
    is_frugal = strategy_at(np.inf).is_frugal and not has_combs
    pilot = pilot_fit(problem, workers_for, initvals, announce, is_frugal)

    def attempt(marginal: MarginalLikelihood) -> Attempt[Run]:
        solver, marginal = marginal.solver, replace(marginal, store=Store())
        notice(solver, strategy := strategy_at(solver.seconds))
        with workers_for(solver.task_bytes).running(solver.name) as workers:
            run = None
            if strategy.sampler == "gibbs":
                run = run_gibbs(problem, marginal, strategy, initvals, rng, workers)
            if run is None:
                own, starts = strategy_at(solver.seconds, False), (initvals, pilot.hints(solver))
                run = run_method(
                    problem, marginal, own, *starts, rng, workers, partial(notice, solver)
                )
                run = run.handed_over("slow mixing") if strategy.sampler == "gibbs" else run
        return Attempt(run, run.typical, measure(marginal, run.typical, workers_for))

    _, last = refine(pilot.plan, attempt, _REFIT_TOLERANCE, repeats_best=True)
    ep_error = measure_ep(last.result.marginal, last.result.typical, workers_for)
    run = last.result.knowing(last.error, ep_error)
    return trace_of(contents, run, predictive, rng, workers_for)


def trace_of(
    contents: Contents,
    run: Run,
    predictive: bool,
    rng: np.random.Generator,
    workers_for: Callable[[int], Workers],
) -> xr.DataTree:
    """Complete a run of this model as a trace, and warn of any reason to doubt it."""
    marginal, vector, solver = run.marginal, contents.structure.parameters, run.marginal.solver
    with workers_for(solver.task_bytes).running(solver.name) as workers:
        weights, pointwise = derived_groups(run, vector, predictive, rng, workers)
        warn_about_model(marginal, run.thetas if run.thinned is None else run.thinned)
    groups = posterior_groups(vector, run.thetas, run.thinned, run.scored_positions)
    posterior = with_derived(groups["posterior"], contents.structure, run.thetas)
    groups |= {"posterior": posterior.merge(weights)} | dates_groups(
        solver.process, vector, run.thetas
    )
    groups |= run.groups | pointwise | data_groups(marginal.data, contents.structure)
    priors = str(model_of(contents))
    idata = assemble(groups, contents.description, priors=priors, **run.info.attrs)
    if stored := contents.recipe and contents.recipe.as_json():
        idata.attrs["recipe"] = stored
    fitted = Posterior.of(idata)
    fitted.adopt(solver)
    for doubt in doubts(fitted):
        warn(str(doubt))
    for fault in approximation_errors(fitted.run, marginal):
        if fault.misleads:
            warn(f"{fault.evidence} {fault.remedy}")
    return idata
