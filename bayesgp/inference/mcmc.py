"""Markov chains: on a surrogate as far as it is right, and on the likelihood itself otherwise."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.guided import guided_chains
from bayesgp.inference.metropolis.adaptation import ProposalAdaptation
from bayesgp.inference.metropolis.chains import metropolis
from bayesgp.inference.modes import (
    NOTABLE_MASS,
    TRACE_OF_MASS,
    Mode,
    has_rival_teeth,
    is_multimodal,
    masses,
    nearest_mode,
    notable,
)
from bayesgp.inference.nuts import nuts
from bayesgp.inference.result import NEGLIGIBLE_SURROGATE_ERROR, Draws
from bayesgp.inference.strategy import MOST_UNGUIDED_PARAMETERS, Strategy
from bayesgp.inference.surrogate.density import Surrogate
from bayesgp.inference.surrogate.learning import Learner
from bayesgp.runtime.workers import Workers

_STARTING_POINTS = 200
#: A surrogate is sampled and checked at most so often, and starts again for so many missed peaks.
_MOST_CHECKS, _MOST_MISSED_PEAKS = 2, 3
#: A knot that is this much higher than the highest mode shows that the search missed a peak.
_HIGHER = 2.0
#: A mode with less of the mass than this is not worth a surrogate's knots.
_LEAST_IMITATED_MASS = 1e-3


class Result(NamedTuple):
    """The draws, the modes that the search found, and each mode's share of the posterior."""

    draws: Draws
    modes: list[Mode]
    masses: Array


def mcmc(
    density: Density,
    modes: list[Mode],
    strategy: Strategy,
    search_from: Callable[[Array], list[Mode]],
    rng: np.random.Generator,
    workers: Workers,
    announce: Callable[[Strategy], None],
) -> Result:
    """Sample any surrogate, and go on to the exact density if its error is worth removing.

    `search_from` finds the modes that some points lead to.
    """
    guide, missed_peaks = None, 0
    while strategy.has_surrogate and (imitated := _smooth(modes)):
        ceiling = modes[0].log_density + _HIGHER if missed_peaks < _MOST_MISSED_PEAKS else np.inf
        learner = Learner(density, imitated, ceiling, rng, workers)
        draws, guide = _on_surrogate(learner, imitated, strategy, rng, workers), learner.surrogate
        if draws is None:
            modes = search_from(np.array([learner.missed_peak, *(mode.point for mode in modes)]))
            missed_peaks += 1
            continue
        # Chains that have not mixed may be out by an sd or so.
        error = max(learner.error, is_unmixed := draws.shortfall() > 1)
        is_worth = strategy.budget.is_worth(strategy.correcting_evaluations, error)
        if error <= NEGLIGIBLE_SURROGATE_ERROR or not is_worth:
            draws = draws.noting(evaluations=learner.evaluations, surrogate_error=learner.error)
            return Result(draws, modes, _shares(modes, draws.points).mean(axis=0))
        if is_unmixed and strategy.sampler == "hmc":
            guide = None  # exact chains on its paths would mix no better
        break
    exact = replace(strategy, has_surrogate=False)
    if strategy.has_surrogate:
        announce(replace(exact, sampler="metropolis"))  # guided paths cost no more
    if guide is None and strategy.sampler == "metropolis" and strategy.repays_surrogate:
        guide = Surrogate.at_peaks(density, notable(modes, _LEAST_IMITATED_MASS))
    return _sample(density, modes, exact, rng, workers, guide, announce)


def _smooth(modes: list[Mode]) -> list[Mode]:
    """The modes for a surrogate to imitate; none if one is a comb, which it could not follow."""
    modes = notable(modes, _LEAST_IMITATED_MASS)
    return [] if any(map(has_rival_teeth, modes)) else [m._replace(combs=()) for m in modes]


def _on_surrogate(
    learner: Learner,
    modes: list[Mode],
    strategy: Strategy,
    rng: np.random.Generator,
    workers: Workers,
) -> Draws | None:
    """Improve a surrogate and sample it, until exact values at its draws show a negligible error.

    The result is None if it has met a peak that the search missed.
    """
    for _ in range(_MOST_CHECKS):
        learner.improve()
        if learner.missed_peak is not None:
            return None
        surrogate = learner.surrogate
        draws = _sample(surrogate, modes, strategy, rng, workers.here(), surrogate).draws
        learner.check(np.concatenate(draws.points))
        if learner.error <= NEGLIGIBLE_SURROGATE_ERROR:
            break
    return draws


