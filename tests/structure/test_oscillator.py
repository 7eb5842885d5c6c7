"""The oscillator, against the solution of its differential equation."""

import numpy as np
import pymc as pm
import pytest

import bayesgp as bg
from tests import reference
from tests.helpers import fit, matrix, problem, value, value_and_gradient

T = np.sort(np.random.default_rng(0).uniform(0, 60, 60))
Y = np.sin(2 * np.pi * T / 0.7) + np.random.default_rng(1).normal(0, 0.2, 60)
FREE = bg.Oscillator(period=pm.LogNormal.dist(0, 1), amplitude=1)


@pytest.mark.parametrize(
    "quality", [1e-3, 0.3, 0.5 - 1e-5, 0.5 - 1e-6, 0.5, 0.5 + 1e-9, 0.5 + 1e-5, 0.7, 300]
)
def test_both_solvers_are_exact_at_every_damping(quality):
    def expected(period, quality):
        covariance = reference.oscillator(T, T, period, quality)
        return reference.log_marginal(covariance + 0.04 * np.eye(60), Y)

    theta = np.array([5.0, quality])
    slopes = [(expected(*theta + h) - expected(*theta - h)) / 2e-4 for h in 1e-4 * np.diag(theta)]
    for solver in ("dense", "state_space"):
        marginal = problem(bg.GP(T, Y, FREE, mean=0, noise=0.2, solver=solver)).unplanned
        found, gradient = value_and_gradient(marginal, theta)
        assert marginal.solver.approximation is None
        assert found == pytest.approx(expected(*theta), rel=1e-9)
        np.testing.assert_allclose(gradient * theta, slopes, rtol=1e-4, atol=1e-4)


def test_at_critical_damping_it_is_a_matern_kernel():
    critical = bg.Oscillator(period=2 * np.pi, quality=0.5, amplitude=1)
    matern = bg.Matern32(lengthscale=np.sqrt(3), amplitude=1)
    np.testing.assert_allclose(matrix(critical, T), matrix(matern, T), atol=1e-10)


def test_a_period_below_the_spacing_is_found():
    assert value(fit(bg.GP(T, Y, FREE), "map"), "period") == pytest.approx(0.7, rel=0.01)
