"""Draws from a prior that a constraint on f's slope may have cut down."""

from collections.abc import Callable

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.inference.result import normalised
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.likelihoods.slopes import WithSlopes
from bayesgp.trace.corrected import Corrected

#: Under a constraint, θ is picked from so many candidates, and f from at least so many draws.
_CANDIDATES, _LEAST_EXACT_DRAWS = 1_000, 32


def prior_thetas(
    marginal: MarginalLikelihood,
    draw: Callable[[int, np.random.Generator], Array],
    count: int,
    rng: np.random.Generator,
) -> Array:
    """`draw` gives θ's own priors. A constraint weights each θ by its chance of being met."""
    if (alone := _constraint_alone(marginal)) is None:
        return draw(count, rng)
    candidates = draw(_CANDIDATES, rng)
    parts = blocks(len(candidates), alone.solver.batch_size)
    log_chances = np.concatenate([alone.log_density(candidates[part]) for part in parts])
    return rng.choice(candidates, count, p=normalised(log_chances))


def prior_drawer(marginal: MarginalLikelihood) -> Callable[..., Array]:
    """What draws f given θ, as `Solver.draw_prior` does."""
    if (alone := _constraint_alone(marginal)) is None:
        return marginal.solver.draw_prior

    def draw(theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        return Corrected(alone, theta, max(count, _LEAST_EXACT_DRAWS), rng).draw(X, count, rng)

    return draw


def _constraint_alone(marginal: MarginalLikelihood) -> MarginalLikelihood | None:
    if not (isinstance(whole := marginal.likelihood, WithSlopes) and whole.known.signs):
        return None
    alone = whole.without_data()
    return MarginalLikelihood(marginal.solver.with_rows(alone.data.X, alone.fixed_sites), alone)
