import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

import bayesgp as bg
from tests import reference
from tests.helpers import fit, value

rng = np.random.default_rng(0)
X, NEW = rng.normal(2, 1, size=(40, 3)), rng.normal(2, 2, size=(6, 3))
Y = 5 + X @ [1.0, -2.0, 0.5] + 0.3 * rng.normal(size=40)
SIGMA = np.array([[2.0, 0.5, 0.0], [0.5, 1.0, -0.3], [0.0, -0.3, 4.0]])


def assert_same_predictions(first, second, new, **tolerance):
    a, b = bg.predict(first, new), bg.predict(second, new)
    for name in ["f_mean", "f_sd", "y_sd"]:
        np.testing.assert_allclose(a[name], b[name], **tolerance)


def test_fixed_hyperparameters_give_the_textbook_posterior():
    idata = fit(bg.LinearModel(X, Y, weight_cov=SIGMA, intercept=False, noise=0.5))
    cov = np.linalg.inv(X.T @ X / 0.25 + np.linalg.inv(SIGMA))
    mean = cov @ X.T @ Y / 0.25
    found = bg.weight_posterior(idata)
    np.testing.assert_allclose(found.mean, mean, rtol=1e-10)
    np.testing.assert_allclose(found.covariance, cov, rtol=1e-10)

    draws = idata.posterior.weights.values.reshape(-1, 3)
    whitened = np.linalg.solve(np.linalg.cholesky(cov), (draws - mean).T)
    assert np.abs(whitened.mean(axis=1)).max() < 4 / np.sqrt(4000)
    assert np.abs(np.cov(whitened) - np.eye(3)).max() < 4 * np.sqrt(2 / 4000)


@pytest.mark.parametrize("intercept", [False, True])
def test_map_is_the_ridge_estimate(intercept):
    idata = fit(bg.LinearModel(X, Y, weight_scale=0.2, noise=0.6, intercept=intercept), "map")
    ridge = Ridge(alpha=9, fit_intercept=intercept).fit(X, Y)
    expected = [ridge.intercept_, *ridge.coef_] if intercept else ridge.coef_
    np.testing.assert_allclose(value(idata, "weights"), expected, rtol=1e-10)


@pytest.mark.parametrize("cov", [SIGMA, np.ones((3, 3)), [1.0, 0.0, 2.0]], ids=str)
def test_weight_space_equals_function_space(cov):
    linear = bg.LinearModel(X, Y, weight_cov=cov, intercept=False, noise=0.5)
    gp = bg.GP(X, Y, bg.Features(weight_cov=cov), mean=0, noise=0.5)
    assert linear.log_marginal_likelihood() == pytest.approx(gp.log_marginal_likelihood())
    assert_same_predictions(fit(linear), fit(gp), NEW, rtol=1e-9)


def test_the_two_views_agree_under_default_priors_too():
    basis = bg.Fourier(3, 2, on=0) + bg.RadialBasis(5, on=[1, 2])
    linear, gp = bg.LinearModel(X, Y, basis), bg.GP(X, Y, bg.Features(basis))
    assert_same_predictions(fit(linear, "map"), fit(gp, "map"), NEW, rtol=1e-5)


@pytest.mark.parametrize("intercept", [False, True])
def test_weights_are_those_of_the_raw_powers(intercept):
    idata = fit(bg.LinearModel(X, Y, bg.Polynomial(3), intercept=intercept), "map")
    design = PolynomialFeatures(3).fit_transform(NEW)
    mean, covariance = bg.weight_posterior(idata)
    found = bg.predict(idata, NEW)
    np.testing.assert_allclose(design @ mean.values, found.f_mean, rtol=1e-8)
    np.testing.assert_allclose(np.diag(design @ covariance.values @ design.T), found.f_sd**2, 1e-8)
    assert mean.feature.values[[0, 4, 5]].tolist() == [
        "intercept" if intercept else "1",
        "x0^2",
        "x0*x1",
    ]


def test_bases_have_their_stated_features():
    x, y = np.linspace(1, 9, 30), Y[:30]
    waves = [wave(2 * np.pi * k * x / 7) for k in (1, 2) for wave in (np.sin, np.cos)]
    bumps = [np.exp(-0.5 * ((x - centre) / 4) ** 2) for centre in (1, 5, 9)]
    basis = bg.Fourier(7, 2) + bg.RadialBasis(3)
    idata = fit(bg.LinearModel(x, y, basis, weight_scale=1, noise=1, intercept=False), "map")
    expected = Ridge(1, fit_intercept=False).fit(np.column_stack(waves + bumps), y).coef_
    np.testing.assert_allclose(value(idata, "weights"), expected, rtol=1e-9)


