"""A model with Student-t noise, once its rows' weights are held: a small Gaussian problem."""

from dataclasses import replace

from bayesgp.base.arrays import Array
from bayesgp.likelihoods.noise import StudentTNoise, WeightedNoise
from bayesgp.planning.choice import Problem

#: A row that had to be clipped by this share of the others' sd starts with half the weight.
_WILD_SHARE = 0.1
#: The variables that describe the tails, which drop out once the weights are held.
OF_TAILS = frozenset({"noise_df", "noise_weights"})


def student_noise(problem: Problem) -> StudentTNoise | None:
    """The model's noise, if that is Student-t."""
    noise = problem.likelihood.observation_model
    return noise if isinstance(noise, StudentTNoise) else None


def first_weights(problem: Problem) -> Array:
    """1, except at the rows that are wild by any standard."""
    guess, values = problem.likelihood.guess_of_f, problem.likelihood.fixed_sites.values
    return 1 / (1 + ((values - guess) / (_WILD_SHARE * guess.std() or 1)) ** 2)


def holding_weights(problem: Problem, weights: Array) -> Problem:
    """The problem of all that comes before the degrees of freedom in θ, given these weights."""
    noise, data = student_noise(problem), problem.likelihood.data
    assert noise is not None
    likelihood = WeightedNoise(noise).given_weights(data, weights)
    declarations = problem.declarations.before(OF_TAILS)
    return replace(problem, declarations=declarations, likelihood=likelihood)
