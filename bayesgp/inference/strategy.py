"""From the user's options and the budget to the one plan of how θ will be inferred."""

from dataclasses import dataclass, replace
from typing import Self

from bayesgp.base.arguments import check_choice, check_count, check_probability
from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.inference.budget import GRADIENT_EVALUATIONS, SEARCH_EVALUATIONS, Budget

METHODS = ("mcmc", "nuts", "metropolis", "map", "laplace")

#: An independence proposal's acceptance falls off exponentially with the dimension.
MOST_METROPOLIS_PARAMETERS = 25
#: With more parameters than this, paths on a surrogate mix better than independent proposals do.
MOST_UNGUIDED_PARAMETERS = 16
#: A surrogate's own arithmetic takes this long, times the cube of its parameters. With more of
#: those than the most, its knots would not fit in a gigabyte.
_CUBE_SECONDS, _MOST_SURROGATE_PARAMETERS = 1.5e-3, 64
_MOST_DRAWS, _MOST_CHAINS = 1_000_000, 1_000
#: Each chain's steps of adaptation, unless `tune` gives them. Metropolis decides as it goes.
_USUAL_TUNING = {"metropolis": 400, "hmc": 450, "nuts": 500, "gibbs": 180}
#: This share of the budget goes to the draws that get leave-one-out terms, if that is this many.
_SCORED_SHARE, _LEAST_SCORED = 1 / 5, 100


@dataclass(frozen=True)
class Options:
    """The arguments of `fit` that control inference, checked. None means the sampler's default."""

    method: str = "mcmc"
    draws: int = 1000
    chains: int = 4
    tune: int | None = None
    target_accept: float | None = None
    #: How many draws may get leave-one-out terms, where a trace must stay small.
    most_scored: int = _MOST_DRAWS * _MOST_CHAINS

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
        """The number of chains in the result, and the number of draws in each."""
        return (1, 1) if self.method == "map" else (self.chains, self.draws)

    @property
    def has_chains(self) -> bool:
        """Whether the draws come from Markov chains, for which a mode is only a start."""
        return self.method not in ("map", "laplace")

    def tuning_steps(self, sampler: str) -> int:
        """Each chain's steps of adaptation under this sampler."""
        return _USUAL_TUNING[sampler] if self.tune is None else self.tune


@dataclass(frozen=True)
class Strategy:
    """What a fit tries first. Only the posterior's shape can make it hand over to another."""

    options: Options
    #: The number of hyperparameters.
    size: int
    budget: Budget
    #: "map", "laplace", "metropolis", "hmc", "nuts" or "gibbs".
    sampler: str
    #: Whether the sampler runs on a surrogate, which exact values then check and correct.
    has_surrogate: bool = False

    @classmethod
    def choose(
        cls,
        options: Options,
        size: int,
        budget: Budget,
        latent: int = 0,
        allows_gibbs: bool = False,
    ) -> Self:
        """The strategy for so many hyperparameters, and so many latent values beside them."""
        if options.method != "mcmc":
            return cls(options, size, budget, options.method)
        if allows_gibbs:
            return cls(options, size, budget, "gibbs")
        by_gradients = "nuts" if latent else "hmc"
        sampler = "metropolis" if size + latent <= MOST_METROPOLIS_PARAMETERS else by_gradients
        exact = cls(options, size, budget, sampler)
        return replace(exact, has_surrogate=not latent and exact.repays_surrogate)

    @property
    def repays_surrogate(self) -> bool:
        """Whether exact chains would cost more than a surrogate's own arithmetic."""
        if self.is_affordable or not 0 < self.size <= _MOST_SURROGATE_PARAMETERS:
            return False
        saved = Strategy(Options(), self.size, self.budget, "hmc").sampling_evaluations
        if self.size <= MOST_UNGUIDED_PARAMETERS:
            # Metropolis needs no guide, and a surrogate often takes a second round.
            saved = _metropolis_steps(Options()) / 2
        return _CUBE_SECONDS * self.size**3 < saved * self.budget.seconds

    @property
    def is_affordable(self) -> bool:
        """Whether the budget covers an exact value for each step of each chain.

        More draws than usual are the user's own spending, and so never make a fit less exact.
        """
        return self.budget.affords(
            min(_metropolis_steps(self.options), _metropolis_steps(Options()))
        )

    @property
    def is_frugal(self) -> bool:
        """Whether it keeps near the budget, however dear the likelihood is."""
        return self.has_surrogate or not self.options.has_chains

    @property
    def factorised_draws(self) -> int:
        """How many draws get a factorisation of their own, for their leave-one-out terms."""
        draws = min(self.options.chains * self.options.draws, self.options.most_scored)
        # Beside chains that follow exact gradients, the terms cost little.
        is_lavish = self.sampler in ("hmc", "nuts") and not self.has_surrogate
        if self.is_affordable or is_lavish or self.options.method == "metropolis":
            return draws
        return min(max(self.budget.share(_SCORED_SHARE, draws), _LEAST_SCORED), draws)

    def scored_positions(self, most: int) -> Array:
        """The draws of each chain that get leave-one-out terms, if a trace can hold so many."""
        chains, draws = self.options.shape
        return evenly_spaced(draws, min(max(min(self.factorised_draws, most) // chains, 1), draws))

    @property
    def correcting_evaluations(self) -> float:
        """About how many evaluations exact chains take, with a surrogate to guide them."""
        return _metropolis_steps(self.options) + _metropolis_steps(Options()) / 2

    @property
    def sampling_evaluations(self) -> float:
        """About how many evaluations the sampler takes, once the modes are known."""
        if self.is_frugal:
            learning = (
                _CUBE_SECONDS * self.size**3 / self.budget.seconds if self.has_surrogate else 0
            )
            checking = self.budget.evaluations / 2 + 10 * self.size
            return 0 if self.sampler == "map" else learning + checking
        steps = self.options.draws + self.options.tuning_steps(self.sampler)
        each = {"metropolis": max(self.size / 6, 1), "gibbs": 4}
        each |= {"hmc": 5 * GRADIENT_EVALUATIONS, "nuts": 16 * GRADIENT_EVALUATIONS}
        return self.options.chains * steps * each[self.sampler]

    @property
    def evaluations(self) -> float:
        """About how many evaluations the search for modes and the sampler take together."""
        if not self.size:
            return 1
        by_newton = (15 + 2 * self.size) * GRADIENT_EVALUATIONS
        is_piloted = self.sampler != "gibbs" and not self.budget.affords(SEARCH_EVALUATIONS)
        return (by_newton if is_piloted else SEARCH_EVALUATIONS) + self.sampling_evaluations


def _metropolis_steps(options: Options) -> int:
    return options.chains * (options.draws + options.tuning_steps("metropolis"))
