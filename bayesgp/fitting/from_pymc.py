"""From the draws of PyMC's own sampler to the trace that `fit` would return."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bayesgp.base.arguments import Seed, check_flag, generator
from bayesgp.base.errors import listing
from bayesgp.fitting.fit import trace_of
from bayesgp.fitting.pymc_draws import PyMCDraws
from bayesgp.fitting.run import Run, mode_summaries, run_groups
from bayesgp.inference.budget import Budget
from bayesgp.inference.mcmc import visits
from bayesgp.inference.modes import masses
from bayesgp.inference.result import Diagnostics
from bayesgp.inference.search import find_modes
from bayesgp.inference.strategy import Options, Strategy
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.model.base import Model, contents_of, pymc_form_of
from bayesgp.model.pymc_form import Additions
from bayesgp.planning.accuracy import measure
from bayesgp.planning.choice import Problem
from bayesgp.planning.ep_error import measure_ep
from bayesgp.planning.starting_points import hints_for
from bayesgp.pymc_bridge.log_density import PRIOR_DRAWS, log_posterior
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.workers import Workers
from bayesgp.trace.run import ModeSummary


@standard_settings
def from_pymc(
    model: Model,
    trace: xr.DataTree,
    *,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    predictive: bool = True,
) -> xr.DataTree:
    """The trace that `fit` would return, from the draws of `pm.sample(model=model.pymc_model)`.

    So predictions, leave-one-out scores, checks and the report all work on it. You may first add
    potentials, deterministics or further variables to `model.pymc_model`. Their draws stay in the
    posterior, and whatever would fit the model again without them refuses to.

    Parameters
    ----------
    model : GP or LinearModel
        The model whose `pymc_model` was sampled. Draws of any other are refused.
    trace : xarray.DataTree
        The result of `pm.sample`. It is not changed.
    cores, random_seed, progressbar, predictive
        As for `fit`. The seed serves the weights, the prior's draws and the replicates of y.

    Warns
    -----
    FitWarning
        As `fit` does, on divergences, a high R-hat, a missed mode, or another reason for doubt.

    Examples
    --------
    >>> import pymc as pm
    >>> model = bg.GP(x, y)
    >>> with model.pymc_model as own:
    ...     ratio = pm.Deterministic("signal_to_noise", own["amplitude"] / own["noise"])
    >>> idata = bg.from_pymc(model, pm.sample(model=model.pymc_model))  # doctest: +SKIP
    """
    if not isinstance(model, Model):
        raise TypeError(f"from_pymc takes a bg.GP or a bg.LinearModel, not {type(model).__name__}")
    predictive, rng = check_flag("predictive", predictive), generator(random_seed)
    contents, form = contents_of(model), pymc_form_of(model)
    draws = PyMCDraws.of(trace, form, contents.structure.parameters)
    chains, count, size = draws.thetas.shape
    marginal = replace(form.marginal, warns=False)  # EP's convergence is measured below
    # As many draws get leave-one-out terms as they would from `fit`.
    strategy = Strategy.choose(
        Options("mcmc", count, chains), size, Budget(marginal.solver.seconds)
    )
    workers_for = partial(Workers, cores, progressbar)
    with workers_for(marginal.solver.task_bytes).running(marginal.solver.name) as workers:
        run = _run(contents.problem, marginal, strategy, draws, form.additions, rng, workers)
    measured = run.marginal, run.typical, workers_for
    run = run.knowing(measure(*measured), measure_ep(*measured))
    idata = trace_of(contents, run, predictive, rng, workers_for)

    posterior = idata["posterior"].to_dataset()
    if taken := [name for name in draws.added if name in posterior]:
        raise ValueError(f"the trace has its own {listing(taken)}: give yours another name")
    idata["posterior"] = posterior.merge(draws.added, join="exact")
    if draws.added_data:
        idata["pymc_data"] = draws.added_data
    idata.attrs["priors"] = str(model)
    return idata


def _run(
    problem: Problem,
    marginal: MarginalLikelihood,
    strategy: Strategy,
    draws: PyMCDraws,
    additions: Additions,
    rng: np.random.Generator,
    workers: Workers,
) -> Run:
    """The draws as a run, with the modes that they should have visited, where those are known."""
    vector, shape = problem.declarations.vector, draws.thetas.shape
    density = log_posterior(problem.declarations, marginal)
    points = density.unconstrain(np.concatenate(draws.thetas))
    prior = density.draw_prior(PRIOR_DRAWS, rng)
    groups = run_groups(vector, draws.stats, density.log_prior_terms(points).reshape(shape), prior)
    missed, found = None, tuple[ModeSummary, ...]()
    # A potential moves the modes, and a weight for each row is too many for a search.
    if not (additions.factors or any(variable.is_per_row for variable in vector.variables)):
        hints = hints_for(problem, marginal, prior, None)
        modes = find_modes(density, replace(hints, is_rough=True), rng, workers)
        missed, shares = visits(modes, masses(modes), points.reshape(shape))
        peaks = density.constrain(np.array([mode.point for mode in modes]))
        marginal, found = marginal.near(peaks[0]), mode_summaries(vector, peaks, shares)
    diagnostics = Diagnostics(missed_modes=missed)
    run = Run.of(marginal, strategy, draws.thetas, groups, "pymc", diagnostics, found)
    return run._replace(info=replace(run.info, additions=additions))
