"""Samples a surrogate, and checks the draws against fresh values of the exact density."""

from dataclasses import replace
from itertools import compress

import numpy as np

from bayesgp.base.arrays import evenly_spaced
from bayesgp.inference.density import Density
from bayesgp.inference.metropolis.adaptation import ProposalAdaptation
from bayesgp.inference.metropolis.chains import Layout, metropolis
from bayesgp.inference.modes import Mode, has_rival_teeth, masses
from bayesgp.inference.result import (
    MISLEADING_SURROGATE_ERROR,
    NEGLIGIBLE_SURROGATE_ERROR,
    Draws,
)
from bayesgp.inference.surrogate.learning import Learner
from bayesgp.runtime.workers import Workers

CHECKED_DRAWS = 24
#: New knots lie far out in the tails, where errors are several times those at typical draws.
_TOLERANCE_AT_KNOTS = 3 * NEGLIGIBLE_SURROGATE_ERROR
_LEAST_MASS = 1e-3
#: If a surrogate misleads, the exact density is sampled instead, unless it is slower than this.
_MOST_FALLBACK_SECONDS = 0.2


def sample_surrogate(
    exact: Density, modes: list[Mode], layout: Layout, rng: np.random.Generator, workers: Workers
) -> Draws | None:
    """Draws whose diagnostics hold the surrogate's error; None if the exact density should serve.

    That error is the sd, over the draws, of the exact log density less the surrogate's. To first
    order, no posterior mean is out by more of its own sds.
    """
    modes = list(compress(modes, masses(modes) > _LEAST_MASS))
    if any(map(has_rival_teeth, modes)):  # no smooth function follows a comb
        return None
    modes = [mode._replace(combs=()) for mode in modes]
    learner, tolerance, checks = Learner(exact, modes, workers), _TOLERANCE_AT_KNOTS, 0
    while True:
        learner.improve(tolerance, rng)
        adaptation = ProposalAdaptation(learner.surrogate, modes, workers.unseen())
        draws, _ = metropolis(adaptation, exact.size, layout, None, rng, may_give_up=False)
        assert draws is not None
        error, checks = _error(exact, draws, layout, workers), checks + CHECKED_DRAWS
        if error <= NEGLIGIBLE_SURROGATE_ERROR or not learner.can_improve:
            break
        tolerance /= 2
    if error > MISLEADING_SURROGATE_ERROR and exact.seconds <= _MOST_FALLBACK_SECONDS:
        return None
    diagnostics = replace(
        draws.diagnostics, evaluations=learner.evaluations + checks, surrogate_error=error
    )
    return replace(draws, diagnostics=diagnostics)


def _error(exact: Density, draws: Draws, layout: Layout, workers: Workers) -> float:
    """It is measured at draws that will need a factorisation anyway, if there are enough."""
    is_enough = layout.chains * len(layout.earmarked) >= CHECKED_DRAWS
    among = layout.earmarked if is_enough else slice(None)
    points, foreseen = np.concatenate(draws.points[:, among]), draws.stats["lp"][:, among].ravel()
    chosen = evenly_spaced(len(points), min(CHECKED_DRAWS, len(points)))
    exact.earmark(points[chosen])
    gaps = exact.evaluate(points[chosen], workers, "Checking it")[1] - foreseen[chosen]
    # One draw has no spread to show, but its own gap is as telling.
    error = gaps.std(ddof=1) if len(gaps) > 1 and np.isfinite(gaps).all() else np.abs(gaps).max()
    return float(min(error, 1e9))
