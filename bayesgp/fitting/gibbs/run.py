"""From the chains' draws to a run, which has the same variables as one by NUTS."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.fitting.gibbs.chains import log_gamma_density
from bayesgp.fitting.gibbs.sampling import Sampled, sample_by_gibbs
from bayesgp.fitting.run import Run
from bayesgp.inference.modes import nearest_mode
from bayesgp.inference.result import Diagnostics
from bayesgp.inference.strategy import MOST_METROPOLIS_PARAMETERS, Strategy
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.likelihoods.noise import FEW_STUDENT_ROWS
from bayesgp.planning.accuracy import measured_draws
from bayesgp.planning.choice import Problem
from bayesgp.planning.held_weights import student_noise
from bayesgp.pymc_bridge.log_density import PRIOR_DRAWS
from bayesgp.runtime.workers import Workers
from bayesgp.trace.groups import group, hyperparameter_group, pointwise_draws
from bayesgp.trace.run import ModeSummary, RunInfo


def uses_gibbs(problem: Problem, method: str) -> bool:
    """Whether this method starts with Gibbs sampling. Many rows are refused under any other."""
    if student_noise(problem) is None:
        return False
    if (rows := len(problem.likelihood.data.y)) <= FEW_STUDENT_ROWS:
        size = len(problem.declarations.vector.hyperparameters)
        can_draw = all(solver.draws_errors for solver in problem.candidates)
        return method == "mcmc" and can_draw and size <= MOST_METROPOLIS_PARAMETERS
    if method != "mcmc":
        raise ValueError(
            f'under StudentTNoise, method="{method}" treats each row\'s weight as a parameter, and '
            f'takes at most {FEW_STUDENT_ROWS:,} rows, not {rows:,}: use method="mcmc"'
        )
    return True


def run_gibbs(
    problem: Problem,
    marginal: MarginalLikelihood,
    strategy: Strategy,
    initvals: Mapping[str, Any] | None,
    rng: np.random.Generator,
    workers: Workers,
) -> Run | None:
    """Infer θ; or return None, if the chains do not mix and NUTS can take over."""
    vector, solver, options = problem.declarations.vector, marginal.solver, strategy.options
    shape, rows = options.shape, len(marginal.data.y)
    is_few = rows <= FEW_STUDENT_ROWS
    kept = np.arange(options.draws) if is_few else strategy.scored_positions(pointwise_draws(rows))
    sampled = sample_by_gibbs(problem, marginal, options, initvals, kept, rng, workers)
    if is_few and not sampled.has_mixed and len(sampled.modes) < 2:
        return None
    whole, record = sampled.target.whole, sampled.record
    points = np.concatenate(record.points)
    values, log_priors, prior = sampled.target.values(points), points, np.empty((PRIOR_DRAWS, 0))
    lp = (
        record.log_likelihood
        + marginal.likelihood.first_sites(np.ones((1, vector.size))).log_normaliser
    )
    if whole is not None:
        log_priors, prior = whole.log_prior_terms(points), whole.draw_prior(PRIOR_DRAWS, rng)
        lp += whole.log_prior(points).reshape(shape)
    values, log_priors = (each.reshape(*shape, points.shape[1]) for each in (values, log_priors))

    complete, shown = np.concatenate([values[:, kept], record.row_weights], axis=2), vector
    if is_few:
        df, prior_df = (
            sampled.target.scale_and_df(each)[1] for each in (np.concatenate(values), prior)
        )
        of_weights = log_gamma_density(record.row_weights, df.reshape(*shape, 1))
        half = np.broadcast_to(prior_df / 2, (PRIOR_DRAWS, rows))
        log_priors = np.concatenate([log_priors, of_weights], axis=2)
        prior = np.hstack([prior, rng.gamma(half, 1 / half)])
    else:
        shown = vector.without_latent
    stats = {"lp": ((), lp), "acceptance_rate": ((), record.acceptance)}
    groups = {
        "sample_stats": group(stats, shape),
        "log_prior": hyperparameter_group(shown, log_priors),
        "prior": hyperparameter_group(shown, prior[None]),
    }
    diagnostics = Diagnostics(thin=sampled.thin, unsearched_prior=sampled.unsearched_prior)
    modes = _summaries(sampled, vector.hyperparameter_names, np.concatenate(values))
    info = RunInfo(options.method, "gibbs", solver.name, solver.settings, diagnostics, modes)
    flat = np.concatenate(complete)
    typical = flat[evenly_spaced(len(flat), measured_draws(solver))]
    thetas, thinned = (complete, None) if is_few else (values, complete)
    return Run(marginal, strategy, thetas, groups, info, typical, record.weights, thinned)


def _summaries(sampled: Sampled, names: list[str], values: Array) -> tuple[ModeSummary, ...]:
    """Each mode has the share of the draws that are nearest to it, and any df's median."""
    if (density := sampled.target.leading) is None:
        return ()
    modes, points = sampled.modes, np.concatenate(sampled.record.points)[:, : density.size]
    shares = np.bincount(nearest_mode(modes, points), minlength=len(modes)) / len(points)
    peaks = np.tile(np.median(values, axis=0), (len(modes), 1))
    peaks[:, : density.size] = density.constrain(np.array([mode.point for mode in modes]))
    pairs = zip(shares.tolist(), peaks.tolist(), strict=True)
    return tuple(ModeSummary(mass, dict(zip(names, peak, strict=True))) for mass, peak in pairs)
