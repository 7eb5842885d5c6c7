"""The inference methods that `fit` offers. Each begins by finding the posterior's modes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesgp.base.arguments import check_choice, check_count, check_probability
from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.inference.density import Density
from bayesgp.inference.metropolis.adaptation import ProposalAdaptation
from bayesgp.inference.metropolis.chains import Layout, metropolis
from bayesgp.inference.modes import NOTABLE_MASS, Mode, is_multimodal, masses, nearest_mode
from bayesgp.inference.nuts import nuts
from bayesgp.inference.optimiser import fitted_steps, precision_along
from bayesgp.inference.result import CONVERGED, Diagnostics, Draws, effective_size, normalised
from bayesgp.inference.search import FRUGAL_SECONDS, Hints, find_modes, masses_of_peaks
from bayesgp.inference.surrogate.sampling import CHECKED_DRAWS, sample_surrogate
from bayesgp.runtime.workers import Workers

METHODS = ("mcmc", "nuts", "metropolis", "map", "laplace")

#: An independence proposal's acceptance falls off exponentially with the dimension.
MOST_METROPOLIS_PARAMETERS = 25
_MOST_DRAWS, _MOST_CHAINS = 1_000_000, 1_000
_LAPLACE_CHECK_DRAWS = 300
_MOST_LAPLACE_GROWTH = 4.0
_NUTS_STARTING_POINTS = 200


@dataclass(frozen=True)
class Options:
    """The arguments of `fit` that control inference, checked. None means the sampler's default."""

    method: str = "mcmc"
    draws: int = 1000
    chains: int = 4
    tune: int | None = None
    target_accept: float | None = None
    #: At most how many draws, over all chains, get leave-one-out terms. The fit sets this.
    most_scored: int = 0
    #: Whether the model allows "mcmc" to start with Gibbs sampling. The fit sets this too.
    allows_gibbs: bool = False

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_count("draws", self.draws, most=_MOST_DRAWS)
        check_count("chains", self.chains, most=_MOST_CHAINS)
        if self.tune is not None:
            check_count("tune", self.tune, least=0, most=_MOST_DRAWS)
        if self.target_accept is not None:
            check_probability("target_accept", self.target_accept)

    @property
    def shape(self) -> tuple[int, int]:
        """This is the number of chains in the result, and the number of draws in each."""
        return (1, 1) if self.method == "map" else (self.chains, self.draws)

    @property
    def scored_draws(self) -> int:
        """This is how many replicates of y each chain gets."""
        return min(self.draws, max(self.most_scored // self.shape[0], 1))

    @property
    def scored_positions(self) -> Array:
        """These are the draws of each chain that get leave-one-out terms."""
        return evenly_spaced(self.shape[1], min(self.shape[1], self.scored_draws))

    @property
    def layout(self) -> Layout:
        """These are the draws that Metropolis is asked for."""
        return Layout(*self.shape, self.scored_positions)

    @property
    def has_chains(self) -> bool:
        """Tell whether the draws come from Markov chains, for which a mode is only a start."""
        return self.method not in ("map", "laplace")

    def first_sampler(self, size: int, is_slow: bool) -> str:
        """Name what is tried first, for so many parameters: the method, or what "mcmc" picks."""
        if self.method != "mcmc":
            return self.method
        if self.allows_gibbs:
            return "gibbs"
        if size > MOST_METROPOLIS_PARAMETERS:
            return "nuts"
        return "surrogate" if is_slow else "metropolis"


class Result(NamedTuple):
    """The draws, the modes that the search found, and each mode's share of the posterior."""

    draws: Draws
    modes: list[Mode]
    masses: Array


def infer(
    density: Density,
    options: Options,
    hints: Hints,
    rng: np.random.Generator,
    workers: Workers,
    on_fallback: Callable[[], None] = lambda: None,
) -> Result:
    """Find the modes of `density`, and then run the method that `options` names.

    `on_fallback` is called if a surrogate cannot serve, so that the slow density must be sampled.
    """
    sampler = options.first_sampler(density.size, density.is_slow)
    modes = find_modes(density, replace(hints, is_rough=options.has_chains), rng, workers)
    if sampler == "map":
        return Result(_at_mode(modes[0]), modes, masses_of_peaks(density, modes, hints, workers))
    density = density.near(modes[0].point)
    if sampler == "laplace":
        return Result(_laplace(density, modes, options, rng, workers), modes, masses(modes))
    if sampler == "surrogate":
        if draws := sample_surrogate(density, modes, options.layout, rng, workers):
            return Result(draws, modes, _shares(modes, draws.points).mean(axis=0))
        on_fallback()
    return _mcmc(density, modes, options, rng, workers)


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
    if density.seconds > FRUGAL_SECONDS:  # the search may have only guessed at the curvature
        precision = precision_along(density, mode.point, mode.root, workers.map)
        mode = mode._replace(root=fitted_steps(mode.root, precision, _MOST_LAPLACE_GROWTH))
    count = 2 * CHECKED_DRAWS if density.is_slow else _LAPLACE_CHECK_DRAWS
    trials, z = (rng.standard_normal((*n, density.size)) for n in ([count], options.shape))
    # As an importance sampler, a good approximation keeps most of its draws.
    _, log_posterior = density.evaluate(mode.point + trials @ mode.root.T, workers, "Checking")
    kept = effective_size(normalised(log_posterior + (trials**2).sum(axis=1) / 2))
    diagnostics = Diagnostics(optimizer_status=_status(mode), laplace_efficiency=kept / count)
    stats = {"lp_approximation": mode.log_density - (z**2).sum(axis=2) / 2}
    return Draws(mode.point + z @ mode.root.T, "laplace", stats, diagnostics)


def _mcmc(
    density: Density,
    modes: list[Mode],
    options: Options,
    rng: np.random.Generator,
    workers: Workers,
) -> Result:
    """Run Metropolis or NUTS. The method "mcmc" falls back on NUTS where Metropolis is poor.

    It does not if there are several modes, because NUTS cannot cross from one to another.
    """
    automatic, layout = options.method == "mcmc", options.layout
    if options.first_sampler(density.size, is_slow=False) == "nuts":
        reason: str | None = "many parameters"
        sources = rng.choice(len(modes), size=_NUTS_STARTING_POINTS, p=masses(modes))
        jitter = rng.uniform(-1, 1, size=(_NUTS_STARTING_POINTS, density.size))
        starts = np.array(
            [modes[k].point + modes[k].root @ z for k, z in zip(sources, jitter, strict=True)]
        )
        root, expected = modes[masses(modes).argmax()].root, masses(modes)
    else:
        adaptation = ProposalAdaptation(density, modes, workers)
        may_give_up = automatic and not is_multimodal(modes)
        draws, reason = metropolis(adaptation, density.size, layout, options.tune, rng, may_give_up)
        if draws is not None and not (reason and may_give_up):
            return Result(draws, modes, _shares(modes, draws.points).mean(axis=0))
        starts = adaptation.resample(_NUTS_STARTING_POINTS, rng).points
        root = np.linalg.cholesky(adaptation.mixture.main_scale_matrix)
        expected = _shares(modes, starts[None])[0]

    draws = nuts(
        density, starts, root, options.shape, options.tune, options.target_accept, rng, workers
    )
    missed, shares = visits(modes, expected, draws.points)
    diagnostics = Diagnostics(handover=reason if automatic else None, missed_modes=missed)
    return Result(replace(draws, diagnostics=diagnostics), modes, shares)


def visits(modes: list[Mode], expected: Array, points: Array) -> tuple[int, Array]:
    """Return how many notable modes some chain of `points` missed, and each mode's mass.

    R-hat cannot see a mode that no chain visits. The masses are the `expected` ones if any mode
    was missed, and otherwise the shares of the draws.
    """
    shares = _shares(modes, points)
    unvisited = (shares.min(axis=0) == 0) & (expected > 0)
    unvisited &= expected[unvisited].sum() > NOTABLE_MASS
    return int(unvisited.sum()), expected if unvisited.any() else shares.mean(axis=0)


def _shares(modes: list[Mode], points: Array) -> Array:
    """Return the fraction of each chain's draws at each mode, of shape (chains, modes)."""
    return np.array(
        [np.bincount(nearest_mode(modes, c), minlength=len(modes)) / len(c) for c in points]
    )
