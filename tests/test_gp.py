import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.inference.model_density import ModelDensity
from bayesgp.runtime import lapack
from bayesgp.runtime.workers import Workers
from tests import reference
from tests.helpers import fit, value


def test_mauna_loa_log_marginal_likelihood(public_data):
    table = pd.read_csv(public_data / "co2_monthly_1958_2003.csv")
    kernel = (
        bg.SE(amplitude=66, lengthscale=67)
        + bg.SE(amplitude=2.4, lengthscale=90) * bg.Periodic(period=1, lengthscale=1.3)
        + bg.RQ(amplitude=0.66, lengthscale=1.2, alpha=0.78)
        + bg.SE(amplitude=0.18, lengthscale=1.6 / 12)
    )
    model = bg.GP(table.t, table.co2, kernel, mean=table.co2.mean())
    assert model.log_marginal_likelihood(noise=0.19) == pytest.approx(-108.633, abs=5e-4)


@pytest.mark.parametrize("method", ["mcmc", pytest.param("nuts", marks=pytest.mark.study)])
def test_posteriordb_gp_regr(public_data, method):
    entry = json.loads((public_data / "posteriordb_gp_pois_regr-gp_regr.json").read_text())
    kernel = bg.SE(amplitude=pm.HalfNormal.dist(2), lengthscale=pm.Gamma.dist(25, 4))
    # Their variance is half-normal, so the sd has density ∝ s exp(−s⁴/2). That is the Weibull
    # density ∝ s exp(−s²/2), times a bounded weight.
    model = bg.GP(*map(entry["data"].get, "xy"), kernel, mean=0, noise=pm.Weibull.dist(2, 2**0.5))
    posterior = fit(model, method, predictive=False).posterior
    variance = posterior.noise.values**2
    weights = np.exp((variance - variance**2) / 2)
    weights /= weights.mean()
    ours = {
        "alpha": posterior.amplitude.values,
        "rho": posterior.lengthscale.values,
        "sigma": variance,
    }
    for name, draws in ours.items():
        reference.assert_matches_posteriordb(draws, entry["summary"][name], weights)


def test_motorcycle_posterior(public_data):
    table = pd.read_csv(public_data / "mcycle.csv")
    x, y = ((table - table.mean()) / table.std()).to_numpy().T
    prior = pm.HalfNormal.dist(1)
    kernel = bg.SE(amplitude=prior, lengthscale=prior) + bg.Constant(amplitude=1)
    posterior = fit(bg.GP(x, y, kernel, mean=0, noise=prior), predictive=False).posterior
    published = {  # mean, sd, and half a unit in the mean's last digit
        "se_lengthscale": (0.40, 0.063, 0.005),
        "se_amplitude": (1.1, 0.31, 0.05),
        "noise": (0.47, 0.030, 0.005),
    }
    for name, (mean, sd, rounding) in published.items():
        draws = posterior[name].values
        both_runs = 4 * np.sqrt(2)
        assert abs(draws.mean() - mean) < rounding + both_runs * reference.mcse(draws)
        error = reference.mcse((draws - draws.mean()) ** 2) / (2 * sd)
        assert abs(draws.std() - sd) < rounding / 10 + both_runs * error


@pytest.fixture(scope="module")
def explicit(base):
    kernel = bg.SE(amplitude=pm.HalfNormal.dist(2), lengthscale=pm.LogNormal.dist(0.5, 0.5))
    return bg.GP(*base, kernel, mean=0, noise=pm.HalfNormal.dist(0.5))


def test_pymc_log_density_is_the_textbook_one_for_any_y(base, explicit):
    x, y = base
    point = {"amplitude_log__": np.log(1.5), "lengthscale_log__": np.log(2), "noise_log__": -2.0}
    K = reference.se(x, x, 1.5, 2) + np.exp(-4) * np.eye(20)
    prior = stats.halfnorm(0, 2).logpdf(1.5) + stats.lognorm(0.5, 0, np.exp(0.5)).logpdf(2)
    prior += stats.halfnorm(0, 0.5).logpdf(np.exp(-2))
    for model, data in [
        (explicit.pymc_model, y),
        (pm.observe(explicit.pymc_model, {"y": -2 * y}), -2 * y),
    ]:
        found = model.compile_logp(jacobian=False, mode="FAST_COMPILE")(point)
        assert found == pytest.approx(prior + reference.log_marginal(K, data))


def test_pymc_prior_predictive_has_the_priors_covariance(base, explicit):
    drawn = pm.sample_prior_predictive(300, model=explicit.pymc_model, random_seed=1)
    parameters = [drawn.prior[name].values[0] for name in ["amplitude", "lengthscale", "noise"]]
    squares = [
        y @ np.linalg.solve(reference.se(base[0], base[0], a, scale) + noise**2 * np.eye(20), y)
        for y, a, scale, noise in zip(drawn.prior_predictive.y.values[0], *parameters, strict=True)
    ]
    assert stats.kstest(squares, stats.chi2(20).cdf).pvalue > 1e-3


