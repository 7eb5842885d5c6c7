"""The written-out posterior is that of the PyMC model, and equal kernels share their programs."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.kernels.evaluate import matrix_program
from bayesgp.pymc_bridge.closed_form import ClosedFormPosterior
from bayesgp.pymc_bridge.log_density import GraphPosterior, log_posterior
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
    assert isinstance(ours, ClosedFormPosterior)
    points = np.random.default_rng(0).normal(size=(5, ours.size))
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


def test_other_priors_go_through_pymc(base):
    found = problem(bg.GP(*base, bg.SE(amplitude=1, lengthscale=2), noise=pm.Gamma.dist(2, 10)))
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
