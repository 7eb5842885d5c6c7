"""Matérn with ν as a hyperparameter."""

import mpmath
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesgp as bg
from tests import reference
from tests.helpers import fit
from validation.families import matern

DISTANCES = np.concatenate([[1e-18, 1e-12], np.geomspace(1e-8, 60, 61)])


def exact(nu, r):
    z = mpmath.sqrt(2 * nu) * mpmath.mpf(r)
    return 2 * (z / 2) ** nu * mpmath.besselk(nu, z) / mpmath.gamma(nu)


@pytest.fixture(scope="module")
def value_and_slope():
    nu = pt.dscalar("nu")
    row = bg.Matern(nu=nu, amplitude=1, lengthscale=1)([0.0], np.append(DISTANCES, 0))[0]
    slope = pytensor.gradient.pushforward(row, nu, pt.ones_like(nu))
    return pytensor.function([nu], [row, slope], mode="FAST_COMPILE")


@pytest.mark.parametrize("nu", [0.2, 0.33, 0.5, 1.0, 1.7, 3.5, 9.1, 24.0, 50.0])
def test_values_and_slopes_in_the_order(value_and_slope, nu):
    values, slopes = value_and_slope(nu)
    with mpmath.workdps(30):
        order, step = mpmath.mpf(nu), mpmath.mpf("1e-8")
        expected = [float(exact(order, r)) for r in DISTANCES]
        change = [float(exact(order + step, r) - exact(order - step, r)) for r in DISTANCES[::4]]
    np.testing.assert_allclose(values, [*expected, 1], rtol=0, atol=1e-8)
    np.testing.assert_allclose(slopes[:-1:4], np.array(change) / 2e-8, rtol=0, atol=1e-7)


def simulated(nu, rows, noise):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 20, rows)
    K = matern(np.abs(x[:, None] - x) / 2, nu) + noise**2 * np.eye(rows)
    return x, np.linalg.cholesky(K) @ rng.normal(size=rows)


@pytest.mark.parametrize("method", ["metropolis", pytest.param("nuts", marks=pytest.mark.study)])
def test_the_posterior_of_the_order_matches_quadrature(method):
    x, y = simulated(1.0, 25, 0.1)
    orders = np.geomspace(0.02, 60, 400)
    distances = np.abs(x[:, None] - x) / 2
    log_mass = stats.norm(np.log(2), 1).logpdf(np.log(orders)) + [
        reference.log_marginal(matern(distances, nu) + 0.01 * np.eye(25), y) for nu in orders
    ]
    model = bg.GP(x, y, bg.Matern(amplitude=1, lengthscale=2), mean=0, noise=0.1)
    draws = np.log(fit(model, method, predictive=False).posterior.nu.values)
    expected = np.average(np.log(orders), weights=np.exp(log_mass - log_mass.max()))
    assert abs(draws.mean() - expected) < 4 * reference.mcse(draws)


@pytest.mark.parametrize(("nu", "other"), [(0.5, 1.5), (1.5, 0.5)])
@pytest.mark.study
def test_the_order_is_recovered(nu, other):
    idata = fit(bg.GP(*simulated(nu, 200, 0.02), bg.Matern()), predictive=False)
    lower, upper = idata.posterior.nu.quantile([0.001, 0.999])
    assert lower < nu < upper and not lower < other < upper
    assert "7/2" not in bg.check(idata).findings["prior_sensitivity"].message


def test_check_says_that_high_orders_cannot_be_told_apart(base):
    found = bg.check(fit(bg.GP(*base, bg.Matern()))).findings["prior_sensitivity"]
    assert found.ok and "'nu' is above 7/2" in found.message and "press" not in found.message