def test_one_factorisation_serves_value_and_gradient_and_a_value_needs_no_inverse(
    explicit, monkeypatch
):
    density, calls = ModelDensity(explicit.pymc_model), []
    for name in ["cholesky", "invert_from_factor"]:
        real = getattr(lapack, name)
        monkeypatch.setattr(lapack, name, lambda K, n=name, f=real: (calls.append(n), f(K))[1])
    density.value_and_gradient(np.zeros(3))
    with Workers(1) as workers:
        density.evaluate(np.zeros((1, 3)), workers)
    assert calls == ["cholesky", "invert_from_factor", "cholesky"]


def test_a_mean_basis_gets_exactly_one_intercept(base):
    for basis, others in [
        (bg.Polynomial(1), ["x"]),
        (bg.Fourier(6, 1), ["sin1(x, 6)", "cos1(x, 6)"]),
    ]:
        idata = fit(bg.GP(*base, bg.SE(amplitude=1, lengthscale=1), mean=basis, noise=0.1), "map")
        assert idata.posterior.mean_feature.values.tolist() == ["intercept", *others]


def test_mean_weights_have_the_posterior_of_eq_2_41(base):
    x, y = base
    model = bg.GP(x, y, bg.SE(amplitude=1, lengthscale=2), mean="linear", mean_scale=3, noise=0.2)
    H, K = np.stack([np.ones(20), x]), reference.se(x, x, 1, 2) + 0.04 * np.eye(20)
    cov = np.linalg.inv(np.eye(2) / 9 + H @ np.linalg.solve(K, H.T))
    mean, covariance = bg.weight_posterior(fit(model))
    np.testing.assert_allclose(covariance, cov)
    np.testing.assert_allclose(mean, cov @ H @ np.linalg.solve(K, y))


def test_log_marginal_likelihood_names_what_is_missing_or_unknown(explicit):
    with pytest.raises(ValueError, match="needs a value for 'lengthscale', 'noise'"):
        explicit.log_marginal_likelihood(amplitude=1)
    with pytest.raises(ValueError, match="'alpha' is not a free hyperparameter"):
        explicit.log_marginal_likelihood(alpha=1)


class TestDefaultPriors:
    def test_an_irrelevant_input_gets_a_long_lengthscale(self):
        rng = np.random.default_rng(0)
        X = rng.uniform(size=(60, 3))
        y = np.sin(6 * X[:, 0]) + 0.05 * rng.normal(size=60)
        relevant, *irrelevant = value(fit(bg.GP(X, y), predictive=False), "lengthscale")
        assert relevant < 1 and min(irrelevant) > 10

    def test_terms_a_hundredfold_apart_are_both_recovered(self):
        rng, x = np.random.default_rng(0), np.linspace(0, 100, 150)
        K = reference.se(x, x, 100, 30) + reference.se(x, x, 1, 1.5) + 0.1**2 * np.eye(150)
        y = np.linalg.cholesky(K) @ rng.normal(size=150)
        posterior = fit(bg.GP(x, y, bg.SE() + bg.SE()), predictive=False).posterior
        for name, truths in [("amplitude", [1, 100]), ("lengthscale", [1.5, 30])]:
            ordered = np.sort([posterior[f"se{k}_{name}"].values.ravel() for k in (1, 2)], axis=0)
            lower, upper = np.quantile(ordered, [0.001, 0.999], axis=1)
            assert (lower < truths).all() and (upper > truths).all() and (upper < 15 * lower).all()

    @pytest.mark.parametrize("function", [np.sin, lambda x: 2 * x + 1], ids=["sine", "line"])
    def test_a_noise_free_simulator_converges_and_interpolates(self, function):
        x, new = np.linspace(0, 10, 100), np.linspace(0.03, 9.9, 31)
        idata = fit(bg.GP(x, function(x), bg.SE()))
        assert value(idata, "noise") < 1e-3 * function(x).std()
        np.testing.assert_allclose(bg.predict(idata, new).f_mean, function(new), atol=1e-3)


@pytest.mark.parametrize("shift, unit", [(0, 1), (2_000, 1 / 12)])
def test_standardized_features_take_an_amplitude_in_the_units_of_y(base, shift, unit):
    x, y = base
    kernel = bg.Features(standardize=True, amplitude=0.7)
    model = bg.GP(shift + unit * x, y, kernel, mean_scale=2, noise=0.3)
    z = stats.zscore(x)
    covariance = 2**2 + 0.7**2 * np.outer(z, z) + 0.3**2 * np.eye(len(x))
    assert model.log_marginal_likelihood() == pytest.approx(reference.log_marginal(covariance, y))
    with pytest.raises(ValueError, match="give it or standardize, not both"):
        bg.Features(standardize=True, weight_cov=[1])
    with pytest.raises(ValueError, match="needs a model's data"):
        kernel(x)
