"""The inference methods that `fit` offers. Each begins by finding the posterior's modes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.budget import SEARCH_EVALUATIONS
from bayesgp.inference.density import Density
from bayesgp.inference.mcmc import Result, mcmc
from bayesgp.inference.modes import (
    Mode,
    masses,
)
from bayesgp.inference.optimiser import fitted_steps, precision_along
from bayesgp.inference.result import (
    CONVERGED,
    Diagnostics,
    Draws,
    effective_size,
    normalised,
)
from bayesgp.inference.search import Hints, find_modes, masses_of_peaks
from bayesgp.inference.strategy import Options, Strategy
from bayesgp.runtime.workers import Workers

_LAPLACE_CHECK_SHARE, _MOST_LAPLACE_CHECKS = 1 / 6, 300
_MOST_LAPLACE_GROWTH = 4.0


def infer(
    density: Density,
    strategy: Strategy,
    hints: Hints,
    rng: np.random.Generator,
    workers: Workers,
    announce: Callable[[Strategy], None] = lambda strategy: None,
) -> Result:
    """Find the modes of `density`, and then follow `strategy`.

    `announce` hears of any dearer strategy that has to take its place.
    """
    options = strategy.options
    hints = replace(hints, is_rough=options.has_chains)
    modes = find_modes(density, hints, rng, workers)
    if strategy.sampler == "map":
        return Result(_at_mode(modes[0]), modes, masses_of_peaks(density, modes, hints, workers))
    density = density.near(modes[0].point)
    if strategy.sampler == "laplace":
        return Result(_laplace(density, modes, options, rng, workers), modes, masses(modes))

    def search_from(points: Array) -> list[Mode]:
        known = replace(hints, known=list(density.constrain(points)), settled=())
        return find_modes(density, known, rng, workers)

    return mcmc(density, modes, strategy, search_from, rng, workers, announce)


def _status(mode: Mode) -> str:
    return CONVERGED if mode.converged else "stopped short of a maximum"


def _at_mode(mode: Mode) -> Draws:
    stats = {"lp": np.array([[mode.log_density]])}
    return Draws(mode.point[None, None], "map", stats, Diagnostics(optimizer_status=_status(mode)))


def _laplace(
    density: Density,
    modes: list[Mode],
    options: Options,
    rng: np.random.Generator,
    workers: Workers,
) -> Draws:
    """Draw from the Gaussian approximation at the mode that has the most mass."""
    mode = modes[masses(modes).argmax()]
    if not density.budget.affords(SEARCH_EVALUATIONS):  # Newton's curvature is only rough
        precision = precision_along(density, mode.point, mode.root, workers)
        mode = mode._replace(root=fitted_steps(mode.root, precision, _MOST_LAPLACE_GROWTH))
    count = density.budget.share(_LAPLACE_CHECK_SHARE, _MOST_LAPLACE_CHECKS)
    trials, z = (rng.standard_normal((*n, density.size)) for n in ([count], options.shape))
    # As an importance sampler, a good approximation keeps most of its draws.
    _, log_posterior = density.evaluate(mode.point + trials @ mode.root.T, workers, "Checking")
    kept = effective_size(normalised(log_posterior + (trials**2).sum(axis=1) / 2))
    diagnostics = Diagnostics(optimizer_status=_status(mode), laplace_efficiency=kept / count)
    stats = {"lp_approximation": mode.log_density - (z**2).sum(axis=2) / 2}
    return Draws(mode.point + z @ mode.root.T, "laplace", stats, diagnostics)
