"""Where EP's error matters, answers agree with exact samplers that share no code with ours."""

import pickle

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesgp as bg
from tests.helpers import fit, uncorrected
from validation import censored
from validation.likelihoods import LIKELIHOODS, LIMIT

X, NEW = np.arange(100.0), np.array([0.0, 5.0, 7.5, 101.0])
COUNTS = np.where(X % 10 == 5, 10, 0)


def isolated(**options):
    """The rows are so far apart that each has a posterior of its own, which a grid gives."""
    kernel = bg.SE(amplitude=4, lengthscale=0.01)
    return bg.GP(X, COUNTS, kernel, mean=-4, likelihood=bg.Poisson(), **options)


@pytest.mark.parametrize("solver", ["auto", "vecchia"])
def test_rates_and_their_total_are_those_of_quadrature(solver):
    idata, f = fit(isolated(solver=solver), draws=5), np.linspace(-30, 6, 20_001)
    masses = stats.norm.pdf(f, -4, 4) * stats.poisson.pmf(COUNTS[:, None], np.exp(f))
    masses /= masses.sum(axis=1, keepdims=True)
    rng = np.random.default_rng(0)
    totals = np.sum([rng.choice(np.exp(f), 100_000, p=own) for own in masses], axis=0)
    expected = np.quantile(totals, [0.025, 0.975])

    def interval(trace):
        drawn = bg.sample_functions(trace, X, draws=4_000, random_seed=1).predictions.f.values[0]
        return np.quantile(np.exp(drawn).sum(axis=1), [0.025, 0.975])

    np.testing.assert_allclose(interval(idata), expected, rtol=0.05)
    assert interval(uncorrected(idata))[1] > 2 * expected[1]
    found = bg.predict(idata, ci_prob=0.9)
    # Each of 90 rates has an sd of under 3 means, and over 1,000 effective draws.
    error = 3 / np.sqrt(90 * 1_000)
    assert found.mu_mean[COUNTS == 0].mean() == pytest.approx(masses[0] @ np.exp(f), rel=4 * error)
    mass_below = np.interp(found.f_upper[COUNTS == 0], f, masses[0].cumsum())
    assert mass_below.mean() == pytest.approx(0.95, abs=4 * np.sqrt(0.05 / 90_000))
    assert bg.check(idata).findings["approximation"].ok


def test_a_mean_is_finite_where_the_data_bound_it_and_elsewhere_warns():
    idata = fit(bg.GP(X, COUNTS, likelihood=bg.Poisson()), draws=400)
    # Under a flat prior of their level, the total of the rates is Gamma(100, 1).
    assert bg.predict(idata).mu_mean.values.sum() == pytest.approx(100, rel=0.05)
    with pytest.warns(bg.FitWarning, match="mu_mean is NaN in 1 row"):
        bg.predict(idata, [5.0, 500.0])


@pytest.mark.parametrize("model", [bg.GP, bg.LinearModel])
def test_classes_that_a_line_separates_agree_with_importance_sampling(model):
    x, rng = np.linspace(-2, 2, 12), np.random.default_rng(0)
    if model is bg.GP:
        kernel = bg.SE(amplitude=9, lengthscale=3).named("curve") + bg.Constant(amplitude=1)
        arguments = {"kernel": kernel, "mean": 0}
        both = np.append(x, NEW / 50)
        covariance = 81 * np.exp(-(((both[:, None] - both) / 3) ** 2) / 2) + 1
    else:
        arguments = {"weight_scale": 9, "intercept": False}
        covariance = 81 * np.outer(*[np.append(x, NEW / 50)] * 2)
    idata = fit(model(x, x > 0, likelihood=bg.Bernoulli("probit"), **arguments), draws=5)
    f = rng.multivariate_normal(np.zeros(16), covariance, 400_000, method="eigh")
    weights = special.softmax(special.log_ndtr(np.sign(x) * f[:, :12]).sum(axis=1))
    mean = weights @ f[:, 13:]
    sd = np.sqrt(weights @ (f[:, 13:] - mean) ** 2)

    new, quick = NEW[1:] / 50, pickle.loads(pickle.dumps(bg.Predictor(idata)))
    found, error = bg.predict(idata, new), np.sqrt(1 / 2_000 + weights @ weights)
    np.testing.assert_allclose([(found.f_mean - mean) / sd, found.f_sd / sd - 1], 0, atol=4 * error)
    as_tensors = [each.eval(mode="FAST_COMPILE") for each in quick.to_pytensor(pt.as_tensor(new))]
    for moments in quick.moments(new), as_tensors:
        np.testing.assert_allclose(moments, [found.f_mean, found.f_sd], rtol=1e-5)
    centred = bg.predict(idata, new, center=True)
    spread = f[:, 13:] - f[:, :12].mean(axis=1, keepdims=True)
    sd = np.sqrt(weights @ (spread - weights @ spread) ** 2)
    np.testing.assert_allclose(centred.f_sd / sd, 1, atol=4 * error)


@pytest.mark.study
@pytest.mark.parametrize("seed", range(12))
def test_mostly_censored_rows_agree_with_a_gibbs_sampler(seed):
    rng, family = np.random.default_rng(seed), LIKELIHOODS["Censored"]
    _, x, _, y = family.simulate(30, rng)
    idata = fit(family.build(x, y))
    (mean, sd), found = censored.exact_moments(x, y, LIMIT, rng), bg.predict(idata, draws=1_000)
    # The limit is what the package calls negligible, and half as much for both samplers' error.
    assert np.abs([found.f_mean - mean, found.f_sd - sd] / sd).max() < 0.15
