"""The dense solver on even steps, against the whole matrix in NumPy."""

import numpy as np
import pytest
from scipy.linalg import cholesky, toeplitz

import bayesgp as bg
from bayesgp.solvers.toeplitz import Inverse, schur
from tests import reference
from tests.helpers import planned, value_and_gradient

ROWS = 300
EVEN = np.arange(ROWS) / 8
Y = np.sin(EVEN) + np.random.default_rng(0).normal(0, 0.2, ROWS)
#: The amplitude, the lengthscale and the noise.
THETA = np.array([1.3, 1.7, 0.25])


def marginal(x, **options):
    return planned(bg.GP(x, Y, bg.Matern52(), mean_scale=2.0, solver="dense", **options))


def log_marginal(x, theta):
    covariance = reference.matern52(x, x, *theta[:2]) + 2.0**2 + theta[2] ** 2 * np.eye(ROWS)
    return reference.log_marginal(covariance, Y)


@pytest.mark.parametrize("noise", [1e-4, 0.3])
def test_the_factor_and_the_inverse_are_those_of_the_whole_matrix(noise):
    first_row = reference.se(EVEN[:1], EVEN, 1.0, 0.7) + noise**2 * np.eye(1, ROWS)
    matrix, factors = toeplitz(first_row[0]), np.zeros((1, ROWS, ROWS))
    schur(first_row, factors, whitened := Y[None, None].copy())
    # Rounding grows with the condition number.
    rounding = 100 * np.finfo(float).eps * np.linalg.cond(matrix)
    np.testing.assert_allclose(factors[0], cholesky(matrix), atol=rounding)
    np.testing.assert_allclose(whitened[0, 0] @ factors[0], Y, atol=rounding)
    found, inverse = Inverse(factors), np.linalg.inv(matrix)
    sums = [np.trace(inverse, lag) for lag in range(ROWS)]
    np.testing.assert_allclose(found.diagonal[0], np.diag(inverse), rtol=rounding)
    np.testing.assert_allclose(found.lag_sums[0], sums, atol=rounding * sums[0])


@pytest.mark.parametrize(
    "x", [EVEN, EVEN[::-1], EVEN + 0.01 * (EVEN > 9)], ids=["even", "reversed", "one long step"]
)
def test_the_value_and_the_gradient_are_exact(x):
    value, gradient = value_and_gradient(marginal(x), THETA)
    steps = 1e-6 * np.eye(3)
    slopes = [(log_marginal(x, THETA + h) - log_marginal(x, THETA - h)) / 2e-6 for h in steps]
    assert value == pytest.approx(log_marginal(x, THETA), abs=1e-8)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5)


def test_only_even_steps_with_equal_noise_are_quicker():
    whole = marginal(EVEN + 0.01 * (EVEN > 9)).solver.cost
    assert marginal(EVEN).solver.cost < whole / 2
    assert marginal(EVEN, noise=bg.KnownNoise(0.1 + EVEN)).solver.cost == whole