def test_a_polynomial_in_unix_time_equals_one_in_seconds(base):
    x, y = 1024 * np.arange(20.0), base[1]
    near, far = (
        fit(bg.LinearModel(x + origin, y, bg.Polynomial(6)), "map") for origin in (0, 1.7e9)
    )
    np.testing.assert_allclose(bg.predict(far).f_mean, bg.predict(near).f_mean, atol=1e-7)


def test_collinear_features_share_their_weight_under_a_vague_prior():
    twins = np.column_stack([X[:, 0], X[:, 0]])
    idata = fit(bg.LinearModel(twins, Y, weight_scale=1e8, noise=1, intercept=False))
    slope = X[:, 0] @ Y / (X[:, 0] @ X[:, 0])
    found = bg.predict(idata, [[1.0, 1.0]])
    assert found.f_mean.item() == pytest.approx(slope, rel=1e-6)
    assert found.f_sd.item() == pytest.approx(1 / np.linalg.norm(X[:, 0]), rel=1e-6)


def test_points_exactly_on_a_line_converge():
    x = np.linspace(0, 10, 100)
    idata = fit(bg.LinearModel(x, 2 * x + 1))
    np.testing.assert_allclose(value(idata, "weights"), [1, 2], rtol=1e-8)


def test_leave_one_out_is_right_for_a_row_that_alone_fixes_a_weight():
    design, y = np.array([[1.0, 0], [2, 0], [3, 0], [0, 1]]), np.array([1.0, 2, 3, 0.7])
    idata = fit(bg.LinearModel(design, y, weight_scale=2, noise=1e-9, intercept=False), "map")
    prior_density = -0.5 * (0.7**2 / 4 + np.log(2 * np.pi * 4))
    assert idata.log_likelihood.y.values[0, 0, 3] == pytest.approx(prior_density)


def test_posteriordb_blr(public_data):
    entry = json.loads((public_data / "posteriordb_sblri-blr.json").read_text())
    data, noise = entry["data"], pm.HalfNormal.dist(10)
    model = bg.LinearModel(data["X"], data["y"], weight_scale=10, intercept=False, noise=noise)
    posterior = fit(model).posterior
    reference.assert_matches_posteriordb(posterior.noise.values, entry["summary"]["sigma"])
    for k in range(5):
        summary = entry["summary"][f"beta[{k + 1}]"]
        reference.assert_matches_posteriordb(posterior.weights.values[..., k], summary)


def test_many_rows_keep_one_subset_in_the_pointwise_groups():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(30_000, 4)), columns=list("abcy"))
    y = table @ [1.0, 2, 3, 4] + rng.normal(size=30_000)
    idata = fit(bg.LinearModel(table, y))
    assert idata.log_likelihood.y.shape == idata.posterior_predictive.y.shape == (4, 100, 10_000)
    rows = idata.observed_data.row.values
    np.testing.assert_array_equal(idata.log_likelihood.row, rows)
    np.testing.assert_array_equal(idata.observed_data.y, y[rows])
    np.testing.assert_array_equal(idata.constant_data.y, y)

    mean, covariance = bg.weight_posterior(idata)
    least_squares = np.linalg.lstsq(np.column_stack([np.ones(30_000), table]), y)[0]
    assert (np.abs(mean - least_squares) < 0.01 * np.sqrt(np.diag(covariance))).all()
    with pytest.warns(bg.FitWarning, match="subset of 10,000 of the 30,000"):
        score = bg.loo(idata)
    assert abs(score.elpd + 10_000 * np.log(2 * np.pi * np.e) / 2) < 4 * score.se


def test_a_constant_feature_is_named():
    with pytest.raises(ValueError, match="feature 'x1' is constant"):
        bg.LinearModel(np.column_stack([X[:, 0], np.full(40, 0.1)]), Y)


def test_raw_weights_give_the_predictions_when_a_standardised_power_is_constant():
    table = np.c_[X[:, 0], [0, 1] * 20]
    idata = fit(bg.LinearModel(table, Y, bg.Polynomial(3)), "map")
    features = PolynomialFeatures(3).fit_transform(table)
    expected = features @ bg.weight_posterior(idata).mean.values
    np.testing.assert_allclose(bg.predict(idata).f_mean, expected, rtol=1e-8)


def test_an_input_that_is_always_one_is_not_taken_for_the_intercept():
    table = {"t": X[:, 0], "treated": np.ones(40)}
    with pytest.raises(ValueError, match="'treated' is constant"):
        bg.LinearModel(table, Y)
    idata = fit(bg.LinearModel(table, Y, weight_scale=2, noise=1))
    near, far = bg.predict(idata, {"t": [2, 2], "treated": [1, 11]}).f_sd.values
    assert far**2 - near**2 == pytest.approx((2 * 10) ** 2)
