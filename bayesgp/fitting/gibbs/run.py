"""From the chains' draws to a run, which has the same variables as one by NUTS."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesgp.fitting.gibbs.chains import log_gamma_density
from bayesgp.fitting.gibbs.sampling import sample_by_gibbs
from bayesgp.fitting.run import Run, mode_summaries, run_groups
from bayesgp.inference.mcmc import visits
from bayesgp.inference.modes import masses
from bayesgp.inference.result import Diagnostics
from bayesgp.inference.strategy import Strategy
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.likelihoods.noise import FEW_STUDENT_ROWS
from bayesgp.planning.choice import Problem
from bayesgp.planning.held_weights import student_noise
from bayesgp.pymc_bridge.log_density import PRIOR_DRAWS
from bayesgp.runtime.workers import Workers
from bayesgp.trace.groups import pointwise_draws


def allows_gibbs(problem: Problem, method: str) -> bool:
    """Whether Gibbs sampling can serve. Many rows are refused under a method that forbids it."""
    if student_noise(problem) is None:
        return False
    if (rows := len(problem.likelihood.data.y)) > FEW_STUDENT_ROWS and method != "mcmc":
        raise ValueError(
            f'under StudentTNoise, method="{method}" treats each row\'s weight as a parameter, and '
            f'takes at most {FEW_STUDENT_ROWS:,} rows, not {rows:,}: use method="mcmc"'
        )
    return all(solver.draws_errors for solver in problem.candidates)


def run_gibbs(
    problem: Problem,
    marginal: MarginalLikelihood,
    strategy: Strategy,
    initvals: Mapping[str, Any] | None,
    rng: np.random.Generator,
    workers: Workers,
) -> Run | None:
    """Infer θ; or return None, if the chains do not mix and NUTS can take over."""
    vector, options, rows = problem.declarations.vector, strategy.options, len(marginal.data.y)
    is_few = rows <= FEW_STUDENT_ROWS
    kept = np.arange(options.draws) if is_few else strategy.scored_positions(pointwise_draws(rows))
    start, record, thin, has_mixed = sample_by_gibbs(
        problem, marginal, options, initvals, kept, rng, workers
    )
    if is_few and not has_mixed and len(start.modes) < 2:
        return None
    target, points = start.target, np.concatenate(record.points)
    values, log_priors, prior = target.values(points), points, np.empty((PRIOR_DRAWS, 0))
    of_transform = marginal.likelihood.first_sites(np.ones((1, vector.size))).log_normaliser
    stats = {"lp": record.log_likelihood + of_transform, "acceptance_rate": record.acceptance}
    if (whole := target.whole) is not None:
        log_priors, prior = whole.log_prior_terms(points), whole.draw_prior(PRIOR_DRAWS, rng)
        stats["lp"] += whole.log_prior(points).reshape(options.shape)
    if is_few:
        df, prior_df = (target.scale_and_df(each)[1] for each in (values, prior))
        of_weights = log_gamma_density(np.concatenate(record.row_weights), df)
        half = np.broadcast_to(prior_df / 2, (PRIOR_DRAWS, rows))
        log_priors = np.hstack([log_priors, of_weights])
        prior = np.hstack([prior, rng.gamma(half, 1 / half)])
    log_priors = log_priors.reshape(*options.shape, prior.shape[1])
    groups = run_groups(vector if is_few else vector.without_latent, stats, log_priors, prior)

    missed, shares, peaks = None, np.empty(0), np.empty(0)
    if (leading := target.leading) is not None:
        # A mode that proposals reach and no chain keeps has no mass. Paths may never reach it.
        expected = masses(start.modes) * start.suits_paths
        missed, shares = visits(start.modes, expected, record.points[..., : leading.size])
        peaks = np.tile(np.median(values, axis=0), (len(start.modes), 1))  # for df
        peaks[:, : leading.size] = leading.constrain(np.array([m.point for m in start.modes]))
    found = Diagnostics(thin, missed_modes=missed, unsearched_prior=start.unsearched_prior)
    thetas = values.reshape(record.points.shape)
    complete = np.concatenate([thetas[:, kept], record.row_weights], axis=2)
    modes = mode_summaries(vector, peaks, shares)
    run = Run.of(marginal, strategy, complete, groups, "gibbs", found, modes)
    run = run._replace(weights=record.weights)
    return run if is_few else run._replace(thetas=thetas, thinned=complete)
