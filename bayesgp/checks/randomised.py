"""Residuals for rows whose y is a count, a class or a limit, and so has a probability of its own.

Such a y covers a whole interval of its predictive distribution. A uniform draw from that interval,
as a normal score, is standard normal under a right model (Dunn and Smyth 1996).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesgp.base.arrays import Array
from bayesgp.data.schema import Data
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.likelihoods.predictive import Distribution
from bayesgp.solvers.base import Conditional

_TINY = 1e-15
#: The spread within an interval is taken from these places in it.
_PLACES = (np.arange(16) + 0.5) / 16


class Randomised(NamedTuple):
    """At one θ. The first two have a row for the data, and then one for each replicate."""

    z: Array
    fitted: Array
    pit: Array
    #: The leave-one-out probability of 0 at each row; 0 unless that has one of its own.
    chances_of_zero: Array


def randomised_residuals(
    marginal: MarginalLikelihood, theta: Array, places: Array, count: int, rng: np.random.Generator
) -> Randomised:
    """Each y takes its own one of `places`, from 0 to 1, in its interval."""
    data, model = marginal.data, marginal.likelihood.observation_model
    conditional, zeros = marginal.condition(theta[None]), np.zeros(len(data.y))
    mean, variance = conditional.leave_one_out(np.arange(len(data.y)))
    left_out = marginal.predictive(theta[None], data, mean, variance)
    below, mass = _intervals(left_out, model, data)
    z, fitted = _replicated_scores(marginal, conditional, (below, mass), count, rng)
    return Randomised(
        np.vstack([_normal_scores(below, mass, places), z]),
        np.vstack([mean, fitted]),
        below + places * mass,
        np.exp(left_out.log_density(zeros)) if model.has_mass_at(zeros).all() else zeros,
    )


def replicated_values(
    marginal: MarginalLikelihood, conditional: Conditional, count: int, rng: np.random.Generator
) -> Array:
    """For one θ: sets of values for all the sites, from the Gaussian model that they stand in."""
    [theta], [variances] = conditional.batch.thetas, conditional.batch.variances
    return rng.normal(marginal.solver.draw_sites(theta, count, rng), np.sqrt(variances))


def errors_in_y(
    marginal: MarginalLikelihood, conditional: Conditional, values: Array
) -> list[Array]:
    """Sets of values, their leave-one-out errors and the sds of those, at the sites of y alone."""
    found = values, *conditional.left_out_errors(values)
    return [each[..., : len(marginal.data.y)] for each in found]


def _intervals(left_out: Distribution, model: ObservationModel, rows: Data) -> tuple[Array, Array]:
    """For one θ: where each y's interval starts, and its width, which is 0 for a measurement."""
    at_or_below, sides = left_out.cdf(rows.y), model.censoring(rows)
    if (has_mass := model.has_mass_at(rows.y)).any():
        mass = np.exp(np.where(has_mass, left_out.log_density(rows.y), -np.inf))
        return np.maximum(at_or_below - mass, 0), mass
    mass = np.select([sides < 0, sides > 0], [at_or_below, 1 - at_or_below])
    return at_or_below * (sides >= 0), mass


def _normal_scores(below: Array, mass: Array, places: Array) -> Array:
    """Normal scores at these places, from 0 to 1, in the intervals. Each tail keeps its digits."""
    lower = below + places * mass
    upper = np.maximum(1 - below - mass, 0) + (1 - places) * mass
    return np.where(lower < upper, 1, -1) * ndtri(np.maximum(np.minimum(lower, upper), _TINY))


def _replicated_scores(
    marginal: MarginalLikelihood,
    conditional: Conditional,
    tails: tuple[Array, Array],
    count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Scores as a right model would give them, and the fitted values with them, as (count, rows).

    True replicates would each need EP. These come from the Gaussian model of the sites, whose
    residuals have much the same correlations, mixed with as much noise as the random places add.
    """
    values, errors, sd = errors_in_y(
        marginal, conditional, replicated_values(marginal, conditional, count, rng)
    )
    of_places = np.minimum(_normal_scores(*tails, _PLACES[:, None]).var(axis=0), 1)
    scores = np.sqrt(1 - of_places) * errors / sd + np.sqrt(of_places) * rng.standard_normal(
        errors.shape
    )
    return scores, values - errors