def _sample(
    density: Density,
    modes: list[Mode],
    strategy: Strategy,
    rng: np.random.Generator,
    workers: Workers,
    guide: Surrogate | None,
    announce: Callable[[Strategy], None] = lambda strategy: None,
) -> Result:
    """Run the strategy's sampler. Under "mcmc", each that mixes poorly hands over to the next.

    Only Metropolis can cross between distinct modes. So if there are several, it gives up only
    with many parameters, and has the last word if the other chains then miss one.
    """
    options, automatic = strategy.options, strategy.options.method == "mcmc"
    may_hand_over = automatic and bool(_smooth(modes))
    has_many = may_hand_over and density.size > MOST_UNGUIDED_PARAMETERS
    may_give_up = has_many or (may_hand_over and not is_multimodal(modes))
    if strategy.sampler != "metropolis" or (guide and has_many):
        reason: str | None = "many parameters"
        sources = rng.choice(len(modes), size=_STARTING_POINTS, p=masses(modes))
        jitter = rng.uniform(-1, 1, size=(_STARTING_POINTS, density.size))
        starts = np.array(
            [modes[k].point + modes[k].root @ z for k, z in zip(sources, jitter, strict=True)]
        )
        root, expected = modes[masses(modes).argmax()].root, masses(modes)
    else:
        adaptation = ProposalAdaptation(
            density, modes, workers, None if guide is density else guide
        )
        draws, reason = metropolis(adaptation, strategy, rng, may_give_up)
        if draws is not None and not (reason and may_give_up):
            return Result(draws, modes, _shares(modes, draws.points).mean(axis=0))
        starts = adaptation.resample(_STARTING_POINTS, rng).points
        root = np.linalg.cholesky(adaptation.mixture.main_scale_matrix)
        expected = _shares(modes, starts[None])[0]

    draws, has_mixed = None, False
    # A latent variable's spread follows its parameters, which only NUTS's long paths can serve.
    guides = [guide, density] if automatic and density.size == density.leading_size else []
    for each in dict.fromkeys(filter(None, guides)):
        if each is density and guide is not density:
            announce(replace(strategy, sampler="hmc"))
        draws = guided_chains(density, each, starts, root, options, rng, workers)
        if has_mixed := draws.shortfall() <= 1:
            break
    if draws is None or not (has_mixed or guide is density):
        announce(replace(strategy, sampler="nuts"))
        draws = nuts(density, starts, root, options, rng, workers)
    could_insist = strategy.sampler == "metropolis" and is_multimodal(modes)
    if could_insist and (
        draws.shortfall() > 1 or visits(modes, expected, draws.points, TRACE_OF_MASS)[0]
    ):
        insisting = replace(strategy, options=replace(options, method="metropolis"))
        return _sample(density, modes, insisting, rng, workers, guide)
    missed, shares = visits(modes, expected, draws.points)
    draws = draws.noting(handover=reason if automatic else None, missed_modes=missed)
    return Result(draws, modes, shares)


def visits(
    modes: list[Mode], expected: Array, points: Array, least_mass: float = NOTABLE_MASS
) -> tuple[int, Array]:
    """Return how many notable modes some chain of `points` missed, and each mode's mass.

    R-hat cannot see a mode that no chain visits. The masses are the `expected` ones if any mode
    was missed, and otherwise the shares of the draws.
    """
    shares = _shares(modes, points)
    unvisited = (shares.min(axis=0) == 0) & (expected > 0)
    unvisited &= expected[unvisited].sum() > least_mass
    return int(unvisited.sum()), expected if unvisited.any() else shares.mean(axis=0)


def _shares(modes: list[Mode], points: Array) -> Array:
    """Return the fraction of each chain's draws at each mode, of shape (chains, modes)."""
    return np.array(
        [np.bincount(nearest_mode(modes, c), minlength=len(modes)) / len(c) for c in points]
    )
