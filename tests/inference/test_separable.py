"""The separable posterior is that of the PyMC model, and equal kernels share their programs."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.kernels.evaluate import matrix_program
from bayesgp.pymc_bridge.log_density import GraphPosterior, log_posterior
from bayesgp.pymc_bridge.separable import SeparablePosterior
from tests.helpers import problem


@pytest.fixture(scope="module")
def parts():
    """Enough lengthscales for MAP's correction, under default and given priors of both families."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(15, 13))
    kernel = bg.SE(amplitude=pm.HalfNormal.dist(2)) + bg.SE(
        lengthscale=pm.LogNormal.dist(1, 2), on=0
    )
    found = problem(bg.GP(X, 50 * X[:, 0] + rng.normal(size=15), kernel))
    return found.declarations, found.unplanned


@pytest.mark.parametrize("for_map", [False, True])
def test_it_agrees_with_pymc(parts, for_map):
    ours, theirs = log_posterior(*parts, for_map), GraphPosterior(*parts, for_map)
    assert isinstance(ours, SeparablePosterior)
    assert_alike(ours, theirs, np.random.default_rng(0).normal(size=(5, ours.size)))


def assert_alike(ours, theirs, points):
    for method in ("evaluate_batch", "log_prior_terms", "constrain"):
        np.testing.assert_allclose(getattr(ours, method)(points), getattr(theirs, method)(points))
    for found, expected in zip(
        *(d.value_and_gradient(points[0]) for d in (ours, theirs)), strict=True
    ):
        np.testing.assert_allclose(found, expected)


def test_its_draws_follow_the_priors(parts):
    draws = log_posterior(*parts).draw_prior(2_000, np.random.default_rng(0))
    assert stats.kstest(draws[:, 0], stats.halfnorm(0, 2).cdf).pvalue > 0.001
    assert stats.kstest(draws[:, -2], stats.lognorm(2, scale=np.e).cdf).pvalue > 0.001


FAMILIES = [
    (pm.Gamma.dist(2, 10), stats.gamma(2, scale=0.1)),
    (pm.InverseGamma.dist(3, 2), stats.invgamma(3, scale=2)),
    (pm.Exponential.dist(4), stats.expon(scale=0.25)),
    (pm.HalfCauchy.dist(2), stats.halfcauchy(scale=2)),
    (pm.Weibull.dist(1.5, 2), stats.weibull_min(1.5, scale=2)),
    (pm.Uniform.dist(0.5, 3), stats.uniform(0.5, 2.5)),
    (pm.Beta.dist(2, 3), stats.beta(2, 3)),
    (pm.TruncatedNormal.dist(1, 2, lower=0.2), stats.truncnorm(-0.4, np.inf, 1, 2)),
    (pm.TruncatedNormal.dist(1, 2, lower=0, upper=3), stats.truncnorm(-0.5, 1, 1, 2)),
    (pm.Gamma.dist(5, 1), stats.gamma(5)),
]


@pytest.mark.parametrize("for_map", [False, True])
def test_every_bounded_family_agrees_with_pymc_and_scipy(for_map):
    rng, (priors, references) = np.random.default_rng(0), zip(*FAMILIES, strict=True)
    X = rng.uniform(size=(12, len(priors)))
    found = problem(bg.GP(X, X[:, 0], bg.SE(lengthscale=list(priors))))
    parts = found.declarations, found.unplanned, for_map
    ours, theirs = log_posterior(*parts), GraphPosterior(*parts)
    assert isinstance(ours, SeparablePosterior)
    points = rng.normal(size=(5, ours.size))
    assert_alike(ours, theirs, points)
    np.testing.assert_allclose(ours.unconstrain(ours.constrain(points)), points)
    for draws, reference in zip(ours.draw_prior(2_000, rng).T[1:], references, strict=False):
        assert stats.kstest(draws, reference.cdf).pvalue > 0.001 / len(FAMILIES)


@pytest.mark.parametrize(
    "prior",
    [pm.Uniform.dist(0, np.inf), pm.Gamma.dist(2, np.inf), pm.TruncatedNormal.dist(lower=np.nan)],
)
def test_an_argument_that_is_not_finite_is_not_taken_as_absent(base, prior):
    with pytest.raises(ValueError, match=r"invalid parameters|prior on positive values"):
        bg.GP(*base, noise=prior)


@pytest.mark.parametrize(
    "prior", [pm.Wald.dist(2, 10), pm.Truncated.dist(pm.Gamma.dist(2, 1), lower=1, upper=3)]
)
def test_other_priors_go_through_pymc(base, prior):
    found = problem(bg.GP(*base, bg.SE(amplitude=1, lengthscale=2), noise=prior))
    assert isinstance(log_posterior(found.declarations, found.unplanned), GraphPosterior)


def test_only_equal_kernels_share_a_program(base):
    def program(kernel, scale=1):
        return matrix_program(problem(bg.GP(scale * base[0], base[1], kernel)).process.kernel)

    assert program(bg.Matern32()) is program(bg.Matern32(), scale=3)
    assert program(bg.Matern32()) is not program(bg.Matern52())
    assert program(bg.SE(lengthscale=1)) is not program(bg.SE(lengthscale=2))


def test_a_term_has_one_program_wherever_it_stands_in_a_sum(base):
    def programs(kernel):
        summands = problem(bg.GP(*base, kernel)).process.kernel.summands()
        return [(matrix_program(term), places.tolist()) for term, places in summands]

    [(first, at_first), _] = programs(bg.Matern32() + bg.SE())
    [_, (second, at_second)] = programs(bg.RQ() + bg.Matern32())
    assert first is second
    assert (at_first, at_second) == ([0, 1], [3, 4])
