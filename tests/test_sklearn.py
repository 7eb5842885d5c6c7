import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesgp as bg
from bayesgp.sklearn import BayesGPClassifier, BayesGPRegressor
from models.survival import LogLogistic

FIXED = BayesGPRegressor(bg.SE(amplitude=1, lengthscale=2), mean=0, noise=0.1, method="map")
CLASSIFIER = BayesGPClassifier(bg.SE(amplitude=1, lengthscale=2), link="probit", draws=5)


@parametrize_with_checks([FIXED, CLASSIFIER])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")  # some of their data sets are degenerate
@parametrize_with_checks([BayesGPRegressor(), BayesGPClassifier(method="map")])
def test_estimator_checks_with_the_defaults(estimator, check):
    check(estimator)


def test_predictions_and_draws_are_scikit_learns(base):
    X, y, new = base[0][:, None], base[1], [[3.0], [11.0], [11.5]]
    peer = GaussianProcessRegressor(sk.RBF(2) + sk.WhiteKernel(0.01), alpha=0, optimizer=None)
    np.testing.assert_allclose(
        FIXED.fit(X, y).predict(new, return_std=True), peer.fit(X, y).predict(new, return_std=True)
    )
    _, cov = peer.predict(new, return_cov=True)
    errors = np.sqrt((np.outer(np.diag(cov), np.diag(cov)) + cov**2) / 4_000)
    assert (np.abs(np.cov(FIXED.sample_y(new, 4_000)) - cov) < 4 * errors).all()


def test_the_classifier_gives_the_probabilities_of_its_sorted_labels(base):
    X, labels, new = base[0][:, None], np.where(base[1] > 0, "a", "b"), [[1.5], [4.7], [30.0]]
    model = bg.GP(X, labels == "b", CLASSIFIER.kernel, likelihood=bg.Bernoulli("probit"))
    f = bg.predict(bg.fit(model, draws=5, progressbar=False), new)
    second = stats.norm.cdf(f.f_mean / np.sqrt(1 + f.f_sd**2))  # R&W eq. 3.80
    np.testing.assert_allclose(CLASSIFIER.fit(X, labels).predict_proba(new).T, [1 - second, second])
    assert CLASSIFIER.predict(new[:2]).tolist() == ["a", "b"]


def test_pipelines_cross_validation_and_searches(base):
    X, y, folds = base[0][:, None], base[1], KFold(2, shuffle=True, random_state=0)
    peer = GaussianProcessRegressor(sk.RBF(2), alpha=0.01, optimizer=None)
    ours, theirs = (
        cross_val_score(make_pipeline(StandardScaler(), each), X, y, cv=folds, error_score="raise")
        for each in (FIXED, peer)
    )
    np.testing.assert_allclose(ours, theirs)
    pipeline = make_pipeline(StandardScaler(), BayesGPRegressor(method="map", random_state=0))
    grid = {"bayesgpregressor__kernel": [bg.Constant(), bg.SE()]}
    search = GridSearchCV(pipeline, grid, cv=folds, error_score="raise").fit(X, y)
    assert "lengthscale" in search.best_estimator_[-1].idata_.posterior


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, dict])
def test_frames_keep_their_dates_and_text(base, frame):
    table = pd.DataFrame({"t": pd.date_range("2020", periods=20), "site": ["a", "b"] * 10})
    kernel = bg.SE(amplitude=1, lengthscale=4, on="t") + bg.Group(amplitude=1)
    regressor = BayesGPRegressor(kernel, noise=0.1, method="map").fit(frame(table), base[1])
    expected = bg.predict(bg.fit(bg.GP(table, base[1], kernel, noise=0.1), "map")).f_mean
    np.testing.assert_allclose(regressor.predict(frame(table)), expected)
    with pytest.raises(ValueError, match="rows 0 have missing values"):
        regressor.predict(frame(table.shift()))


def test_a_column_that_is_constant_in_a_fold_is_left_out(base):
    X = np.column_stack([base[0], np.zeros(20)])
    with pytest.warns(bg.FitWarning, match="constant column.* 'x1'"):
        assert (
            BayesGPRegressor(method="map", random_state=0).fit(X, base[1]).score(X, base[1]) > 0.9
        )


def test_a_likelihood_gives_the_mean_of_y_at_the_exposure_that_it_was_given(base):
    X, counts, new = base[0][:, None], np.round(200 * np.exp(base[1])), [[1.5], [4.7]]
    regressor = BayesGPRegressor(FIXED.kernel, likelihood=bg.Poisson(5e4), method="map")
    mean, sd = regressor.fit(X, counts).predict(new, return_std=True)
    f = bg.predict(regressor.idata_, new)
    rate = stats.lognorm(f.f_sd, scale=5e4 * np.exp(f.f_mean))
    np.testing.assert_allclose([mean, sd**2], [rate.mean(), rate.mean() + rate.var()])
    assert (np.abs(regressor.sample_y(new, 400).mean(axis=1) - mean) < 4 * sd / 20).all()
    with pytest.raises(ValueError, match="could not know the exposure of new rows"):
        regressor.set_params(likelihood=bg.Poisson(counts)).fit(X, counts)
    with pytest.raises(ValueError, match="use BayesGPClassifier"):
        regressor.set_params(likelihood=bg.Bernoulli()).fit(X, 1 + (counts > 200))
    with pytest.raises(ValueError, match="LogLogistic has no known mean"):
        regressor.set_params(likelihood=LogLogistic(shape=2)).fit(X, counts)
