"""What a MAP fit maximises under default priors, and that it serves many inputs."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import bayesgp as bg
from tests import reference
from tests.helpers import fit, value


def test_a_default_prior_keeps_its_jacobian(base):
    x, y = base

    def minus_log_density(log_noise):
        K = reference.se(x, x, 1, 2) + np.exp(2 * log_noise) * np.eye(len(y))
        prior = stats.halfnorm(0, np.sqrt(np.mean(y**2))).logpdf(np.exp(log_noise))
        return -reference.log_marginal(K, y) - prior - log_noise

    peak = np.exp(optimize.minimize_scalar(minus_log_density, (-3, -2)).x)
    idata = fit(bg.GP(x, y, bg.SE(amplitude=1, lengthscale=2), mean=0), "map")
    assert value(idata, "noise") == pytest.approx(peak, rel=1e-4)


@pytest.mark.parametrize("inputs", [pytest.param(50, marks=pytest.mark.study), 30])
def test_two_inputs_that_matter_are_found_among_many(inputs):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(300, inputs))
    f = np.sin(6 * X[:, 0]) + 2 * X[:, 1]
    model = bg.GP(X[:100], f[:100] + 0.1 * rng.standard_normal(100))
    idata = fit(model, "map", predictive=False)
    assert np.sqrt(np.mean((bg.predict(idata, X[100:]).f_mean - f[100:]) ** 2)) < 0.2
    assert 0.05 < value(idata, "noise") < 0.2


@pytest.mark.parametrize("upper", [1e3, 1e6])
def test_the_peak_is_found_under_a_prior_whose_draws_all_miss_it(upper):
    rng = np.random.default_rng(0)
    y = np.sin(x := rng.uniform(0, 10, 40)) + rng.normal(0, 0.2, 40)
    flat = pm.Uniform.dist(0, upper)

    def peak(rows):
        def minus_log_density(logs):
            lengthscale, noise = np.exp(logs)
            K = reference.se(x[:rows], x[:rows], 1, lengthscale) + noise**2 * np.eye(rows)
            return -reference.log_marginal(K, y[:rows])

        return np.exp(optimize.minimize(minus_log_density, [0, -1]).x[0])

    model = bg.GP(x[:35], y[:35], bg.SE(amplitude=1, lengthscale=flat), mean=0, noise=flat)
    idata = fit(model, "map")
    assert value(idata, "lengthscale") == pytest.approx(peak(35), rel=0.01)
    later = bg.update(idata, x[35:], y[35:], random_seed=1, progressbar=False)
    assert value(later, "lengthscale") == pytest.approx(peak(40), rel=0.01)


def test_a_prior_with_no_highest_point_fails_the_check(base):
    model = bg.GP(*base, bg.SE(amplitude=1, lengthscale=pm.Gamma.dist(0.5, 0.1)), noise=0.2)
    with pytest.warns(bg.FitWarning, match="the optimiser"):
        assert not bg.check(fit(model, "map")).findings["convergence"].ok
